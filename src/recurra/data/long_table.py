"""`Sequences`: the cases of a long table, which has a row for each step of each case."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.clock import JITTER
from recurra.data.roles import Names, as_names, time_candidates
from recurra.errors import InputError, counted, listing
from recurra.io.files import read_table
from recurra.io.layout import drop_footer, drop_total
from recurra.io.numbers import looks_numeric, read_ids, read_labels, read_numbers
from recurra.io.table import MISSING_MARKS, Reading, Table, as_text, is_text
from recurra.io.times import looks_like_dates, read_times

_COMMON_NAMES = {
    "id": r"unique.?id|id|(?:case|sequence|series|sample)(?:.?id)?",
    "time": r"ds|t|time|timestamp|step|date|datetime|frame|cycle",
    "label": r"y|label|class|target|sentiment",
}
_MOST_STEPS_PER_ROW = 10  # past this the rows are events, not a regular series with gaps


@dataclass(frozen=True)
class TableColumns:
    """How a long table was read, to read others alike. `step` is the gap between times, if they are regular."""

    id: str | None
    time: str | None
    labels: tuple[str, ...]
    channels: tuple[str, ...]
    step: float | None
    reading: Reading
    settled: dict[str, str]


class Sequences(Sequence[np.ndarray]):
    """The `(time, channels)` arrays of a long table, in the order in which their ids first appear.

    Args:
        data: A path, or a pandas, Polars or PyArrow table.
        id: The column that names each case. Without one, the table is one sequence.
        time: The column that orders its rows. Without one, they are in order. Where times are
            regular, a gap becomes missing steps.
        label: The column or columns to predict.
        channels: The columns to read; by default all other numeric ones that vary within some case. One column of
            text makes each row, or each id, a string.
        group: The column that names each case's person or machine. Without an `id`, each group is one sequence.
        reading: `date_format`, `timezone`, `decimal`, `missing`, `sheet` and `encoding`, as for `Panel`.

    Attributes:
        ids: Each case's name.
        groups: Each case's group, or None.
        times, positions: Each case's times, and the steps that they fall on.
        notes: What was left out or inferred.
    """

    def __init__(
        self,
        data: object,
        id: str | None = None,
        time: str | None = None,
        label: Names = None,
        channels: Names = None,
        group: str | None = None,
        **reading: Any,
    ) -> None:
        table = read_table(data, Reading(**reading))
        for name in table.cells.columns[table.cells.columns.duplicated()]:
            table.find(name)  # which refuses a name that two columns have
        labels, wanted = ([table.find(name) for name in as_names(names)] for names in (label, channels))
        id, time, group = (name and table.find(name) for name in (id, time, group))

        def free() -> list[str]:
            return [name for name in table.cells if name not in (id, time, group, *labels, *wanted)]

        counters = [name for name in free() if _numbers_rows(table.cells[name])]
        id = id or _by_name(table, "id", [name for name in free() if name not in counters])
        dated = [name for name in time_candidates(table, free()) if looks_like_dates(table.cells[name])]
        time = time or _by_name(table, "time", free()) or (dated[0] if len(dated) == 1 else None)
        # Beside an "x", a "y" is an axis of a sensor.
        labels = labels or as_names(
            _by_name(table, "label", [n for n in free() if n.lower() != "y" or not table.has("x")])
        )
        if not id and not any(_is_prose(table.cells[name]) for name in wanted or free()):
            id = group
        _drop_last_rows(table, id, time)
        if not wanted:
            prose = [name for name in free() if _is_prose(table.cells[name]) and (not id or table.cells[id].is_unique)]
            numeric = [name for name in free() if looks_numeric(table, name) and name not in counters]
            fixed = _fixed_within_cases(table, id, free()) if id and not prose else []
            wanted = prose[:1] or [name for name in numeric if name not in fixed] or numeric
            if wanted:
                table.notes.append(f"Read {counted(len(wanted), 'channel')}: {listing(wanted)}.")
            if fixed := [name for name in fixed if name not in wanted]:
                table.notes.append(_offer_of_groups(table, fixed, group))
            if unused := [name for name in free() if name not in fixed]:
                table.notes.append(f"Left out {listing(unused)}. Name the columns to read with channels= (--channel).")
        if len(wanted) == 1 and not looks_numeric(table, wanted[0]):
            table.settled["text"], time = wanted[0], None
        self._read(table, TableColumns(id, time, tuple(labels), tuple(wanted), None, table.reading, {}), fresh=True)
        self.groups = self.group_in(group) if group else None

    @classmethod
    def like(cls, data: object, columns: TableColumns) -> "Sequences":
        """Read another table with these columns. Its labels may be absent."""
        table, found = read_table(data, columns.reading), cls.__new__(cls)
        table.settled = dict(columns.settled)
        id, time = (name and table.find(name) for name in (columns.id, columns.time))
        _drop_last_rows(table, id, time)
        labels = tuple(map(table.find, columns.labels)) if all(map(table.has, columns.labels)) else ()
        channels = tuple(map(table.find, columns.channels))
        found._read(table, TableColumns(id, time, labels, channels, columns.step, columns.reading, {}), fresh=False)
        found.groups = None
        return found

    def _read(self, table: Table, columns: TableColumns, fresh: bool) -> None:
        if not columns.channels:
            raise InputError(f"{table.source} has no column of numbers to learn from. Name some with channels=.")
        text = "text" in table.settled
        case = np.arange(len(table.cells)) * text
        self.ids = table.cells.index.to_numpy() if text else np.array([1])
        if columns.id:
            codes, names = read_ids(table, columns.id, "case")
            case, firsts = pd.factorize(codes)
            self.ids = names[firsts]
        times = (
            read_steps(table, columns.time, case)
            if columns.time
            else pd.Index(pd.Series(case).groupby(case).cumcount() + 1)
        )
        clock = as_clock(times)
        self._order = order = np.lexsort((clock, case))
        gaps, within = np.diff(clock[order]), np.diff(case[order]) == 0
        if (again := within & (gaps == 0)).any():
            rows = table.cells.index[order[again.argmax() :][:2]]
            advice = (
                "Keep one of them." if columns.id else "If there are several cases, name their column with id= (--id)."
            )
            raise table.error(columns.time, rows[1], f"this time is also in row {rows[0]}. {advice}")
        step = _regular_step(gaps[within]) if fresh else columns.step
        jumps = np.where(within, np.rint(gaps / step).clip(min=1), 1) if step else np.ones(len(gaps))
        if jumps.sum() > _MOST_STEPS_PER_ROW * len(jumps) + 10_000:
            raise table.error(
                columns.time,
                table.cells.index[order[jumps.argmax() + 1]],
                "this time is far from the one before. Correct it.",
            )
        self._rows = np.r_[0, np.cumsum(jumps)].astype(int)
        if missing := self._rows[-1] + 1 - len(order):
            table.notes.append(f"{counted(missing, 'step')} without a row are missing values.")
        cuts = np.flatnonzero(~within) + 1
        self._cuts = self._rows[cuts]
        self.positions = [rows - rows[0] for rows in np.split(self._rows, cuts)]
        self.times = [times[rows] for rows in np.split(order, cuts)]
        if text:
            self._cases: Any = list(as_text(table.cells[columns.channels[0]]).groupby(case).agg(" ".join))
        else:
            self._cases = self._by_case(np.stack([read_numbers(table, name) for name in columns.channels], axis=1))
        self._table, self.source, self.notes, self.backend = table, table.source, table.notes, table.backend
        self.columns = replace(columns, step=step, settled=table.settled)

    def _by_case(self, values: np.ndarray) -> list[np.ndarray]:
        steps = np.full((self._rows[-1] + 1, *values.shape[1:]), np.nan)
        steps[self._rows] = values[self._order]
        return np.split(steps, self._cuts)

    def group_in(self, column: str) -> np.ndarray:
        """Each case's name in a column of people or machines."""
        table = self._table
        codes, names = read_ids(table, column := table.find(column), "group")
        rows = np.split(self._order, np.cumsum(list(map(len, self.positions)))[:-1])
        for case, own in zip(self.ids, rows, strict=True):
            if (other := own[codes[own] != codes[own[0]]]).size:
                problem = f"the group changes within case '{case}'. Correct it, or give each case an id of its own."
                raise table.error(column, table.cells.index[other[0]], problem)
        return names[codes[[own[0] for own in rows]]]

    def __len__(self) -> int:
        return len(self._cases)

    def __getitem__(self, index: Any) -> Any:
        return self._cases[index]

    def labels(self, numeric: bool = False, output: str | None = None) -> np.ndarray | list[np.ndarray]:
        """A label for each "sequence", or an array with one for each "step"; by default whichever the table has."""
        table, names = self._table, self.columns.labels
        if not names or (len(names) > 1 and not numeric):
            raise InputError(
                f"Which column of {self.source} is to be predicted? Name {'it' if numeric else 'one'} with "
                "label= (--label)."
            )
        if numeric:
            values = np.stack([read_numbers(table, name) for name in names], axis=1)
        else:
            codes, classes = read_labels(table, names[0])
            if not len(classes):
                raise InputError(f"In {self.source}, column '{names[0]}' has no labels.")
            marks = MISSING_MARKS if looks_numeric(table, names[0]) else ()
            absent = np.array([*(str(label).casefold() in marks for label in classes), True])
            values = np.where(absent[codes], np.nan, codes)[:, None]
        steps = self._by_case(values)
        lowest, highest = (np.array([reduce(each) for each in steps]) for reduce in (np.fmin.reduce, np.fmax.reduce))
        changes = (lowest < highest).any(axis=1)
        if output != "step" and changes.any():
            case = changes.argmax()
            column = (lowest[case] < highest[case]).argmax()
            own = pd.Series(steps[case][:, column]).dropna()
            odd = own.index[own != own.mode()[0]]
            # One odd row, where every other case keeps to one label, is more likely a slip than an event.
            if output or (changes.sum() == len(odd) == 1 and len(np.unique(lowest[~changes], axis=0)) > 1):
                row = self._by_case(np.arange(len(values)))[case][odd[0]]
                raise table.error(
                    names[column],
                    table.cells.index[int(row)],
                    f"the label changes within case '{self.ids[case]}'. Correct it or, for a label at each step, "
                    "use output='step' (--output step).",
                )

        def named(found: np.ndarray) -> np.ndarray:
            if numeric:
                return found if len(names) > 1 else found[:, 0]
            known = classes[np.nan_to_num(found[:, 0]).astype(int)]
            if np.isnan(found).any():
                (known := known.astype(object))[np.isnan(found[:, 0])] = None
            return known

        return list(map(named, steps)) if output == "step" or changes.any() else named(lowest)


