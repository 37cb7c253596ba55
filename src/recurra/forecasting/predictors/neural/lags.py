"""Each step's view of its own recent past, on a scale that the past alone sets."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from recurra.forecasting.predictors.base import State
from recurra.forecasting.predictors.neural.encoding import Encoding
from recurra.forecasting.predictors.tensors import possibly
from recurra.kernels._dense import dense

_STEADYING = 3.0  # the running scale's weight in the scale, so that a holiday or a quiet week hardly moves it
_SQUASH = 0.1  # no lag reaches the network larger than 1 / this, so an outlier cannot swamp the others
_LIGHT_STEADYING = 0.5  # its weight in the volatility, which should follow a change of regime within a season or two
TINY = 1e-30  # added to a divisor that is 0 for a series that has never changed


class Window(NamedTuple):
    """Some consecutive steps of a batch of series, with the `Encoding.reach` steps before them.

    Attributes:
        values: `(batch, columns, reach + steps)`, as in `blank_history`.
        positions: `(batch, reach + steps)`: the steps since the series began, which are negative before it. It may be
            None if all are far from the start.
        summary: `(batch, columns, steps, 3)`, as in `blank_history`.
    """

    values: Tensor
    positions: Tensor | None
    summary: Tensor

    @classmethod
    def latest(cls, encoding: Encoding, state: State, steps: int) -> "Window":
        """The last steps of a state's histories."""
        size, positions = encoding.reach + steps, None
        if possibly((count := state["count"][:, -1:]) < size + encoding.fewest_steps):
            positions = count + torch.arange(-size, 0)
        return cls(state["values"][:, -size:].mT.contiguous(), positions, state["summary"][:, -steps:].transpose(1, 2))

    def advanced(self, forecast: Tensor) -> "Window":
        """The window some steps later, if its `(batch, targets, steps)` forecast came true."""
        count, (height, scale, _) = forecast.shape[2], self.summary[:, :, -1:].unbind(3)
        height = height + (forecast - self.values[..., -1:]).float()
        summary = torch.stack([height, scale.expand_as(height), torch.zeros_like(height)], dim=3)
        return Window(
            torch.cat([self.values, forecast], dim=2)[..., count:],
            None if self.positions is None else self.positions + count,
            torch.cat([self.summary, summary], dim=2)[:, :, count:],
        )


class Lags(NamedTuple):
    """All are `(batch, targets, steps, ...)`. A forecast is the level plus some number of scales.

    Attributes:
        level: The mean of the last season, in float64.
        inputs: The last season less the level, over its own mean size; then the seasonal changes over the scale.
        scale: A mix of the sizes of the recent seasonal changes and of all so far; 0 if there has been none.
        amplitude: The mean size of the last season around the level, in scales.
        volatility: Like the scale, but quicker to follow recent changes. The rules' intervals are measured in it.
    """

    level: Tensor
    inputs: Tensor
    scale: Tensor
    amplitude: Tensor
    volatility: Tensor

    def ruled(self, rule: Tensor, season: int) -> Tensor:
        """The forecast of a linear rule, in scales from the level."""
        shape, changes = self.inputs.tensor_split([season], dim=-1)
        return dense(changes, rule[season:].T, None).addcmul(dense(shape, rule[:season].T, None), self.amplitude)

    def squashed(self) -> Tensor:
        """The inputs as the network takes them."""
        return self.inputs / self.inputs.new_ones(()).add(self.inputs.abs(), alpha=_SQUASH)


def _trailing_mean(values: Tensor, count: int) -> Tensor:
    """The mean of every `count` values in a row, along the last axis."""
    return values.unfold(-1, count, 1).mean(dim=-1)


