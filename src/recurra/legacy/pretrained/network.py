"""The pretrained network: an LSTM reads the steps, and a head weighs estimates of the level, slope and season."""

import torch
from torch import Tensor
from torch.nn import Linear, Module, ModuleList
from torch.nn import functional as F

from recurra import nn
from recurra.kernels._dense import dense
from recurra.legacy.pretrained.inputs import (
    LEVELS,
    SLOPES,
    STEP_INPUTS,
    Past,
    Situation,
    bounded,
    echoes,
    squashed,
)
from recurra.legacy.pretrained.statistics import LONG_SEASONS, SEASONS, Cycles, median_of_three

PROBABILITIES = (0.005, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975, 0.995)
FURTHEST_STEP = 500  # the longest horizon in pretraining; later steps have the trend and the widths of this one
# In scales: long seasons may differ by this much, and by as much again as they have in common.
_ORDINARY_PATH, _ORDINARY_SHAPE = 2.0, 8.0
_MEDIAN = len(PROBABILITIES) // 2
_SHAPES = SEASONS + LONG_SEASONS + 3
_AHEAD_INPUTS = _SHAPES + 22
# The weights of the levels, slopes, shapes and paths; seven single numbers; and the gaps between quantiles.
_OUTPUTS = (LEVELS + 2, SLOPES, _SHAPES, 4, 7, 2 * _MEDIAN)


