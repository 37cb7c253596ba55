"""A bank of fixed random filters with a ridge readout, which needs few cases to learn from.

It follows MiniRocket (Dempster et al., 2021), which counts how often a filter passes a threshold,
and Hydra (2023), which counts how often it beats the others of its group. Here the filters are
causal, so that they stream, and both counts are soft, so that rounding cannot flip one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from recurra.data.batches import Batching, in_order_of_length
from recurra.sequences.encoding import StepEncoding
from recurra.sequences.reading import Encoded
from recurra.store.records import stored
from recurra.training.arrays import State, positions, taps

MOST_CASES = 1500
_TAPS, _RIVALS, _LEVELS, _GROUPS = 9, 8, 10, 64
_SHARPNESS = 4  # a count goes from 0 to 1 over one in this many standard deviations
_STEPS_AT_ONCE = 512
_BUDGET = 3e9  # outputs of filters in a fit
_BALANCES = (0.03, 0.25, 0.5, 0.75, 0.97)  # the weight of the filters on values, against those on changes
_PENALTIES = (0.003, 0.03, 0.3, 3, 30, 300)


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
        cls,
        encoding: StepEncoding,
        cases: Encoded,
        rows: np.ndarray,
        lengths: np.ndarray,
        generator: np.random.Generator,
    ) -> Self:
        """Draw the filters, and take their scales and thresholds from what they give on some of these `rows`."""
        lengths, channels = lengths[rows], encoding.shape[0]
        widest = np.clip((np.median(lengths) - 1) / (_TAPS - 1), 1, 256)
        groups = 4 * int(np.clip(_BUDGET / sum(lengths) / _LEVELS / _RIVALS / 4, 2, _GROUPS // 4))
        shape = _LEVELS, channels, groups
        chosen = (
            generator.random(shape).argsort(axis=1)
            < (min(channels, 9) + 1) ** generator.random((_LEVELS, 1, groups)) - 1
        )
        signs, odd = chosen * generator.choice([-1, 1], shape), np.arange(groups) % 2
        flags = np.zeros((_LEVELS, encoding.width - 2 * channels, groups))
        mixes = np.concatenate([signs * (1 - odd), signs * odd, flags], axis=1)
        kernels = generator.normal(size=(_LEVELS, groups, _RIVALS, _TAPS))
        kernels -= kernels.mean(axis=3, keepdims=True)
        kernels /= np.abs(kernels).sum(axis=3, keepdims=True)
        kernels[:, ::4] += 0.1 * generator.normal(size=kernels[:, ::4, :, :1].shape)  # these see the level too
        dilations = np.geomspace(1, widest, _LEVELS).round().astype(int).tolist()
        raw = cls(dilations, mixes.astype(np.float32), kernels.astype(np.float32), np.zeros(0))

        sample = [cases[i][:4096] for i in generator.permutation(rows)[:32]]
        inputs = [np.pad(_inputs(encoding, case[None]), ((0, 0), (raw.memory, 0), (0, 0))) for case in sample]
        scales, thresholds = [], []
        for level in range(_LEVELS):
            outputs = (raw._filtered(each, level)[0] for each in inputs)
            y = np.concatenate([each[..., generator.integers(each.shape[2], size=32)] for each in outputs], axis=2)
            deviation = y.std(axis=(1, 2), keepdims=True)
            scales.append(np.where(deviation > 1e-6 * deviation.max(), _SHARPNESS / deviation.clip(min=1e-20), 0))
            picks = generator.integers(y.shape[2], size=(groups, _RIVALS, 1))
            thresholds.append(np.take_along_axis(y, picks, axis=2) * scales[-1] - 0.5)
        return replace(raw, kernels=raw.kernels * np.stack(scales), thresholds=np.stack(thresholds))

    @property
    def memory(self) -> int:
        return _TAPS * self.dilations[-1] + 1

    def _filtered(self, seen: Any, level: int) -> Any:
        """`(batch, groups, rivals, time)`, from inputs with `memory` steps before them."""
        dilation, groups = self.dilations[level], self.mixes.shape[2]
        mixed = (seen[:, self.memory - _TAPS * dilation - 1 :] @ self.mixes[level]).transpose(0, 2, 1)
        # Three groups in four read the mean between their taps, so that noise does not pass for shape.
        earlier, later = taps(np.cumsum(mixed.astype(np.float64), axis=2), 2, dilation + 1, axis=2)
        means = ((later - earlier) / (dilation + 1)).astype(np.float32)
        read = np.where(np.arange(groups)[:, None] % 4 == 3, mixed[:, :, dilation + 1 :], means)
        return self.kernels[level] @ np.stack(taps(read, _TAPS, dilation, axis=2), axis=2)

    def start(self, batch: int) -> State:
        """The state before any step."""
        recent = np.zeros((batch, self.memory, self.mixes.shape[1]), np.float32)
        return {"filter_inputs": recent, "filter_counts": np.zeros((batch, *self.kernels.shape[:3], 3))}

    def advance(self, inputs: Any, state: State, count: Any, real: Any = None) -> State:
        """Take in `(batch, time, inputs)`, after `count` earlier steps. Only `real` steps are counted."""
        seen = np.concatenate([state["filter_inputs"], inputs], axis=1)
        times = (count[:, None] + positions(inputs, 1)).astype(np.float32)
        weights = np.stack([times * 0 + 1, times], axis=2)
        weights = (weights if real is None else weights * real[..., None])[:, None]
        counts = []
        for level in range(len(self.dilations)):
            y = self._filtered(seen, level)
            passes = np.clip(y - self.thresholds[level], 0, 1) @ weights
            wins = np.clip(y - (y.max(axis=2, keepdims=True) - 1), 0, 1) @ weights[..., :1]
            counts.append(np.concatenate([passes, wins], axis=3))
        return {
            "filter_inputs": seen[:, -self.memory :],
            "filter_counts": state["filter_counts"] + np.stack(counts, axis=1),
        }

    def features(self, state: State, count: Any) -> Any:
        """`(batch, features)`: how often each filter has passed, how late, and how often it has won."""
        steps = count.astype(np.float64)[:, None, None, None]
        passes, late, wins = (state["filter_counts"][..., i] / steps for i in range(3))
        found = np.stack([passes, late / steps, np.sqrt(wins + 1e-3)], axis=4)
        return found.reshape(-1, 3 * self.thresholds.size)

    def of(self, encoding: StepEncoding, cases: Sequence[np.ndarray]) -> np.ndarray:
        """The `features` of whole encoded cases."""
        found = np.empty((len(cases), 3 * self.thresholds.size), np.float32)
        for rows in in_order_of_length(np.array([len(case) for case in cases]), _STEPS_AT_ONCE):
            x, lengths = (part.numpy() for part in Batching().pad([cases[row] for row in rows]))
            inputs, state = _inputs(encoding, x), self.start(len(rows))
            for at in range(0, x.shape[1], _STEPS_AT_ONCE):
                chunk = inputs[:, at : at + _STEPS_AT_ONCE]
                state = self.advance(chunk, state, np.array([at]), at + np.arange(chunk.shape[1]) < lengths[:, None])
            found[rows] = self.features(state, lengths)
        return found


def _inputs(encoding: StepEncoding, x: np.ndarray) -> np.ndarray:
    return encoding.inputs(x, x[:, :1] * np.nan)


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
            values, vectors = np.linalg.eigh((balance * grams[0] + (1 - balance) * grams[1] + 100) * root * root.T)
            for penalty in _PENALTIES:
                inverse = 1 / (values.clip(min=0) + penalty)
                dual = vectors @ (inverse[:, None] * (vectors.T @ (y * root)))
                trials.append((balance, dual * root, dual / (vectors**2 @ inverse)[:, None]))
        losses = np.array([np.mean(missed**2) for *_, missed in trials]) + 1e-30
        shares = (losses / losses.min()) ** (-0.75 * len(y) * max(1, min(y.shape[1] - 1, 10)))
        shares /= shares.sum()
        weight, intercept = (
            np.empty((x.shape[1], y.shape[1])),
            100 * sum(s * t[1].sum(axis=0) for s, t in zip(shares, trials, strict=True)),
        )
        for changes, part in enumerate((~odd, odd)):
            dual = sum(s * (1 - b if changes else b) * d for s, (b, d, _) in zip(shares, trials, strict=True))
            weight[part] = factor[part, None] * (x[:, part].T @ dual) / part.sum()
        weight = weight.astype(np.float32)
        left_out = y - sum(share * missed for share, (*_, missed) in zip(shares, trials, strict=True)) / root
        return cls(filters, weight, intercept - mean.astype(float) @ weight, len(y)), left_out

    def scores(self, features: Any) -> Any:
        """`(batch, outputs)`, in float64."""
        return features.astype(np.float64) @ self.weight + self.bias

    def merged(self, other: "Bank") -> "Bank":
        """The mean of two readouts of the same filters, by the cases that each has seen."""
        share = other.cases / (self.cases + other.cases)
        weight, bias = (a + share * (b - a) for a, b in ((self.weight, other.weight), (self.bias, other.bias)))
        return Bank(self.filters, weight, bias, self.cases + other.cases)
