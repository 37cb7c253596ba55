"""`Normal`: what has been learned of normal data, and what it expects of each step."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.forecasting.detection.windows import delayed, despiked
from recurra.forecasting.predictors.tensors import known
from recurra.store.records import stored

LAGS = 32  # the earlier steps that the forecast of a step reads
FURTHEST = 1e4  # ranges from the centre; a wilder value counts as this far, so that its square is a sound float32


class Readings(NamedTuple):
    """Consecutive steps of a batch of series.

    Attributes:
        y: Float64 `(batch, channels, time)`, with NaN for a missing value.
        phases: `(batch, cycles, time)` positions in `Normal.profiles`.
        terms: Float64 `(batch, terms, time)` functions of the covariates.
    """

    y: Tensor
    phases: Tensor
    terms: Tensor

    def between(self, first: int, stop: int) -> "Readings":
        """Some of the steps."""
        return Readings(*(each[..., first:stop] for each in self))

    def select(self, rows: Tensor) -> "Readings":
        """Some of the series."""
        return Readings(*(each[rows] for each in self))


@stored("normal")
class Normal(NamedTuple):
    """Each tensor has an axis of series first, and most then have one of channels.

    Attributes:
        centre, scale: The median and the range of each channel. All else is in these units.
        signed: Whether it has had a negative value.
        resolution, roughness: Its smallest change from one step to the next, and its mean change.
        term_means, effects: The mean of each term of the covariates, and the weights of `centred_terms`.
        profiles: What each phase of each cycle adds.
        lag_weights, lag_limits: The autoregression, and how far it lets each lag lie from the latest level.
        noise: The mean size of its errors.
        moves: The mean size of the change over 1, 2, 4 steps and so on, and 0 where the data was too short.
        partners: The weight of every other channel in the estimate of this one, and then a constant.
        memory: The despiked remainders of the normal data, with NaN in long gaps.
        typical, unit: For each view, the median distance of held-out normal data, and the spread above that. A view
            that the data was too short for has a unit of 0. These and the next three end in axes of views and of 1.
        floor, customary: The part of the unit that no regularity takes away, and the geometric mean of the distance
            plus that.
        wanders: For each view, whether what it follows has wandered, as a trend or a random walk does.
        ends: The steps of `memory` at which the windows end that new ones are compared with.
        length: The steps in `memory`.
        tail: The packed `Tail` of each view's evidence.
        ordinary: The overall evidence that a tenth of normal steps exceed in some channel.
    """

    centre: Tensor
    scale: Tensor
    signed: Tensor
    resolution: Tensor
    roughness: Tensor
    term_means: Tensor
    effects: Tensor
    profiles: Tensor
    lag_weights: Tensor
    lag_limits: Tensor
    noise: Tensor
    moves: Tensor
    partners: Tensor
    memory: Tensor
    typical: Tensor
    unit: Tensor
    floor: Tensor
    customary: Tensor
    wanders: Tensor
    ends: Tensor
    length: Tensor
    tail: Tensor
    ordinary: Tensor

    def select(self, rows: Tensor) -> "Normal":
        """Those of some series."""
        return Normal(*(each[rows] for each in self))

    def trimmed(self) -> "Normal":
        """Without the padding at the end of `memory` and `ends`, which would only take time."""
        length = max(1, int(self.length.max()))
        return self._replace(memory=self.memory[..., :length], ends=self.ends[..., :length])

    def usual(self, readings: Readings) -> Tensor:
        """What the covariates and the cycles add to each step."""
        usual = torch.zeros_like(readings.y, dtype=torch.float32)
        if readings.terms.shape[1]:
            usual = usual + self.effects @ centred_terms(readings.terms, self.term_means)
        profiles = self.profiles.expand(readings.y.shape[0], -1, -1)
        for i in range(readings.phases.shape[1]):
            usual = usual + profiles.gather(2, readings.phases[:, i, None].expand(-1, usual.shape[1], -1))
        return usual


def standardised(y: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    """Values in ranges from their centre."""
    z = ((y - centre) / scale).clamp(-FURTHEST, FURTHEST)
    return torch.where(y.isnan(), y, z).float()


def centred_terms(terms: Tensor, means: Tensor) -> Tensor:
    """Each term less its mean, which a missing one is taken to have, and then a constant."""
    return F.pad(known(terms - means).float(), (0, 0, 0, 1), value=1.0)


def lagged(remainder: Tensor) -> tuple[Tensor, Tensor]:
    """The level before each step, and the `(batch, channels, time, lags)` earlier values less that level."""
    level = delayed(despiked(remainder), 1)
    earlier = F.pad(remainder, (LAGS, 0)).unfold(2, LAGS, 1)[:, :, :-1]
    return level, earlier - level[..., None]


def limited(lags: Tensor, limits: Tensor) -> Tensor:
    """The inputs of the autoregression. The limits keep a spike from spoiling the forecasts after it."""
    return torch.maximum(torch.minimum(lags, limits[:, :, None]), -limits[:, :, None])


def padded(x: Tensor, length: int) -> Tensor:
    """`x`, with zeros added at the end of its last axis until that has this length."""
    return F.pad(x, (0, length - x.shape[-1]))


def joined(normals: Sequence[Normal]) -> Normal:
    """The series of several, as one batch."""
    fields = []
    for tensors in zip(*normals, strict=True):
        longest = max(tensor.shape[-1] for tensor in tensors)
        fields.append(torch.cat([padded(tensor, longest) for tensor in tensors]))
    return Normal(*fields)
