"""Writes results so that a file is whole or untouched."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from recurra.data.table import is_text
from recurra.errors import InputError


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


def write_csv(table: pd.DataFrame, to: Any) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    guarded = {
        name: column.astype(str).str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
        for name, column in table.items()
        if is_text(column)
    }
    table.assign(**guarded).to_csv(to, index=False, lineterminator="\n")


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write Parquet if the name says so, and otherwise CSV."""
    with replacing(path) as scratch:
        if path.suffix.lower() in (".parquet", ".pq"):
            table.to_parquet(scratch, index=False)
        else:
            write_csv(table, scratch)
