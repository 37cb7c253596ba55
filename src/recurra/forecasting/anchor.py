"""The anchor: a blend of simple rules, which the network corrects and falls back to.

Each rule is linear in the `Lags` and has nothing to fit, so all the data can judge it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from recurra.forecasting.calibration import calibrated, independent_cases, mean_over, trust, with_bounds
from recurra.forecasting.features import Features
from recurra.forecasting.lags import Lags, lags_of
from recurra.forecasting.model import Origins
from recurra.store.records import stored


class Anchored(NamedTuple):
    """The anchor's forecast `(origins, targets, horizon)`, and the origins' `Lags.spread` and `Lags.noise`."""

    point: np.ndarray
    spread: np.ndarray
    noise: np.ndarray


@stored("Anchor")
@dataclass
class Anchor:
    """A fitted blend.

    Attributes:
        rule: `(season + lags, horizon)`, as `rules` gives them.
        sizes: The mean size of its errors at each step, in spreads.
        factors: `(horizon, bounds)`: its bounds, in units of the noise.
    """

    rule: Tensor
    sizes: Tensor
    factors: np.ndarray

    @classmethod
    def fit(cls, features: Features, origins: Origins, levels: Sequence[float], squared: bool) -> "Anchor":
        """Choose and calibrate by the errors at `origins`, which are `squared` or absolute."""
        anchor = cls(*_blend(features, origins, squared), np.zeros(0))
        point, _, noise = anchor.forecast(features, origins)
        anchor.factors = calibrated(features.actual_after(origins) - point, noise, origins, levels, learned=False)
        return anchor

    def with_bounds(self, point: Any, noise: Any) -> Any:
        """Its point forecast, then its bounds, on a last axis."""
        return with_bounds(point, noise, self.factors)

    def forecast(self, features: Features, origins: Origins) -> Anchored:
        """Apply the rule at each origin."""
        parts = []
        for at in range(0, max(1, len(origins.series)), 2048):
            lags = _lags_at(features, origins.select(slice(at, at + 2048)))
            point = lags.level + lags.spread * lags.anchor(self.rule, features.encoding.season)
            parts.append((point[:, :, 0], lags.spread, lags.noise))
        points, spread, noise = (torch.cat(part).double().numpy() for part in zip(*parts, strict=True))
        return Anchored(features.undifferenced(origins, points), spread, noise)


def rules(season: int, lags: int, horizon: int) -> dict[str, np.ndarray]:
    """Each rule as a `(season + lags, horizon)` matrix on the last season and the seasonal changes."""
    size, steps = season + lags, np.arange(horizon)
    # Row i is the value i steps after the oldest one seen, less the level.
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
        weights = 0.7 ** np.arange(size)[::-1]
        return _transposed(found | {"smoothed": np.tile(weights @ values / weights.sum(), (horizon, 1))})
    usual, recent = profile(size), profile(3)
    found |= {
        "seasonal naive": seasonal,
        "seasonal drift": seasonal + (steps // season + 1)[:, None] * season * slope,
        "seasonal mean": usual[steps % season],
        "recent seasons": recent[steps % season] - recent.mean(axis=0) + values[lags:].mean(axis=0),
        "seasonal step": last + usual[steps % season] - usual[-1],
    }
    return _transposed(found)


def _transposed(found: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: rule.T for name, rule in found.items()}


def _lags_at(features: Features, origins: Origins) -> Lags:
    """The `Lags` of each origin, as a window of one step."""
    return lags_of(features.window(origins.series, origins.places, 1), features.encoding)


def _blend(features: Features, origins: Origins, squared: bool) -> tuple[Tensor, Tensor]:
    """The blend of rules, and the mean size of its errors at each step, in spreads.

    It starts from naive or seasonal naive, and moves toward another rule only as far as the errors
    at `origins` show a gain beyond chance.
    """
    encoding, horizon, lags = features.encoding, features.ahead, _lags_at(features, origins)
    outcomes = features.actual_after(origins, differenced=True)
    spread = lags.spread[:, :, 0].numpy()
    actual = (outcomes - lags.level[:, :, 0].numpy()) / np.where(spread > 0, spread, np.nan)
    candidates = {
        name: torch.tensor(rule).float() for name, rule in rules(encoding.season, encoding.lags, horizon).items()
    }
    errors = {
        name: (actual - lags.anchor(rule, encoding.season)[:, :, 0].numpy()).astype(np.float32)
        for name, rule in candidates.items()
    }
    scored = ~np.isnan(actual).all(axis=(1, 2))
    if not scored.any():
        return candidates["naive"], torch.ones(horizon).float()
    cases = independent_cases(origins.select(scored), horizon)
    # An error after a long calm can be any number of spreads, and must not decide alone.
    cap = 3 * np.nanquantile(np.abs(errors["naive"]), 0.99) + 1

    def loss(error: np.ndarray) -> np.ndarray:
        return mean_over(np.abs(error[scored]).clip(max=cap) ** (1 + squared), (1, 2))

    margin = 0.9 if cases < 30 else 1  # a short random walk can look seasonal by chance
    seasonal = encoding.season > 1 and loss(errors["seasonal naive"]).mean() < margin * loss(errors["naive"]).mean()
    best = "seasonal naive" if seasonal else "naive"
    rule, error = candidates[best], errors[best]
    for _ in range(2):
        trials = [(name, share) for name in errors for share in (0.25, 0.5, 1.0)]
        losses = [loss(error + share * (errors[name] - error)) for name, share in trials]
        name, share = trials[at := int(np.argmin([each.mean() for each in losses]))]
        share *= trust(loss(error) - losses[at], cases, caution=0.6)
        rule, error = rule + share * (candidates[name] - rule), error + share * (errors[name] - error)
    sizes = mean_over(np.abs(error).clip(max=cap), (0, 1))
    return rule, torch.tensor(np.nan_to_num(sizes, nan=np.nanmax(sizes)).clip(min=1e-3)).float()
