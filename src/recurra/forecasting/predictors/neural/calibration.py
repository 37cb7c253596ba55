"""What held-out errors say of a named network and the rules: where the quantiles lie, and which forecast is better."""

from typing import NamedTuple

import numpy as np
import scipy
from torch import Tensor

from recurra.forecasting.distribution import Probabilities
from recurra.forecasting.predictors.statistics import mean_over
from recurra.store.records import stored

_LARGEST = 100.0  # widths; an error after a long calm can be any number of them, and must not set a scale alone


@stored("network calibration")
class Calibration(NamedTuple):
    """What held-out origins showed of a network.

    Attributes:
        weight: The network's share of the forecast. The rest is the rules'.
        error_ratio: The size of the errors with that share, over that of the rules' alone.
        power: The power to which the network's widths are taken.
        widths: Which of those widths each quantile is measured in.
        factors: `(horizon, probabilities)`: how far each quantile lies from the forecast, in widths times scales.
    """

    weight: float
    error_ratio: float
    power: float
    widths: Tensor
    factors: Tensor


def trust(gains: np.ndarray, sample_size: float, caution: float) -> float:
    """From 0 to 1: how surely the mean of `gains`, with this effective sample size, is above zero.

    It is 0 up to a significance of about 10%, and 1 from about 0.5%. In a short series one lucky trend can pass that,
    so under a sample size of 100 it asks for up to `caution` more standard errors.
    """
    if sample_size <= 1.5 or not gains.mean() > 0:
        return 0.0
    t_statistic = gains.mean() / max(gains.std(), 1e-12) * np.sqrt(sample_size - 1)
    p_value = scipy.special.stdtr(sample_size - 1, -t_statistic)
    needed = 1.3 + caution * max(0, 1 - sample_size / 100)
    return float(np.clip((-scipy.special.ndtri(p_value) - needed) / 1.2, 0, 1))


def best_power(sizes: np.ndarray, log_widths: np.ndarray) -> float:
    """The power of the widths that best tells large errors from small. Both are `(origins, targets, steps)`."""
    mean_log = mean_over(np.where(np.isnan(sizes), np.nan, log_widths), (0, 1))

    def cost(power: float) -> float:  # under a Laplace distribution with the best scale for each step
        scales = mean_over(sizes.clip(max=_LARGEST) * np.exp(-power * log_widths), (0, 1))
        return float(np.nansum(np.log(scales + 1e-12) + power * mean_log))

    return min((0.0, 0.25, 0.5, 0.75, 1.0, 1.25), key=cost)


def quantile_factors(
    errors: np.ndarray, widths: np.ndarray, probabilities: Probabilities, sample_size: float, *, growing: bool
) -> np.ndarray:
    """`(steps, probabilities)`: how many widths each quantile lies from the forecast, which is taken as the median.

    Quantiles are taken at each step ahead. With few errors they lean on the pool of all steps, then on a symmetric
    shape, and then on Student's t, each of which needs fewer errors than the one before.

    Args:
        errors: `(origins, targets, steps)`: the actual values less the forecast.
        widths: What the errors are measured in. They broadcast to the errors' shape.
        sample_size: The effective one: how many independent errors the origins are worth.
        growing: Whether the widths already grow with the step, so that all steps should need about the same factor.
    """
    steps, p = errors.shape[2], np.array(probabilities)
    sample_size = max(1, sample_size * errors.shape[1] ** 0.5)  # the targets of a series tend to err together
    relative = (errors / np.where(widths > 0, widths, np.nan)).reshape(-1, steps).clip(-_LARGEST, _LARGEST)
    scales = _step_scales(relative)
    if growing:
        scales = _lean(scales, scales.mean(), sample_size, 30)
    shapes = relative / np.where(scales > 0, scales, np.nan)
    if not len(pool := shapes[~np.isnan(shapes)]):
        return np.zeros((steps, len(p)))
    beyond = sample_size * np.minimum(p, 1 - p)  # the errors expected beyond each quantile, at one step
    pooled = beyond * min(4, steps**0.5)  # and at all steps, whose errors are far from independent
    deviation = np.sqrt(np.pi / 2 * (1 + 1 / sample_size))  # in mean absolute errors
    student = scipy.special.stdtrit(max(2, sample_size), p) * deviation
    symmetric = _lean(np.sign(p - 0.5) * np.quantile(np.abs(pool), np.abs(2 * p - 1)), student, pooled, 1.5)
    common, own = _lean(np.quantile(pool, p), symmetric, pooled, 15), _column_quantiles(shapes, p)
    factors = scales[:, None] * _lean(np.where(np.isnan(own), common, own), common, beyond, 25)
    above = np.maximum.accumulate(np.where(p > 0.5, factors, 0), axis=1)
    return above + np.minimum.accumulate(np.where(p < 0.5, factors, 0)[:, ::-1], axis=1)[:, ::-1]


def _step_scales(errors: np.ndarray) -> np.ndarray:
    """The mean size of `(origins, steps)` errors at each step. Steps with few errors grow as a random walk would."""
    scales, counts = mean_over(np.abs(errors), 0), (~np.isnan(errors)).sum(axis=0)
    for step in np.flatnonzero((counts < min(5, counts.max())) | np.isnan(scales)):
        scales[step] = np.fmax(scales[step], scales[step - 1] * np.sqrt(1 + 1 / step) if step else 1)
    return scales


def _column_quantiles(values: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """`np.nanquantile` of each column, as `(columns, probabilities)`, without its loop over the columns."""
    ordered = np.sort(values.T, axis=1)
    ranks = ((~np.isnan(ordered)).sum(axis=1, keepdims=True) - 1).clip(min=0) * probabilities
    low, high = (np.take_along_axis(ordered, rounded(ranks).astype(int), 1) for rounded in (np.floor, np.ceil))
    return low + (high - low) * (ranks % 1)


def _lean(estimate: np.ndarray, prior: np.ndarray, evidence: np.ndarray | float, needed: float) -> np.ndarray:
    """Between an estimate and a prior: halfway if the estimate rests on as many errors as are `needed`."""
    return prior + (estimate - prior) * evidence / (evidence + needed)
