"""The bank: thousands of fixed features of a sequence with a linear readout, which needs few cases to learn from."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recurra.networks.backbones import State
from recurra.sequences.filters import Filters
from recurra.sequences.network import counted_steps
from recurra.sequences.reading import read_each
from recurra.sequences.views import IntervalSums, Shapelets, Spectra
from recurra.store.records import stored

MOST_CASES = 1500  # the readout's fit takes time in the cube of the cases
_STEPS_AT_ONCE = 8192  # enough to hide the fixed cost of a call
_EMBEDDING = 256  # numbers, which keep distances to within about a twentieth

View = Filters | Shapelets | Spectra | IntervalSums


def _advance_all(views: Iterable[View], x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
    features, after = [], State()
    for view in views:
        own, own_state = view.advance(x, state, lengths)
        features.append(own)
        after |= own_state
    return torch.cat(features, dim=1), after


def features_of(views: list[View], cases: Iterable[np.ndarray]) -> np.ndarray:
    """`(cases, features)` of whole cases' inputs, in float32."""

    def advance(x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
        features, after = _advance_all(views, x, state, lengths)
        return features.float(), after | {"count": counted_steps(x, state.get("count"), lengths)}

    return np.stack(list(read_each(advance, cases, _STEPS_AT_ONCE, per_step=False)))


@stored("filter bank")
@dataclass(frozen=True)
class Bank:
    """The filters and other views, and the readout of their features from this many `cases`.

    Attributes:
        limits: `(2, features)`: the least and the most that a feature can count for, so that one odd reading cannot
            outweigh the rest of a case. None stands for no limits.
        scaling: `(2, features)`: the mean of each feature, and the factor that gives it its weight in an embedding.
    """

    filters: Filters
    weight: np.ndarray
    bias: np.ndarray
    cases: int
    others: tuple[View, ...] = ()
    limits: np.ndarray | None = None
    scaling: np.ndarray | None = None

    steps_at_once = _STEPS_AT_ONCE

    @property
    def views(self) -> list[View]:
        return [self.filters, *self.others]

    @cached_property
    def _tensors(self) -> tuple[Tensor, Tensor, Tensor | None]:
        weight = torch.tensor(self.weight.T.copy()).double().T  # the product is faster with each output's together
        return weight, torch.tensor(self.bias), None if self.limits is None else torch.tensor(self.limits).double()

    def _features(self, x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
        features, state = _advance_all(self.views, x, state, lengths)
        limits = self._tensors[2]
        return features if limits is None else features.clamp_(limits[0], limits[1]), state

    def advance(self, x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
        """`(batch, outputs)` scores in float64, and the views' state."""
        features, state = self._features(x, state, lengths)
        weight, bias, _ = self._tensors
        return features @ weight + bias, state

    def embed(self, x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
        """`advance` for an embedding: the scores, and then sums of the weighted features with random signs."""
        assert self.scaling is not None
        features, state = self._features(x, state, lengths)
        weight, bias, _ = self._tensors
        mean, factor = torch.tensor(self.scaling)
        signs = torch.from_numpy(np.random.default_rng(0).choice([-1, 1], len(mean)))
        sums = features.new_zeros(len(x), _EMBEDDING)
        sums.index_add_(1, torch.arange(len(mean)) % _EMBEDDING, (features - mean) * (factor * signs))
        return torch.cat([features @ weight + bias, sums], dim=1), state

    def merged(self, other: "Bank") -> "Bank":
        """The mean of two readouts of the same views, by the cases that each has seen."""
        share = other.cases / (self.cases + other.cases)
        weight = self.weight + share * (other.weight - self.weight)
        bias = self.bias + share * (other.bias - self.bias)
        limits = None
        if self.limits is not None and other.limits is not None:
            limits = np.stack([np.minimum(self.limits, other.limits)[0], np.maximum(self.limits, other.limits)[1]])
        return replace(self, weight=weight, bias=bias, cases=self.cases + other.cases, limits=limits)
