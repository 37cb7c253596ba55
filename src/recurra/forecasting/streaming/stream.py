"""`Stream`: keeps each series' state, and forecasts as new rows arrive."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from recurra.data.panel import Panel
from recurra.errors import DataWarning, InputError, counted, suggestion
from recurra.forecasting.pipeline import Pipeline, warn_of_fallbacks
from recurra.forecasting.predictors.base import Steps
from recurra.forecasting.predictors.runner import batches
from recurra.forecasting.streaming.arrivals import Arrivals, Arrived, Rows, merged
from recurra.forecasting.streaming.stepping import Stepping
from recurra.forecasting.streaming.tables import Tables
from recurra.io.files import to_backend
from recurra.store import format1_forecasters, storage
from recurra.store.slots import Arrays, Slots, restore_state, save_state

# What the stream adds to the predictor's state: the steps so far, the unit of the next one, and the static values.
COUNT, NEXT, STATIC = "stream.count", "stream.next", "stream.static"
_SERIES_AT_ONCE = 1024
_Forecasts = dict[Hashable, tuple[int, np.ndarray]]  # by series, the origin and the values
Names = Hashable | Sequence[Hashable] | np.ndarray


class Stream:
    """A forecaster's state for any number of series. A step's time and memory do not grow with their history.

    A call that raises leaves the state as it was.

    Args:
        identity: Gives that of the model, which a saved state is marked with.
    """

    def __init__(self, pipeline: Pipeline, identity: Callable[[], str]) -> None:
        self._pipeline, self._predictor, self._identity = pipeline, pipeline.predictor, identity
        self._axis, self._arrivals = pipeline.schema.axis, Arrivals(pipeline)
        self._tables = Tables(pipeline, self._arrivals.timetable)
        blank = {key: row.numpy() for key, row in self._predictor.blank().items()}
        own = {COUNT: np.zeros((), np.int64), NEXT: np.zeros((), np.int64), STATIC: np.zeros(len(pipeline.static))}
        self._stepping, self._slots = Stepping(self._predictor), Slots(blank | own)
        self._waiting: dict[Hashable, Rows] = {}  # the rows after each series' last target value
        self._before_jump: dict[Hashable, dict] = {}  # the `contents` of a series whose last row may be mistyped

    @property
    def series(self) -> list[Hashable]:
        """The series that have a state, in the order of `step`: as they came, and sorted within a call."""
        return list(self._slots.rows)

    def update(self, rows: object) -> Any:
        """Take new rows, and return what `predict` would on the longer history.

        Args:
            rows: A frame, a file, a `Panel`, or a dict for each row. Skipped times are missing steps. A row
                whose target is empty carries `future` values, which a later row for that time completes.
        """
        if found := self._next_of_lone_series(rows):
            return self._table(found)
        found = self._take(arrived := self._read(rows), answer=True)
        lagging = self._lagging(self.series)
        found = {name: each for name, each in found.items() if name not in lagging}
        rest = [name for name in self._slots.rows if name not in found and name not in lagging]
        return to_backend(self._table(found | self._forecasts(rest) | self._caught_up(lagging)), arrived.backend)

    def feed(self, rows: object) -> Any:
        """Like `update`, but return only the series that `rows` name, and let one wait for its `future` values."""
        self._take(arrived := self._read(rows), answer=False)
        return to_backend(self._table(self._forecasts(list(arrived.series))), arrived.backend)

    def predict(self, series: Names = None) -> pd.DataFrame:
        """The forecast as things stand, for all series whose `future` values are known, or for those named."""
        names = self.series if series is None else self._named(series)
        if series is not None:
            self._ahead(names, self._slots.get(names), self._waiting)
        lagging = self._lagging(names)
        return self._table(self._forecasts([name for name in names if name not in lagging]) | self._caught_up(lagging))

    def step(
        self,
        values: ArrayLike | Mapping[str, ArrayLike],
        series: Names = None,
        future: Mapping[str, ArrayLike] | None = None,
    ) -> np.ndarray:
        """The fast way: advance by one step from plain values, with no times to read and no table to build.

        Args:
            values: The target's value or, by name, those of the targets and `past` columns. Each is one
                value, or one for each series.
            series: A name or a list of them; by default all, in the order of `series`.
            future: By name, a column's values over the horizon after this step, if they are not known yet.

        Returns:
            `(series, targets, horizon, forecast and bounds)`, in the order of a table's columns.
        """
        pipeline, arrivals, chosen = self._pipeline, self._arrivals, None if series is None else self._named(series)
        names, state = chosen or self.series, self._slots.get(chosen)
        if not names:
            raise InputError("The stream has no series yet. Start one with update, which takes times.")
        given = values if isinstance(values, Mapping) else {pipeline.targets[0]: values}
        for name in (*pipeline.targets, *pipeline.past):
            if name not in given:
                raise InputError(f"step needs a value for '{name}', or NaN.{suggestion(name, given)}")
        rows, waiting = arrivals.plain(given, arrivals.columns, (len(names),))[:, None], {}
        if self._waiting or future:
            later = arrivals.plain(future or {}, pipeline.future, (len(names), pipeline.horizon if future else 0))
            for i, (name, own) in enumerate(zip(names, np.concatenate([rows, later], axis=1), strict=True)):
                own = merged(self._waiting[name].values, own, 0) if name in self._waiting else own
                rows[i] = own[:1]
                waiting[name] = Rows(state[NEXT][i] + self._axis.step, own[1:], state[STATIC][i])
        state = self._advance(state, rows, names)
        columns = self._stepping.forecast(state, self._ahead(names, state, waiting))[0][..., :-1]
        self._slots.put(chosen, state)
        self._settle(names if self._before_jump else (), waiting)
        return columns

    def reset(self, series: Names = None) -> None:
        """Forget a series, a list of them, or all. One starts afresh at its next row, whatever its time."""
        names = None if series is None else self._named(series, started=False)
        self._slots.drop(names)
        for table in (self._waiting, self._before_jump):
            for name in list(table) if names is None else names:
                table.pop(name, None)

    def save(self, file: storage.File) -> None:
        """Write the state, for `model.stream(resume=file)`. An earlier file stays whole until this one is."""
        save_state(file, self._identity(), self.contents())

    def resume(self, file: storage.File) -> None:
        """Take on the state that `save` wrote."""
        restore_state(file, self._identity(), self.restore)

    def changes(self) -> dict:
        """The `contents` of the series that have been given rows since the last call, for a journal."""
        return self.contents(self._slots.changed())

    def contents(self, series: Sequence[Hashable] | None = None) -> dict:
        """The state of these series, or of all, as a file holds it."""
        names = list(dict.fromkeys([*self._slots.rows, *self._waiting])) if series is None else series
        started = [name for name in names if name in self._slots.rows]
        waiting = {name: tuple(self._waiting[name]) for name in names if name in self._waiting}
        jumps = {name: self._before_jump[name] for name in names if name in self._before_jump}
        return {"series": started, "state": self._slots.get(started), "waiting": waiting, "before_jump": jumps}

    def restore(self, contents: dict) -> None:
        """Take on some `contents`. Series that they do not hold stay as they are."""
        if "before_jump" not in contents:
            contents = format1_forecasters.stream_contents(contents, self._slots.blank)
        self._slots.restore(contents)
        for name in contents["series"]:
            self._waiting.pop(name, None)
        self._settle(contents["series"], {name: Rows(*rows) for name, rows in contents["waiting"].items()})
        self._before_jump |= contents["before_jump"]

    def read_history(self, panel: Panel) -> None:
        """Take the series of a panel, which may be mapped, without forecasting."""
        for _, block in panel.blocks():
            self._move(self._read(block), answer=False, doubting=False)

    def overlapping(self, rows: object) -> tuple[list[Hashable], list[Hashable]]:
        """The series in `rows`, and those of them that are replayed from their first step or earlier."""
        arrived, step = self._read(rows).series, self._axis.step
        counts, dues = self._slots.get(list(arrived), COUNT, NEXT).values()
        firsts = np.array([own.first for own in arrived.values()])
        again = (counts > 0) & (firsts <= dues - counts * step + step // 2)
        return list(arrived), [name for name, replayed in zip(arrived, again, strict=True) if replayed]

    def _named(self, series: Names, started: bool = True) -> list[Hashable]:
        names = list(series) if isinstance(series, list | tuple | np.ndarray) else [series]
        for name in names:
            if name not in self._slots.rows and (started or name not in self._waiting):
                raise InputError(f"The stream has no series {name!r}.{suggestion(name, self._slots.rows)}")
        if len(set(names)) < len(names) or not names:
            raise InputError("Name each series once, and at least one.")
        return names

    def _due(self, name: Hashable) -> int | None:
        return self._slots.get(None, NEXT)[NEXT][self._slots.rows[name]] if name in self._slots.rows else None

    def _next_of_lone_series(self, row: object) -> _Forecasts:
        """If the row is just a `step` of the only series, take it as one. Otherwise do nothing and return nothing."""
        lone = len(self._slots.rows) == 1 and not (self._waiting or self._before_jump)
        if not (lone and (arrived := self._arrivals.next_row(row, self._due))):
            return {}
        names, (own,), state = self.series, arrived.series.values(), self._slots.get(None)
        if math.isnan(own.values[0, 0]) or own.static.tolist() != state[STATIC][0].tolist():
            return {}
        found = self._forecast(names, state := self._advance(state, own.values[None], names), {})
        self._slots.put(None, state)
        self._slots.touch(names)
        return found

    def _read(self, rows: object) -> Arrived:
        if arrived := self._arrivals.next_row(rows, self._due):
            return arrived
        arrived = self._arrivals.read(rows, self._slots.get(None, NEXT)[NEXT].max(initial=1))
        return arrived._replace(series={self._slots.known_as(name): own for name, own in arrived.series.items()})

    def _take(self, arrived: Arrived, answer: bool) -> _Forecasts:
        """Like `_move`, but first undo the last row of each series that goes on from where it was before that row."""
        mistyped, step = {}, self._axis.step
        for name in self._before_jump.keys() & arrived.series.keys():
            before, after = self._before_jump[name]["state"][NEXT][0], self._slots.get([name], NEXT)[NEXT][0]
            if before - step // 2 <= arrived.series[name].first < before + (after - before) // 2:
                mistyped[name] = self._axis.label(after - step)
        if not mistyped:
            return self._move(arrived, answer, doubting=True)
        kept = self.contents(list(mistyped))
        try:
            for name in mistyped:
                self.restore(self._before_jump[name])
            found = self._move(arrived, answer, doubting=True)
        except BaseException:
            self.restore(kept)
            raise
        for name, time in mistyped.items():
            message = f"Dropped the row of series '{name}' for {time} as mistyped: the next row goes on from before it."
            warnings.warn(message, DataWarning, stacklevel=3)
        return found

    def _move(self, arrived: Arrived, answer: bool, doubting: bool) -> _Forecasts:
        """Advance by new rows. If asked to `answer`, return the forecasts of the series that have moved."""
        counts, dues, static = self._slots.get(list(arrived.series), COUNT, NEXT, STATIC).values()
        moves, waiting, jumps = self._arrivals.split(arrived, counts, dues, static, self._waiting)
        done, found, before_jump = list(self._advanced(moves)), _Forecasts(), {}
        for names, state in done if answer else ():
            found |= self._forecast(names, state, waiting)
        for name, (earlier, later) in jumps.items() if doubting else ():
            state = next(self._advanced({name: earlier}))[1]
            before_jump[name] = {"series": [name], "state": state, "waiting": {name: tuple(later)}, "before_jump": {}}
        self._slots.add(list(moves))
        for names, state in done:
            self._slots.put(names, state)
        self._settle(list(moves), waiting)
        self._before_jump |= before_jump
        return found

    def _advanced(self, moves: dict[Hashable, Rows]) -> Iterator[tuple[list[Hashable], Arrays]]:
        """The states after these rows, for some series with equally many at a time."""
        alike = defaultdict(list)
        for name, rows in moves.items():
            alike[len(rows.values)].append(name)
        for count, group in alike.items():
            plan: Iterable[tuple[Iterable[int], int]] = [(range(len(group)), 1)]  # sizing takes longer than a step
            if count > 1 or len(group) > _SERIES_AT_ONCE:
                plan = batches(self._predictor, np.full(len(group), max(1, count)), len(self._pipeline.targets))
            for which, size in plan:
                names = [group[i] for i in which]
                firsts, values, static = map(np.array, zip(*(moves[name] for name in names), strict=True))
                state = self._slots.get(names) | {NEXT: firsts, STATIC: static}
                for first in range(0, count, size):
                    state = self._advance(state, values[:, first : first + size], names)
                # After many steps the arrays are views of whole chunks, which must not be kept.
                yield names, state if count == 1 else {key: array.copy() for key, array in state.items()}

    def _settle(self, moved: Sequence[Hashable], waiting: dict[Hashable, Rows]) -> None:
        """Accept the earlier rows of the series that have moved on, and keep the rows that wait."""
        for name in moved:
            self._before_jump.pop(name, None)
        self._slots.touch(waiting)
        for name, rows in waiting.items():
            self._waiting[name] = rows
            if not len(rows.values):
                del self._waiting[name]

    def _steps(
        self, state: Arrays, y: np.ndarray, rows: np.ndarray, columns: Sequence[str], names: Sequence[Hashable]
    ) -> Steps:
        found = {name: rows[:, :, i] for i, name in enumerate(columns)}
        found |= {name: state[STATIC][:, i] for i, name in enumerate(self._pipeline.static)}
        units, maker = state[NEXT][:, None] + self._axis.step * np.arange(rows.shape[1]), self._arrivals.maker
        return maker.steps(y, found, maker.series(names), units)

    def _advance(self, state: Arrays, rows: np.ndarray, names: Sequence[Hashable]) -> Arrays:
        targets, count = len(self._pipeline.targets), rows.shape[1]
        if self._pipeline.reads.logarithm and (negative := rows[..., :targets] < 0).any():
            name = names[np.argwhere(negative)[0, 0]]
            raise InputError(f"transform='log' needs values of 0 or more, but series '{name}' has a negative one.")
        steps = self._steps(state, rows[..., :targets], rows[..., targets:], self._arrivals.columns[targets:], names)
        own = {COUNT: state[COUNT] + count, NEXT: state[NEXT] + count * self._axis.step, STATIC: state[STATIC]}
        return self._stepping.advance(state, steps) | own

    def _future(self, names: Sequence[Hashable], waiting: dict[Hashable, Rows]) -> np.ndarray:
        """`(series, horizon, future columns)`, with NaN where they are not known."""
        found = np.full((len(names), self._pipeline.horizon, width := len(self._pipeline.future)), np.nan)
        for own, name in zip(found, names, strict=True) if width else ():
            if name in waiting:
                rows = waiting[name].values[: len(own), -width:]
                own[: len(rows)] = rows
        return found

    def _ahead(self, names: Sequence[Hashable], state: Arrays, waiting: dict[Hashable, Rows]) -> Steps:
        pipeline, rows = self._pipeline, self._future(names, waiting)
        if pipeline.future and np.isnan(rows).any():
            i, step, column = np.argwhere(np.isnan(rows))[0]
            raise InputError(
                f"Future column '{pipeline.future[column]}' has no value for "
                f"{self._axis.label(state[NEXT][i] + step * self._axis.step)} "
                f"in series '{names[i]}', which is within the horizon of {counted(pipeline.horizon, 'step')}. "
                "Send a row for that time with an empty target, first or with this one."
            )
        return self._steps(state, np.empty((len(names), 0, len(pipeline.targets))), rows, pipeline.future, names)

    def _forecast(self, names: Sequence[Hashable], state: Arrays, waiting: dict[Hashable, Rows]) -> _Forecasts:
        values, fallbacks = self._stepping.forecast(state, self._ahead(names, state, waiting))
        warn_of_fallbacks(fallbacks, names)
        return dict(zip(names, zip(state[NEXT] - self._axis.step, values, strict=True), strict=True))

    def _forecasts(self, names: Sequence[Hashable]) -> _Forecasts:
        """The origin and forecast of each of these series that can have one."""
        if not names:
            return {}
        lacking, found = np.isnan(self._future(names, self._waiting)).any(axis=(1, 2)), _Forecasts()
        names = [name for name, lacks in zip(names, lacking, strict=True) if name in self._slots.rows and not lacks]
        for at in range(0, len(names), _SERIES_AT_ONCE):
            found |= self._forecast(some := names[at : at + _SERIES_AT_ONCE], self._slots.get(some), self._waiting)
        return found

    def _lagging(self, names: Sequence[Hashable]) -> dict[Hashable, int]:
        """Among summed events: for each of these series that has had none lately, for how many steps."""
        if self._pipeline.schema.aggregate != "sum" or not names:
            return {}
        steps = (self._slots.get(None, NEXT)[NEXT].max() - self._slots.get(names, NEXT)[NEXT]) // self._axis.step
        return {name: count for name, count in zip(names, steps.tolist(), strict=True) if count}

    def _caught_up(self, lagging: dict[Hashable, int]) -> _Forecasts:
        """Their forecasts after so many steps of 0. The state stays, since their rows may still come."""
        moves, waiting, found = {}, {}, _Forecasts()
        for name, count in lagging.items():
            (due,), (static,) = self._slots.get([name], NEXT, STATIC).values()
            rows = np.full((count, len(self._arrivals.columns)), np.nan)
            rows[:, : len(self._pipeline.targets)] = 0
            rows = merged(self._waiting[name].values, rows, 0) if name in self._waiting else rows
            waiting[name] = Rows(due + count * self._axis.step, rows[count:], static)
            if not np.isnan(self._future([name], waiting)).any():
                moves[name] = Rows(due, rows[:count], static)
        for names, state in self._advanced(moves):
            found |= self._forecast(names, state, waiting)
        return found

    def _table(self, found: _Forecasts) -> pd.DataFrame:
        names, pipeline = sorted(found, key=lambda name: (isinstance(name, str), name)), self._pipeline
        origins, values = np.array([found[name][0] for name in names], np.int64), [found[name][1] for name in names]
        shape = -1, len(pipeline.targets), pipeline.horizon, len(pipeline.columns)
        return self._tables.table(names, origins, np.array(values).reshape(shape))
