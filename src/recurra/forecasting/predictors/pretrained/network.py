"""The pretrained network: an LSTM reads patches of the history, and a head weighs estimates of each step ahead."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Linear, Module, ModuleDict, ModuleList
from torch.nn import functional as F

from recurra import nn
from recurra.forecasting.predictors.pretrained.ahead import Ahead, describe_ahead, zero_in_frame
from recurra.forecasting.predictors.pretrained.architecture import Architecture
from recurra.forecasting.predictors.pretrained.context import Context
from recurra.forecasting.predictors.pretrained.origin import Origin, describe_origin
from recurra.forecasting.predictors.tensors import constant
from recurra.kernels._dense import dense
from recurra.kernels._short_rows import combination, normalized, softmax, softmax_mean


class Outputs(NamedTuple):
    """What the head decides for a step ahead. Most are the scores of a softmax over some estimates."""

    levels: Tensor
    slopes: Tensor
    shapes: Tensor
    shape_traits: Tensor
    analogues: Tensor
    analogue_traits: Tensor
    shifts: Tensor
    centre: Tensor
    widths: Tensor
    gaps: Tensor
    sources: Tensor
    limits: Tensor
    mean: Tensor


class PretrainedNetwork(Module):
    """A forecast is a weighted mean of estimates that are exact for clean data, plus a free correction.

    So the network need not carry precise numbers through its layers. It only has to decide which estimates to trust.
    """

    gaps: Tensor
    masses: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture, hidden = architecture, architecture.hidden
        origin, ahead = _example(architecture)
        self.embedding = Linear(origin.patches.shape[2], architecture.embedding)
        self.lstm = nn.LSTM(architecture.embedding, architecture.recurrent, batch_first=True, forget_bias=1.0)
        known = architecture.views * architecture.recurrent + origin.inputs.shape[1]
        widths = {"first": (known, architecture.origin), "second": (architecture.origin,) * 2}
        widths["third"] = architecture.origin, 2 * hidden
        self.origin = ModuleDict({name: Linear(*sizes) for name, sizes in widths.items()})
        self.ahead = Linear(ahead.inputs.shape[2], hidden)
        self.layers = ModuleList(Linear(hidden, hidden) for _ in range(architecture.layers))

        levels, quantiles = origin.levels.shape[1], len(architecture.probabilities)
        traits, analogues = ahead.traits.shape[2:]
        self.sizes = [levels, origin.slopes.shape[1] + 1, analogues + ahead.usual_shapes.shape[2] + 1, traits]
        self.sizes += [analogues, traits, ahead.shifts.shape[2] + 1, 5, 3, quantiles - 1, 3, 2, quantiles + levels + 1]
        self.out = Linear(hidden, sum(self.sizes))
        torch.nn.init.zeros_(self.out.weight)
        torch.nn.init.zeros_(self.out.bias)

        # Untrained, the quantiles are those of a normal distribution, and the mean is the one that they describe.
        probabilities = torch.tensor(architecture.probabilities, device="cpu")
        self.register_buffer("gaps", torch.special.ndtri(probabilities).diff().log(), persistent=False)
        edges = F.pad(F.pad((probabilities[1:] + probabilities[:-1]) / 2, (1, 0)), (0, 1), value=1)
        self.register_buffer("masses", F.pad(edges.diff(), (0, levels + 1), value=0.002).log(), persistent=False)

    def forward(self, origin: Origin, ahead: Ahead, nonnegative: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The quantiles and the mean in the origin's frame, and the head's `Outputs`, each as `(rows, steps, ...)`.

        In the rows that are `nonnegative`, a quantile below 0 stands for a mass at 0.
        """
        scores = _through(self.out, self._hidden(origin, ahead))
        outputs = Outputs(*scores.split(self.sizes, dim=2))
        centre, scatter = _centre(origin, ahead, outputs)
        sizes = torch.cat([torch.ones_like(centre), 0.2 * scatter, 0.02 * centre.detach().abs()], dim=2)
        width = (sizes * outputs.widths.clamp(-12, 8).exp()).sum(dim=2, keepdim=True)
        width = width * (1 + ahead.steps / origin.season[..., None]) ** 0.25
        edges = F.pad((outputs.gaps + self.gaps).clamp(max=7).exp(), (1, 0)).cumsum(dim=2)
        middle = len(self.architecture.probabilities) // 2
        quantiles = centre + width * (edges - edges[..., middle, None] + outputs.centre[..., 4:])

        # Where a series keeps to some values, their own quantiles describe it best, and its range bounds it.
        own, at_phase, overall = softmax(outputs.sources + constant((3, 0, 0))).split(1, dim=2)
        quantiles = own * quantiles + at_phase * ahead.quantiles + overall * origin.quantiles[:, None]
        below, above = (outputs.limits - 2).sigmoid().split(1, dim=2)
        least, greatest = origin.limits[:, None, :1], origin.limits[:, None, 1:2]
        quantiles = quantiles + below * (least - quantiles).relu() - above * (quantiles - greatest).relu()

        # The quantiles of a slow seller say little of its rate, so the mean may draw on the levels too.
        levels = origin.levels[:, None].expand(-1, quantiles.shape[1], -1)
        estimates = torch.cat([quantiles.detach(), levels, ahead.values.mean(dim=2, keepdim=True)], dim=2)
        floor = torch.where(nonnegative[..., None], zero_in_frame(origin), -torch.inf)
        return quantiles, softmax_mean(estimates.maximum(floor), outputs.mean + self.masses), scores

    def _hidden(self, origin: Origin, ahead: Ahead) -> Tensor:
        memory = self.lstm(_through(self.embedding, origin.patches, relu=True))[0]
        patches = self.architecture.patches
        known = torch.cat([memory[:, patches - 1 :: patches].flatten(1), origin.inputs], dim=1)
        known = _through(self.origin["first"], known, relu=True)
        known = known + _through(self.origin["second"], normalized(known), relu=True)
        shift, gain = _through(self.origin["third"], normalized(known))[:, None].chunk(2, dim=2)
        x = F.relu(torch.addcmul(shift, _through(self.ahead, ahead.inputs), 1 + gain))
        for layer in self.layers:
            x = x + _through(layer, normalized(x), relu=True)
        return normalized(x)


