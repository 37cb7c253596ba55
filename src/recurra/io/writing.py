"""Writes results so that a file is whole or untouched."""

import gzip
import json
import math
import os
import re
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recurra.errors import InputError
from recurra.io.batches import then
from recurra.io.files import to_pandas
from recurra.io.folders import write_folder
from recurra.io.places import (
    Place,
    as_folder,
    folder_if_plain,
    is_database,
    is_glob,
    is_url,
    matches,
    name_of,
    path_of,
    require_uploadable,
    uploading,
)
from recurra.io.sql import Database, SqlTable
from recurra.io.workers import T

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_ROWS_AT_ONCE = 100_000  # as text in memory
_MOST_SHEET_ROWS = 1_048_575
_MOST_SHEET_DIGITS = 15  # a spreadsheet keeps no more of a number
_FIRST_SHEET_DAY = pd.Timestamp("1900-03-01")  # spreadsheets disagree on the two months before, and have no earlier day
_FORMATS = {".xlsx": "workbook", ".parquet": "parquet", ".pq": "parquet", ".tsv": "tsv", ".tab": "tsv", ".json": "json"}
_FORMATS |= {".jsonl": "lines", ".ndjson": "lines"}
# Any other ending gets CSV, since scratch files have arbitrary ones. These promise a format that is not written.
_NOT_WRITTEN = re.compile(
    r"\.(xls[mb]?|xlt[xm]?|f?ods|numbers|tsf?|arff|arrow|feather|ipc|orc|avro|h5|hdf5?|nc|np[yz]|mat|pkl|pickle|rds|dta"
    r"|sav|db|sqlite3?|duckdb|sql|xml|html?|ya?ml|toml|md|pdf|docx?|png|jpe?g|svg|zip|7z|tar|tgz|bz2|xz|zst|lz4)"
)


def table_format(path: Place) -> str:
    """The format that a file's name asks for: "csv", "sql", or one of the values of `_FORMATS`."""
    if isinstance(path, SqlTable):
        return "sql"
    if as_folder(path):
        return "parquet"
    name = path_of(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    kind = _FORMATS.get(suffix, "csv")
    if is_database(path):
        raise InputError(f"{name_of(path)} is a database. Name the table to write with --table.")
    if _NOT_WRITTEN.fullmatch(suffix) or (name.endswith(".gz") and kind in ("workbook", "parquet")):
        raise InputError(
            f"Cannot write {name_of(path)}: tables are not written in that format. "
            "End the name with .csv, .tsv, .json, .jsonl (each may be followed by .gz), .xlsx or .parquet."
        )
    return kind


def require_writable(place: Place, *sources: Place) -> None:
    """Raise now, not after a long fit, if `place` cannot be written, or is one of the `sources` or within one."""
    if isinstance(place, SqlTable):
        return place.require_writable()
    if is_url(place):
        return require_uploadable(str(place), sources)
    path = path_of(place)
    with writing(path):
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder.")
        if not path.parent.is_dir():
            raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"Cannot write {path}: permission denied.")
        if path.exists() and not path.is_file():  # a pipe or a device
            return
        for source in sources:
            _require_apart(path, source)
        scratch = _scratch_for(path)  # even a file that may be written is replaced through its folder
        scratch.touch()
        scratch.unlink()


def _require_apart(path: Path, source: Place) -> None:
    if isinstance(source, Database):
        source = source.file or source
    if is_url(source):
        return
    given = path_of(source)
    if is_glob(source) and matches(path.absolute().as_posix(), given.absolute().as_posix()):
        raise InputError(f"Will not write {path}, which the input {source} would match. Choose another name.")
    folder = source != "-" and given.is_dir()
    if folder and any(map(given.samefile, filter(Path.exists, path.resolve().parents))):
        raise InputError(f"Will not write {path} into the folder {source}, which is an input. Choose another.")
    for file in () if not path.exists() else given.rglob("*") if folder else [given]:
        with suppress(OSError):  # the input is missing, or standard input is no file
            if os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()) if source == "-" else file.stat()):
                raise InputError(f"Will not write over {path}, which is an input. Choose another name.")