def lags_of(window: Window, encoding: Encoding) -> Lags:
    """Work out the `Lags` at every step of a window."""
    season, count = encoding.season, encoding.lags
    values, running = window.values[:, : encoding.targets], window.summary[:, : encoding.targets, :, 1:2]
    changes = (values[..., season:] - values[..., :-season]).float()
    if window.positions is None:
        recent = _trailing_mean(changes.abs(), count).unsqueeze(3)
    else:  # a change that reaches before the start does not count
        real = (window.positions[:, None, season:] >= season + encoding.difference).float()
        changes = changes * real
        recent = (_trailing_mean(changes.abs(), count) / _trailing_mean(real, count).clamp(min=1 / count)).unsqueeze(3)
    scale = recent.add(running, alpha=_STEADYING)

    last = values[..., count:].unfold(-1, season, 1)
    level = last.mean(dim=-1, keepdim=True)
    shape, divisor = encoding.denoised((last - level).float(), scale), scale + TINY
    size = shape.abs().mean(dim=-1, keepdim=True) + scale
    inputs = torch.cat([shape / (size + TINY), changes.unfold(-1, count, 1) / divisor], dim=3)
    return Lags(level, inputs, scale, size / divisor, recent.add(running, alpha=_LIGHT_STEADYING))


class Inputs(NamedTuple):
    """What the network takes. None of it depends on the network's weights.

    Attributes:
        fixed: `(batch, targets, steps, features)`: the squashed lags, then all other numbers that describe a step.
        running: `(batch, targets, steps, 1)`: the running scale, in scales.
        future: `(batch, time, ...)`, from `Encoding.known_ahead`.
        past, static: The codes of the labels, as `(batch, steps, columns)` and `(batch, columns)`.
    """

    fixed: Tensor
    running: Tensor
    future: Tensor
    past: Tensor | None
    static: Tensor | None

    def map(self, change: Callable[[Tensor], Tensor]) -> "Inputs":
        """Change each in the same way."""
        return Inputs._make(part if part is None else change(part) for part in self)

    def repeated(self, count: int) -> "Inputs":
        """The same rows for each of `count` members."""
        return self.map(lambda part: torch.cat([part] * count)) if count > 1 else self


def running_in_scales(running: Tensor, lags: Lags) -> Tensor:
    """The running scale over the scale."""
    return (running + TINY) / (lags.scale + TINY)


def inputs_of(
    encoding: Encoding, window: Window, lags: Lags, past: Tensor | None, future: Tensor, static: Tensor | None
) -> Inputs:
    """Assemble the network's inputs, given the encoded covariates at the window's steps.

    The constants bring each input to a size of about 1. Stored weights depend on them.
    """
    targets, season, (batch, _, steps, _) = encoding.targets, encoding.season, window.summary.shape
    height, running, missing = window.summary[:, :targets].split(1, dim=3)
    divisor = lags.scale + TINY
    own = [
        lags.squashed(),
        missing,
        _signed_log(encoding.denoised(height, running) / divisor) * 0.5,
        (lags.volatility / divisor).sqrt() * 4 - 2.5,
        lags.amplitude.clamp(min=1).log() * 0.5,
    ]
    if targets > 1:  # which target this is
        own.append(torch.eye(targets, dtype=torch.float32)[None, :, None].expand(batch, -1, steps, -1))
    if window.positions is None:
        shared = [future.new_zeros(batch, steps, 1)]
    else:  # how much of the reach lies before the start
        shared = [1 - (window.positions[:, encoding.reach :, None].float() / (encoding.reach + 1)).clamp(-1, 1)]
    if past is not None:
        shared.append(past[..., : encoding.past.width])
    shared.append(future[..., : encoding.known_width])
    if static is not None:
        shared.append(static[:, None, : encoding.static.width].expand(-1, steps, -1))
    if len(encoding.divisors) > 1:  # how every observed column has just moved
        values, (_, scales, flags) = window.values[..., encoding.lags - 1 :], window.summary.split(1, dim=3)
        now = values[..., season:]
        moves = torch.stack([now - _trailing_mean(values, season + 1), now - values[..., :-season]], dim=3).float()
        moves = torch.cat([_signed_log(encoding.denoised(moves, scales) / (_STEADYING * scales + TINY)), flags], dim=3)
        shared.append(moves.transpose(1, 2).flatten(2))
    fixed = torch.cat([*own, torch.cat(shared, dim=2).unsqueeze(1).expand(-1, targets, -1, -1)], dim=3)
    codes = (
        part[..., columns.width :] if part is not None and columns.vocabularies else None
        for part, columns in ((past, encoding.past), (static, encoding.static))
    )
    return Inputs(fixed, running_in_scales(running, lags), future, *codes)


def _signed_log(x: Tensor) -> Tensor:
    return x.sign() * x.abs().log1p().clamp(max=10)
