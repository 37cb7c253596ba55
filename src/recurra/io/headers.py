"""Finds the names of a sheet's columns, which may be spread over several rows or be times themselves."""

import re
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np
import pandas as pd

from recurra.io.months import MONTHS, in_english
from recurra.io.periods import YEAR, fiscal_year, marked_period, split_status
from recurra.io.table import MISSING_MARKS

HEAD_ROWS = 50  # the header must be among this many rows that are not empty

MONTH = f"(?:{'|'.join(MONTHS)})[a-z]*"
_VALUE = re.compile(
    rf"[-+(\u2212$€£ ]*[.,]?\d[\d\s.,:/'\u2019+\-TZEQWM%$€£)年月日년월일]*"
    r"(?:[*#†‡]+|(?:[AP]M)? ?(?:UTC|GMT|[ECMP][SD]T|CES?T)?(?:[+-][\d:]+)?)"
    rf"|.*(?:\b{MONTH}[\s\-/.,']+\d|\d[\s\-/.]*{MONTH}\b).*|(?:{'|'.join(MONTHS)})\d\d",
    re.IGNORECASE,
)
_WORDED_DATE = re.compile(
    r"(?:(?:[^\W\d][\w-]+\W+)?\d\d?\W+(?:de )?)?[^\W\d]{3,}\W+(?:de )?\d\d(?:\d\d)?(?: [\d:]+)?|\d{4}\W+[^\W\d]{3,}\.?"
)
_TICKER = re.compile(r"(?i)tickers?|symbols?")
# What the first cell of a row says when the row describes the columns.
_METADATA = re.compile(
    r"(?i).*\b(?:title|description|(?:pre)?units?|notes?|release|source|id|cdid|identifier|code|frequency|type|series"
    r"|multiplier|currency|collection|obs|updated|publication|tickers?|symbols?)\b.*"
)
_UNIT = re.compile(
    r"(?i)[\[(].*[\])]|[%$€£]|°.|deg ?\w|[kmg]?wh?|[kmc]?m[23]?|m?s|[km]?g"
    r"|[hk]?pa|m?v|ppm|pcs|eur|usd|gbp|\w+/[\w^²]+|\d+[sdn]"
)


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number or a time, and so not like a column's name."""
    if _VALUE.fullmatch(cell):
        return True
    if not re.search(r"\d\d", cell):
        return False
    cell = fiscal_year(split_status(cell)[0])
    cell = in_english([cell])[0] if _WORDED_DATE.fullmatch(cell) else cell
    return bool(_VALUE.fullmatch(cell) or marked_period(cell))


@dataclass(frozen=True)
class Header:
    """The names of some columns, with "" for one that has none.

    Attributes:
        rows: The rows of the sheet that the header takes up.
        tickers: If each of several tickers has its own columns of the same names, the ticker of each column.
    """

    names: list[str]
    rows: list[int] = field(default_factory=list)
    tickers: list[str] = field(default_factory=list)

    def on(self, cells: pd.DataFrame) -> pd.DataFrame:
        """The cells under these names. The columns of several tickers are stacked, beside a column "Ticker"."""
        cells = cells.set_axis(self.names, axis=1)
        if not self.tickers:
            return cells
        owners = np.array(self.tickers)
        own = dict.fromkeys(filter(None, self.tickers))
        return pd.concat(cells.loc[:, np.isin(owners, ["", each])].assign(Ticker=each) for each in own)


def of_levels(levels: list[list[str]], titles: list[str]) -> Header:
    """One name for each column from several rows of names. A row that is the same for all columns adds nothing."""
    several = [sum(map(bool, column)) > 1 for column in zip(*levels, strict=True)]  # an index's name is in one row
    varies = [len({name for name, wanted in zip(row, several, strict=True) if wanted}) > 1 for row in levels]
    ticker = next((i for i, title in enumerate(titles) if _TICKER.fullmatch(title)), None)
    used = [i for i in range(len(levels)) if i != ticker and (varies[i] or ticker is not None or not any(varies))]
    names = [
        " ".join(filter(None, (column[i] for i in used) if wanted else column))
        for column, wanted in zip(zip(*levels, strict=True), several, strict=True)
    ]
    if ticker is None or not varies[ticker]:
        return Header(names)
    return Header(names, tickers=[name * wanted for name, wanted in zip(levels[ticker], several, strict=True)])