class FirstNetwork(Module):
    """A forecast is a weighted mean of estimates that are exact for clean data, plus a free correction.

    So the network need not carry precise numbers through its layers. It only has to judge which estimates to trust.
    """

    gaps: Tensor

    def __init__(self, width: int = 160, hidden: int = 192) -> None:
        super().__init__()
        self.embedding = Linear(STEP_INPUTS, 128)
        self.lstm = nn.LSTM(128, width, batch_first=True, layer_norm=True, forget_bias=1.0)
        self.from_origin = Linear(width + STEP_INPUTS, 2 * hidden)
        self.growing = Linear(width + STEP_INPUTS, 1)
        self.from_ahead = Linear(_AHEAD_INPUTS, hidden)
        self.layers = ModuleList(Linear(hidden, hidden) for _ in range(2))
        self.out = Linear(hidden, sum(_OUTPUTS))
        torch.nn.init.zeros_(self.out.weight)
        torch.nn.init.zeros_(self.out.bias)
        # Untrained, the quantiles are those of a normal distribution.
        self.register_buffer("gaps", torch.special.ndtri(torch.tensor(PROBABILITIES)).diff().log(), persistent=False)

    def read(self, inputs: Tensor, state: tuple[Tensor, Tensor] | None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The LSTM's `(rows, time, width)` output for the inputs of some steps, and its state."""
        return self.lstm(_through(self.embedding, inputs, relu=True).float(), state)

    def forward(self, past: Past, origins: Situation, memory: Tensor, steps: Tensor, cycles: Cycles) -> Tensor:
        """The `(rows, origins, steps, PROBABILITIES)` quantiles, in scales from each origin's level.

        Args:
            memory: `(rows, origins, width)`: what `read` gave at the origins.
            steps: `(rows or 1, origins or 1, steps, 1)`: how far ahead to forecast.
        """
        season, long = cycles.season, cycles.long_season
        known = torch.cat([memory, origins.inputs], dim=2)
        growing = self.growing(known).float().sigmoid()[..., None]  # how far the season grows with the level
        level, scale, first, age, *_, moved = origins.frame[:, :, None].split(1, dim=3)
        levels, slopes = origins.estimates[:, :, None].split([LEVELS, SLOPES], dim=3)

        short = echoes(past, origins.frame, steps, season, season, SEASONS)
        shapes = short.shapes * (1 + growing * (short.growth - 1))
        middle = shapes.sort(dim=3).values[..., SEASONS // 2 - 1 : SEASONS // 2 + 1].mean(dim=3, keepdim=True)
        beside = short.offsets[..., :4, None] + torch.tensor([-1, 1, -2 - season // 24, 2 + season // 24])
        beside = past.take(past.values, torch.maximum(beside.flatten(3), -age.long()).clamp(max=0))
        beside = bounded((beside - level) / scale).unflatten(3, (4, 4)) - short.levels[..., :4, None]
        beside = beside.mean(dim=3).unflatten(3, (2, 2)).mean(dim=4) * short.known.clamp(max=1)

        far_shapes, far_levels = shapes[..., :LONG_SEASONS], torch.zeros_like(shapes[..., :LONG_SEASONS])
        paths, far_count = far_levels, torch.zeros_like(middle)
        if long:
            far = echoes(past, origins.frame, steps, season, long, LONG_SEASONS)
            far_count, far_levels, growth = far.known, far.levels, 1 + growing * (far.growth - 1)
            far_shapes = torch.where(far_count > 0, far.shapes * growth, far_shapes)
            # A path is how the level went on from the same point of an earlier long season.
            starts = torch.maximum(far.offsets - ((steps - 1) % long + 1), season - 1 - age.long()).clamp(max=0)
            paths = (far_levels - bounded((past.take(past.levels, starts) - level) / scale)) * growth
            paths = paths * far_count.clamp(max=1)
            far_shapes = far_shapes - _one_off(far_shapes, far_count, _ORDINARY_SHAPE) * (far_count > 2)
            # The first path of a short series starts before its data, so two weeks cannot be compared as two years can.
            excess = _one_off(paths, far_count, _ORDINARY_PATH) * (far_count > (1 if long > 20 * season else 3))
            far_levels, paths = far_levels - excess / growth, paths - excess
        far_middle, path = _middle_of_four(far_shapes), _middle_of_four(paths)
        zero, mean = torch.zeros_like(middle), shapes.mean(dim=3, keepdim=True)
        strays = (torch.cat([shapes - middle, far_shapes - far_middle], dim=3)).abs()
        shapes = torch.cat([shapes, far_shapes, beside, zero], dim=3)
        far_levels = torch.cat([far_levels[..., :1], _middle_of_four(far_levels)], dim=3)
        spread = (paths - path).abs().mean(dim=3, keepdim=True)
        paths = torch.cat([zero, paths[..., :1], path, paths.mean(dim=3, keepdim=True)], dim=3)

        ahead = steps.clamp(max=FURTHEST_STEP).float()
        height = bounded((level + first) / scale) + torch.cat([middle, far_middle], dim=3)
        scatter = strays.unflatten(3, (-1, 4)).mean(dim=4)
        numbers = [
            shapes[..., :-1] - middle,
            middle,
            mean - middle,
            paths[..., 1:],
            far_levels,
            spread,
            scatter,
            height,
        ]
        numbers += [slopes[..., 3:4] * ahead + zero]
        phases = [((steps - 1) % period).float() / period for period in (season, max(long, 1))]
        times = torch.cat(
            [ahead.log() / 2, 1 / ahead, (ahead / season).log1p(), (ahead / season).sqrt() / 4, *phases], 3
        )
        counts = [1 / (1 + short.known), short.known / 4, far_count / 2]
        inputs = torch.cat([squashed(torch.cat(numbers, dim=3)), times + zero, *counts], dim=3)

        shift, gain = _through(self.from_origin, known)[:, :, None].chunk(2, dim=3)
        x = F.relu(torch.addcmul(shift, _through(self.from_ahead, inputs), 1 + gain))
        for layer in self.layers:
            x = x + _through(layer, x, relu=True)
        outputs = _through(self.out, x).float()
        on_levels, on_slopes, on_shapes, on_paths, single, gaps = outputs.split(_OUTPUTS, dim=3)
        trend, amplitude, caution, correction, width, shock, skew = single.split(1, dim=3)

        # An earlier season that strays from the others, as a holiday or an outage does, gets less weight.
        on_shapes = on_shapes - F.pad(F.softplus(caution) * strays.log1p(), (0, 3))
        shape = _weighted(shapes, on_shapes) * (1 + amplitude / 2)
        centre = _weighted(torch.cat([levels + zero, far_levels], dim=3), on_levels) + _weighted(paths, on_paths)
        slope = _weighted(slopes, on_slopes) * (0.5 + trend / 2)
        unit = (width.clamp(-9, 7).exp() + (shock - 3).clamp(max=2).exp() * levels[..., 4:5].abs()) * (
            1 + ahead / season
        ) ** 0.25
        median = centre + shape + slope * (ahead + (season - 1) / 2) + (correction * unit + skew) * moved.float()
        edges = F.pad((gaps + self.gaps).clamp(max=7).exp(), (1, 0)).cumsum(dim=3)
        return median + unit * (edges - edges[..., _MEDIAN, None])


def _through(layer: Module, x: Tensor, relu: bool = False) -> Tensor:
    assert isinstance(layer, Linear)
    return dense(x, layer.weight, layer.bias, relu)


def _weighted(estimates: Tensor, scores: Tensor) -> Tensor:
    return (estimates * scores.softmax(dim=3)).sum(dim=3, keepdim=True)


def _one_off(x: Tensor, count: Tensor, ordinary: float) -> Tensor:
    """The part of each long season that the others do not bear out. Of two, the calmer is believed."""
    first, second, third, _ = x.split(1, dim=3)
    common = torch.where(count > 3, _middle_of_four(x), median_of_three(first, second, third * (count != 2)))
    return (x - common).sign() * ((x - common).abs() - ordinary - common.abs()).relu()


def _middle_of_four(x: Tensor) -> Tensor:
    return (x.sum(dim=3, keepdim=True) - x.amax(dim=3, keepdim=True) - x.amin(dim=3, keepdim=True)) / 2
