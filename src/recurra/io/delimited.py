"""Splits text into cells: finds the delimiter, and skips the comments at the top."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import takewhile

import pandas as pd

from recurra.errors import InputError
from recurra.io.headers import HEAD_ROWS, is_value
from recurra.io.notes import Tally
from recurra.io.table import Table


@dataclass(frozen=True)
class Splitting:
    """How to split a text.

    Attributes:
        options: Those of `pandas.read_csv`.
        comments: The number of lines that are skipped at the top.
        names: The columns' names, if the last of those lines gives them.
    """

    options: dict[str, object]
    comments: int
    names: list[str]

    def sheet(self, cells: pd.DataFrame) -> pd.DataFrame:
        """What pandas has read, numbered by the lines of the file. A header from a comment goes on top."""
        first, cells = len(cells) and cells.index[0] == 0, cells.set_axis(cells.index + self.comments + 1)
        if not (first and self.names):
            return cells
        header = pd.DataFrame([self.names], [self.comments]).reindex(columns=cells.columns, fill_value="")
        return pd.concat([header.astype("string[pyarrow]"), cells])


def _is_comment(line: str) -> bool:
    """Whether a line is blank or a comment. A row that starts with an id such as "#12" is neither."""
    if not line.startswith("#"):
        return not line.strip()
    return bool(re.match(r"#(?:[\s#]|$)", line)) or not any(map(is_value, re.split("[,;\t|]", line)))


def _ends_in_values(words: list[str]) -> bool:
    """Whether a line is a row of lined-up columns, and not a sentence. Most of it is values if a remark follows."""
    return is_value(words[-1]) or 2 * sum(map(is_value, words)) > len(words)


def splitting(text: str, table: Table) -> Splitting:
    """Split at the delimiter that gives most lines the same number of cells."""
    every = re.split(r"\r\n?|\n", text[: 1 << 22], maxsplit=100 * HEAD_ROWS)[: 100 * HEAD_ROWS]
    top = list(takewhile(_is_comment, every))
    comments = [line for line in top if line.strip()] if len(top) < len(every) else []
    skipped = len(top) if comments else 0
    lines = [line for line in every[skipped:][: 4 * HEAD_ROWS] if line.strip()]
    if not lines:
        raise InputError(f"There are no rows of data in {table.source}.")

    def split(lines: list[str], delimiter: str) -> list[list[str]]:
        if delimiter == r"\s+":
            return [line.split() for line in lines]
        return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))

    def agreement(delimiter: str) -> float:
        counts = Counter(len(row) for row in split(lines, delimiter) if len(row) > 1)
        return max(counts.values(), default=0) / len(lines)

    # A comma needs a clear lead, since it also turns up inside numbers and titles.
    delimiter = max("\t;|,", key=lambda mark: agreement(mark) * (0.7 if mark == "," else 1))
    if agreement(delimiter) < 0.3 and agreement(" ") > 0.5 and _ends_in_values(lines[len(lines) // 2].split()):
        delimiter = r"\s+"
    rows, names = split(lines, delimiter), []
    if comments and any(map(is_value, rows[0])):
        last = split([comments[-1].lstrip("# "), comments[-1]][: 1 + (delimiter != r"\s+")], delimiter)
        names = next((row for row in last if len(row) == len(rows[0]) and all(row) and not any(map(is_value, row))), [])
    if count := len(comments) - bool(names):
        table.notes.append(Tally("comments", "Skipped ", count, "comment line", "."))
    table.comma_free = delimiter == ";"
    options = {
        "sep": delimiter,
        "names": range(max(map(len, rows)) + 1),  # one to spare, so that an overlong row reaches `locate`
        "skiprows": skipped,
        "index_col": False,
        "dtype": "string[pyarrow]",
        "na_filter": False,
        "skip_blank_lines": False,
        "skipinitialspace": delimiter != "\t",
    }
    return Splitting(options, skipped, names)


def _drop_remarks(lines: list[str], table: Table) -> None:
    widths = Counter(len(words) for words in map(str.split, lines) if words and is_value(words[-1]))
    width = max(widths, key=widths.__getitem__, default=0)
    longer = {at: words for at, words in enumerate(map(str.split, lines)) if len(words) > width > 1}
    rows = [at for at, words in longer.items() if is_value(words[0]) and is_value(words[width - 1])]
    remarked = [at for at in rows if not any(map(is_value, longer[at][width:]))]
    for at in remarked if len(remarked) < widths[width] else ():
        lines[at] = " ".join(longer[at][:width])
        table.notes.append(Tally("remarks", "Dropped a remark from ", 1, "row", f", such as '{longer[at][width]}'."))


def with_blanks_marked(text: str, table: Table) -> str:
    """Columns that are lined up with spaces, with "NA" in each blank cell. The cells after one would move left.

    A remark such as "Provisional" at the end of a row is dropped, if the header has no name for it.
    """
    lines = re.split(r"\r\n?|\n", text)
    _drop_remarks(lines, table)
    counts = [len(line.split()) for line in lines]
    width = Counter(filter(None, counts)).most_common(1)[0][0]
    full = [line for line, count in zip(lines, counts, strict=True) if count == width]
    ends = [word.end() for word in re.finditer(r"\S+", full[len(full) // 2])]
    for at in range(counts.index(width)):  # a title above the header is one cell, however many words it has
        if counts[at] > width and not any(map(is_value, full[0].split())):
            lines[at] = "_".join(lines[at].split())
    for at in (at for at, count in enumerate(counts) if 1 < count < width):
        own = {word.end(): word[0] for word in re.finditer(r"\S+", lines[at])}
        if set(own) <= set(ends) and is_value(lines[at].split()[0]):
            lines[at] = " ".join(own.get(end, "NA") for end in ends)
    return "\n".join(lines)