def find_header(head: pd.DataFrame) -> Header | None:
    """The header among the first rows of a sheet, which are text and not empty."""
    if header := _with_status(head[:HEAD_ROWS]):
        return header
    values = head.map(is_value).astype(bool)
    blank = head.map(lambda cell: cell.casefold() in MISSING_MARKS).astype(bool)
    numeric, lower = _mostly(values, blank), slice(len(head) // 2, None)
    numeric |= _mostly(values[lower], blank[lower]) & (len(head) > 5)  # a short table may be outnumbered by its titles
    width = (head != "").astype(bool).sum(axis=1)
    wide = width >= max(0.6 * width.median(), min(2, width.median()))
    data = wide & (values | blank).loc[:, numeric].all(axis=1) & values.any(axis=1)
    before = ~data.cummax()
    # Facts above the header may look like data: a table of one row, or pairs such as "Latitude,59.9".
    headings = ~values.any(axis=1) & (width > 1) & (width == (~blank).sum(axis=1)) & (width >= width.shift(-1))
    for at in np.flatnonzero((headings & ~before & (values.sum(axis=1).shift(-1) > 1))[:HEAD_ROWS])[:1]:
        facts = data[:at].sum() == 1 or width[:at].max() == 2 < width.iloc[at]
        if facts and not (head[:at] == head.iloc[at]).all(axis=1).any():
            return find_header(head[at:])
    above = wide & before & (np.arange(len(head)) < HEAD_ROWS)
    names = above & ~values.loc[:, numeric].any(axis=1)
    if not names.any():
        for at in np.flatnonzero(wide)[np.flatnonzero(wide) <= before.sum()]:
            if at + 1 < len(head) and lists_times(head.iloc[at], head.iloc[at + 1]):
                return Header(list(head.iloc[at]), [head.index[at]])
    if not above.any():  # a header may name only its last column
        last = head.index[before & (head.iloc[:, -1] != "") & ~values.any(axis=1)][-1:]
        return Header(list(head.loc[last[0]]), list(last)) if len(last) and data.any() else None
    # The last of the fullest rows of names, since titles and notes come first.
    row = int(width[names][::-1].idxmax() if names.any() and numeric.any() else width[above].idxmax())
    if numeric.sum() < 2 or not data.any():
        return Header(list(head.loc[row]), [row])
    first = head.iloc[before.sum(), 0]
    return _with_neighbours(head[before], row, by_time=bool(re.fullmatch(YEAR, first)) or _is_time(first))


def _with_status(head: pd.DataFrame) -> Header | None:
    """A row of periods, with a row above or below it that says which are actual: "Jan-23 Actual" and so on."""
    rows = head.to_numpy().tolist()
    for at, (_, *words) in enumerate(rows):
        if not any(words) or any(len(word) < 3 or split_status(f"20 {word}")[1] is None for word in words if word):
            continue
        for other in (each for each in (at - 1, at + 1) if 0 <= each < len(rows)):
            if sum(_is_time(cell) or bool(re.fullmatch(YEAR, cell)) for cell in rows[other][1:]) >= 3:
                pairs = zip(_carried(rows[other][1:]), _carried(words), strict=True)
                names = [f"{time} {word}".strip() if is_value(time) else time for time, word in pairs]
                return Header([rows[other][0] or rows[at][0], *names], sorted(head.index[[at, other]]))
    return None


def _mostly(values: pd.DataFrame, blank: pd.DataFrame) -> pd.Series:
    return values.sum() >= (0.5 * (~blank).sum()).clip(lower=1)


def _is_time(cell: str) -> bool:
    """Whether a cell looks like a date or a time of day, and not like a plain number."""
    return is_value(cell) and bool(re.search(r"\d[-/:]\d|\d\.\d+\.\d|[^\W\d_Ee]", cell))


def lists_times(row: pd.Series, below: pd.Series) -> bool:
    """Whether a row has years in order, or dates or times of day, above plain numbers."""
    years = row.str.fullmatch(YEAR).to_numpy(bool)
    steps = np.sign(np.diff(row[years].astype(int)))
    if years.sum() >= max(3, sum(map(is_value, row)) - 1) and abs(steps.sum()) == len(steps):
        return not below[years].str.fullmatch(YEAR).all() or row[~years].str.contains("[A-Za-z]").any()
    times = row.map(_is_time).to_numpy(bool)
    return times.sum() >= 3 and not any(map(_is_time, below[times]))


def _with_neighbours(top: pd.DataFrame, row: int, by_time: bool) -> Header:
    """The header, given the likeliest row of names among the rows above the data.

    Args:
        by_time: Whether the first column holds the times, so that words there say what their row is.
    """
    rows = {number: list(cells) for number, cells in zip(top.index, top.to_numpy(), strict=True)}
    keyed = {number for number, cells in rows.items() if by_time and _METADATA.fullmatch(cells[0])}
    units = {number for number, cells in rows.items() if _is_units(cells)}
    earlier = takewhile(lambda n: n in keyed or any(rows.get(n, [""])[1:]), range(row - 1, 0, -1))
    later = takewhile(lambda n: n in keyed or not any(map(is_value, rows[n])), (n for n in rows if n > row))
    block = [*reversed(list(earlier)), row, *later]
    if len(block) == 1:
        return Header(rows[row], block)

    levels = [n for n in block if any(rows[n][1:])]
    index = next((rows[n][0] for n in block if n not in levels and n not in keyed), "")  # as pandas names an index
    if len(levels) > 1 and by_time and any(_TICKER.fullmatch(rows[n][0]) for n in levels) and len(keyed) == 1:
        found = of_levels([_carried(rows[n][1:]) for n in levels], [rows[n][0] for n in levels])
        return Header([index or "Date", *found.names], block, found.tickers and ["", *found.tickers])
    plain = [n for n in levels if n not in keyed | units]
    worded = [n for n in reversed(plain) if not any(map(is_value, rows[n]))]
    choices = [*(n for n in plain if n == row), *worded, *(n for n in levels if n in keyed)]
    chosen = next((n for n in choices if _distinct(rows[n][1:])), None)
    if chosen is None and len(plain) > 1:  # a name that spans several columns stands over the first of them
        names = of_levels([*(_carried(rows[n]) for n in plain[-3:-1]), rows[plain[-1]]], []).names
        first = index or next((rows[n][0] for n in reversed(plain) if rows[n][0]), "")
        if _distinct(names[1:]):
            return Header([first, *names[1:]], [n for n in block if n >= plain[-3:][0]])
    chosen = row if chosen is None else chosen
    first = rows[chosen][0] or index or next((rows[n][0] for n in reversed(plain) if rows[n][0]), "")
    if len(keyed) > 1 and (chosen in keyed or not rows[chosen][0]):
        first = "time"
    return Header([first, *rows[chosen][1:]], [n for n in block if n >= chosen])


def _is_units(cells: list[str]) -> bool:
    """Whether most of a row is units. "Date,kWh" is a header all the same."""
    units = [bool(_UNIT.fullmatch(cell)) for cell in cells[1:] if cell]
    return 2 * sum(units) > len(units) and not re.search("(?i)date|time|start|^ds$", cells[0])


def _distinct(names: list[str]) -> bool:
    return all(names) and len(set(names)) == len(names)


def _carried(names: list[str]) -> list[str]:
    return list(pd.Series(names).replace("", None).ffill().fillna(""))
