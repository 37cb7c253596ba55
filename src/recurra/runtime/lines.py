"""Reads lines of CSV or JSON as they arrive, and makes tables of them."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Iterator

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
        refuse: Is told the number of each line that cannot be read, and why.
    """

    def __init__(self, names: list[str] | None, refuse: Callable[[int, InputError], None]) -> None:
        self.json: bool | None = None
        self._names, self._unheaded, self._refuse = list[str](), names, refuse
        self._delimiter, self._number = ",", 0

    def tables(self, lines: list[bytes]) -> list[Table]:
        """The next lines, indexed by their numbers. JSON objects with other keys go in another table."""
        alike: dict[tuple[str, ...], dict[int, list[object]]] = defaultdict(dict)
        for raw in lines:
            self._number += 1
            try:
                if raw.strip() and (record := self._record(self._text(raw))) is not None:
                    alike[tuple(record[0])][self._number] = record[1]
            except InputError as error:
                self._refuse(self._number, error)
        kind, comma_free = object if self.json else "string[pyarrow]", not self.json and self._delimiter == ";"
        return [
            Table(pd.DataFrame(list(rows.values()), list(rows), list(names), kind), _SOURCE, comma_free=comma_free)
            for names, rows in alike.items()
        ]

    def _text(self, raw: bytes) -> str:
        return decoded(raw, f"Row {self._number}")[0].strip("\r")

    def _record(self, line: str) -> tuple[list[str], list[object]] | None:
        """A line's column names and cells; None for a header."""
        if self.json is None:
            self.json, self._delimiter = line.lstrip().startswith("{"), max(",;\t|", key=line.count)
            self._names = [] if self.json else self._cells(line)
            if not self.json and not all(map(is_value, self._names)):
                return None
            self._names = self._unheaded or [f"column{i + 1}" for i in range(len(self._names))]
        if self.json:
            record = json_record(line, _SOURCE, self._number)
            return list(record), list(record.values())
        if (cells := self._cells(line)) == self._names or not any(cells):
            return None
        if len(cells) != len(self._names):
            has = f"row {self._number} has {counted(len(cells), 'cell')}"
            raise InputError(f"In {_SOURCE}, {has}, but the header has {len(self._names)}.")
        return self._names, list(cells)

    def _cells(self, line: str) -> list[str]:
        try:
            return [cell.strip() for cell in next(csv.reader([line], delimiter=self._delimiter, strict=True))]
        except csv.Error as error:
            raise InputError(f"A row of {_SOURCE} is not CSV: {error}.") from None
