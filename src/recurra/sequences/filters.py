"""Fixed random filters, which are the main view of the bank.

They follow MiniRocket (Dempster et al., 2021), which counts how often a filter passes a threshold,
and Hydra (2023), which counts how often it beats the others of its group. Here the filters are
causal, so that they stream, and both counts are soft, so that rounding cannot flip one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.kernels._filters import RIVALS, TAPS, FilterWeights, memory_of
from recurra.networks.backbones import State
from recurra.sequences.network import counted_steps
from recurra.sequences.views import TIME_SCALES, Traits, with_memory
from recurra.store.records import stored

_GROUPS = 64  # as in Hydra
_DILATIONS = 10  # from 1 to at most 256, each is then less than twice the one before
_COUNTED = 64  # wide filters change slowly, so outputs are skipped as long as a typical case keeps this many
_SHARPNESS = 32  # a count goes from 0 to 1 over one in this many standard deviations
_BUDGET = 3e9  # outputs of filters in a fit, which take a few seconds; past it there are fewer groups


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

    share = 4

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

    @property
    def traits(self) -> list[Traits]:
        levels, groups, rivals, _ = self.kernels.shape
        scales = [f"scale {level * TIME_SCALES // levels}" for level in range(levels)]
        readings = [("values", "changes")[group % 2] for group in range(groups) for _ in range(rivals)]
        return list(product(["filters"], scales, readings, ("passes", "lateness", "wins")))

    @cached_property
    def _weights(self) -> FilterWeights:
        # Three groups in four read the mean between their taps, so that noise does not pass for shape. The fourth
        # reads the mean over a stride, so that it misses no step.
        plain = np.arange(self.mixes.shape[2]) % 4 == 3
        mixes = np.concatenate([self.mixes * ~plain, self.mixes * plain], axis=1)
        parts = mixes, self.kernels.swapaxes(1, 3), self.thresholds[..., 0].swapaxes(1, 2)
        strides = self.strides or [1] * len(self.dilations)
        return FilterWeights(self.dilations, strides, *(torch.tensor(each).float().contiguous() for each in parts))

    def advance(self, x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
        """Read `(batch, time, inputs)`, and return `(batch, features)` and this part of the state.

        Each filter has three, side by side: how often it has passed its threshold, how late, and how often it has won.
        """
        count, memory = state.get("count"), memory_of(self.dilations)
        seen = with_memory(x, state, "filter_inputs", memory)
        counts = self._weights.counts(seen, count, lengths)
        if count is not None:
            passes, late, wins = counts.unbind(1)
            counts = torch.stack([passes, late + passes * count.view(-1, 1, 1, 1), wins], dim=1)
            counts = counts + state["filter_counts"].permute(0, 4, 1, 2, 3)
        steps = counted_steps(x, count, lengths).view(-1, 1, 1, 1)
        strides = torch.tensor(self._weights.strides).view(-1, 1, 1)
        share = 1 / ((steps + strides - 1) // strides).double()
        passes, late, wins = counts.unbind(1)
        features = torch.stack([passes * share, late * (share / steps), (wins * share + 1e-3).sqrt()], dim=4)
        after = {"filter_inputs": seen[:, x.shape[1] :], "filter_counts": counts.permute(0, 2, 3, 4, 1)}
        return features.flatten(1), after