def read_steps(table: Table, name: str, case: np.ndarray) -> pd.Index:
    """A column of times, which may also be fractions, such as seconds."""
    column = table.cells[name]
    if looks_like_dates(column) or not looks_numeric(table, name):
        return read_times(table, name, case)
    if pd.api.types.is_integer_dtype(column) and not column.hasnans:
        return pd.Index(column.to_numpy(np.int64))
    numbers = read_numbers(table, name)
    if np.isnan(numbers).any():
        raise table.error(name, table.cells.index[np.isnan(numbers).argmax()], "the time is empty. Fill it in.")
    return pd.Index(numbers if (numbers % 1).any() or np.abs(numbers).max() > 2**62 else numbers.astype(np.int64))


def as_clock(times: pd.Index) -> np.ndarray:
    """Times as numbers that can be subtracted."""
    return times.asi8 if isinstance(times, pd.DatetimeIndex) else times.to_numpy()


def _regular_step(gaps: np.ndarray) -> float | None:
    if not len(gaps):
        return None
    step = float(np.quantile(gaps, 0.5, method="lower"))
    regular = (np.abs(gaps / step - 1) <= JITTER).mean() >= 0.75 and gaps.mean() <= _MOST_STEPS_PER_ROW * step
    return step if regular else None


def _by_name(table: Table, role: str, columns: list[str]) -> str | None:
    found = [name for name in columns if re.fullmatch(_COMMON_NAMES[role], name, re.IGNORECASE)]
    found = [name for name in found if name.lower() != "y"] or found
    if len(found) > 1:
        raise InputError(
            f"Which column of {table.source} is the {role}? It could be {listing(found)}. Name it with "
            f"{role}= (--{role})."
        )
    if found:
        table.notes.append(f"Took '{found[0]}' as the {role}.")
    return found[0] if found else None


