"""`Placing`: lays the rows that have arrived on each series' own grid, and finds those that do not fit there."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from recurra.data.calendar import YEAR, mean_span
from recurra.data.clock import JITTER
from recurra.data.grid import LONGEST_GAP_TO_A_STRAY
from recurra.errors import InputError, counted
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.streaming.arrivals import Arrived, Rows
from recurra.forecasting.streaming.checkpoints import REVISABLE
from recurra.forecasting.streaming.stepping import COUNT, NEXT, STATIC
from recurra.store.slots import Arrays

_SUSPECT_GAP = 14  # steps; a wrong month or year skips more, and a row that merely came early skips fewer


class MisplacedRows(InputError):
    """The rows of some series do not fit what the stream has. `problems` has a message for each of those series."""

    def __init__(self, problems: dict[Hashable, str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        return next(iter(self.problems.values()))


class Jump(NamedTuple):
    """A gap so long that the time after it may be mistyped.

    Attributes:
        expected, landed: The units at which the row was expected and at which it came.
        far: Whether it looks like a wrong year or month, which is often kept up for several rows: the gap is half a
            year or more, or it is whole months.
    """

    expected: int
    landed: int
    far: bool

    def confirmed(self, due: int | None, step: int) -> bool:
        """Whether a series that is now `due` at this unit has gone on for long enough to show that the gap is real."""
        trial = min(REVISABLE * step, (self.landed - self.expected) // 2) if self.far else step
        return due is None or due - self.landed > trial


class Placed(NamedTuple):
    """What to do with the rows that have arrived, by series.

    Attributes:
        moves, waiting: The rows up to the last target value, and those after it.
        jumps: Any jump among the moves, with the moves and the waiting rows that there would be without it.
    """

    moves: dict[Hashable, Rows]
    waiting: dict[Hashable, Rows]
    jumps: dict[Hashable, tuple[Jump, Rows, Rows]]


class Placing:
    """Checks new rows against what a stream has, and sorts them by what is to be done with them."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._axis = pipeline.schema.axis
        self._targets = len(pipeline.targets)
        self._sums = pipeline.schema.aggregate == "sum"
        steps_in_a_year = round(YEAR / (mean_span(self._axis) or 1))
        self._suspect_gap = max(2, min(_SUSPECT_GAP, steps_in_a_year - 1))
        self._far_gap = max(self._suspect_gap, steps_in_a_year // 2)

    def place(self, arrived: Arrived, state: Arrays, waiting: Mapping[Hashable, Rows], now: int | None) -> Placed:
        """Sort rows that go on from each series' `state` and `waiting` rows. `now` is the stream's own time."""
        counts, dues, static = state[COUNT], state[NEXT], state[STATIC]
        placed = Placed({}, {}, {})
        problems = {}
        follows = self._simply_follow(list(arrived.series.values()), state)
        for i, (name, new) in enumerate(arrived.series.items()):
            if follows[i] and name not in waiting:
                placed.moves[name] = Rows(new.first, new.values, static[i])
                continue
            none = Rows(dues[i], new.values[:0], static[i]) if counts[i] else new._replace(values=new.values[:0])
            old = waiting.get(name, none)
            if problem := self._problem(old, new, counts[i]):
                problems[name] = self._message(arrived, name, problem)
            else:
                self._sort(placed, arrived, name, old, counts[i] > 0, now)
        if problems:
            raise MisplacedRows(problems)
        return placed

    def revisions(
        self, arrived: Arrived, latest: Mapping[Hashable, Rows], counts: np.ndarray
    ) -> tuple[dict[Hashable, Rows], Arrived]:
        """Take apart the rows of some series that begin before those are due.

        Args:
            latest, counts: Each of those series' rows since its checkpoint, and its steps in all.

        Returns:
            The `latest` rows that have changed, and the rows that are still to be placed.
        """
        revised, problems = {}, {}
        rest = arrived._replace(series=dict(arrived.series), absent=dict(arrived.absent))
        for (name, old), count in zip(latest.items(), counts, strict=True):
            new = rest.series.pop(name)
            offset = self._offset(old, new)
            back = len(old.values) - offset
            due = old.first + len(old.values) * self._axis.step
            revisable = min(REVISABLE, len(old.values)) if count > len(old.values) else REVISABLE
            if back > revisable:
                late = f"is too late: only the last {counted(revisable, 'step')} can be revised. Leave the row out"
                problems[name] = self._message(arrived, name, late)
                continue
            rows = self._revised(old, new._replace(values=arrived.given(name)[:back]))
            changed = not np.array_equal(rows.values, old.values, equal_nan=True)
            problem = self._problem(old, new, 0)
            # Events that add up to the same total may well be other events.
            if not arrived.revise and (changed or self._pipeline.schema.aggregate):
                problem = self._late(due)
            if problem:
                problems[name] = self._message(arrived, name, problem)
            elif changed:
                revised[name] = rows
            if len(new.values) > back:
                rest.series[name] = Rows(due, new.values[back:], new.static)
            if name in rest.absent:
                rest.absent[name] = rest.absent[name][back:]
        if problems:
            raise MisplacedRows(problems)
        return revised, rest

    def undoes(self, arrived: Arrived, name: Hashable, jump: Jump, before: Arrays) -> bool:
        """Whether a series has a new value that goes on from its state `before` a jump, in the gap's first half."""
        step = self._axis.step
        fillable = jump.landed - jump.expected < min(self._far_gap, REVISABLE) * step
        if arrived.revise and (fillable or not jump.far):
            return False
        units = arrived.series[name].first + step * np.flatnonzero(self._observed(arrived.given(name)))
        if before[COUNT][0]:
            units = units[units >= before[NEXT][0] - step // 2]
        return bool((units < (jump.expected + jump.landed + step) // 2).any())

    def _observed(self, values: np.ndarray) -> np.ndarray:
        return ~np.isnan(values[:, : self._targets]).all(axis=1)

    def _simply_follow(self, rows: list[Rows], state: Arrays) -> np.ndarray:
        """Most often a series' rows are its next step alone, and nothing more needs to be done about them."""
        firsts = np.array([each.first for each in rows])
        static = np.array([each.static for each in rows])
        single = np.array([len(each.values) == 1 for each in rows])
        observed = self._observed(np.array([each.values[0] for each in rows]))
        unchanged = ((static == state[STATIC]) | np.isnan(static)).all(axis=1)
        return (state[COUNT] > 0) & (firsts == state[NEXT]) & single & observed & unchanged

    def _sort(
        self, placed: Placed, arrived: Arrived, name: Hashable, old: Rows, started: bool, now: int | None
    ) -> None:
        """Add to `placed` one series' new rows, and the `old` ones that were waiting."""
        new = arrived.series[name]
        joined = self._joined(old, new)
        seen = np.flatnonzero(self._observed(merged(old.values, arrived.given(name), self._offset(old, new))))
        if not len(seen):
            placed.waiting[name] = self._parted(joined, 0, 0, None)[1]
            return
        start = 0 if started else seen[0]
        if found := self._jump(joined.first, seen, started, now):
            jump, end, stop = found
            moves, waiting = self._parted(joined, start, end, stop)
            if self._sums:
                waiting.values[:, : self._targets] = np.nan
            placed.jumps[name] = jump, moves, waiting
        if self._sums:  # nothing happened in a step that the new rows have passed over
            joined.values[start : max(0, self._offset(joined, new)), : self._targets] = 0
        end = np.flatnonzero(self._observed(joined.values))[-1] + 1
        placed.moves[name], placed.waiting[name] = self._parted(joined, start, end, None)

    def _jump(self, first: int, seen: np.ndarray, started: bool, now: int | None) -> tuple[Jump, int, int] | None:
        """The first far jump among the `seen` positions that is not confirmed, or else any jump to the last of them.

        Returns:
            The jump, and the positions at which its gap starts and stops.
        """
        step = self._axis.step
        starts = np.r_[0 if started else seen[0], seen[:-1] + 1]
        expected, landed = first + step * starts, first + step * seen
        if now is not None and self._sums:  # a series without events keeps up with the others
            expected = np.maximum(expected, now)
        if now is not None and not started:
            expected[0] = now
        long = np.flatnonzero(landed - expected >= self._suspect_gap * step)
        for i in long[self._far(expected[long], landed[long])] if len(long) else ():
            jump = Jump(expected[i], landed[i], far=True)
            if not jump.confirmed(landed[-1] + step, step):
                return jump, starts[i], seen[i]
        if seen[-1] - starts[-1] >= self._suspect_gap:
            return Jump(first + step * starts[-1], landed[-1], far=False), starts[-1], seen[-1]
        return None

    def _far(self, expected: np.ndarray, landed: np.ndarray) -> np.ndarray:
        """`Jump.far` for each of some gaps."""
        far = landed - expected >= self._far_gap * self._axis.step
        before, after = self._axis.times(expected), self._axis.times(landed)
        if isinstance(before, pd.DatetimeIndex) and isinstance(after, pd.DatetimeIndex):
            far |= (after.day == np.minimum(before.day, after.days_in_month)) & (after.time == before.time)
        return far

    def _parted(self, rows: Rows, start: int, end: int, stop: int | None) -> tuple[Rows, Rows]:
        """The rows from `start` up to `end`, and those from there up to `stop` without any empty ones at their end."""
        step = self._axis.step
        later = rows.values[end:stop]
        later = later[: np.flatnonzero(~np.isnan(later).all(axis=1)).max(initial=-1) + 1].copy()
        moving = Rows(rows.first + start * step, rows.values[start:end], rows.static)
        return moving, Rows(rows.first + end * step, later, rows.static)

    def _offset(self, old: Rows, new: Rows) -> int:
        """The steps from the first of some rows to the first of others."""
        return (new.first - old.first + self._axis.step // 2) // self._axis.step

    def _joined(self, old: Rows, new: Rows) -> Rows:
        offset = self._offset(old, new)
        static = np.where(np.isnan(new.static), old.static, new.static)
        return Rows(old.first + min(offset, 0) * self._axis.step, merged(old.values, new.values, offset), static)

    def _revised(self, old: Rows, new: Rows) -> Rows:
        """Like `_joined`, for rows that may start the series earlier. Its first step must have a target value."""
        rows = self._joined(old, new)
        early = len(rows.values) - len(old.values)
        if not early:
            return rows
        start = min(early, int(self._observed(rows.values).argmax()))
        if self._sums:
            np.nan_to_num(rows.values[:early, : self._targets], copy=False)
        return Rows(rows.first + start * self._axis.step, rows.values[start:], rows.static)

    def _problem(self, old: Rows, new: Rows, count: int) -> str | None:
        """Why `new` rows cannot join the `old` ones that follow a series' first `count` steps."""
        axis = self._axis
        offset = self._offset(old, new)
        if abs(new.first - old.first - offset * axis.step) > (JITTER * axis.step if axis.kind == "span" else 0):
            return f"is off its grid of {axis}. Correct the time"
        if offset < 0 and count:
            return self._late(old.first)
        if abs(offset) > len(old.values) + max(LONGEST_GAP_TO_A_STRAY, count // 2, self._pipeline.horizon):
            return f"is {counted(abs(offset), 'step')} from the last row. Correct the time"
        changed = np.abs(new.static - old.static) > 0
        if changed.any():
            return f"changes the static column '{self._pipeline.static[changed.argmax()]}'. Correct it"
        return None

    def _late(self, due: int) -> str:
        latest = self._axis.label(due - self._axis.step)
        return f"is late or repeated: the stream is already at {latest}. Leave the row out, send it with revise"

    def _message(self, arrived: Arrived, name: Hashable, problem: str) -> str:
        time = self._axis.label(arrived.series[name].first)
        return f"In {arrived.source}, series '{name}': the row for {time} {problem}, or reset the series."


def merged(old: np.ndarray, new: np.ndarray, offset: int) -> np.ndarray:
    """`new` rows laid over `old` ones from row `offset` on, which may be negative. A missing value changes nothing."""
    early = max(0, -offset)
    rows = np.full((early + max(len(old), offset + len(new)), old.shape[1]), np.nan)
    rows[early : early + len(old)] = old
    np.copyto(rows[early + offset :][: len(new)], new, where=~np.isnan(new))
    return rows
