"""Turns a file or a frame into a `Table`. Libraries decode and split; `layout` finds the data."""

import codecs
import csv
import gzip
import io
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import python_calamine

from recurra.errors import InputError, suggestion
from recurra.io import parquet
from recurra.io.delimited import splitting, with_blanks_marked
from recurra.io.frames import tidy
from recurra.io.layout import locate
from recurra.io.monash import read_tsf
from recurra.io.places import Local, Place, fetched, is_glob, is_url, name_of, path_of
from recurra.io.records import read_json
from recurra.io.sql import Query
from recurra.io.table import Reading, Table
from recurra.io.workbooks import read_sheet

_FORMATS = dict.fromkeys(parquet.SUFFIXES, "parquet") | dict.fromkeys((".json", ".jsonl", ".ndjson"), "json")
_FORMATS |= dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "workbook") | {".tsf": "tsf"}


def read_table(source: object, reading: Reading) -> Table:
    """Read a path, a URL, a glob, "-" for standard input, a `Query`, or a frame of pandas, Polars or PyArrow."""
    if isinstance(source, Table):
        return replace(source, reading=reading)
    if isinstance(source, Query):
        table = Table(tidy(source.rows(), 1), f"the query of {source}", reading)
    elif not isinstance(source, str | os.PathLike):
        return _from_frame(source, reading)
    else:
        with fetched(source) as local:
            parts = [_read_file(path, name, reading) for path, name in to_read(source, local).items()]
        table = parts[0] if len(parts) == 1 else _joined(parts, name_of(source))
    if table.cells.empty:
        raise InputError(f"There are no rows of data in {table.source}.")
    return table


def to_read(source: Place, local: Local) -> dict[Path, str]:
    """The files to read one by one, with their names. Parquet is read as one folder, whose subfolders name columns."""
    if local.folder is not None and (not is_glob(source) or any(map(parquet.is_parquet, local.files))):
        return {local.folder: name_of(source)}
    return local.files


def _read_file(path: Path, name: str, reading: Reading) -> Table:
    kind, table = format_of(path), Table(pd.DataFrame(), "standard input" if name == "-" else name, reading)
    with reading_from(name, path):
        text = "" if kind in ("parquet", "workbook") else _text_of(path, name, reading.encoding)
        if kind == "parquet":
            table.cells = next(parquet.ParquetFiles.at(path).read(parquet.ALL_ROWS), table.cells)
        elif kind == "workbook":
            locate(table, read_sheet(path, reading.sheet))
        elif kind == "json" or (kind == "text" and re.match(r'\s*(?:\[\s*)?\{\s*"', text)):
            table.cells = read_json(text, table.source)
        elif kind == "tsf":
            read_tsf(text, table)
        else:
            split = splitting(text, table)
            text = with_blanks_marked(text, table) if split.options["sep"] == r"\s+" else text
            locate(table, split.sheet(pd.read_csv(io.StringIO(text, newline=None), **split.options)))
    return table


def _joined(parts: list[Table], name: str) -> Table:
    """The rows of several files as one table."""
    parts = [part for part in parts if len(part.cells)] or parts[:1]
    whole = replace(parts[0], source=name, notes=[note for part in parts for note in part.notes])
    cells: list[pd.DataFrame] = []
    for part in parts:
        cells.append(whole.continue_with(part, int(cells[-1].index.max()) if cells else 0, parts[0].cells.columns))
    whole.cells = pd.concat(cells)
    return whole


