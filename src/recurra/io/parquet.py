"""Reads a Parquet file, or a folder of them whose subfolders may name columns, as Hive's `store=12/` does."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from recurra.errors import InputError
from recurra.io.frames import tidy

SUFFIXES = (".parquet", ".pq")
_NULL = "__HIVE_DEFAULT_PARTITION__"
# These formats keep the files of earlier versions beside the current ones, and say in a log which are which.
_LOGS = {"a Delta": "_delta_log", "an Iceberg": "metadata/*.metadata.json", "a Hudi": ".hoodie"}


def read_parquet(path: Path, rows_at_once: int) -> Iterator[pd.DataFrame]:
    """The rows in order and a batch at a time, numbered from 1."""
    import pyarrow.parquet as pq  # slow to import

    parts = _parts(path) if path.is_dir() else [Path()]
    folders = [dict(re.findall(r"([^/=]+)=([^/]*)/", part.as_posix())) for part in parts]
    numbers = {
        key: all(re.fullmatch(rf"0|-?[1-9]\d{{0,17}}|{_NULL}", each.get(key, _NULL)) for each in folders)
        for key in {key for each in folders for key in each}
    }
    row, names = 1, None
    for part, keys in zip(parts, folders, strict=True):
        with pq.ParquetFile(path / part, buffer_size=1 << 20, pre_buffer=False) as file:
            # pandas records the types that the folders' columns had. Otherwise 7 is a number, and 007 is text.
            recorded = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
            text = {each["name"] for each in recorded if each["pandas_type"] in ("unicode", "object")}
            for batch in file.iter_batches(rows_at_once):
                cells = tidy(batch.to_pandas(), row)
                for key, value in keys.items():
                    if (name := unquote(key)) not in cells:
                        kind = "Int64" if numbers[key] and name not in text else "string[pyarrow]"
                        cells[name] = pd.array([None if value == _NULL else unquote(value)], kind).repeat(len(cells))
                if set(cells) != (names := names or set(cells)):
                    raise InputError(f"{path / part} has other columns than the files before it. Give all the same.")
                row += len(cells)
                yield cells


def _parts(folder: Path) -> list[Path]:
    found = sorted(each.relative_to(folder) for each in folder.rglob("*") if each.is_file())
    shown = [each for each in found if not any(name[0] in "._" and "=" not in name for name in each.parts)]
    parts = [each for each in shown if each.suffix.lower() in SUFFIXES or is_parquet(folder / each)]
    above = inside = folder.resolve()
    while "=" in above.name or (above is inside and above.name == "data"):  # a part of a table was given
        above = above.parent
    for root in {above, *(inside / parent for part in parts for parent in part.parents)}:
        for kind, log in _LOGS.items():
            if any(root.glob(log)):
                raise InputError(
                    f"{root} is {kind} table, so its folder may hold rows that were deleted or replaced. Read it with "
                    "that format's own library, and pass the frame or save it as plain Parquet."
                )
    return parts


def is_parquet(file: Path) -> bool:
    """Whether a file starts as Parquet does. Hive and Athena give their files no extension."""
    with file.open("rb") as opened:
        return opened.read(4) == b"PAR1"
