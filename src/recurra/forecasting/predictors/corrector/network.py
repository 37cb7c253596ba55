"""The corrector's network, which shifts and stretches the pretrained network's quantiles."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from recurra.forecasting.predictors.corrector.covariates import Described
from recurra.forecasting.predictors.pretrained.context import TINY
from recurra.forecasting.predictors.pretrained.origin import squashed
from recurra.forecasting.predictors.pretrained.predictor import Reasoned
from recurra.networks.members import MemberLinear

_WIDTH, _MIXTURES, _DROPOUT = 64, 16, 0.3
_FURTHEST = 5.0  # standard deviations of an input, and widths of a shift; so unfamiliar data does little harm
_UNFAMILIAR = 5.0  # the mean square of the standardised inputs at which half of the correction is left
_LARGEST_STRETCH = 1.5  # as a logarithm


class Frame(NamedTuple):
    """A forecast's median and width, in which its errors are measured. Each is `(batch, targets, steps, 1)`."""

    median: Tensor
    width: Tensor

    @classmethod
    def of(cls, forecast: Reasoned) -> Self:
        """The width is about a standard deviation, also for a slow seller whose 90% interval is empty."""
        bounds = forecast.distribution.at((0.005, 0.05, 0.5, 0.95, 0.995)).quantiles.maximum(forecast.floor)
        lowest, low, median, high, highest = bounds.split(1, dim=3)
        return cls(median, ((high - low) / 4.5 + (highest - lowest) / 20 + 0.1 * forecast.unit).clamp(min=TINY))

    def measured(self, values: Tensor) -> Tensor:
        """These values in widths from the median."""
        return ((values - self.median) / self.width).clamp(-1e6, 1e6).float()


class CorrectorInputs(NamedTuple):
    """Each is `(rows, targets, ...)`, with a row for each step ahead of each origin.

    Attributes:
        estimates: What the pretrained network weighed, and the covariates' recent effects, in the `Frame`.
        facts: Logarithms of the width over the unit, of the unit, of the median over the width, and of the steps ahead.
        clock, shared, terms, labels: Those of `Described`, which all targets share.
    """

    estimates: Tensor
    facts: Tensor
    clock: Tensor
    shared: Tensor
    terms: Tensor
    labels: Tensor

    @classmethod
    def of(cls, forecast: Reasoned, frame: Frame, covariates: Described, steps: Tensor) -> Self:
        def measured(estimates: Tensor) -> Tensor:
            return frame.measured(forecast.level + forecast.unit * estimates)

        move = frame.measured(forecast.level)
        estimates = squashed(torch.cat([move, measured(forecast.levels) - move, measured(forecast.analogues)], dim=3))
        if covariates.effects is not None:
            effects = (covariates.effects / frame.width).clamp(-1e6, 1e6).float()
            estimates = torch.cat([estimates, _within(effects, _FURTHEST)], dim=3)
        unit = forecast.unit.clamp(min=TINY)
        facts = [(frame.width / unit).log(), unit.log(), squashed((frame.median / frame.width).clamp(-1e6, 1e6))]
        facts.append(steps.double().log()[:, None, :, None])
        own = estimates, torch.cat([each.float().expand_as(move) for each in facts], dim=3)
        shared = covariates.clock, covariates.inputs, covariates.terms, covariates.labels
        return cls(*map(as_rows, own), *(each.flatten(0, 1)[:, None] for each in shared))

    def own(self) -> Tensor:
        """What each target has of its own."""
        return torch.cat([self.estimates, self.facts], dim=-1)

    def common(self) -> Tensor:
        """The numbers that all targets have in common."""
        return torch.cat([self.clock, self.shared], dim=-1)


def as_rows(x: Tensor) -> Tensor:
    """From `(batch, targets, steps, ...)` to `(batch * steps, targets, ...)`."""
    return x.transpose(1, 2).flatten(0, 1)


class Sizes(NamedTuple):
    """The last axis of the first five inputs, and the number of labels in each categorical column."""

    members: int
    targets: int
    inputs: tuple[int, ...]
    labels: tuple[int, ...]