def _scratch_for(path: Path) -> Path:
    return path.resolve().with_name(f".{secrets.token_hex(4)}.{path.name[-40:]}")


@contextmanager
def writing(path: Place) -> Iterator[None]:
    """Turn the system's errors while `path` is written into ours."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def replacing(place: Place) -> Iterator[Path]:
    """A scratch file, which takes the place of the file at a path or URL only once it is whole."""
    if is_url(place):
        with writing(name_of(place)), uploading(str(place)) as scratch:
            yield scratch
        return
    with writing(path := path_of(place)):
        if path.exists() and not path.is_file():  # a pipe or a device
            yield path
            return
        target, scratch = path.resolve(), _scratch_for(path)
        scratch.touch(target.stat().st_mode & 0o777 if target.exists() else 0o666)
        try:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(target)
            sync_folder(target.parent)
        finally:
            scratch.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Make the names of a folder's files survive a power cut. Windows and some file systems have no way to."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _numbers(column: pd.Series) -> pa.Array:
    """Each float in the fewest digits that give it back, as `repr` would, but three times as fast."""
    return pc.replace_substring_regex(pa.array(column).cast(pa.string()), r"^(-?\d+)$", r"\1.0")


def _distinct(column: pd.Series, encode: Callable[[pd.Series], Iterable[str]]) -> pa.Array:
    """A column as text, with each distinct value encoded once."""
    codes, values = pd.factorize(column)
    return pa.array(list(encode(pd.Series(values))), pa.string()).take(pa.array(codes, mask=codes < 0))


def _lines(parts: list[pa.Array | str], missing: str) -> str:
    joined = pc.binary_join_element_wise(*parts, "", null_handling="replace", null_replacement=missing)
    return "".join(joined.to_pylist())


def write_csv(table: pd.DataFrame, to: TextIO, header: bool = True, delimiter: str = ",") -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def cells(values: pd.Series) -> Iterator[str]:
        guarded = values.dtype.kind == "O"
        for text in values.astype(str):
            cell = f"'{text}" if guarded and text.startswith(_FORMULA_STARTS) else text
            yield '"' + cell.replace('"', '""') + '"' if re.search(f'["\r\n{delimiter}]', cell) else cell

    if header:
        to.write(delimiter.join(cells(table.columns.to_series())) + "\n")
    for at in range(0, len(table), _ROWS_AT_ONCE):
        columns = (column for _, column in table[at : at + _ROWS_AT_ONCE].items())
        texts = [_numbers(column) if column.dtype.kind == "f" else _distinct(column, cells) for column in columns]
        to.write(_lines([*[part for text in texts for part in (delimiter, text)][1:], "\n"], ""))


def write(rows: Any, place: Place) -> int:
    """Write a table, or its batches as they come, and return the number of rows. A failure leaves no half result.

    Args:
        rows: A frame, or what `predict_batches`, `backtest_batches`, `anomaly_batches` or `fill_batches` returns.
        place: The path or URL of a file, whose ending gives its format. A name without one, or with a slash at its
            end, is a folder of Parquet files. On a cluster, each of those is written by the worker that made it.
    """
    return write_table(rows if isinstance(rows, Iterator | list) else to_pandas(rows)[0], folder_if_plain(place))


def write_table(batches: pd.DataFrame | Iterable[pd.DataFrame], path: Place) -> int:
    """Write the rows in the `table_format` of `path`, and return how many there were."""
    return sum(summaries([batches] if isinstance(batches, pd.DataFrame) else batches, path, len))


def summaries(batches: Iterable[pd.DataFrame], path: Place | None, summary: Callable[[pd.DataFrame], T]) -> Iterator[T]:
    """The `summary` of each batch, which is also written if there is a path. Only a file needs the batches here."""
    if path is None:
        return then(batches, summary)
    if folder := as_folder(path):
        return write_folder(batches, folder, summary)
    return map(summary, _written(batches, path))


def _written(batches: Iterable[pd.DataFrame], path: Place) -> Iterator[pd.DataFrame]:
    """The batches, each written as it passes. The file takes its place after the last."""
    if isinstance(path, SqlTable):
        yield from path.written(batches)
        return
    kind = table_format(path)
    with replacing(path) as scratch:
        if kind == "parquet":
            yield from _as_parquet(batches, scratch)
        elif kind == "workbook":
            kept = []
            for batch in batches:
                kept.append(batch)
                if sum(map(len, kept)) > _MOST_SHEET_ROWS:
                    raise InputError(
                        f"Cannot write {path}: a sheet holds {_MOST_SHEET_ROWS:,} rows. Write CSV or Parquet."
                    )
                yield batch
            _write_sheet(pd.concat(kept), scratch)
        else:
            opener = gzip.open if path_of(path).suffix.lower() == ".gz" else open
            with opener(scratch, "wt", encoding="utf-8", newline="") as file:
                yield from _as_text(batches, file, kind)


def _as_parquet(batches: Iterable[pd.DataFrame], path: Path) -> Iterator[pd.DataFrame]:
    import pyarrow.parquet as pq  # slow to import

    with ExitStack() as stack:
        file = None
        for batch in batches:
            rows = pa.Table.from_pandas(batch, file and file.schema, preserve_index=False)
            file = file or stack.enter_context(pq.ParquetWriter(path, rows.schema))
            file.write_table(rows)
            yield batch


def _as_text(batches: Iterable[pd.DataFrame], file: TextIO, kind: str) -> Iterator[pd.DataFrame]:
    file.write("[" * (kind == "json"))
    separator = "\n"
    for i, batch in enumerate(batches):
        if kind == "lines":
            file.write(as_json_lines(batch))
        elif kind == "json":
            for line in as_json_lines(batch).splitlines():
                file.write(separator + line)
                separator = ",\n"
        else:
            write_csv(batch, file, i == 0, "\t" if kind == "tsv" else ",")
        yield batch
    file.write("\n]\n" * (kind == "json"))


def as_json_lines(table: pd.DataFrame) -> str:
    """An object for each row, with times as text, and null for what is missing or infinite."""

    def encode(values: pd.Series) -> Iterator[str]:
        return (
            json.dumps(value, default=str) for value in (values.astype(str) if values.dtype.kind == "M" else values)
        )

    parts: list[pa.Array | str] = []
    for name, column in table.items():
        parts.append(f"{', ' if parts else '{'}{json.dumps(str(name))}: ")
        floats = column.dtype.kind == "f"
        parts.append(_numbers(column.where(column.abs() < math.inf)) if floats else _distinct(column, encode))
    return _lines([*parts, "}\n"], "null")


def _write_sheet(table: pd.DataFrame, path: Path) -> None:
    with (
        path.open("wb") as file,
        pd.ExcelWriter(file, "xlsxwriter", engine_kwargs={"options": {"in_memory": True}}) as book,
    ):
        sheet = book.book.add_worksheet("Sheet1")
        sheet.add_write_handler(
            str, lambda sheet, row, column, text, *style: sheet.write_string(row, column, text, *style) if text else 0
        )
        texts = {str(name): _as_cells(column) for name, column in table.items() if not _fits_a_sheet(column)}
        table.assign(**texts).to_excel(book, index=False)
        sheet.set_column(0, table.shape[1], 19)


def _as_cells(column: pd.Series) -> pd.Series:
    return column.astype(str).where(column.notna())


def _fits_a_sheet(column: pd.Series) -> bool:
    """Whether a spreadsheet's numbers and dates can hold every value of a column as it is."""
    values = pd.Series(column.dropna().unique().tolist()) if column.dtype.kind == "O" else column.dropna()
    if values.dtype.kind == "M":
        return values.dt.tz is None and bool(((values >= _FIRST_SHEET_DAY) & (values.dt.microsecond % 1000 == 0)).all())
    if values.dtype.kind in "iu":
        return bool((values.astype(float).abs() < 10.0**_MOST_SHEET_DIGITS).all())
    return values.dtype != object  # Python's own objects: dates, decimals, or integers beyond 64 bits
