"""A mix of simple rules, such as naive and seasonal naive, which the network corrects and falls back to.

Each rule is linear in the `Lags` and has nothing to fit, so all the data can validate it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recurra.forecasting.distribution import Distribution, Probabilities
from recurra.forecasting.predictors.base import Predictor, State, Steps
from recurra.forecasting.predictors.held_out import effective_sample_size
from recurra.forecasting.predictors.neural.calibration import quantile_factors, trust
from recurra.forecasting.predictors.neural.encoding import Encoding
from recurra.forecasting.predictors.neural.history import HISTORIES, advance_history, blank_history, undifferenced
from recurra.forecasting.predictors.neural.lags import Lags, Window, lags_of
from recurra.forecasting.predictors.runner import Origins
from recurra.forecasting.predictors.statistics import grid_with, mean_over
from recurra.store.records import stored


@stored("rules")
@dataclass(eq=False)
class Rules(Predictor):
    """A fitted mix of rules. It is ready once a series has had one seasonal change.

    Attributes:
        rule: `(season + lags, horizon)`, in the form that `simple_rules` gives.
        error_sizes: The mean size of its errors at each step ahead, in scales.
        factors: `(horizon, probabilities)`: how far each quantile lies from the forecast, in `Lags.volatility`.
    """

    encoding: Encoding
    rule: Tensor
    error_sizes: Tensor
    probabilities: Probabilities
    factors: Tensor

    histories = HISTORIES

    def __post_init__(self) -> None:
        self.reads, self._median = self.encoding.reads, self.probabilities.index(0.5)

    @classmethod
    def untuned(cls, encoding: Encoding) -> Self:
        """One that forecasts the level of the next step. It serves to advance a state before there is a fit."""
        return cls(encoding, torch.zeros(encoding.reach + 1, 1).float(), torch.ones(1), (0.5,), torch.zeros(1, 1))

    @classmethod
    def fit(
        cls,
        encoding: Encoding,
        origins: Origins,
        lags: Lags,
        differenced: np.ndarray,
        actual: np.ndarray,
        filled: Tensor,
        levels: tuple[float, ...],
        squared: bool,
    ) -> Self:
        """Choose and calibrate by the outcomes of some origins, which are given with and without any differencing."""
        rule, sizes = _best_mix(encoding, origins, lags, differenced, squared)
        point = undifferenced(ruled(lags, rule, encoding), filled, encoding.difference).numpy()
        probabilities, sample_size = grid_with(levels), effective_sample_size(origins, actual.shape[2])
        factors = quantile_factors(
            actual - point, lags.volatility[:, :, 0].numpy(), probabilities, sample_size, growing=False
        )
        return cls(encoding, rule.contiguous(), sizes, probabilities, torch.from_numpy(factors))

    def blank(self) -> State:
        return blank_history(self.encoding)

    def advance(self, state: State, steps: Steps) -> State:
        return advance_history(self.encoding, state, steps)

    def predict(self, state: State, ahead: Steps) -> Distribution:
        lags = lags_of(Window.latest(self.encoding, state, 1), self.encoding)
        point = undifferenced(ruled(lags, self.rule, self.encoding), state["filled"], self.encoding.difference)
        return self.around(point, lags.volatility * self.factors)

    def around(self, point: Tensor, offsets: Tensor) -> Distribution:
        """The distribution, in the units of the data, whose quantiles lie at these offsets from a forecast."""
        quantiles = self.encoding.restored(point.unsqueeze(3) + offsets)
        return Distribution(quantiles[..., self._median], quantiles, self.probabilities)

    def ready(self, state: State, steps: Steps) -> Tensor:
        return state["count"] >= self.encoding.fewest_steps


def ruled(lags: Lags, rule: Tensor, encoding: Encoding) -> Tensor:
    """The `(batch, targets, horizon)` forecast of a rule from the lags of one step, before differences are summed."""
    return (lags.level + lags.scale * lags.ruled(rule, encoding.season))[:, :, 0]


def simple_rules(season: int, lags: int, horizon: int) -> dict[str, np.ndarray]:
    """Each rule as a `(season + lags, horizon)` matrix on the last season less its level, and the seasonal changes."""
    size, steps = season + lags, np.arange(horizon)
    # Row i gives the value i steps after the oldest one seen, less the level.
    values = np.zeros((size, size))
    values[lags:, :season] = np.eye(season)
    for i in reversed(range(lags)):
        values[i] = values[i + season]
        values[i, season + i] -= 1
    last, seasonal = np.tile(values[-1], (horizon, 1)), values[lags + steps % season]
    slope = np.r_[np.zeros(season), np.ones(lags)] / lags / season

    def profile(cycles: int) -> np.ndarray:
        """The mean of the last few seasons."""
        return np.stack([values[lags + phase :: -season][:cycles].mean(axis=0) for phase in range(season)])

    found = {
        "naive": last,
        "drift": last + (steps + 1)[:, None] * slope,
        "mean": np.tile(values.mean(axis=0), (horizon, 1)),
    }
    if season == 1:
        weights = 0.7 ** np.arange(size)[::-1]  # mixes with naive and the mean give faster and slower smoothing
        found["smoothed"] = np.tile(weights @ values / weights.sum(), (horizon, 1))
    else:
        typical, recent = profile(size), profile(3)
        found |= {
            "seasonal naive": seasonal,
            "seasonal drift": seasonal + (steps // season + 1)[:, None] * season * slope,
            "seasonal mean": typical[steps % season],
            "recent seasons": recent[steps % season] - recent.mean(axis=0) + values[lags:].mean(axis=0),
            "seasonal step": last + typical[steps % season] - typical[-1],
        }
    return {name: rule.T for name, rule in found.items()}


class OriginLoss:
    """The mean size, or square, of each origin's errors, for comparing many forecasts of the same outcomes.

    Args:
        outcomes: `(origins, targets, horizon)`, with NaN where there is none. Origins without any are left out.
        cap: The largest size that an error counts with.
    """

    def __init__(self, outcomes: np.ndarray, cap: float, *, squared: bool) -> None:
        self.cap, self.squared, self._seen = cap, squared, ~np.isnan(outcomes)
        counts = self._seen.sum(axis=(1, 2))
        self._scored, self._counts = counts > 0, counts[counts > 0]

    def known(self, errors: np.ndarray) -> np.ndarray:
        """Errors in the form that a call takes, with 0 where there is no outcome. Any sum of such has that form too."""
        return np.where(self._seen, errors, 0)[self._scored]

    def __call__(self, errors: np.ndarray) -> np.ndarray:
        sizes = np.minimum(np.abs(errors), self.cap)
        return (sizes**2 if self.squared else sizes).sum(axis=(1, 2)) / self._counts


def _best_mix(
    encoding: Encoding, origins: Origins, lags: Lags, outcomes: np.ndarray, squared: bool
) -> tuple[Tensor, Tensor]:
    """The mix of rules, and the mean size of its errors at each step, in scales.

    It starts from naive or seasonal naive, and moves toward another rule only as far as the errors show a gain beyond
    chance.
    """
    season, horizon, scale = encoding.season, outcomes.shape[2], lags.scale[:, :, 0].numpy()
    actual = (outcomes - lags.level[:, :, 0].numpy()) / np.where(scale > 0, scale, np.nan)
    rules = {name: torch.tensor(rule).float() for name, rule in simple_rules(season, encoding.lags, horizon).items()}
    errors = {
        name: (actual - lags.ruled(rule, season)[:, :, 0].numpy()).astype(np.float32) for name, rule in rules.items()
    }
    scored = ~np.isnan(actual).all(axis=(1, 2))
    if not scored.any():
        return rules["naive"], torch.ones(horizon).float()
    sample_size = effective_sample_size(origins.select(scored), horizon)
    # An error after a long calm can be any number of scales, and must not decide alone.
    cap = 3 * np.nanquantile(np.abs(errors["naive"]), 0.99) + 1
    loss = OriginLoss(actual, cap, squared=squared)
    errors = {name: loss.known(error) for name, error in errors.items()}

    margin = 0.9 if sample_size < 30 else 1  # a short random walk can look seasonal by chance
    seasonal = season > 1 and loss(errors["seasonal naive"]).mean() < margin * loss(errors["naive"]).mean()
    best = "seasonal naive" if seasonal else "naive"
    rule, error = rules[best], errors[best]
    for _ in range(2):  # one move for the trend, and one for the season
        trials = [(name, share) for name in errors for share in (0.25, 0.5, 1.0)]
        losses = [loss(error + share * (errors[name] - error)) for name, share in trials]
        name, share = trials[at := int(np.argmin([each.mean() for each in losses]))]
        share *= trust(loss(error) - losses[at], sample_size, caution=0.6)
        rule, error = rule + share * (rules[name] - rule), error + share * (errors[name] - error)
    sizes = mean_over(np.where(np.isnan(actual[scored]), np.nan, np.abs(error).clip(max=cap)), (0, 1))
    return rule, torch.tensor(np.nan_to_num(sizes, nan=np.nanmax(sizes)).clip(min=1e-3)).float()
