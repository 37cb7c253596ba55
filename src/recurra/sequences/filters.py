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

from recurra.networks.backbones import State
from recurra.nn._padding import real_steps
from recurra.sequences.network import counted_steps
from recurra.sequences.reading import read_each
from recurra.store.records import stored

MOST_CASES = 1500  # the readout's fit takes time in the cube of the cases
STEPS_AT_ONCE = 512  # so that the outputs of one dilation stay in the processor's cache
_TAPS, _RIVALS, _GROUPS = 9, 8, 64  # Hydra's sizes
_DILATIONS = 10  # from 1 to at most 256, each is then less than twice the one before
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
    """

    dilations: list[int]
    mixes: np.ndarray
    kernels: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def draw(
        cls, sample: Sequence[np.ndarray], lengths: np.ndarray, channels: int, generator: np.random.Generator
    ) -> Self:
        """Draw filters for cases of these `lengths`, and take their scales and thresholds from a `sample` of inputs."""
        widest = np.clip((np.median(lengths) - 1) / (_TAPS - 1), 1, 256)
        groups = 4 * int(np.clip(_BUDGET / sum(lengths) / _DILATIONS / _RIVALS / 4, 2, _GROUPS // 4))
        shape = _DILATIONS, channels, groups
        chosen = (
            generator.random(shape).argsort(axis=1)
            < (min(channels, 9) + 1) ** generator.random((_DILATIONS, 1, groups)) - 1
        )
        signs, odd = chosen * generator.choice([-1, 1], shape), np.arange(groups) % 2
        flags = np.zeros((_DILATIONS, sample[0].shape[1] - 2 * channels, groups))
        mixes = np.concatenate([signs * (1 - odd), signs * odd, flags], axis=1)
        kernels = generator.normal(size=(_DILATIONS, groups, _RIVALS, _TAPS))
        kernels -= kernels.mean(axis=3, keepdims=True)
        kernels /= np.abs(kernels).sum(axis=3, keepdims=True)
        kernels[:, ::4] += 0.1 * generator.normal(size=kernels[:, ::4, :, :1].shape)  # these see the level too
        dilations = np.geomspace(1, widest, _DILATIONS).round().astype(int).tolist()
        raw = cls(dilations, mixes.astype(np.float32), kernels.astype(np.float32), np.zeros(0))

        histories = [_with_sums(F.pad(torch.from_numpy(x)[None], (0, 0, raw.memory, 0))) for x in sample]
        scales, thresholds = [], []
        for level in range(_DILATIONS):
            outputs = (raw._filtered(*history, level)[:, :, 0].numpy() for history in histories)
            y = np.concatenate([each[..., generator.integers(each.shape[2], size=32)] for each in outputs], axis=2)
            deviation = y.std(axis=(1, 2), keepdims=True)
            scales.append(np.where(deviation > 1e-6 * deviation.max(), _SHARPNESS / deviation.clip(min=1e-20), 0))
            picks = generator.integers(y.shape[2], size=(groups, _RIVALS, 1))
            thresholds.append(np.take_along_axis(y, picks, axis=2) * scales[-1] - 0.5)
        return replace(raw, kernels=raw.kernels * np.stack(scales), thresholds=np.stack(thresholds))

    @property
    def memory(self) -> int:
        """How many earlier steps an output depends on."""
        return _TAPS * self.dilations[-1] + 1

    @cached_property
    def _tensors(self) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """For each dilation: the mix of the means and then of the plain inputs, the kernels and the thresholds."""
        # Three groups in four read the mean between their taps, so that noise does not pass for shape.
        plain = np.arange(self.mixes.shape[2]) % 4 == 3
        mixes = np.concatenate([self.mixes * ~plain, self.mixes * plain], axis=1).transpose(0, 2, 1)
        a, b, c = (
            [torch.tensor(each).float() for each in x] for x in (mixes, self.kernels, self.thresholds[..., None])
        )
        return a, b, c

    def _filtered(self, seen: Tensor, sums: Tensor, level: int) -> Tensor:
        """`(groups, rivals, batch, time)`, from what `_with_sums` gives for inputs with `memory` steps before them."""
        (mixes, kernels, _), dilation, groups = self._tensors, self.dilations[level], self.mixes.shape[2]
        start = self.memory - (_TAPS - 1) * dilation
        means = (sums[..., start:] - sums[..., start - dilation - 1 : -dilation - 1]) / (dilation + 1)
        both = torch.cat([means.float(), seen[..., start:]])
        read = (mixes[level] @ both.flatten(1)).view(groups, seen.shape[1], -1)
        taps = torch.stack([read[..., i * dilation : (i + 1 - _TAPS) * dilation or None] for i in range(_TAPS)], dim=1)
        return (kernels[level] @ taps.flatten(2)).view(groups, _RIVALS, seen.shape[1], -1)

    def advance(self, x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
        """Read `(batch, time, inputs)`, and return `(batch, features)` and this part of the state.

        The features are how often each filter has passed its threshold, how late it has, and how often it has won.
        """
        count = state.get("count")
        seen = torch.cat([state["filter_inputs"], x], dim=1) if state else F.pad(x, (0, 0, self.memory, 0))
        steps = counted_steps(x, count, lengths)
        real = None if lengths is None else real_steps(lengths, x)[..., 0].float()
        times = (torch.arange(x.shape[1]) + (0 if count is None else count[:, None])).float()
        history, parts = _with_sums(seen), []
        for level, thresholds in enumerate(self._tensors[2]):
            # Passes over these outputs take most of the time, so they work in place.
            y = self._filtered(*history, level)
            passes, wins = (y - thresholds).clamp_(0, 1), y.sub_(y.amax(dim=1, keepdim=True) - 1).relu_()
            if real is not None:
                passes, wins = passes.mul_(real), wins.mul_(real)
            parts += [passes.sum(dim=3), passes.mul_(times).sum(dim=3), wins.sum(dim=3)]
        counts = torch.stack(parts).view(len(self.dilations), 3, self.mixes.shape[2], _RIVALS, -1)
        counts = counts.permute(4, 0, 2, 3, 1).double()
        counts = state["filter_counts"] + counts if state else counts
        size = steps.double().view(-1, 1, 1, 1)
        passes, late, wins = (counts[..., i] / size for i in range(3))
        features = torch.stack([passes, late / size, (wins + 1e-3).sqrt()], dim=4).flatten(1)
        return features, {"filter_inputs": seen[:, x.shape[1] :], "filter_counts": counts}

    def features(self, cases: Iterable[np.ndarray]) -> np.ndarray:
        """`(cases, features)` of whole cases' inputs."""

        def advance(x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
            features, after = self.advance(x, state, lengths)
            return features.float(), after | {"count": counted_steps(x, state.get("count"), lengths)}

        return np.stack(list(read_each(advance, cases, STEPS_AT_ONCE, per_step=False)))


def _with_sums(seen: Tensor) -> tuple[Tensor, Tensor]:
    """`(batch, time, inputs)` as `(inputs, batch, time)`, and its running sums."""
    seen = seen.permute(2, 0, 1)
    return seen, seen.double().cumsum(dim=2)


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
    def _tensors(self) -> tuple[Tensor, Tensor]:
        return torch.tensor(self.weight).double(), torch.tensor(self.bias)

    def advance(self, x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
        """`(batch, outputs)` scores in float64, and the filters' state."""
        (features, state), (weight, bias) = self.filters.advance(x, state, lengths), self._tensors
        return features @ weight + bias, state

    def merged(self, other: "Bank") -> "Bank":
        """The mean of two readouts of the same filters, by the cases that each has seen."""
        share = other.cases / (self.cases + other.cases)
        weight, bias = (a + share * (b - a) for a, b in ((self.weight, other.weight), (self.bias, other.bias)))
        return Bank(self.filters, weight, bias, self.cases + other.cases)
