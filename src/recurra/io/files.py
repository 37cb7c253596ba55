"""Turns a file or a frame into a `Table`. Libraries decode and split; `layout` finds the data."""

import csv
import gzip
import io
import json
import os
import re
import sys
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import narwhals as nw
import pandas as pd
import python_calamine
from bs4.dammit import UnicodeDammit

from recurra.errors import InputError, listing, suggestion
from recurra.io.layout import HEAD_ROWS, is_value, locate
from recurra.io.monash import read_tsf
from recurra.io.table import Reading, Table

_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".jsonl": "json", ".ndjson": "json", ".tsf": "tsf"}
_FORMATS |= dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "workbook")


def read_table(source: Any, reading: Reading) -> Table:
    """Read a path, "-" for standard input, or a frame of pandas, Polars or PyArrow."""
    if isinstance(source, Table):
        return replace(source, reading=reading)
    if not isinstance(source, str | os.PathLike):
        return _from_frame(source, reading)
    path, kind = Path(source).expanduser(), format_of(source)
    table = Table(pd.DataFrame(), "standard input" if source == "-" else str(source), reading)
    with reading_from(source):
        if kind == "parquet":
            table.cells = tidy(pd.read_parquet(path), first_row=1)
        elif kind == "workbook":
            locate(table, _read_sheet(path, table))
        elif kind == "json":
            table.cells = _read_json_lines(read_text(source), table.source)
        elif kind == "tsf":
            table.cells = read_tsf(read_text(source), table.source)
        else:
            text = read_text(source)
            sheet = pd.read_csv(io.StringIO(text, newline=None), **splitting(text, table))
            locate(table, sheet.set_axis(sheet.index + 1))
    if table.cells.empty:
        raise InputError(f"There are no rows of data in {table.source}.")
    return table


def suffix_of(path: Path) -> str:
    """The extension in lower case, under any ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def format_of(source: str | os.PathLike[str]) -> str:
    """One of the values of `_FORMATS`, or "text". A folder is taken for Parquet."""
    path = Path(source).expanduser()
    return "parquet" if path.is_dir() else _FORMATS.get(suffix_of(path), "text")


@contextmanager
def reading_from(source: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the errors of the libraries that read `source` into ours."""
    try:
        yield
    except InputError:
        raise
    except (
        OSError,
        EOFError,
        ValueError,
        csv.Error,
        zipfile.BadZipFile,
        zlib.error,
        python_calamine.CalamineError,
    ) as error:
        raise unreadable(source, error) from None


def unreadable(source: str | os.PathLike[str], error: Exception) -> InputError:
    """Say why a file could not be read."""
    path = Path(source).expanduser()
    if source != "-" and not path.exists():
        others = (other.name for other in path.parent.glob("*"))
        return InputError(f"The file {source} does not exist.{suggestion(path.name, others)}")
    return InputError(f"Cannot read {source}: {getattr(error, 'strerror', None) or str(error).strip()}")


def read_text(source: str | os.PathLike[str]) -> str:
    """The text of a file, which may be gzipped, or of standard input for "-"."""
    raw = sys.stdin.buffer.read() if source == "-" else Path(source).expanduser().read_bytes()
    return decoded(gzip.decompress(raw) if str(source).lower().endswith(".gz") else raw, source)[0]


def decoded(raw: bytes, source: object) -> tuple[str, str | None]:
    """The text, and its encoding."""
    found = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"])
    if found.unicode_markup is None or "\0" in found.unicode_markup:
        raise InputError(f"{source} is not text. Save it as CSV in UTF-8, or give it its right extension.")
    return found.unicode_markup, found.original_encoding


