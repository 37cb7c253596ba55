"""Reads lines of CSV or JSON as they arrive, and makes tables of them."""

import csv
import io
from collections.abc import Iterator

import pandas as pd

from recurra.errors import InputError, counted
from recurra.io.files import decoded
from recurra.io.headers import is_value
from recurra.io.records import json_record
from recurra.io.table import Table

_SOURCE = "standard input"
_LONGEST_LINE = 1 << 24
_BLOCK = 1 << 16  # bytes read at once: what a pipe holds


def arrivals(source: io.BufferedIOBase, most: int) -> Iterator[list[bytes]]:
    """Up to `most` of the whole lines that have come since the last time, without waiting for more."""
    rest = b""
    while block := source.read1(_BLOCK):
        *lines, rest = (rest + block).split(b"\n")
        if len(rest) > _LONGEST_LINE:
            raise InputError(f"A line of {_SOURCE} is over {_LONGEST_LINE >> 20} MB long. End each row with a newline.")
        for at in range(0, len(lines), most):
            yield lines[at : at + most]
    yield [rest]


class LineReader:
    """The first line says whether they are JSON or, with or without a header, CSV.

    Args:
        names: The columns of CSV that has no header, if the model knows them.
        encoding: That of the lines, if it is known.
    """

    def __init__(self, names: list[str] | None, encoding: str | None) -> None:
        self.json: bool | None = None
        self._names = list[str]()
        self._unheaded = names
        self._encoding = encoding
        self._delimiter = ","
        self._number = 0

    def rows(self, lines: list[bytes]) -> tuple[dict[int, dict[str, object]], dict[int, str]]:
        """By their numbers, the cells of the next lines, and why each of the others cannot be read."""
        rows, errors = {}, {}
        for raw in lines:
            self._number += 1
            try:
                record = self._record(self._text(raw)) if raw.strip() else None
            except InputError as error:
                errors[self._number] = str(error)
            else:
                if record is not None:
                    rows[self._number] = record
        return rows, errors

    def table(self, rows: list[dict[str, object]], numbers: list[int]) -> Table:
        """Some rows with the same columns as a table."""
        kind = object if self.json else "string[pyarrow]"
        cells = pd.DataFrame([list(row.values()) for row in rows], numbers, list(rows[0]), kind)
        return Table(cells, _SOURCE, comma_free=not self.json and self._delimiter == ";")

    def _text(self, raw: bytes) -> str:
        return decoded(raw, f"Row {self._number}", self._encoding)[0].strip("\r")

    def _record(self, line: str) -> dict[str, object] | None:
        """A line's cells by column; None for a header."""
        if self.json is None:
            self.json, self._delimiter = line.lstrip().startswith("{"), max(",;\t|", key=line.count)
            self._names = [] if self.json else self._cells(line)
            if not self.json and not all(map(is_value, self._names)):
                return None
            self._names = self._unheaded or [f"column{i + 1}" for i in range(len(self._names))]
        if self.json:
            return json_record(line, _SOURCE, self._number)
        if (cells := self._cells(line)) == self._names or not any(cells):
            return None
        if len(cells) != len(self._names):
            has = f"row {self._number} has {counted(len(cells), 'cell')}"
            raise InputError(f"In {_SOURCE}, {has}, but the header has {len(self._names)}.")
        # A repeated name gets a space after it, so that the table has both columns and can object to them.
        row: dict[str, object] = {}
        for name, cell in zip(self._names, cells, strict=True):
            row[name + " " * len(row) if name in row else name] = cell
        return row

    def _cells(self, line: str) -> list[str]:
        try:
            return [cell.strip() for cell in next(csv.reader([line], delimiter=self._delimiter, strict=True))]
        except csv.Error as error:
            raise InputError(f"A row of {_SOURCE} is not CSV: {error}.") from None
