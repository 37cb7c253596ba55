"""Makes a table of plain arrays, which have no names and no times."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recurra.errors import InputError, counted, listing
from recurra.io.table import Table

SERIES, STEP = "series", "step"


class NamedArrays(NamedTuple):
    """A table that was made of arrays, and the names that its columns got."""

    table: Table
    time: str
    targets: list[str]
    id: str | None


def is_array(data: object) -> bool:
    """Whether `data` is an array, a tensor or a list of values, or a list of those, and not a table or its rows."""
    if isinstance(data, list | tuple | range):
        return not any(isinstance(row, dict) for row in data[:1])
    return hasattr(data, "__array__") and not hasattr(data, "columns") and not isinstance(data, pd.Series)


def is_several(data: Any) -> bool:
    """Whether arrays are several series: a list of arrays, or one array of `(series, steps, targets)`."""
    if isinstance(data, list | tuple):
        return any(hasattr(first, "__array__") and np.ndim(first) > 0 for first in data[:1])
    return np.ndim(data) == 3


def named_arrays(data: Any, wide: bool) -> NamedArrays:
    """Name the columns `y`, or `y_0`, `y_1` and so on, and count the steps from 1."""
    shape = _values(data[0] if is_several(data) and len(data) else data).shape
    if shape[1] > shape[0] and not wide:
        raise InputError(
            f"The array has shape {shape}, which would be {counted(shape[0], 'step')} of {shape[1]:,} targets. Give "
            "(steps, targets) for one series, or a list with an array for each series, as list(array) makes."
        )
    targets = ["y"] if shape[1] == 1 else [f"y_{i}" for i in range(shape[1])]
    table = Table(with_steps(cells_of(data, targets)), "the array", settled={"counted": "yes"})
    table.notes.append("An array has no times, so its rows are taken as steps 1, 2, 3 and so on.")
    return NamedArrays(table, STEP, targets, SERIES if is_several(data) else None)


def cells_of(data: Any, targets: Sequence[str]) -> pd.DataFrame:
    """The values under these names. Several series get their numbers and their steps too."""
    if is_several(data):
        parts = [with_steps(cells_of(_values(each), targets)).assign(**{SERIES: i}) for i, each in enumerate(data)]
        return pd.concat(parts, ignore_index=True)
    values = _values(data)
    if values.shape[1] != len(targets):
        raise InputError(f"The array has shape {values.shape}, but needs one column for each of {listing(targets)}.")
    return pd.DataFrame(values, columns=list(targets))


def with_steps(cells: pd.DataFrame) -> pd.DataFrame:
    """The cells with their rows counted from 1, unless they have steps already."""
    return cells if STEP in cells else cells.assign(**{STEP: np.arange(1, len(cells) + 1)})


def _values(data: Any) -> np.ndarray:
    """One series as `(steps, targets)`, with NaN where it is masked."""
    try:
        given = np.ma.asarray(data)
        values = np.ma.filled(given.astype(float, casting="unsafe" if given.dtype == object else "same_kind"), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"An array must hold numbers, as (steps,) or (steps, targets): {error}") from None
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(f"The array has shape {values.shape}. Give (steps,) or (steps, targets), with some values.")
    return values.reshape(len(values), -1)
