"""Reads a Parquet file, or a folder of them whose subfolders may name columns, as Hive's `store=12/` does."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

import pandas as pd

from recurra.errors import InputError
from recurra.io.frames import tidy
from recurra.io.places import Found, Place, find, is_glob, is_url, path_of

SUFFIXES = (".parquet", ".pq")
ALL_ROWS = 1 << 30  # as a number of rows to read at once
_NULL = "__HIVE_DEFAULT_PARTITION__"
# These formats keep the files of earlier versions beside the current ones, and say in a log which are which.
_LOGS = {"a Delta": "_delta_log", "an Iceberg": "metadata/*.metadata.json", "a Hudi": ".hoodie"}


class Stretch(NamedTuple):
    """Some row groups of a file, or all of them for None."""

    path: str
    groups: list[int] | None = None


class ParquetFiles(NamedTuple):
    """The files of one table.

    Attributes:
        system: The file system of fsspec that has them; None if they are on this machine.
        folders: By the path of each file, in order, the values that its folders give to columns.
        numbers: For each of those columns, whether all its values are written as whole numbers.
    """

    system: Any
    folders: dict[str, dict[str, str]]
    numbers: dict[str, bool]

    @classmethod
    def at(cls, place: Place) -> Self:
        """Those of a path, a URL or a glob."""
        local = not is_url(place)
        if local and not is_glob(place) and not path_of(place).is_dir():
            return cls(None, {str(path_of(place).absolute()): {}}, {})
        found = find(place)
        folders: dict[str, dict[str, str]] = {path: {} for path in found.sizes}
        if found.root:
            _require_no_log(found, os.path.realpath(found.root) if local else found.root)
            folders = {
                f"{found.root}/{part}": dict(re.findall(r"([^/=]+)=([^/]*)/", str(part))) for part in _parts(found)
            }
        numbers = {
            key: all(re.fullmatch(rf"0|-?[1-9]\d{{0,17}}|{_NULL}", each.get(key, _NULL)) for each in folders.values())
            for key in {key for each in folders.values() for key in each}
        }
        return cls(None if local else found.system, folders, numbers)

    @contextmanager
    def _opened(self, path: str) -> Iterator[Any]:
        import pyarrow.parquet as pq  # slow to import

        with ExitStack() as stack:
            source = path if self.system is None else stack.enter_context(self.system.open(path, "rb"))
            yield stack.enter_context(pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False))

    def row_counts(self, path: str) -> list[int]:
        """The rows in each row group of a file."""
        with self._opened(path) as file:
            metadata = file.metadata
            return [metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)]

    def read(
        self,
        rows_at_once: int,
        stretches: Iterable[Stretch] | None = None,
        first_row: int = 1,
        names: set[str] | None = None,
    ) -> Iterator[pd.DataFrame]:
        """The rows in order and a batch at a time. Small files share a batch.

        Args:
            stretches: What to read; by default all the files.
            names: The columns that each file must have; by default those of the first.
        """
        batch, count = list[pd.DataFrame](), 0
        for stretch in map(Stretch, self.folders) if stretches is None else stretches:
            for cells in self._cells(stretch, rows_at_once):
                if set(cells) != (names := names or set(cells)):
                    raise InputError(f"{stretch.path} has other columns than the files before it. Give all the same.")
                batch.append(cells)
                count += len(cells)
                if count >= rows_at_once:
                    yield _numbered(batch, first_row)
                    first_row += count
                    batch, count = [], 0
        if batch:
            yield _numbered(batch, first_row)

    def _cells(self, stretch: Stretch, rows_at_once: int) -> Iterator[pd.DataFrame]:
        with self._opened(stretch.path) as file:
            # pandas records the types that the folders' columns had. Otherwise 7 is a number, and 007 is text.
            recorded = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
            text = {each["name"] for each in recorded if each["pandas_type"] in ("unicode", "object")}
            for batch in file.iter_batches(rows_at_once, stretch.groups):
                cells = tidy(batch.to_pandas(), 0)
                for key, value in self.folders[stretch.path].items():
                    if (name := unquote(key)) not in cells:
                        kind = "Int64" if self.numbers[key] and name not in text else "string[pyarrow]"
                        cells[name] = pd.array([None if value == _NULL else unquote(value)], kind).repeat(len(cells))
                yield cells


def _numbered(batch: list[pd.DataFrame], first_row: int) -> pd.DataFrame:
    cells = pd.concat(batch)
    return cells.set_axis(pd.RangeIndex(first_row, first_row + len(cells)))


def _parts(found: Found) -> list[PurePosixPath]:
    """The files that hold rows, from the root on."""
    names = sorted(PurePosixPath(path).relative_to(found.root) for path in found.sizes)
    shown = [each for each in names if not any(name[0] in "._" and "=" not in name for name in each.parts)]
    return [
        each for each in shown if each.suffix.lower() in SUFFIXES or is_parquet(f"{found.root}/{each}", found.system)
    ]


def _require_no_log(found: Found, root: str) -> None:
    above = inside = PurePosixPath(root)
    while "=" in above.name or (above is inside and above.name == "data"):  # a part of a table was given
        above = above.parent
    listed = list(map(PurePosixPath, [*found.sizes, *found.folders]))
    for kind, log in _LOGS.items():
        tables = [each.parents[log.count("/")] for each in listed if each.match(log)]
        tables += [each for each in {above, inside} if found.system.glob(f"{glob.escape(str(each))}/{log}")]
        if tables:
            raise InputError(
                f"{tables[0]} is {kind} table, so its folder may hold rows that were deleted or replaced. Read it with "
                "that format's own library, and pass the frame or save it as plain Parquet."
            )


def is_parquet(file: Path | str, system: Any = None) -> bool:
    """Whether a file starts as Parquet does. Hive and Athena give their files no extension."""
    with Path(file).open("rb") if system is None else system.open(file, "rb") as opened:
        return opened.read(4) == b"PAR1"