def splitting(text: str, table: Table) -> dict[str, Any]:
    """pandas' options to split at the delimiter that gives most lines the same number of cells."""
    lines = [line for line in text[: 1 << 22].splitlines()[: 4 * HEAD_ROWS] if line.strip()]
    if not lines:
        raise InputError(f"There are no rows of data in {table.source}.")

    def widths(delimiter: str) -> list[int]:
        return [len(row) for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]

    def agreement(delimiter: str) -> float:
        counts = Counter(width for width in widths(delimiter) if width > 1)
        return max(counts.values(), default=0) / len(lines)

    # A comma needs a clear lead, since it also turns up inside numbers and titles.
    delimiter = max("\t;|,", key=lambda mark: agreement(mark) * (0.7 if mark == "," else 1))
    width = max(widths(delimiter))
    if agreement(delimiter) < 0.3 and agreement(" ") > 0.5 and is_value(lines[len(lines) // 2].split()[-1]):
        delimiter, width = r"\s+", max(len(line.split()) for line in lines)
    table.comma_free = delimiter == ";"
    return {
        "sep": delimiter,
        "names": range(width + 1),  # one to spare, so that an overlong row reaches `locate`
        "index_col": False,
        "dtype": "string[pyarrow]",
        "na_filter": False,
        "skip_blank_lines": False,
        "skipinitialspace": delimiter != "\t",
    }


def json_record(line: str, source: str, number: int) -> dict[str, Any]:
    """One line of JSON Lines."""
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(f"In {source}, line {number} is not JSON: {error.msg}.") from None
    if not isinstance(record, dict):
        raise InputError(f'In {source}, line {number} is not an object such as {{"time": 1, "value": 2}}.')
    return record


def _read_json_lines(text: str, source: str) -> pd.DataFrame:
    records = {
        number: json_record(line, source, number)
        for number, line in enumerate(re.split(r"\r\n?|\n", text), 1)
        if line.strip()
    }
    return pd.DataFrame(list(records.values()), index=list(records))


def _read_sheet(path: Path, table: Table) -> pd.DataFrame:
    with pd.ExcelFile(path, engine="calamine") as book:
        wanted, names = table.reading.sheet, book.sheet_names
        if wanted is not None and wanted not in names:
            raise InputError(
                f"There is no sheet '{wanted}' in {path}.{suggestion(wanted, names)} Its sheets: {listing(names)}."
            )
        sheets = {
            name: pd.read_excel(book, name, header=None, dtype=object, na_filter=False)
            for name in names
            if wanted in (None, name)
        }
    filled = [name for name, cells in sheets.items() if min(cells.shape) > 1] or list(sheets)[:1]
    if len(filled) > 1:
        raise InputError(f"{path} has data on several sheets: {listing(filled)}. Choose one with sheet= (--sheet).")
    return sheets[filled[0]].set_axis(sheets[filled[0]].index + 1)


def _from_frame(source: Any, reading: Reading) -> Table:
    if isinstance(source, pd.Series):
        source = source.to_frame("y" if source.name is None else source.name)
    if isinstance(source, pd.DataFrame):
        table = Table(tidy(source, 0), reading=reading)
    else:
        frame = nw.from_native(source, pass_through=True)
        frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        if not isinstance(frame, nw.DataFrame):
            raise InputError(f"Expected a file's path or a data frame, got {type(source).__name__}.")
        table = Table(tidy(frame.to_pandas(), 0), reading=reading, backend=frame.implementation.value)
    if table.cells.empty:
        raise InputError("There are no rows in the data.")
    return table


def tidy(frame: pd.DataFrame, first_row: int) -> pd.DataFrame:
    """Make a meaningful index into columns, name all columns by text, and number the rows."""
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and frame.index.name is None:
        frame = frame.rename_axis("time")
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    return frame.set_axis(map(str, frame.columns), axis=1).set_axis(pd.RangeIndex(first_row, first_row + len(frame)))


def to_backend(frame: pd.DataFrame, backend: str) -> Any:
    """A result in the kind of frame that the user gave."""
    if backend == "pandas":
        return frame
    return nw.from_arrow(nw.from_native(frame).to_arrow(), backend=backend).to_native()  # type: ignore[arg-type]


def to_pandas(frame: Any) -> tuple[pd.DataFrame, str]:
    """Undo `to_backend`."""
    wrapped = nw.from_native(frame, eager_only=True)
    return wrapped.to_pandas(), wrapped.implementation.value
