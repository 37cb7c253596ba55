"""`Distribution`: what a predictor says about each step ahead."""

from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

Probabilities = tuple[float, ...]
_MEAN_AND_DEVIATION = (0.5, NormalDist().cdf(1))
_SCORES = np.linspace(-3.5, 3.5, 43)  # the normal scores at which a mean is integrated
_DENSE, _MASSES = tuple(map(NormalDist().cdf, _SCORES.tolist())), torch.from_numpy(-(_SCORES**2) / 2).softmax(dim=0)


def bound_names(levels: Sequence[float]) -> list[str]:
    """`lo_80`, `hi_80` and so on."""
    return [f"{side}_{level:g}" for level in levels for side in ("lo", "hi")]


def bound_probabilities(levels: Sequence[float]) -> Probabilities:
    """The probability of the quantile that each of `bound_names` stands for."""
    return tuple(round(0.5 + side * level / 200, 14) for level in levels for side in (-1, 1))


class Distribution(NamedTuple):
    """A mean and some quantiles for each series, target and step ahead, in float64.

    Between and beyond the given quantiles, a value is linear in the normal score of its probability.
    So two quantiles describe a normal distribution exactly, and more describe any other shape.

    Attributes:
        mean: `(batch, targets, horizon)`.
        quantiles: `(batch, targets, horizon, probabilities)`.
        probabilities: Those of the quantiles, in rising order.
    """

    mean: Tensor
    quantiles: Tensor
    probabilities: Probabilities

    @classmethod
    def normal(cls, mean: Tensor, deviation: Tensor) -> Self:
        """The normal distribution with this mean and standard deviation."""
        return cls(mean, torch.stack([mean, mean + deviation], dim=-1), _MEAN_AND_DEVIATION)

    def at(self, probabilities: Probabilities) -> Self:
        """The same distribution, described by the quantiles at other probabilities."""
        if probabilities == self.probabilities:
            return self
        quantiles = self.quantiles @ torch.from_numpy(_interpolation(self.probabilities, probabilities))
        return type(self)(self.mean, quantiles, probabilities)

    def mean_within(self, floor: Tensor, cap: Tensor) -> Tensor:
        """The mean that the quantiles describe, with all that lies beyond the floor or cap counted as lying at it."""
        return self.at(_DENSE).quantiles.maximum(floor).minimum(cap) @ _MASSES


@lru_cache(64)
def _interpolation(known: Probabilities, wanted: Probabilities) -> np.ndarray:
    """The matrix that takes quantiles at the `known` probabilities to those at the `wanted` ones."""
    if len(known) == 1:
        return np.ones((1, len(wanted)))
    knots, scores = (np.array(list(map(NormalDist().inv_cdf, each))) for each in (known, wanted))
    columns = np.arange(len(wanted))
    below = (knots.searchsorted(scores) - 1).clip(0, len(known) - 2)
    share = (scores - knots[below]) / (knots[below + 1] - knots[below])
    matrix = np.zeros((len(known), len(wanted)))
    matrix[below, columns], matrix[below + 1, columns] = 1 - share, share
    return matrix
