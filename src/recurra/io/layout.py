"""Finds the header and the data in a sheet of cells, among titles, empty rows and totals."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

import numpy as np
import pandas as pd

from recurra.errors import InputError, counted, listing
from recurra.io.headers import HEAD_ROWS, MONTH, Header, find_header, is_value, lists_times
from recurra.io.notes import Tally
from recurra.io.table import ERROR_MARKS, MISSING_MARKS, Table, as_text, is_text
from recurra.io.times import looks_like_dates

FOOT_ROWS = 20  # notes and totals are looked for among this many last rows
_TOTALS = "(?:grand |sub-?)?totals?|totaal|totale|summe|gesamt|insgesamt|合計"
TOTAL = re.compile(rf"(?i)(?:{_TOTALS}):?")


def locate(table: Table, sheet: pd.DataFrame, known: Header | None = None) -> Header | None:
    """Set `table.cells` to the data in `sheet`, under its header's names.

    Args:
        known: For a later piece of a file, what this function returned for the first piece.

    Returns:
        The header, with a name or "" for every column of the sheet; None if the sheet is empty.
    """
    text = sheet.apply(as_text)
    filled = (text != "").astype(bool)
    text = text.loc[filled.any(axis=1), filled.any(axis=0) | (known is not None)]
    if text.empty:
        return known
    header = known or _header_of(table, text)
    body = text.loc[header.rows[-1] + 1 :] if header.rows else text
    names = header.names
    # pandas compares whole rows of text slowly, so the first cell narrows them down.
    alike = body[(body.iloc[:, 0] == names[0]).to_numpy(bool)]
    again = alike.index[(alike == names).all(axis=1)]
    marked = body[body.iloc[:, 0].str.startswith("#").to_numpy(bool)]
    marked = marked[marked.iloc[:, 0].str.match(r"#(?:[\s#]|$)").to_numpy(bool)]
    marked = marked[~marked.index.isin(again)]
    if comments := [row for row, cells in marked.iterrows() if cells.iloc[0] == "#" or not any(map(is_value, cells))]:
        body = body.drop(index=comments)
        table.notes.append(Tally("comments", "Skipped ", len(comments), "comment line", "."))
    _require_one_table(table, body, again)
    if len(again):
        body = body.drop(index=again)
        table.notes.append(Tally("headers", "Skipped ", len(again), "repeat", " of the header."))
    names = _fit_names(table, names, body, first=known is None)
    kept = [i for i, name in enumerate(names) if name]
    # A workbook's cells keep their types: its numbers are not open to another decimal mark.
    cells = body if isinstance(sheet.dtypes.iloc[0], pd.StringDtype) else sheet.loc[body.index, body.columns]
    tickers = header.tickers and [header.tickers[i] for i in kept]
    table.cells = Header([" ".join(names[i].split()) for i in kept], tickers=tickers).on(cells.iloc[:, kept])
    table.from_top = known is None
    _split_first_column(table)

    def for_all(own: list[str]) -> list[str]:
        return list(pd.Series(own, text.columns).reindex(sheet.columns, fill_value="")) if own else []

    return Header(for_all(names), [], for_all(header.tickers))


def _require_one_table(table: Table, body: pd.DataFrame, repeats: pd.Index) -> None:
    """Raise if another header stands among the rows, with rows of values under it.

    Args:
        repeats: The rows that repeat the header. They start another table only under a title of their own.
    """
    if not len(body) or sum(first := list(map(is_value, body.iloc[0]))) < 2:
        return
    after_gap = np.diff(body.index, prepend=body.index[0]) > 1
    worded = ~body.iloc[:, first.index(True)].str.contains(r"^\W*\d").to_numpy(bool)
    for at in np.flatnonzero(worded | after_gap)[:HEAD_ROWS]:
        if at < 3 or len(below := body[at + 1 : at + 4]) < 3:
            continue
        row, above = body.iloc[at], body.iloc[at - 1]
        names = [cell for cell in row if cell.casefold() not in (*MISSING_MARKS, *ERROR_MARKS)]
        titled = (above != "").sum() == 1 and not is_value("".join(above))
        values = below.map(is_value).astype(bool)
        # A short list of names and numbers under the data is one of totals.
        goes_on = values.sum(axis=1).min() > 1 or (values.any(axis=1).all() and len(body) - at > FOOT_ROWS)
        of_words = len(names) > 1 and not any(map(is_value, names)) and (titled or row.name not in repeats)
        of_times = after_gap[at] and row.name not in repeats and lists_times(row, below.iloc[0])
        if goes_on and (of_words or of_times):
            raise InputError(
                f"{table.source} holds several tables: another starts in row {row.name}, with the columns "
                f"{listing(names, 4)}. Save each in a file or a sheet of its own."
            )


def _split_first_column(table: Table) -> None:
    """Eurostat packs the columns that name a series into one, as in "unit,geo\\TIME_PERIOD"."""
    packed = re.fullmatch(r"(?i)([\w,]+)\\time(?:_period)?", table.cells.columns[0])
    if packed and len(table.cells):
        names = packed[1].split(",")
        parts = as_text(table.cells.iloc[:, 0]).str.split(",", n=len(names) - 1, expand=True)
        parts = parts.reindex(columns=range(len(names))).set_axis(names, axis=1)
        table.cells = pd.concat([parts, table.cells.iloc[:, 1:]], axis=1)


def _header_of(table: Table, text: pd.DataFrame) -> Header:
    if (header := find_header(text.head(4 * HEAD_ROWS))) is None:
        header = Header([f"column{i}" for i in range(1, text.shape[1] + 1)])
        table.notes.append(f"There is no header, so the columns are named column1 to {header.names[-1]}.")
        return header
    first, last = header.rows[0], header.rows[-1]
    if above := text.index.get_loc(first):
        table.notes.append(f"Skipped {counted(above, 'row')} above the header in row {first}.")
    if last > first:
        table.notes.append(f"Took rows {first} to {last} as the header, with its units and other facts.")
    return header


def _fit_names(table: Table, names: list[str], body: pd.DataFrame, first: bool) -> list[str]:
    """Name the columns that the header leaves blank; an empty one stays nameless and is dropped."""
    share = (body != "").mean().to_numpy() if len(body) else [0] * len(names)
    if first and len(names) > 2 and all(names[:-1]) and not names[-1] and share[-1] > 0.9:
        numbers = body.iloc[:, 0]
        if (
            numbers.is_unique
            and numbers.str.fullmatch(r"\d+").all()
            and not body.iloc[:, 1].str.fullmatch(r"[\d.]+").all()
        ):
            return ["row", *names[:-1]]  # as R writes its row names
    last = max(i for i, name in enumerate(names) if name)
    # A note under the data may spill over too, but it does not end in a value.
    extra = body.iloc[:, last + 1 :].ne("").any(axis=1)
    if extra.any():
        foot = body.tail(FOOT_ROWS).iterrows()
        extra &= ~extra.index.isin([row for row, cells in foot if not any(map(is_value, cells))])
    if extra.any():
        raise InputError(
            f"In {table.source}, row {extra.idxmax()} has more cells than the header has names. "
            "Name every column, and put quotes around any value that holds the delimiter."
        )
    return [name or (f"column{i + 1}" if share[i] and i < last else "") for i, name in enumerate(names)]


def _is_note(cell: str) -> bool:
    """Whether a cell in the column of times is no kind of time. A mistyped time must stay, to be reported."""
    words = re.findall(r"[^\W\d]{2,}", re.sub(rf"(?i)\b{MONTH}|\b(?:[ap]m|utc|gmt|ces?t|to|fy|\w+day)\b", "", cell))
    if cell.lower() in ERROR_MARKS or not words:
        return not re.search(r"\w", cell)
    return not looks_like_dates(pd.Series([cell])) if len(words) > 1 else not is_value(cell)


def _count_notes(cells: Iterable[str]) -> int:
    return len(list(takewhile(_is_note, cells)))


def drop_footer(table: Table, time: str) -> None:
    """Drop the totals and notes under the data: the last rows, if their time is no kind of time."""
    if not is_text(table.cells[time]):
        return
    tail = as_text(table.cells[time].tail(FOOT_ROWS))
    if 0 < (count := _count_notes(tail[::-1])) < len(tail):
        table.notes.append(f"Skipped {counted(count, 'row')} of totals or notes from row {tail.index[-count]} on.")
        table.cells = table.cells.iloc[:-count]


def drop_notes(table: Table, time: str) -> None:
    """Drop the footer and, of a file, the facts or totals under the header and the subtotals among the rows."""
    drop_footer(table, time)
    if not (table.from_top and is_text(table.cells[time])):
        return
    head = as_text(table.cells[time].head(HEAD_ROWS))
    if 0 < (count := _count_notes(head)) < len(head):
        table.notes.append(f"Skipped {counted(count, 'row')} of totals or facts under the header.")
        table.cells = table.cells.iloc[count:]
    codes, distinct = pd.factorize(as_text(table.cells[time]))
    subtotals = pd.Series(distinct).str.contains(_TOTALS, case=False).to_numpy(bool)[codes]
    if 0 < subtotals.sum() < len(subtotals):
        table.notes.append(Tally("subtotals", "Skipped ", subtotals.sum(), "row", " of subtotals."))
        table.cells = table.cells[~subtotals]


def drop_total(table: Table, id: str) -> None:
    """Drop a last row that is named as a total, if no other row has that name."""
    names = table.cells[id]
    total = TOTAL.fullmatch(str(names.iloc[-1]).strip())
    # Among rows that each name a series once, as a stream's do, it is a series too.
    if total and not names.is_unique and (names == names.iloc[-1]).sum() == 1:
        table.notes.append(f"Skipped the total in row {names.index[-1]}.")
        table.cells = table.cells.iloc[:-1]


def drop_items(table: Table, keys: Sequence[str], values: Sequence[str]) -> None:
    """Drop the rows that lack a time or an id, which are the `keys`, and also have none of the `values`."""
    items = np.any([_is_empty(table.cells[name]) for name in keys], axis=0)
    for name in values if items.any() else ():
        items &= _is_empty(table.cells[name])
    if 0 < items.sum() < len(items):
        table.notes.append(Tally("items", "Skipped ", items.sum(), "row", " with no value and no time or id."))
        table.cells = table.cells[~items]


def _is_empty(column: pd.Series) -> np.ndarray:
    return ((as_text(column) == "") if is_text(column) else column.isna()).to_numpy(bool)