class CorrectorNetwork(Module):
    """Several small members. Each gives a free shift, coefficients for terms and estimates, and a stretch a side."""

    firsts: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        members, targets, (estimates, facts, clock, shared, terms), labels = sizes
        self.own, self.shared = _Standardized(members, estimates + facts), _Standardized(members, clock + shared)
        self.of_estimates = MemberLinear(members, estimates, _MIXTURES, bias=False)
        self.of_terms = MemberLinear(members, terms, _MIXTURES, bias=False)
        self.hidden = MemberLinear(members, _WIDTH, _WIDTH)
        self.out = MemberLinear(members, _WIDTH, 3 + _MIXTURES, zero=True)
        self.targets = Parameter(torch.zeros(members, 1, targets, _WIDTH))
        # A label's vector starts at 0, which is also where that of an unknown one stays.
        counts = torch.tensor([0, 1, *(count + 1 for count in labels)]).cumsum(dim=0)
        self.labels = Parameter(torch.zeros(members * int(counts[-1]), _WIDTH))
        firsts = counts[:-1] + counts[-1] * torch.arange(members)[:, None]
        self.register_buffer("firsts", firsts[:, None, None], persistent=False)

    def forward(self, inputs: CorrectorInputs) -> Tensor:
        """`(members, rows, targets, 3)`: the shift, and the logarithms of the stretches below and above the median.

        The inputs have a first axis for the members too.
        """
        labels = torch.embedding(self.labels, inputs.labels + self.firsts).sum(dim=3)
        x = (self.own(inputs.own()) + (self.shared(inputs.common()) + labels) + self.targets).relu()
        if self.training:
            x = x * (torch.rand_like(x) > _DROPOUT) / (1 - _DROPOUT)
        outputs = self.out(self.hidden(x, relu=True))
        free, stretches, coefficients = outputs.split([1, 2, _MIXTURES], dim=3)
        mixtures = (self.of_estimates(inputs.estimates) + self.of_terms(inputs.terms)) / 2
        shift = free + (coefficients * mixtures).sum(dim=3, keepdim=True)
        return bounded(torch.cat([shift, stretches], dim=3))

    def averaged(self, inputs: CorrectorInputs) -> Tensor:
        """The mean over the members, which all read the same inputs.

        It fades for a forecast unlike those that it learned from, as after a collapse. Validation has seen none such.
        """
        repeated = (each[None].expand(self.sizes.members, -1, -1, -1) for each in inputs)
        distance = self.own.standardized(inputs.own()).square().mean(dim=2, keepdim=True)
        return self(CorrectorInputs(*repeated)).mean(dim=0) / (1 + (distance / _UNFAMILIAR).square().square())


class _Standardized(Module):
    """A linear layer on inputs that are standardised first."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, members: int, inputs: int) -> None:
        super().__init__()
        self.linear = MemberLinear(members, inputs, _WIDTH)
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("deviation", torch.ones(inputs))

    def adapt(self, x: Tensor) -> None:
        """Take the means and deviations of these inputs."""
        self.mean, self.deviation = x.flatten(0, -2).mean(dim=0), x.flatten(0, -2).std(dim=0, correction=0) + 0.1

    def standardized(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.deviation

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(self.standardized(x).clamp(-_FURTHEST, _FURTHEST))


def bounded(correction: Tensor) -> Tensor:
    """A shift and two stretches, held within their limits."""
    return _within(correction, torch.tensor([_FURTHEST, _LARGEST_STRETCH, _LARGEST_STRETCH], device=correction.device))


def _within(x: Tensor, limit: Tensor | float) -> Tensor:
    """About `x` near 0, and never beyond the limit."""
    return limit * (x / limit).tanh()


def corrected(offsets: Tensor, correction: Tensor) -> Tensor:
    """Quantiles in the `Frame`, after a shift and two stretches."""
    shift, below, above = correction.split(1, dim=-1)
    return shift + offsets.clamp(max=0) * below.exp() + offsets.clamp(min=0) * above.exp()
