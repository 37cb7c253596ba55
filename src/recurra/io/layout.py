"""Finds the header and the data in a sheet of cells, among titles, empty rows and totals."""

import re

import pandas as pd

from recurra.errors import InputError, counted
from recurra.io.headers import HEAD_ROWS, MONTH, Header, find_header, is_value
from recurra.io.notes import Tally
from recurra.io.table import ERROR_MARKS, Table, as_text, is_text

FOOT_ROWS = 20  # notes and totals are looked for among this many last rows
TOTAL = re.compile(r"(?i)(?:grand )?totals?:?")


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
    if (again := (body == names).all(axis=1)).any():
        body = body[~again]
        table.notes.append(Tally("headers", "Skipped ", again.sum(), "repeat", " of the header."))
    marked = body[body.iloc[:, 0].str.match(r"#(?:[\s#]|$)").to_numpy(bool)]
    if comments := [row for row, cells in marked.iterrows() if cells.iloc[0] == "#" or not any(map(is_value, cells))]:
        body = body.drop(index=comments)
        table.notes.append(Tally("comments", "Skipped ", len(comments), "comment line", "."))
    names = _fit_names(table, names, body, first=known is None)
    kept = [i for i, name in enumerate(names) if name]
    # A workbook's cells keep their types: its numbers are not open to another decimal mark.
    cells = body if isinstance(sheet.dtypes.iloc[0], pd.StringDtype) else sheet.loc[body.index, body.columns]
    tickers = header.tickers and [header.tickers[i] for i in kept]
    table.cells = Header([" ".join(names[i].split()) for i in kept], tickers=tickers).on(cells.iloc[:, kept])
    _split_first_column(table)

    def for_all(own: list[str]) -> list[str]:
        return list(pd.Series(own, text.columns).reindex(sheet.columns, fill_value="")) if own else []

    return Header(for_all(names), [], for_all(header.tickers))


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


def drop_footer(table: Table, time: str) -> None:
    """Drop the totals and notes under the data: the last rows, if their time is no kind of time."""
    column = table.cells[time]
    if not is_text(column):
        return
    tail = as_text(column.tail(FOOT_ROWS))
    count = 0
    for cell in tail[::-1]:
        # A note has words, and a mistyped time must stay to be reported.
        words = re.findall(r"[^\W\d]{2,}", re.sub(rf"(?i)\b{MONTH}|\b(?:[ap]m|utc|gmt|ces?t|to|fy|\w+day)\b", "", cell))
        if cell.lower() in ERROR_MARKS:
            break
        if re.search(r"\w", cell) and not (words and (len(words) > 1 or not is_value(cell))):
            break
        count += 1
    if 0 < count < len(tail):
        table.notes.append(f"Skipped {counted(count, 'row')} of totals or notes from row {tail.index[-count]} on.")
        table.cells = table.cells.iloc[:-count]


def drop_total(table: Table, id: str) -> None:
    """Drop a last row that is named as a total, if no other row has that name."""
    names = table.cells[id]
    total = TOTAL.fullmatch(str(names.iloc[-1]).strip())
    # Among rows that each name a series once, as a stream's do, it is a series too.
    if total and not names.is_unique and (names == names.iloc[-1]).sum() == 1:
        table.notes.append(f"Skipped the total in row {names.index[-1]}.")
        table.cells = table.cells.iloc[:-1]
