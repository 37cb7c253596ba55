"""The forms that sequences come in, behind one interface that reads a case when it is asked for."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import torch

from recurra.data.long_table import Sequences, TableColumns
from recurra.data.sequence_files import Case, Files, open_sequences, without_padding
from recurra.errors import InputError


class Cases:
    """Arrays of `(time, channels)` or `(time, height, width, channels)`, strings, or lists of tokens.

    Args:
        data: A list or array of them, a long table, a path, or any data set with `len` and indexing.
        columns: How to read a table, if it is not to be inferred.
        label: The table's column of labels, if it is not to be inferred.
        group: The table's column of people or machines.
        trim: Whether steps of NaN at the ends of the rows of one array are padding.
        sample_rate: The rate to bring a folder's sounds to.

    Attributes:
        labels: Those that came with a file other than a long table.
    """

    def __init__(
        self,
        data: Any,
        columns: TableColumns | None = None,
        label: str | None = None,
        trim: bool = False,
        sample_rate: int | None = None,
        group: str | None = None,
    ) -> None:
        self.labels, self.trim = None, trim and isinstance(data, np.ndarray | torch.Tensor) and data.ndim > 1
        frame = nw.from_native(data, pass_through=True, allow_series=True)
        if isinstance(frame, nw.Series):
            data = frame.to_list()
        elif isinstance(frame, nw.DataFrame | nw.LazyFrame) or isinstance(data, str | os.PathLike):
            if columns is None:
                data, self.labels = open_sequences(data, label=label, group=group)
            else:
                data = Sequences.like(data, columns)
        if isinstance(data, Mapping) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
            raise InputError(
                "X must be a list of (time, channels) arrays, a 3-D array, a long table or a data set, not "
                f"{type(data).__name__}."
            )
        if not len(data):
            raise InputError("X has no sequences.")
        data = data.at_rate(sample_rate) if sample_rate and isinstance(data, Files) else data
        self.data, self.table, self.order = data, data if isinstance(data, Sequences) else None, None
        if self.table is not None and columns is not None and self.table.columns.channels != columns.channels:
            own = pd.Index(self.table.columns.channels)
            self.order = own.get_indexer(columns.channels)
            if (self.order < 0).any():
                raise InputError(
                    f"The model was fitted with channel '{columns.channels[self.order.argmin()]}', which X lacks."
                )
        first = data[0]
        self.paired = isinstance(first, tuple) and len(first) == 2 and not isinstance(first[0], float | int | np.number)
        self.in_memory = isinstance(data, list | tuple | Sequences | torch.Tensor) or type(data) is np.ndarray

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> Case:
        return self.with_label(index)[0]

    def with_label(self, index: int) -> tuple[Case, object]:
        """A case, and the label that a data set of pairs gives with it."""
        item = self.data[int(index)]
        case, label = item if self.paired else (item, None)
        case = as_case(case, f"Sequence {index}")
        if isinstance(case, np.ndarray):
            case = without_padding(case) if self.trim and case.dtype.kind == "f" else case
            case = case if self.order is None else case[:, self.order]
        return case, label.numpy()[()] if isinstance(label, torch.Tensor) else label


def as_case(case: object, name: str) -> Case:
    """Check one case. An array of one axis is one channel."""
    if isinstance(case, str):
        return case
    if case is None or case is pd.NA or (isinstance(case, float) and np.isnan(case)):
        raise InputError(f"{name} is missing. Leave it out or, if it is text, give an empty string.")
    if isinstance(case, Sequence | np.ndarray) and np.ndim(case[:1]) == 1 and len(case) and isinstance(case[0], str):
        return list(map(str, case))
    try:
        array = case.detach().cpu().numpy() if isinstance(case, torch.Tensor) else case
        array = array if type(array) is np.ndarray else np.ma.asarray(array)
        array = np.asarray(
            array
            if array.dtype.kind in "iuf" and not np.ma.is_masked(array)
            else np.ma.filled(array.astype(float), np.nan)
        )
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} is not an array of numbers ({error}). Write NaN for a missing value.") from None
    if array.ndim not in (1, 2, 4) or not array.size:
        hint = " Give a clip of grey frames a last axis of 1." if array.ndim == 3 else ""
        hint = " X must hold many sequences: put a lone one in a list." if array.ndim == 0 else hint
        raise InputError(
            f"{name} has shape {array.shape}, but must be (time, channels) or (time, height, width, channels), "
            f"with at least one step.{hint}"
        )
    if array.dtype.kind == "f" and (huge := np.abs(array) > np.float64(1e100)).any():
        raise InputError(
            f"{name} has {array[huge][0]} at step {np.argwhere(huge)[0, 0]}. Write NaN for a missing value."
        )
    return array[:, None] if array.ndim == 1 else array


def require_shape(case: np.ndarray, name: str, shape: tuple[int, ...], whose: str, steps: int | None = None) -> None:
    """Raise unless a step of `case` has the `shape` of `whose`, which may have this many `steps`."""
    if case.shape[1:] != shape:
        hint = ""
        if case.ndim == 2 and len(shape) == 1 and len(case) in (shape[0], steps):
            hint = " The arrays look transposed: each must be (time, channels), so try x.T."
        own, wanted = (
            f"{each[0]} channels" if len(each) == 1 else f"frames of {each}" for each in (case.shape[1:], shape)
        )
        raise InputError(f"{name} has shape {case.shape}, so {own}, but {whose} has {wanted}.{hint}")


def refuse_transposed(sample: list[np.ndarray]) -> None:
    """Raise if arrays of one shape have far more channels than steps, and run smoothly along those."""
    steps, channels = sample[0].shape
    if {case.shape for case in sample} != {(steps, channels)} or channels < max(16, 4 * steps):
        return
    values = np.stack(sample).astype(float)
    values -= pd.DataFrame(values.reshape(len(values), -1)).mean().to_numpy().reshape(steps, channels)
    across, along = (
        np.nansum(np.diff(values, axis=axis) ** 2) / max(1, np.diff(values, axis=axis).size) for axis in (2, 1)
    )
    if steps == 1 or across < 0.8 * along:
        raise InputError(
            f"The sequences have shape {(steps, channels)} and look transposed: each must be (time, channels). "
            f"Swap the axes or, if there really are {channels} channels, say so with channels={channels}."
        )
