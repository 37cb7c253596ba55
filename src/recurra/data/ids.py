"""Names for series that several columns identify together, such as "12/A7" for a store and a product."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from recurra.io.numbers import read_labels
from recurra.io.table import Table


def read_ids(table: Table, column: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position among the sorted values of an id column, and those values."""
    codes, ids = read_labels(table, column)
    if (codes < 0).any():
        raise table.error(column, table.cells.index[codes.argmin()], "the series is not named. Fill it in.")
    return codes, ids


def joined_names(columns: Sequence[np.ndarray]) -> np.ndarray:
    """One name for each row of the columns. A slash within a value is escaped, so that `split_names` can undo it."""
    parts = [pd.Index(column).astype(str).str.replace(r"([\\/])", r"\\\1", regex=True) for column in columns]
    return np.array(["/".join(row) for row in zip(*parts, strict=True)], object)


def join_ids(table: Table, keys: Sequence[str], name: str) -> None:
    """Add the column `name`, which names the series of each row by its `keys`."""
    codes, values = zip(*(read_ids(table, key) for key in keys), strict=True)
    series = np.zeros(len(table.cells), np.int64)
    for each, labels in zip(codes, values, strict=True):
        series = pd.factorize(series * len(labels) + each)[0]
    rows = np.empty(series.max() + 1, np.int64)
    rows[series] = np.arange(len(series))
    names = joined_names([labels[each[rows]] for each, labels in zip(codes, values, strict=True)])
    table.cells = table.cells.assign(**{name: pd.array(names, "string[pyarrow]").take(series)})


def id_types(table: Table, keys: Sequence[str]) -> tuple[str, ...]:
    """NumPy's letter for the kind of value in each id column."""
    return tuple(read_labels(table, key)[1].dtype.kind for key in keys)


def split_names(names: pd.Index, keys: Sequence[str], types: Sequence[str]) -> pd.DataFrame:
    """The id columns that these names were made from."""
    rows = [[re.sub(r"\\(.)", r"\1", part) for part in re.findall(r"((?:\\.|[^\\/])*)/", f"{name}/")] for name in names]
    table = pd.DataFrame(rows, columns=list(keys), dtype=str)
    return table.assign(**{key: _typed(table[key], kind) for key, kind in zip(keys, types, strict=True)})


def _typed(text: pd.Series, kind: str) -> pd.Series:
    if kind == "b":
        return text.str.lower() == "true"
    try:
        return pd.to_datetime(text, format="ISO8601") if kind == "M" else pd.to_numeric(text) if kind in "iuf" else text
    except ValueError:  # a stream has met a new id that is text
        return text