def _drop_last_rows(table: Table, id: str | None, time: str | None) -> None:
    if time:
        drop_footer(table, time)
    if id:
        drop_total(table, id)


def _fixed_within_cases(table: Table, id: str, columns: list[str]) -> list[str]:
    """The columns that have one value throughout each case. They say who or what it is, and measure nothing in it."""
    values = table.cells[columns].groupby(table.cells[id].to_numpy(), dropna=False).nunique()
    return [name for name in columns if values[name].max() <= 1]


def _offer_of_groups(table: Table, fixed: list[str], group: str | None) -> str:
    note = f"Left out {listing(fixed)}, which never changes within a case. To read it, use channels= (--channel)."
    if not group and (several := [name for name in fixed if table.cells[name].nunique() > 1]):
        note += (
            f" If {listing(several)} names a person or machine, give it as group= (--group), so that the model is "
            "judged on new ones."
        )
    return note


def _is_prose(column: pd.Series) -> bool:
    return is_text(column) and as_text(column.head(200)).str.count(r"[^\W\d]\W+[^\W\d]").mean() >= 1.5


def _numbers_rows(column: pd.Series) -> bool:
    """Whether it only counts the rows, as an exported index does. That would give sorted labels away."""
    if not re.fullmatch(r"(?i)row|index|id|sample|column1|unnamed.*|no\.?|#", str(column.name)):
        return False
    numbers = pd.to_numeric(column, errors="coerce") if is_text(column) else column
    if not pd.api.types.is_any_real_numeric_dtype(numbers):  # an unnamed index of dates is called "index" too
        return False
    return bool(len(numbers) > 1 and numbers.is_unique and (numbers % 1 == 0).all())