def suffix_of(path: Path) -> str:
    """The extension in lower case, under any ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def format_of(source: Place) -> str:
    """One of the values of `_FORMATS`, or "text". A folder is taken for Parquet."""
    path = path_of(source)
    return "parquet" if not is_url(source) and path.is_dir() else _FORMATS.get(suffix_of(path), "text")


@contextmanager
def reading_from(source: Place, path: Path | None = None) -> Iterator[None]:
    """Turn the errors of the libraries that read `source`, or its copy at `path`, into ours."""
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise _not_text(source, error.encoding) from None
    except (
        OSError,
        EOFError,
        ValueError,
        NotImplementedError,
        csv.Error,
        zipfile.BadZipFile,
        zlib.error,
        python_calamine.CalamineError,
    ) as error:
        raise unreadable(source, error, path) from None


def unreadable(source: Place, error: Exception, path: Path | None = None) -> InputError:
    """Say why a file could not be read."""
    path = path or path_of(source)
    if source != "-" and not is_url(source) and not path.exists():
        others = (other.name for other in path.parent.glob("*"))
        return InputError(f"The file {source} does not exist.{suggestion(path.name, others)}")
    return InputError(f"Cannot read {source}: {getattr(error, 'strerror', None) or str(error).strip()}")


def read_text(source: Place, encoding: str | None = None) -> str:
    """The text of a file, which may be gzipped, or of standard input for "-"."""
    with fetched(source) as local:
        return "\n".join(_text_of(path, name, encoding) for path, name in local.files.items())


def _text_of(path: Path, name: str, encoding: str | None) -> str:
    raw = sys.stdin.buffer.read() if name == "-" else path.read_bytes()
    return decoded(gzip.decompress(raw) if path.suffix.lower() == ".gz" else raw, name, encoding)[0]


def decoded(raw: bytes, source: object, encoding: str | None = None) -> tuple[str, str]:
    """The text, and its encoding: the one that is given, that of a byte-order mark, UTF-8, or else Windows-1252."""
    from bs4.dammit import UnicodeDammit  # slow to import, and frames do without it

    try:
        allowed = [codecs.lookup(name).name for name in ([encoding] if encoding else ["utf-8", "windows-1252"])]
    except LookupError:
        raise InputError(f"There is no encoding '{encoding}'. Use a name such as 'shift_jis' or 'cp1251'.") from None
    if not raw:  # which the library would log as a failure
        return "", allowed[0]
    found = UnicodeDammit(raw, user_encodings=allowed)
    used = found.original_encoding or allowed[0]
    # Where those fail, the library guesses or replaces letters, and two names could become one.
    guessed = found.contains_replacement_characters or used not in (*allowed, found.detector.sniffed_encoding)
    if found.unicode_markup is None or (guessed and found.unicode_markup) or "\0" in found.unicode_markup:
        raise _not_text(source, encoding or "UTF-8, UTF-16 or Windows-1252")
    return found.unicode_markup, used


def _not_text(source: object, encoding: str) -> InputError:
    return InputError(
        f"{source} is not text in {encoding}. Name its encoding with encoding= (--encoding), such as 'shift_jis', "
        "or save it as CSV in UTF-8, or give it its right extension."
    )


def _from_frame(source: object, reading: Reading) -> Table:
    if isinstance(source, pd.Series):
        source = source.to_frame("y" if source.name is None else source.name)
    if isinstance(source, pd.DataFrame):
        table = Table(tidy(source, 0), reading=reading)
    else:
        import narwhals as nw  # slow to import, and pandas does without it

        frame = nw.from_native(source, pass_through=True)
        frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        if not isinstance(frame, nw.DataFrame):
            raise InputError(f"Expected a file's path or a data frame, got {type(source).__name__}.")
        for name, kind in frame.schema.items():
            if kind in (nw.Int128, nw.UInt128):  # pandas has no such type, and text keeps every digit
                fits = frame[name].is_between(-(2**63) * (kind == nw.Int128), 2**63 - 1).all()
                frame = frame.with_columns(frame[name].cast(nw.Int64 if fits else nw.String))
        table = Table(tidy(frame.to_pandas(), 0), reading=reading, backend=frame.implementation.value)
    if table.cells.empty:
        raise InputError("There are no rows in the data.")
    return table


def to_backend(frame: pd.DataFrame, backend: str) -> Any:
    """A result in the kind of frame that the user gave."""
    if backend == "pandas":
        return frame
    import narwhals as nw

    return nw.from_arrow(nw.from_native(frame).to_arrow(), backend=backend).to_native()  # type: ignore[arg-type]


def to_pandas(frame: Any) -> tuple[pd.DataFrame, str]:
    """Undo `to_backend`."""
    if isinstance(frame, pd.DataFrame):
        return frame, "pandas"
    import narwhals as nw

    wrapped = nw.from_native(frame, eager_only=True)
    return wrapped.to_pandas(), wrapped.implementation.value
