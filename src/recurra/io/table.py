"""A table as it was read, with what it takes to point at one of its cells."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from recurra.errors import CellError, InputError, listing, suggestion

MISSING_MARKS = (
    *("", "na", "n/a", "n.a.", "n/e", "nd", "#n/a", "#na", "<na>", "nan", "null", "none"),
    *("-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "...", "\N{HORIZONTAL ELLIPSIS}", ":", "?"),
    *("*" * count for count in range(1, 8)),
    *("(na)", "(d)", "(x)", "[c]", "[x]", "[z]"),  # statistical offices' marks for what is withheld or does not apply
)
# What a spreadsheet shows when a formula has failed. The value is not missing, but lost.
ERROR_MARKS = ("#ref!", "#div/0!", "#value!", "#name?", "#num!", "#null!", "#spill!", "#calc!")


@dataclass(frozen=True)
class Reading:
    """How to read what a table leaves open.

    Attributes:
        date_format: A `strptime` format, such as "%d/%m/%Y".
        timezone: The zone of clock times that name none, and the one to show all times in.
        decimal: The decimal mark, "." or ",".
        missing: More marks for a missing number, such as -200.
        sheet: The sheet of a workbook.
        encoding: That of a text file, such as "shift_jis". Without it, text is UTF-8, UTF-16 or Windows-1252.
    """

    date_format: str | None = None
    timezone: str | None = None
    decimal: str | None = None
    missing: Sequence[str | float] = ()
    sheet: str | None = None
    encoding: str | None = None


@dataclass
class Table:
    """Cells, indexed by row number: as a spreadsheet counts for a file, from 0 for a frame.

    Attributes:
        source: The file's name, for messages.
        backend: The library of the frame that it came from, which results are returned in.
        comma_free: Whether the file's cells are split by ";", as where "," is the decimal mark.
        from_top: Whether the cells start right under the header of a file.
        files: If the rows are those of several files, what was added to the numbers of each one's rows, and its name.
        notes: What was dropped or inferred.
        settled: How the cells turned out to be written, so that a later table that is too short to show it is read
            alike. "date_format" and "decimal" break a tie. "clock" and "parts" name the columns of a time that is in
            several. "counted" is there if the rows have no times, and "text" names the column of a table of strings.
            Each other key is explained where it is set.
    """

    cells: pd.DataFrame
    source: str = "the data"
    reading: Reading = field(default_factory=Reading)
    backend: str = "pandas"
    comma_free: bool = False
    notes: list[str] = field(default_factory=list)
    settled: dict[str, str] = field(default_factory=dict)
    from_top: bool = False
    files: dict[int, str] = field(default_factory=dict)

    def find(self, name: object) -> str:
        """The column that `name` means, whatever its spaces and letter case."""
        columns = list(self.cells.columns)
        matches = [c for c in columns if c == str(name)] or [c for c in columns if _plain(c) == _plain(name)]
        if len(matches) > 1:
            raise InputError(f"In {self.source}, {len(matches)} columns are named '{name}'. Rename all but one.")
        if not matches:
            raise InputError(
                f"There is no column '{name}' in {self.source}.{suggestion(name, columns)} Its columns: "
                f"{listing(columns)}."
            )
        return matches[0]

    def has(self, name: str) -> bool:
        """Whether `find` would find this column."""
        return any(_plain(column) == _plain(name) for column in self.cells.columns)

    def error(self, column: object, row: object, problem: str) -> CellError:
        """An error that points at a cell."""
        for before in reversed(self.files):
            if isinstance(row, int | np.integer) and row > before:
                return CellError(f"{self.files[before]} of {self.source}", column, row - before, problem)
        return CellError(self.source, column, row, problem)

    def continue_with(self, part: "Table", before: int, names: Sequence[str]) -> pd.DataFrame:
        """The cells of one of several files, numbered on from row `before`. They must have these columns."""
        if sorted(part.cells.columns) != sorted(names):
            raise InputError(
                f"{part.source} has other columns than the files before it in {self.source}: "
                f"{listing(part.cells.columns)}. Give all the same."
            )
        self.files[before] = part.source
        return part.cells.set_axis(part.cells.index + before)


def _plain(name: object) -> str:
    return re.sub(r"[\s_]+", " ", str(name).lstrip("#")).strip().casefold()


def unused_name(name: str, taken: Iterable[str]) -> str:
    """`name`, with as many underscores after it as tell it from the names that are taken."""
    taken = set(taken)
    return next(name + "_" * count for count in range(len(taken) + 1) if name + "_" * count not in taken)


def is_text(column: pd.Series) -> bool:
    """Whether a column has yet to be given a type."""
    return pd.api.types.is_object_dtype(column) or isinstance(column.dtype, pd.StringDtype)


def as_text(column: pd.Series) -> pd.Series:
    """Stripped text, with "" for an empty cell."""
    return column.astype("string[pyarrow]").fillna("").str.strip()


def without_categories(column: pd.Series) -> pd.Series:
    """A categorical column as the values that it stands for; any other as it is."""
    return column.astype(object).infer_objects() if isinstance(column.dtype, pd.CategoricalDtype) else column
