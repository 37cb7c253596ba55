"""Takes plain `(time, channels)` arrays, which have no names and no times."""

import numpy as np
import pandas as pd
import torch

from recurra.data.panel import Panel
from recurra.data.schema import Schema
from recurra.errors import InputError, counted
from recurra.forecasting.predictors.base import Reads
from recurra.io.numbers import LARGEST

_ARRAYS = np.ndarray | torch.Tensor


def holds_arrays(data: object) -> bool:
    """Whether `data` is an array, a list of numbers or a list of either, and not a table or its rows."""
    if isinstance(data, list | tuple):
        return len(data) > 0 and (holds_arrays(data[0]) or isinstance(data[0], int | float | np.number))
    return isinstance(data, _ARRAYS)


def is_one_recording(data: object) -> bool:
    """Whether arrays are one recording, and not a list of them."""
    if isinstance(data, list | tuple):
        return not isinstance(data[0], _ARRAYS) and np.ndim(data[0]) < 2
    return np.ndim(data) < 3  # type: ignore[arg-type]


def recordings_of(data: object, channels: int | None = None) -> list[np.ndarray]:
    """Each recording as float64 `(time, channels)`, with as many channels as the first unless `channels` says."""
    found = []
    for i, given in enumerate([data] if is_one_recording(data) else data):  # type: ignore[arg-type, var-annotated]
        try:
            x = np.ma.filled(np.ma.asarray(given, np.float64), np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(f"Recording {i} must hold numbers, as (time, channels): {error}.") from None
        if x.ndim not in (1, 2) or not x.size:
            raise InputError(f"Recording {i} has shape {x.shape}. Give (time, channels), with at least one of each.")
        x = np.array(x.reshape(len(x), -1))  # a copy, since PyTorch takes no reversed or read-only array
        channels = channels or x.shape[1]
        if x.shape[1] != channels:
            raise InputError(
                f"Recording {i} has shape {np.shape(given)}, but should have {counted(channels, 'channel')}. "
                "Give it as (time, channels)."
            )
        if (np.abs(x) > LARGEST).any():
            step, channel = np.argwhere(np.abs(x) > LARGEST)[0]
            raise InputError(f"Recording {i} has {x[step, channel]} at step {step}, channel {channel}. Give NaN there.")
        found.append(x)
    return found


def array_schema(channels: int) -> Schema:
    """That of a table with the columns `series`, `step`, `channel_0` and so on."""
    values = pd.DataFrame(np.zeros((3, channels))).add_prefix("channel_")
    return Panel(values.assign(series=0, step=range(3)), time="step", id="series", target=list(values)).schema


def require_only_values(reads: Reads) -> None:
    """Raise unless a detector that reads this can do with arrays."""
    if reads.clock or reads.past or reads.future or reads.holidays:
        raise InputError("This detector reads times or covariates, which an array lacks. Give it a table.")
