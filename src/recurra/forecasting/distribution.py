"""`Distribution`: what a predictor says about each step ahead."""

from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

Probabilities = tuple[float, ...]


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

    def at(self, probabilities: Probabilities) -> Self:
        """The same distribution, described by the quantiles at other probabilities."""
        if probabilities == self.probabilities:
            return self
        quantiles = self.quantiles @ torch.from_numpy(_interpolation(self.probabilities, probabilities))
        return type(self)(self.mean, quantiles, probabilities)


@lru_cache(64)
def _interpolation(known: Probabilities, wanted: Probabilities) -> np.ndarray:
    """The matrix that takes quantiles at the `known` probabilities to those at the `wanted` ones."""
    if len(known) == 1:
        return np.ones((1, len(wanted)))
    knots, scores, columns = ndtri(known), ndtri(wanted), np.arange(len(wanted))
    below = (knots.searchsorted(scores) - 1).clip(0, len(known) - 2)
    share = (scores - knots[below]) / (knots[below + 1] - knots[below])
    matrix = np.zeros((len(known), len(wanted)))
    matrix[below, columns], matrix[below + 1, columns] = 1 - share, share
    return matrix
