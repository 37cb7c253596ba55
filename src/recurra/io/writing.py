"""Writes results so that a file is whole or untouched."""

import gzip
import json
import math
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recurra.errors import InputError
from recurra.io.files import format_of
from recurra.io.table import is_text

_MOST_SHEET_ROWS = 1_048_575


def require_writable(path: Path, *sources: str | os.PathLike[str]) -> None:
    """Raise now, not after a long fit, if `path` cannot be written or is one of the `sources`."""
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: permission denied.")
    if path.is_file() and any(Path(source).is_file() and path.samefile(source) for source in sources):
        raise InputError(f"Will not write over {path}, which is an input. Choose another name.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file beside `path`, which takes its place only once it is whole."""
    if path.exists() and not path.is_file():  # a pipe or a device
        yield path
        return
    target = path.resolve()
    scratch = target.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        scratch.touch(target.stat().st_mode & 0o777 if target.exists() else 0o666)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        scratch.unlink(missing_ok=True)


def _guarded(text: Any) -> Any:
    return text.astype(str).str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)


def write_csv(table: pd.DataFrame, to: Any, header: bool = True) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    table = table.assign(**{str(name): _guarded(column) for name, column in table.items() if is_text(column)})
    table.to_csv(to, index=False, header=header and list(_guarded(table.columns)), lineterminator="\n")


def write_table(batches: pd.DataFrame | Iterable[pd.DataFrame], path: Path) -> int:
    """Write Parquet, a workbook or JSON Lines if the name says so, and otherwise CSV. Returns the number of rows."""
    return sum(map(len, written([batches] if isinstance(batches, pd.DataFrame) else batches, path)))


def written(batches: Iterable[pd.DataFrame], path: Path) -> Iterator[pd.DataFrame]:
    """The batches, each written as it passes. The file takes its place after the last."""
    kind, kept = format_of(path), []
    with replacing(path) as scratch, ExitStack() as stack:
        file: Any = None
        for batch in batches:
            if kind == "parquet":
                rows = pa.Table.from_pandas(batch, file and file.schema, preserve_index=False)
                file = file or stack.enter_context(pq.ParquetWriter(scratch, rows.schema))
                file.write_table(rows)
            elif kind == "workbook":
                kept.append(batch)
                if sum(map(len, kept)) > _MOST_SHEET_ROWS:
                    raise InputError(
                        f"Cannot write {path}: a sheet holds {_MOST_SHEET_ROWS:,} rows. Write CSV or Parquet."
                    )
            else:
                first, opener = file is None, gzip.open if path.suffix.lower() == ".gz" else open
                file = file or stack.enter_context(opener(scratch, "wt", encoding="utf-8", newline=""))
                file.write(as_json_lines(batch)) if kind == "json" else write_csv(batch, file, first)
            yield batch
        if kept:
            _write_sheet(pd.concat(kept), scratch)


def as_records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """The rows as JSON can hold them: times as text, and null for what is missing or infinite."""
    times = {
        str(name): table[name].astype(str).where(table[name].notna()) for name in table if table[name].dtype.kind == "M"
    }
    cells = table.assign(**times).astype(object)
    return cells.where(cells.notna() & ~cells.isin([math.inf, -math.inf]), None).to_dict("records")


def as_json_lines(table: pd.DataFrame) -> str:
    """An object for each row."""
    return "".join(json.dumps(record, default=str) + "\n" for record in as_records(table))


def _write_sheet(table: pd.DataFrame, path: Path) -> None:
    with (
        path.open("wb") as file,
        pd.ExcelWriter(file, "xlsxwriter", engine_kwargs={"options": {"in_memory": True}}) as book,
    ):
        sheet = book.book.add_worksheet("Sheet1")
        sheet.add_write_handler(
            str, lambda sheet, row, column, text, *style: sheet.write_string(row, column, text, *style) if text else 0
        )
        zoned = {str(name): table[name].astype(str) for name in table if getattr(table[name].dtype, "tz", None)}
        table.assign(**zoned).to_excel(book, index=False)
        sheet.set_column(0, table.shape[1], 19)
