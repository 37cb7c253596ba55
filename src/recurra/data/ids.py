"""The columns that identify series, and the names that several give together, such as "12/A7"."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from recurra.io.numbers import looks_numeric, read_ids, read_labels
from recurra.io.table import Table, as_text
from recurra.io.times import looks_like_clock, looks_like_dates

ID_NAME = re.compile(
    r"(?i:(?:.*[ _.])?(?:id|key|code|no|nr|num|series|store|shop|sku|item|product|part|dept|site|station|meter|sensor"
    r"|device|engine|machine|unit|run|trial|subject|customer|account|region|branch|zip)(?:[ _]?(?:id|no|nbr|number))?)"
    r"|.*[a-z](?:Id|ID)"
)


def joined_names(columns: Sequence[np.ndarray]) -> np.ndarray:
    """One name for each row of the columns. A slash within a value is escaped, so that `split_names` can undo it."""
    parts = [pd.Index(column).astype(str).str.replace(r"([\\/])", r"\\\1", regex=True) for column in columns]
    return np.array(["/".join(row) for row in zip(*parts, strict=True)], object)


def join_ids(table: Table, keys: Sequence[str], name: str) -> None:
    """Add the column `name`, which names the series of each row by its `keys`."""
    codes, values = zip(*(read_ids(table, key) for key in keys), strict=True)
    series = _combined(codes, len(table.cells))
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


def find_ids(table: Table, times: list[str], columns: list[str], *, dense: bool = True) -> list[str]:
    """The fewest of these columns that tell apart the rows with the same `times`; none if there are no such.

    Labels come first, then whole numbers under a name such as "store". Any other number is taken only by itself.

    Args:
        dense: Whether the series must have rows at most of the times that they span, which a measurement never gives.
    """
    cells = table.cells[~table.cells.duplicated()] if times else table.cells
    codes = {name: pd.factorize(cells[name], sort=False)[0] for name in (*times, *columns)}
    moments = _combined([codes[name] for name in times], len(cells))

    def separates(names: list[str]) -> bool:
        series = _combined([codes[name] for name in names], len(cells))
        if not pd.Index(_combined([series, moments], len(cells))).is_unique:
            return False
        return not dense or not names or (series.max() < len(cells) / 2 and _is_dense(series, moments))

    if not len(cells) or separates([]):
        return []
    labels, numbers = list[str](), list[str]()
    for name in columns:
        column, text = cells[name], as_text(cells[name].head(1000))
        if codes[name].min() < 0 or (text == "").any() or looks_like_dates(column) or looks_like_clock(column):
            continue
        if not looks_numeric(table, name) or text.str.fullmatch(r"\d+").all():
            (numbers if looks_numeric(table, name) and not ID_NAME.fullmatch(name) else labels).append(name)
    labels.sort(key=lambda name: (name != "unique_id", looks_numeric(table, name)))
    if one := next((name for name in labels if separates([name])), None):
        return [one]
    # With all the labels the series may be too fine, so those that are not needed go before density is judged.
    needed = list(labels)
    for name in sorted(labels, key=lambda name: (bool(ID_NAME.fullmatch(name)), -labels.index(name))):
        rest = [codes[other] for other in needed if other != name]
        if pd.Index(_combined([*rest, moments], len(cells))).is_unique:
            needed.remove(name)
    if separates(needed):
        return [name for name in columns if name in needed]
    plausible = (name for name in numbers if dense or name == columns[0] or codes[name].max() < len(cells) / 4)
    return next(([name] for name in plausible if separates([name])), [])


def _combined(columns: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """One code for each combination of codes, numbered in the order of their first rows."""
    combined = np.zeros(rows, np.int64)
    for codes in columns:
        combined = pd.factorize(combined * (codes.max() + 2) + codes)[0]
    return combined


def _is_dense(series: np.ndarray, moments: np.ndarray) -> bool:
    """Whether most of a series' times follow each other directly in the order of the table."""
    order = np.lexsort((moments, series))
    return bool((np.diff(moments[order]) == 1)[np.diff(series[order]) == 0].mean() > 0.6)
