"""Finds the header and the data in a sheet of cells, among titles, empty rows and totals."""

import re

import pandas as pd

from recurra.errors import InputError, counted
from recurra.io.notes import Tally
from recurra.io.table import MISSING_MARKS, Table, as_text, is_text

HEAD_ROWS = 50  # the header must be among this many rows that are not empty
_FOOT_ROWS = 20

MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_MONTH = f"(?:{MONTHS})[a-z]*"
_VALUE = re.compile(
    rf"[-+(\u2212$€£ ]*[.,]?\d[\d\s.,:/'\u2019+\-TZEQWM%$€£)]*(?:[AP]M|UTC|GMT)?"
    rf"|.*(?:\b{_MONTH}[\s\-/.,']+\d|\d[\s\-/.]*{_MONTH}\b).*"
    r"|Q[1-4][\s\-/]*\d{4}",
    re.IGNORECASE,
)


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number or a time, and so not like a column's name."""
    return bool(_VALUE.fullmatch(cell))


def locate(table: Table, sheet: pd.DataFrame, headers: list[int] | None = None) -> int | None:
    """Set `table.cells` to the data in `sheet`, under its header's names, and return the header's row.

    Args:
        headers: That row or none, if it is known.
    """
    text = sheet.apply(as_text)
    filled = (text != "").astype(bool)
    text = text.loc[filled.any(axis=1), filled.any(axis=0)]
    if text.empty:
        return None
    header = _header_row(text.head(4 * HEAD_ROWS)) if headers is None else next(iter(headers), None)
    body = text if header is None else text.loc[header + 1 :]
    if header is None:
        names = [f"column{i}" for i in range(1, text.shape[1] + 1)]
        table.notes.append(f"There is no header, so the columns are named {names[0]} to {names[-1]}.")
    else:
        names = list(text.loc[header])
        if above := text.index.get_loc(header):
            table.notes.append(f"Skipped {counted(above, 'row')} above the header in row {header}.")
        again = (body == text.loc[header]).all(axis=1)
        if again.any():
            body = body[~again]
            table.notes.append(Tally("headers", "Skipped ", again.sum(), "repeat", " of the header."))
        if headers is None and len(body) > 1 and _is_units(body.iloc[0], body.iloc[1]):
            table.notes.append(f"Skipped row {body.index[0]}, which has units and no values.")
            body = body.iloc[1:]
        names = _fit_names(table, names, body)
    kept = [i for i, name in enumerate(names) if name]
    # A workbook's cells keep their types: its numbers are not open to another decimal mark.
    cells = body if isinstance(sheet.dtypes.iloc[0], pd.StringDtype) else sheet.loc[body.index, body.columns]
    table.cells = cells.iloc[:, kept].set_axis([" ".join(names[i].split()) for i in kept], axis=1)
    return header


def _header_row(head: pd.DataFrame) -> int | None:
    """The last full row of names above the first row of values."""
    filled = (head != "").astype(bool)
    values = head.map(is_value).astype(bool)
    blank = head.map(lambda cell: cell.casefold() in MISSING_MARKS).astype(bool)
    numeric = values.sum() >= (0.5 * (~blank).sum()).clip(lower=1)
    width = filled.sum(axis=1)
    wide = width >= max(0.6 * width.median(), min(2, width.median()))
    data = wide & (values | blank).loc[:, numeric].all(axis=1) & values.any(axis=1)
    above = wide & ~data.cummax() & (pd.Series(range(len(head)), head.index) < HEAD_ROWS)
    if not above.any():
        return None
    names = above & ~values.loc[:, numeric].any(axis=1)
    if names.any() and numeric.any():
        return int(width[names][::-1].idxmax())
    return int(width[above].idxmax())


def _is_units(row: pd.Series, below: pd.Series) -> bool:
    return not any(map(is_value, row)) and sum(map(is_value, below)) > 1


def _fit_names(table: Table, names: list[str], body: pd.DataFrame) -> list[str]:
    """Name the columns that the header leaves blank; an empty one stays nameless and is dropped."""
    share = (body != "").mean().to_numpy() if len(body) else [0] * len(names)
    if len(names) > 2 and all(names[:-1]) and not names[-1] and share[-1] > 0.9:
        first = body.iloc[:, 0]
        if first.is_unique and first.str.fullmatch(r"\d+").all() and not body.iloc[:, 1].str.fullmatch(r"[\d.]+").all():
            return ["row", *names[:-1]]  # as R writes its row names
    last = max(i for i, name in enumerate(names) if name)
    # A note under the data may spill over too, but it does not end in a value.
    extra = body.iloc[:, last + 1 :].ne("").any(axis=1)
    extra &= ~extra.index.isin(row for row, cells in body.tail(_FOOT_ROWS).iterrows() if not any(map(is_value, cells)))
    if extra.any():
        raise InputError(
            f"In {table.source}, row {extra.idxmax()} has more cells than the header has names. "
            "Name every column, and put quotes around any value that holds the delimiter."
        )
    return [name or (f"column{i + 1}" if share[i] and i < last else "") for i, name in enumerate(names)]


def drop_footer(table: Table, time: str) -> None:
    """Drop the totals and notes under the data: the last rows, if their time is no kind of time."""
    column = table.cells[time]
    if not is_text(column):
        return
    tail = as_text(column.tail(_FOOT_ROWS))
    count = 0
    for cell in tail[::-1]:
        # A note has words, and a mistyped time must stay to be reported.
        words = re.findall(r"[^\W\d]{2,}", re.sub(rf"(?i)\b{_MONTH}|\b(?:[ap]m|utc|gmt|\w+day)\b", "", cell))
        if re.search(r"\w", cell) and not (words and (len(words) > 1 or not is_value(cell))):
            break
        count += 1
    if 0 < count < len(tail):
        table.notes.append(f"Skipped {counted(count, 'row')} of totals or notes from row {tail.index[-count]} on.")
        table.cells = table.cells.iloc[:-count]


def drop_total(table: Table, id: str) -> None:
    """Drop a last row that is named as a total, if no other row has that name."""
    names = table.cells[id]
    total = re.fullmatch(r"(?i)(?:grand )?totals?:?", str(names.iloc[-1]).strip())
    # Among rows that each name a series once, as a stream's do, it is a series too.
    if total and not names.is_unique and (names == names.iloc[-1]).sum() == 1:
        table.notes.append(f"Skipped the total in row {names.index[-1]}.")
        table.cells = table.cells.iloc[:-1]