def _centre(origin: Origin, ahead: Ahead, outputs: Outputs) -> tuple[Tensor, Tensor]:
    """A blend of two forecasts, and how far the analogues scatter about theirs.

    One is a level, a trend and a seasonal shape. The other is the analogues, moved to meet the latest values.
    """
    blend, growing, amplitude, pace, _ = outputs.centre.split(1, dim=2)
    level, age = (softmax(outputs.levels) @ torch.stack([origin.levels, origin.ages], dim=2)).split(1, dim=2)
    on_none = F.pad(ahead.steps.log(), (origin.slopes.shape[1], 0))  # untrained, a trend soon dies away
    slope = softmax(outputs.slopes + on_none) @ F.pad(origin.slopes, (0, 1))[..., None]
    trend = slope * (1 + pace.tanh() / 2) * (ahead.steps + age)

    growth = growing.sigmoid() * ahead.growth * ahead.shapes  # a season may grow with the level
    shapes = torch.cat([ahead.shapes + growth, F.pad(ahead.usual_shapes, (0, 1))], dim=2)
    # Its traits count against each analogue.
    against = F.pad(combination(outputs.shape_traits, ahead.traits), (0, ahead.usual_shapes.shape[2] + 1))
    shape = softmax_mean(shapes, outputs.shapes - against) * (1 + amplitude / 2)

    on_shifts = softmax(outputs.shifts)[..., :-1]  # the last choice is to move them not at all
    analogues = ahead.values + growth + combination(on_shifts, ahead.shifts)
    scores = outputs.analogues - combination(outputs.analogue_traits, ahead.traits)
    analogue = softmax_mean(analogues, scores)
    scatter = softmax_mean((analogues - analogue).abs(), scores)
    return torch.lerp(level + trend + shape, analogue, (blend - 1).sigmoid()), scatter


def _through(layer: Module, x: Tensor, relu: bool = False) -> Tensor:
    assert isinstance(layer, Linear)
    return dense(x, layer.weight, layer.bias, relu)


@cache
def _example(architecture: Architecture) -> tuple[Origin, Ahead]:
    """The inputs for some short history, whose shapes give the sizes of the layers."""
    with torch.device("cpu"):
        one, values = torch.ones(1, 1, dtype=torch.float64), torch.ones(1, 4, dtype=torch.float64)
        context = Context(values, values > 0, one, one)
        origin = describe_origin(context, one > 0, architecture)
        return origin, describe_ahead(context, origin, one.long(), architecture)
