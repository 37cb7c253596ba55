"""What held-out errors say: how wide intervals must be, and whether one forecast really beats another."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from recurra.forecasting.model import Origins, bound_probabilities


def independent_cases(origins: Origins, horizon: int) -> float:
    """About how many of these origins' errors do not overlap."""
    spans = [(these.stop - these.start, np.ptp(origins.places[these])) for _, these in origins.by_series()]
    return float(sum(min(count, 1 + span / (0.5 + horizon / 2)) for count, span in spans))


def trust(gains: np.ndarray, cases: float, caution: float) -> float:
    """From 0 to 1: how surely the mean of `gains`, worth `cases` independent ones, is above zero.

    It is 0 up to a significance of about 10%, and 1 from about 0.5%. In a short series one
    lucky trend can pass that, so under 100 cases it takes up to `caution` more standard deviations.
    """
    if cases <= 1.5 or not gains.mean() > 0:
        return 0.0
    doubt = stats.t.sf(gains.mean() / max(gains.std(), 1e-12) * np.sqrt(cases - 1), cases - 1)
    needed = 1.3 + caution * max(0, 1 - cases / 100)
    return float(np.clip((stats.norm.isf(doubt) - needed) / 1.2, 0, 1))


def mean_over(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """`np.nanmean`, without its warning where there is nothing to average."""
    count = (~np.isnan(values)).sum(axis=axis)
    return np.nansum(values, axis=axis) / np.where(count, count, np.nan)


def step_scales(errors: np.ndarray) -> np.ndarray:
    """The mean size of `(cases, steps)` errors at each step. Steps with few cases grow as a random walk would."""
    scales, counts = mean_over(np.abs(errors), 0), (~np.isnan(errors)).sum(axis=0)
    for step in range(len(scales)):
        if counts[step] < min(5, counts.max()) or np.isnan(scales[step]):
            scales[step] = np.fmax(scales[step], scales[step - 1] * np.sqrt(1 + 1 / step) if step else 1)
    return scales


def sharpness(errors: np.ndarray, log_widths: np.ndarray) -> float:
    """The power of the widths that best tells large `(..., steps)` errors from small."""

    def cost(power: float) -> float:  # of a Laplace distribution with the best scale for each step
        scales = mean_over(errors.clip(max=100) * np.exp(-power * log_widths), (0, 1))
        return float(
            np.nansum(
                np.log(scales + 1e-12) + power * mean_over(np.where(np.isnan(errors), np.nan, log_widths), (0, 1))
            )
        )

    return min((0.0, 0.25, 0.5, 0.75, 1.0, 1.25), key=cost)


def calibrated(
    errors: np.ndarray, widths: np.ndarray, origins: Origins, levels: Sequence[float], learned: bool
) -> np.ndarray:
    """`interval_factors` for the `(origins, targets, steps)` errors of forecasts with these widths."""
    relative = errors[..., None] / np.where(widths > 0, widths, np.nan)
    cases = max(1, independent_cases(origins, errors.shape[2]) * errors.shape[1] ** 0.5)
    return interval_factors(relative.reshape(-1, *relative.shape[2:]).clip(-100, 100), levels, cases, learned)


def with_bounds(point: np.ndarray, widths: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The point, then its bounds, on a last axis."""
    return np.concatenate([point[..., None], point[..., None] + widths * factors], axis=-1)


def interval_factors(errors: np.ndarray, levels: Sequence[float], cases: float, learned: bool) -> np.ndarray:
    """`(steps, bounds)`: what to multiply a width by to reach each bound.

    Quantiles are taken at each step. With few cases they lean on the pool of all steps, then on a
    symmetric shape, then on Student's t, each of which needs fewer.

    Args:
        errors: `(cases, steps, widths)`: actual less forecast, over the width. There is one width
            for all bounds, or one for each.
        learned: Whether the widths already grow with the step.
    """
    factors = np.zeros((errors.shape[1], 2 * len(levels)))
    for bound, probability in enumerate(bound_probabilities(levels)):
        own = errors[..., bound % errors.shape[2]]
        scales = step_scales(own)
        if learned:
            scales += (scales.mean() - scales) * 30 / (30 + cases)
        shapes = own / np.where(scales > 0, scales, np.nan)
        if np.isnan(shapes).all():
            continue
        pool, pooled_cases = shapes[~np.isnan(shapes)], cases * min(4, own.shape[1] ** 0.5)
        side = np.sign(probability - 0.5)
        normal = stats.t.ppf(probability, max(2, cases)) * np.sqrt(np.pi / 2 * (1 + 1 / cases))
        tail = pooled_cases * min(probability, 1 - probability)  # cases expected beyond this bound
        quantile = _lean(side * np.quantile(np.abs(pool), abs(2 * probability - 1)), normal, tail, 1.5)
        quantile = _lean(np.quantile(pool, probability), quantile, tail, 15)
        each = [
            np.quantile(step[~np.isnan(step)], probability) if not np.isnan(step).all() else quantile
            for step in shapes.T
        ]
        factors[:, bound] = scales * _lean(np.array(each), quantile, cases * min(probability, 1 - probability), 25)
    return factors


def _lean(estimate: np.ndarray, prior: np.ndarray, evidence: float, needed: float) -> np.ndarray:
    return prior + (estimate - prior) * evidence / (evidence + needed)
