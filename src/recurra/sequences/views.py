"""Three views of a sequence that counts of filters lack: its closest shapes, its spectrum and its intervals.

Each reads a chunk and a state, as `Filters` does, so it streams and exports. The inputs of a step start with each
channel's values and then its changes. All sums are in float64, since cases may differ by a thousandth of their size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.kernels._shapelets import TAPS, nearest_matches
from recurra.networks.backbones import State
from recurra.sequences.network import counted_steps
from recurra.store.records import stored

# What a feature has in common with others, such as its view and its time scale. The readout weighs features by these.
Traits = tuple[str, ...]

TIME_SCALES = 5  # that the readout tells apart, from single steps to the whole case
_SHAPELETS = 64  # for each time scale and form
_FORMS = ("as it is", "centred", "normalised", "peaks")
_PEAK_SIZE = 30  # times the size of a typical stretch
_SHAPELET_CHANNELS = 8  # for each time scale, so that the cost stops growing with the channels
_OVERLAP = 4  # frames that hold each step, so that under a Hann window all steps count alike
_MOST_FEATURES = 4096  # of spectra or intervals, so that many channels get coarser ones
_MOST_INTERVALS = 256  # in a typical case


def with_memory(x: Tensor, state: State, key: str, steps: int) -> Tensor:
    """`(batch, time, channels)` after the `steps` before it, which are zeros at the start of a sequence."""
    return torch.cat([state[key], x], dim=1) if state else F.pad(x, (0, 0, steps, 0))


def _frames(
    seen: Tensor, x: Tensor, count: Tensor | None, lengths: Tensor | None, lags: Tensor, stride: int
) -> tuple[Tensor, Tensor]:
    """The values at some `lags` before every step of `x` that is a multiple of `stride` into its sequence.

    Args:
        seen: `(batch, channels, memory + time)`, which ends with the steps of `x`.

    Returns:
        `(batch, channels, frames, lags)`, and `(batch, 1, frames, 1)` for whether each frame lies within its row.
    """
    steps = x.shape[1]
    ends = torch.arange(0, steps, stride)[None]
    if count is not None:
        ends = ends + (stride - count[:, None] % stride) % stride
    real = ends < counted_steps(x, None, lengths)[:, None]
    positions = (ends * (ends < steps) + (seen.shape[2] - steps))[:, :, None] - lags
    taken = seen.gather(2, positions.flatten(1)[:, None].expand(x.shape[0], seen.shape[1], -1))
    return taken.view(x.shape[0], seen.shape[1], -1, len(lags)), real[:, None, :, None]


@stored("shapelets")
@dataclass(frozen=True)
class Shapelets:
    """Short shapes from the training cases. A feature is the distance from one to its best match in a case.

    That does not depend on where the match lies, or on how many cycles of a slow signal a case happens to hold. The
    shapes of the last form are random and far larger than the data, so their distance gives the peak of a filter's
    output, as in ROCKET (Dempster et al., 2020).

    Attributes:
        dilations: For each time scale, how many steps each of a shape's values is the mean of.
        channels: `(scales, channels)`: those that each scale reads.
        flatness: `(scales,)`: a stretch whose sum of squares is below this counts as flat, and is not scaled up.
        shapes: `(scales, forms * channels, shapelets, taps)`.
    """

    dilations: list[int]
    channels: np.ndarray
    flatness: np.ndarray
    shapes: np.ndarray

    share = 3

    @classmethod
    def draw(cls, sample: Sequence[np.ndarray], steps: int, channels: int, generator: np.random.Generator) -> Self:
        """Shapes from a `sample` of inputs, of which the widest span most of a typical case's `steps`."""
        dilations = np.geomspace(1, np.clip(0.7 * steps / TAPS, 1, 256), TIME_SCALES).astype(int).tolist()
        chosen = np.array([generator.permutation(channels)[:_SHAPELET_CHANNELS] for _ in dilations])
        flatness, shapes = [], []
        for dilation, own in zip(dilations, chosen, strict=True):
            stretches = []
            for i in generator.permutation(np.arange(_SHAPELETS) % len(sample))[: _SHAPELETS // min(len(own), 4)]:
                missing = max(0, TAPS * dilation - len(sample[i]))
                case = np.pad(sample[i][:, own].astype(float), ((missing, 0), (0, 0)))
                first = generator.integers(len(case) - TAPS * dilation + 1)
                stretches.append(case[first : first + TAPS * dilation].reshape(TAPS, dilation, -1).mean(axis=1).T)
            taps = np.stack(stretches, axis=1)
            flatness.append(1e-3 * TAPS * taps.var(axis=2).mean() + 1e-12)
            forms = _in_each_form(torch.from_numpy(taps)[None], flatness[-1])[0].numpy()
            forms[-len(own) :] = generator.normal(0, _PEAK_SIZE * taps.std(axis=2).mean(), taps.shape)
            shapes.append(forms)
        return cls(dilations, chosen, np.array(flatness), np.stack(shapes))

    @property
    def traits(self) -> list[Traits]:
        each = self.channels.shape[1] * self.shapes.shape[2]
        kinds = product(range(TIME_SCALES), _FORMS, range(each))
        return [("shapelets", f"scale {scale}", form) for scale, form, _ in kinds]

    @cached_property
    def _weights(self) -> Tensor:
        """A stretch, its sum of squares and 1, times these, are its squared distances."""
        shapes = np.ascontiguousarray(self.shapes)  # so that sums come out the same as from a file
        squares = (shapes**2).sum(axis=3, keepdims=True)
        return torch.from_numpy(
            np.concatenate([-2 * shapes, np.ones_like(squares), squares], axis=3).swapaxes(2, 3).copy()
        )

    def advance(self, x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
        """`(batch, features)`, and this part of the state."""
        count = state.get("count")
        values = x[..., : int(self.channels.max()) + 1]
        seen = with_memory(values, state, "shapelet_inputs", TAPS * self.dilations[-1])
        nearest = self._nearest(seen, x, count, lengths)
        if count is not None:
            nearest = torch.minimum(nearest, state["shapelet_distances"].where(count[:, None] > 0, nearest))
        return nearest.abs().sqrt(), {"shapelet_inputs": seen[:, x.shape[1] :], "shapelet_distances": nearest}

    def _nearest(self, seen: Tensor, x: Tensor, count: Tensor | None, lengths: Tensor | None) -> Tensor:
        """The squared distance from each shape to its best match among the stretches that end in `x`."""
        strides = [max(1, dilation // 2) for dilation in self.dilations]
        fused = nearest_matches(
            seen, self.dilations, strides, self.channels, self.flatness, self._weights, count, lengths
        )
        if fused is not None:
            return fused
        sums, found = seen.double().cumsum(dim=1).transpose(1, 2), []
        for scale, dilation in enumerate(self.dilations):
            own, lags = sums[:, torch.from_numpy(self.channels[scale].copy())], torch.arange(TAPS, -1, -1) * dilation
            edges, real = _frames(own, x, count, lengths, lags, strides[scale])
            forms = _in_each_form((edges[..., 1:] - edges[..., :-1]) / dilation, float(self.flatness[scale]))
            squares = (forms * forms).sum(dim=3, keepdim=True).where(real, 1e30)
            stretches = torch.cat([forms, squares, torch.ones_like(squares)], dim=3)
            found.append((stretches @ self._weights[scale]).amin(dim=2).flatten(1))
        return torch.cat(found, dim=1)


def _in_each_form(taps: Tensor, flatness: float) -> Tensor:
    """`(batch, channels, stretches, taps)` in each of the forms, one after another along the channels."""
    centred = taps - taps.mean(dim=3, keepdim=True)
    normalised = centred / ((centred * centred).sum(dim=3, keepdim=True) + flatness).sqrt()
    return torch.cat([taps, centred, normalised, centred], dim=1)


@stored("spectra")
@dataclass(frozen=True)
class Spectra:
    """The log of the power at each frequency, by Welch's method, with frames of a few `sizes`.

    It reads the changes, so that a channel's level does not leak into every frequency.
    """

    sizes: list[int]
    channels: int

    share = 1

    @classmethod
    def suiting(cls, steps: int, channels: int) -> Self:
        """Long frames tell close frequencies apart, and short ones overlook a small change of speed."""
        longest = min(steps - 1, _MOST_FEATURES // channels)
        return cls(sorted({_OVERLAP * max(1, longest // 4**i // _OVERLAP) for i in range(3)}), channels)

    @property
    def traits(self) -> list[Traits]:
        counts = [self.channels * (_power_of_two(size) // 2 + 1) for size in self.sizes]
        return [
            ("spectra", f"frame {size}") for size, count in zip(self.sizes, counts, strict=True) for _ in range(count)
        ]

    def advance(self, x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
        """`(batch, features)`, and this part of the state."""
        count = state.get("count")
        seen = with_memory(x[..., self.channels : 2 * self.channels], state, "spectrum_inputs", self.sizes[-1])
        changes, found = seen.double().transpose(1, 2), []
        for size in self.sizes:
            frames, real = _frames(changes, x, count, lengths, torch.arange(size), size // _OVERLAP)
            tapered = frames.where(real, 0) * torch.from_numpy(np.hanning(size + 2)[1:-1])
            parts = _Fourier.apply(F.pad(tapered, (0, _power_of_two(size) - size)))
            found.append((parts * parts).sum(dim=2).sum(dim=3).flatten(1))
        energy = torch.cat(found, dim=1)
        energy = energy + state["spectrum_energy"] if state else energy
        power = energy / counted_steps(x, count, lengths)[:, None].double()
        return (power + 1e-6).log(), {"spectrum_inputs": seen[:, x.shape[1] :], "spectrum_energy": energy}


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


class _Fourier(torch.autograd.Function):
    """The real and imaginary parts of the spectrum of the last of four axes. PyTorch's exporter has none for ONNX."""

    @staticmethod
    def forward(ctx: object, frames: Tensor) -> Tensor:
        return torch.view_as_real(torch.fft.rfft(frames))

    @staticmethod
    def symbolic(graph: Any, frames: torch.Value) -> torch.Value:
        last = graph.op("Constant", value_t=torch.tensor([4]))
        spectrum = graph.op("DFT", graph.op("Unsqueeze", frames, last), axis_i=3, onesided_i=1)
        return spectrum.setType(frames.type().with_sizes([None, None, None, None, 2]))


@stored("interval sums")
@dataclass(frozen=True)
class IntervalSums:
    """The sums of values and of changes in short intervals. They suit cases in which each position has a meaning.

    Attributes:
        edges: The steps at which the intervals start, and at which the last one ends.
    """

    edges: list[int]
    channels: int

    share = 1

    @classmethod
    def suiting(cls, steps: int, channels: int) -> Self:
        count = min(_MOST_INTERVALS, steps, max(1, _MOST_FEATURES // channels // 2))
        return cls(np.linspace(0, steps, count + 1).round().astype(int).tolist(), channels)

    @property
    def traits(self) -> list[Traits]:
        kinds = product(self.edges[1:], ("sums of values", "sums of changes"), range(self.channels))
        return [("intervals", kind) for _, kind, _ in kinds]

    def advance(self, x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
        """`(batch, features)`, and this part of the state."""
        sums = F.pad(x[..., : 2 * self.channels].double().cumsum(dim=1), (0, 0, 1, 0))
        edges = torch.tensor(self.edges) - (state["count"][:, None] if state else 0)
        edges = torch.minimum(edges.clamp(min=0), counted_steps(x, None, lengths)[:, None])
        at_edges = sums.gather(1, edges[..., None].expand(-1, -1, 2 * self.channels))
        totals = (at_edges[:, 1:] - at_edges[:, :-1]).flatten(1)
        totals = totals + state["interval_sums"] if state else totals
        return totals, {"interval_sums": totals}
