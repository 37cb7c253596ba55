"""The views of a step. Each gives a distance from normal, judged over a window that ends at that step."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.forecasting.detection.normal import LAGS, Normal, Readings, lagged, limited, standardised
from recurra.forecasting.detection.windows import (
    LONGEST_BRIDGE,
    as_references,
    bridged,
    delayed,
    despiked,
    held,
    moving_max,
    moving_mean,
    nearest,
    nearest_elsewhere,
)
from recurra.forecasting.predictors.tensors import known, possibly

_POINTS = 16  # a wider window is compared by the means of this many blocks
_LATEST_WINDOW = 8
_GROSS_ERROR = 5  # mean errors, which are four standard deviations of normal noise
_ROUNDING = 1e-5  # of a squared distance in float32
_FLAT = 0.02  # a window that varies by less than this share of the range has no shape, and likewise for roughness


class Viewpoint(NamedTuple):
    """One way to look at a step.

    Attributes:
        width: The steps that it judges.
        follows: What must not wander for its distances to stay as they were: the channel's level, its disagreement
            with the others, or the size of its changes.
    """

    kind: Literal["surprise", "level", "disagreement", "calm", "latest", "values", "centred", "shape"]
    width: int
    follows: Literal["level", "disagreement", "changes"]

    @property
    def matched(self) -> bool:
        """Whether it is the distance to the nearest normal window."""
        return self.kind in ("latest", "values", "centred", "shape")

    @property
    def reach(self) -> int:
        """The steps that it reads."""
        if self.kind == "level":
            return 1
        before = {"surprise": LAGS, "latest": _LATEST_WINDOW, "calm": 1}.get(self.kind, 0)
        return self.width + before + 2  # despiking reads two more


VIEWS = (
    Viewpoint("surprise", 1, "changes"),
    Viewpoint("level", 1, "level"),
    Viewpoint("latest", 1, "changes"),
    Viewpoint("surprise", 16, "changes"),
    Viewpoint("disagreement", 16, "disagreement"),
    Viewpoint("calm", 16, "changes"),
    Viewpoint("values", 16, "level"),
    Viewpoint("shape", 32, "changes"),
    Viewpoint("surprise", 64, "changes"),
    Viewpoint("calm", 64, "changes"),
    Viewpoint("centred", 64, "changes"),
    Viewpoint("values", 128, "level"),
    Viewpoint("shape", 128, "changes"),
    Viewpoint("centred", 256, "changes"),
)
SURPRISE, LEVEL, LATEST, UNREST = range(4)  # positions among them
WIDTHS = torch.tensor([[view.width] for view in VIEWS])
ONSETS = torch.tensor([[view.width == 1 and view.kind != "level"] for view in VIEWS])  # they see a jump, not its level
WIDEST = max(view.width for view in VIEWS)
CONTEXT = max(view.reach for view in VIEWS) + LONGEST_BRIDGE  # the earlier steps that a step's distances depend on


class Signals(NamedTuple):
    """What the views look at, as `(batch, channels, time)` with short gaps bridged and zeros in long ones.

    Attributes:
        remainder: The values less the effects of the covariates and the cycles.
        error: That of the forecast of the remainder.
        disagreement: The despiked remainder less its estimate from the other channels.
        missing, broken: Whether a step has no value, and whether it has no bridge either.
    """

    values: Tensor
    remainder: Tensor
    error: Tensor
    disagreement: Tensor
    missing: Tensor
    broken: Tensor


def signals_of(normal: Normal, readings: Readings) -> Signals:
    """The signals of new data."""
    values = standardised(readings.y, normal.centre, normal.scale)
    remainder = bridged(values - normal.usual(readings))
    broken, remainder = remainder.isnan(), known(remainder)
    level, lags = lagged(remainder)
    forecast = level + (limited(lags, normal.lag_limits) @ normal.lag_weights[..., None])[..., 0]
    smooth = despiked(remainder)
    disagreement = smooth - normal.partners @ F.pad(smooth, (0, 0, 0, 1), value=1.0)
    return Signals(known(bridged(values)), remainder, remainder - forecast, disagreement, values.isnan(), broken)


def references_of(memory: Tensor, ends: Tensor, resolution: Tensor) -> dict[Viewpoint, Tensor]:
    """The normal windows of each view that matches them."""
    unbroken, found = _unbroken(memory.isnan()), {}
    smooth, index = despiked(known(memory)), ends[:, None].expand(-1, memory.shape[1], -1)
    centred = torch.cat([smooth[..., 1:], smooth[..., -1:]], dim=2)  # it keeps a jump, but a spike excuses no later one
    for view in VIEWS:
        if view.matched and view.reach <= memory.shape[2]:
            usable = unbroken.gather(2, index) >= view.reach
            found[view] = as_references(_windows(view, centred, smooth, index, resolution), usable)
    return found


def _unbroken(broken: Tensor) -> Tensor:
    """How many steps in a row, up to each one, are not broken. It may stop counting at `CONTEXT`."""
    positions = torch.arange(1, broken.shape[2] + 1, dtype=torch.float32)
    return positions - moving_max(positions * broken.float(), CONTEXT)


def _windows(view: Viewpoint, latest: Tensor, smooth: Tensor, ends: Tensor, resolution: Tensor) -> Tensor:
    """`(batch, channels, ends, points)`: the windows that end at these steps, in the form that the view compares.

    Args:
        latest, smooth: The values for a window's last step in the view of that name, and for all other steps.
    """
    width = _LATEST_WINDOW if view.kind == "latest" else view.width
    block = max(1, width // _POINTS)
    means = F.pad(moving_mean(smooth, block), (width - block, 0))
    index = ends[..., None] + torch.arange(0, width, block)
    windows = means.gather(2, index.flatten(2)).unflatten(2, (-1, width // block))
    if view.kind == "latest":  # the step itself, with as much weight as all those that led up to it
        level = windows[..., -2:-1]
        step = latest.gather(2, ends)[..., None] - level
        return torch.cat([windows[..., :-1] - level, step * width**0.5], dim=3)
    if view.kind == "values":
        return windows
    windows = windows - windows.mean(dim=3, keepdim=True)
    if view.kind == "centred":
        return windows
    spread = (windows * windows).mean(dim=3, keepdim=True).sqrt()
    return windows / (spread + _FLAT + resolution[..., None])


def distances(
    normal: Normal, references: dict[Viewpoint, Tensor], signals: Signals, first: int, held_out: bool = False
) -> Tensor:
    """`(batch, channels, views, time)` from step `first` on, with NaN where a view has nothing to say.

    Args:
        held_out: Whether these are the signals of the normal data itself, whose windows must not match themselves.
    """
    smooth = despiked(signals.remainder)
    unbroken = _unbroken(signals.broken).masked_fill(signals.missing, 0)
    ends = torch.arange(first, smooth.shape[2]).expand(smooth.shape[0], smooth.shape[1], -1)
    errors = despiked(signals.error.abs())
    changes = changes_of(signals.values)
    found = []
    for view in VIEWS:
        silent = unbroken < view.reach
        if view.matched and view not in references:
            distance = torch.full_like(smooth, torch.nan)
        elif view.matched:
            windows = _windows(view, signals.remainder, smooth, ends, normal.resolution)
            if held_out:
                squares = nearest_elsewhere(windows, references[view], normal.ends[0], view.reach)
            else:
                squares = nearest(windows, references[view])
            distance = F.pad((squares + _ROUNDING).sqrt(), (first, 0))
            if view.kind == "shape":  # a flat window has none
                silent = silent | (moving_max(changes, view.width) == 0)
        elif view.kind == "level":
            distance = signals.remainder.abs()
        elif view.kind == "surprise" and view.width == 1:  # an error surprises less among other large ones
            unrest = delayed(moving_mean(errors, 16), 1) / (normal.noise + _ROUNDING)
            distance = _own_error(normal, signals.error, silent) / (unrest / 2).clamp(min=1)
            if possibly(silent[..., first:]):
                distance = torch.where(silent, _since_the_last_value(normal, signals), distance)
                silent = signals.missing
        elif view.kind == "surprise":
            distance = moving_mean(errors, view.width)
        elif view.kind == "calm":
            least = _FLAT * normal.roughness + 4 * normal.resolution / view.width + _ROUNDING
            distance = (normal.roughness + least) / (moving_mean(changes, view.width) + least)
        else:
            distance = moving_mean(signals.disagreement.abs(), view.width)
            silent = (silent.float().amax(dim=1, keepdim=True) > 0).expand_as(silent)
        found.append(distance.masked_fill(silent, torch.nan)[..., first:])
    return torch.stack(found, dim=2)


def _own_error(normal: Normal, error: Tensor, unready: Tensor) -> Tensor:
    """The size of each error, or what it would have been without the gross ones before it, if that is less.

    A forecast that leans on the value of a cycle ago expects a spike there to come again.
    """
    gross = error.masked_fill(unready | (error.abs() <= _GROSS_ERROR * normal.noise), 0)
    if not possibly(gross != 0):
        return error.abs()
    passed_on = (F.pad(gross, (LAGS, 0)).unfold(2, LAGS, 1)[:, :, :-1] @ normal.lag_weights[..., None])[..., 0]
    return torch.minimum(error.abs(), (error + passed_on).abs())


def _since_the_last_value(normal: Normal, signals: Signals) -> Tensor:
    """The surprise of steps that follow a gap too closely for the autoregression.

    It is their change from the last values, shrunk by as much as a change over that time exceeds an error.
    """
    last, age = held(signals.remainder.masked_fill(signals.missing, torch.nan))
    level = despiked(F.pad(last, (3, 0), value=torch.nan))[..., 2:-1]
    change = (signals.remainder - level).abs()
    steps = delayed(moving_max(age, 2), 1) + 2  # the median of three is about as old as the second of them
    doublings = (steps[..., None] > 2 ** torch.arange(normal.moves.shape[2] - 1)).sum(dim=3)
    move = normal.moves.expand(change.shape[0], -1, -1).gather(2, doublings)
    return (change * (normal.noise / move).clamp(max=1)).masked_fill(move == 0, torch.nan)


def changes_of(values: Tensor) -> Tensor:
    """The size of each step's change, leaving out lone spikes."""
    smooth = despiked(values)
    return (smooth - delayed(smooth, 1)).abs()
