"""A bank of fixed random filters with a ridge readout, which needs few cases to learn from.

It follows MiniRocket (Dempster et al., 2021), which counts how often a filter passes a threshold,
and Hydra (2023), which counts how often it beats the others of its group. Here the filters are
causal, so that they stream, and both counts are soft, so that rounding cannot flip one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.kernels._filters import RIVALS, TAPS, FilterWeights, memory_of
from recurra.networks.backbones import State
from recurra.sequences.network import counted_steps
from recurra.sequences.reading import read_each
from recurra.store.records import stored

MOST_CASES = 1500  # the readout's fit takes time in the cube of the cases
STEPS_AT_ONCE = 8192  # enough to hide the fixed cost of a call
_GROUPS = 64  # as in Hydra
_DILATIONS = 10  # from 1 to at most 256, each is then less than twice the one before
_COUNTED = 64  # wide filters change slowly, so outputs are skipped as long as a typical case keeps this many
_SHARPNESS = 4  # a count goes from 0 to 1 over one in this many standard deviations
_BUDGET = 3e9  # outputs of filters in a fit, which take a few seconds; past it there are fewer groups
_BALANCES = (0.03, 0.25, 0.5, 0.75, 0.97)  # the weight of the filters on values, against those on changes
_PENALTIES = (0.003, 0.03, 0.3, 3, 30, 300)  # from nearly none to nearly the mean, as the features have variance 1
_INTERCEPT = 100  # a constant feature of this variance, which the penalty hardly shrinks


@stored("filters")
@dataclass(frozen=True)
class Filters:
    """For each dilation, groups of rival filters. Even groups read values, and odd ones changes.

    Attributes:
        mixes: `(dilations, inputs, groups)`: the few channels whose sum each group reads.
        kernels: `(dilations, groups, rivals, taps)`.
        thresholds: `(dilations, groups, rivals, 1)`.
        strides: For each dilation, the steps between the outputs that are counted. None stands for 1.
    """

    dilations: list[int]
    mixes: np.ndarray
    kernels: np.ndarray
    thresholds: np.ndarray
    strides: list[int] | None = None

    @classmethod
    def draw(
        cls, sample: Sequence[np.ndarray], lengths: np.ndarray, channels: int, generator: np.random.Generator
    ) -> Self:
        """Draw filters for cases of these `lengths`, and take their scales and thresholds from a `sample` of inputs."""
        widest = np.clip((np.median(lengths) - 1) / (TAPS - 1), 1, 256)
        groups = 4 * int(np.clip(_BUDGET / sum(lengths) / _DILATIONS / RIVALS / 4, 2, _GROUPS // 4))
        shape = _DILATIONS, channels, groups
        chosen = (
            generator.random(shape).argsort(axis=1)
            < (min(channels, 9) + 1) ** generator.random((_DILATIONS, 1, groups)) - 1
        )
        signs, odd = chosen * generator.choice([-1, 1], shape), np.arange(groups) % 2
        flags = np.zeros((_DILATIONS, sample[0].shape[1] - 2 * channels, groups))
        mixes = np.concatenate([signs * (1 - odd), signs * odd, flags], axis=1)
        kernels = generator.normal(size=(_DILATIONS, groups, RIVALS, TAPS))
        kernels -= kernels.mean(axis=3, keepdims=True)
        kernels /= np.abs(kernels).sum(axis=3, keepdims=True)
        kernels[:, ::4] += 0.1 * generator.normal(size=kernels[:, ::4, :, :1].shape)  # these see the level too
        dilations = np.geomspace(1, widest, _DILATIONS).round().astype(int).tolist()
        strides = np.clip(int(np.median(lengths)) // _COUNTED, 1, dilations).tolist()
        raw = cls(dilations, mixes.astype(np.float32), kernels.astype(np.float32), np.zeros((0, 0, 0, 1)), strides)

        padded = [F.pad(torch.from_numpy(x)[None], (0, 0, memory_of(dilations), 0)) for x in sample]
        histories, scales, thresholds = [(x, x.double().cumsum(dim=1)) for x in padded], [], []
        for level, dilation in enumerate(dilations):
            taps = []  # of 32 outputs of each case
            for read in (raw._weights.read(*history, level)[0] for history in histories):
                firsts = generator.integers(len(read) - (TAPS - 1) * dilation, size=32)
                taps.append(read[firsts[:, None] + dilation * np.arange(TAPS)])
            y = raw._weights.filtered(torch.cat(taps), level, 1)[..., 0].numpy()
            deviation = y.std(axis=(1, 2), keepdims=True)
            scales.append(np.where(deviation > 1e-6 * deviation.max(), _SHARPNESS / deviation.clip(min=1e-20), 0))
            picks = generator.integers(y.shape[2], size=(groups, RIVALS, 1))
            thresholds.append(np.take_along_axis(y, picks, axis=2) * scales[-1] - 0.5)
        return replace(raw, kernels=raw.kernels * np.stack(scales), thresholds=np.stack(thresholds))

    @cached_property
    def _weights(self) -> FilterWeights:
        # Three groups in four read the mean between their taps, so that noise does not pass for shape. The fourth
        # reads the mean over a stride, so that it misses no step.
        plain = np.arange(self.mixes.shape[2]) % 4 == 3
        mixes = np.concatenate([self.mixes * ~plain, self.mixes * plain], axis=1)
        parts = mixes, self.kernels.swapaxes(1, 3), self.thresholds[..., 0].swapaxes(1, 2)
        strides = self.strides or [1] * len(self.dilations)
        return FilterWeights(self.dilations, strides, *(torch.tensor(each).float().contiguous() for each in parts))

    def advance(self, x: Tensor, state: State, lengths: Tensor | None) -> tuple[list[Tensor], State]:
        """Read `(batch, time, inputs)`, and return three `(batch, filters)` features and this part of the state.

        They are how often each filter has passed its threshold, how late it has, and how often it has won.
        """
        count, memory = state.get("count"), memory_of(self.dilations)
        seen = torch.cat([state["filter_inputs"], x], dim=1) if state else F.pad(x, (0, 0, memory, 0))
        counts = self._weights.counts(seen, count, lengths)
        if count is not None:
            passes, late, wins = counts.unbind(1)
            counts = torch.stack([passes, late + passes * count.view(-1, 1, 1, 1), wins], dim=1)
            counts = counts + state["filter_counts"].permute(0, 4, 1, 2, 3)
        steps = counted_steps(x, count, lengths).view(-1, 1, 1, 1)
        strides = torch.tensor(self._weights.strides).view(-1, 1, 1)
        share = 1 / ((steps + strides - 1) // strides).double()
        passes, late, wins = counts.unbind(1)
        features = [each.flatten(1) for each in (passes * share, late * (share / steps), (wins * share + 1e-3).sqrt())]
        return features, {"filter_inputs": seen[:, x.shape[1] :], "filter_counts": counts.permute(0, 2, 3, 4, 1)}

    def features(self, cases: Iterable[np.ndarray]) -> np.ndarray:
        """`(cases, features)` of whole cases' inputs, with each filter's three side by side."""

        def advance(x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
            features, after = self.advance(x, state, lengths)
            joined = torch.stack([each.float() for each in features], dim=2).flatten(1)
            return joined, after | {"count": counted_steps(x, state.get("count"), lengths)}

        return np.stack(list(read_each(advance, cases, STEPS_AT_ONCE, per_step=False)))


@stored("filter bank")
@dataclass(frozen=True)
class Bank:
    """Filters, and the linear readout of their features from this many `cases`."""

    filters: Filters
    weight: np.ndarray
    bias: np.ndarray
    cases: int

    @classmethod
    def fit(cls, filters: Filters, features: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[Self, np.ndarray]:
        """The bank, and what it would give for each case had that been left out.

        Ridge regressions of several penalties, and balances between values and changes, are averaged
        by how well they do on the cases left out.
        """
        mean, deviation = features.mean(axis=0), features.std(axis=0)
        factor = 1 / (deviation + 0.05 * deviation.mean() + 1e-6)
        odd = np.indices((*filters.kernels.shape[:3], 3))[1].ravel() % 2 == 1
        root = np.sqrt(weights / weights.mean())[:, None]
        x = (features - mean) * factor
        grams = [(part @ part.T / part.shape[1]).astype(float) for part in (x[:, ~odd], x[:, odd])]
        trials = []
        for balance in _BALANCES:
            values, vectors = np.linalg.eigh(
                (balance * grams[0] + (1 - balance) * grams[1] + _INTERCEPT) * root * root.T
            )
            for penalty in _PENALTIES:
                inverse = 1 / (values.clip(min=0) + penalty)
                dual = vectors @ (inverse[:, None] * (vectors.T @ (y * root)))
                trials.append((balance, dual * root, dual / (vectors**2 @ inverse)[:, None]))
        losses = np.array([np.mean(missed**2) for *_, missed in trials]) + 1e-30
        shares = (losses / losses.min()) ** (-0.75 * len(y) * max(1, min(y.shape[1] - 1, 10)))
        shares /= shares.sum()
        weight, intercept = (
            np.empty((x.shape[1], y.shape[1])),
            _INTERCEPT * sum(s * t[1].sum(axis=0) for s, t in zip(shares, trials, strict=True)),
        )
        for changes, part in enumerate((~odd, odd)):
            dual = sum(s * (1 - b if changes else b) * d for s, (b, d, _) in zip(shares, trials, strict=True))
            weight[part] = factor[part, None] * (x[:, part].T @ dual) / part.sum()
        weight = weight.astype(np.float32)
        left_out = y - sum(share * missed for share, (*_, missed) in zip(shares, trials, strict=True)) / root
        return cls(filters, weight, intercept - mean.astype(float) @ weight, len(y)), left_out

    @cached_property
    def _tensors(self) -> tuple[list[Tensor], Tensor]:
        # The products are faster if each output's weights lie together.
        return [torch.tensor(self.weight[kind::3].T.copy()).double().T for kind in range(3)], torch.tensor(self.bias)

    def advance(self, x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
        """`(batch, outputs)` scores in float64, and the filters' state."""
        (features, state), (weights, scores) = self.filters.advance(x, state, lengths), self._tensors
        for each, weight in zip(features, weights, strict=True):
            scores = scores + each @ weight
        return scores, state

    def merged(self, other: "Bank") -> "Bank":
        """The mean of two readouts of the same filters, by the cases that each has seen."""
        share = other.cases / (self.cases + other.cases)
        weight, bias = (a + share * (b - a) for a, b in ((self.weight, other.weight), (self.bias, other.bias)))
        return Bank(self.filters, weight, bias, self.cases + other.cases)
