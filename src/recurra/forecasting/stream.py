"""`Stream`: keeps each series' state, and forecasts as new rows arrive."""

import copy
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.calendar import Calendar
from recurra.errors import FallbackWarning, InputError, counted, listing, suggestion
from recurra.forecasting.arrivals import Arrivals, Arrived, Rows, merged
from recurra.forecasting.live import Steps
from recurra.forecasting.model import Model
from recurra.io.files import to_backend
from recurra.store import storage
from recurra.store.slots import Slots, read_state, save_state
from recurra.training.arrays import State

_POSITIONS_AT_ONCE = 2048
_Forecasts = dict[Any, tuple[int, np.ndarray]]  # by series, the origin and the values


class Stream:
    """A forecaster's state for any number of series. A step's time and memory do not grow with their history.

    A call that raises leaves the state as it was.
    """

    def __init__(self, model: Model, data: Any, resume: storage.File | None) -> None:
        self._model = model = copy.copy(model)  # a later fit must not reach it
        self._live = live = model.live()
        self._axis, self._arrivals = model.schema_.axis, Arrivals(model, live)
        self._calendar = Calendar(self._axis, live.cycles, live.holidays)
        self._slots = Slots(live.blank | {"next": np.int64(0), "static": np.zeros(len(live.static))})
        self._waiting: dict[Any, Rows] = {}  # the rows after each series' last target value
        if resume is not None:
            if data is not None:
                raise InputError("A stream starts from data or from a saved state. Give one of the two.")
            contents = read_state(resume, self._digest)
            with storage.restoring(resume):
                self._restore(contents)
        elif data is not None or model.data_ is not None:
            for _, block in model._matching(model.data_ if data is None else data).blocks():
                self._take(self._read(block), answer=False)
        elif model._recent is not None and model._recent.stream is not None:
            self._restore(model._recent.stream)

    @property
    def series(self) -> list[Any]:
        """The series that have a state, in the order of `step`: as they came, and sorted within a call."""
        return list(self._slots.rows)

    def update(self, rows: Any) -> Any:
        """Take new rows, and return what `predict` would on the longer history.

        Args:
            rows: A frame, a file, a `Panel`, or a dict for each row. Skipped times are missing steps. A row
                whose target is empty carries `future` values, which a later row for that time completes.
        """
        found = self._take(arrived := self._read(rows), answer=True)
        rest = [name for name in self._slots.rows if name not in found]
        return to_backend(self._table(found | self._forecasts(rest)), arrived.backend)

    def feed(self, rows: Any) -> Any:
        """Like `update`, but return only the series that `rows` name, and let one wait for its `future` values."""
        self._take(arrived := self._read(rows), answer=False)
        return to_backend(self._table(self._forecasts(list(arrived.series))), arrived.backend)

    def predict(self, series: Any = None) -> pd.DataFrame:
        """The forecast as things stand, for all series whose `future` values are known, or for those named."""
        names = self.series if series is None else self._named(series)
        if series is not None:
            self._ahead(names, self._slots.get(names), self._waiting)
        return self._table(self._forecasts(names))

    def step(self, values: Any, series: Any = None, future: Mapping[str, Any] | None = None) -> np.ndarray:
        """The fast way: advance by one step from plain values, with no times to read and no table to build.

        Args:
            values: The target's value or, by name, those of the targets and `past` columns. Each is one
                value, or one for each series.
            series: A name or a list of them; by default all, in the order of `series`.
            future: By name, a column's values over the horizon after this step, if they are not known yet.

        Returns:
            `(series, targets, horizon, forecast and bounds)`, in the order of a table's columns.
        """
        live, arrivals, chosen = self._live, self._arrivals, None if series is None else self._named(series)
        names, state = chosen or self.series, self._slots.get(chosen)
        if not names:
            raise InputError("The stream has no series yet. Start one with update, which takes times.")
        given = values if isinstance(values, Mapping) else {live.targets[0]: values}
        for name in (*live.targets, *live.past):
            if name not in given:
                raise InputError(f"step needs a value for '{name}', or NaN.{suggestion(name, given)}")
        rows, waiting = arrivals.plain(given, arrivals.columns, (len(names),))[:, None], {}
        if self._waiting or future:
            later = arrivals.plain(future or {}, live.future, (len(names), live.horizon if future else 0))
            for i, (name, own) in enumerate(zip(names, np.concatenate([rows, later], axis=1), strict=True)):
                own = merged(self._waiting[name].values, own, 0) if name in self._waiting else own
                rows[i] = own[:1]
                waiting[name] = Rows(state["next"][i] + self._axis.step, own[1:], state["static"][i])
        state = self._advance(state, rows, names)
        found = live.forecast(state, self._ahead(names, state, waiting))
        self._slots.put(chosen, state)
        self._keep_waiting(waiting)
        return found

    def reset(self, series: Any = None) -> None:
        """Forget a series, a list of them, or all. One starts afresh at its next row, whatever its time."""
        names = None if series is None else self._named(series, started=False)
        self._slots.drop(names)
        self._waiting = {name: rows for name, rows in self._waiting.items() if names is not None and name not in names}

    def save(self, file: storage.File) -> None:
        """Write the state, for `model.stream(resume=file)`. An earlier file stays whole until this one is."""
        save_state(file, self._digest, self.contents())

    def contents(self) -> dict[str, Any]:
        """The state, as a file holds it."""
        return self._slots.contents() | {"waiting": {name: tuple(rows) for name, rows in self._waiting.items()}}

    def _restore(self, contents: dict[str, Any]) -> None:
        self._slots.restore(contents)
        self._waiting = {name: Rows(*rows) for name, rows in contents["waiting"].items()}

    def overlapping(self, rows: Any) -> tuple[list[Any], list[Any]]:
        """The series in `rows`, and those of them that the stream has already followed past their first row."""
        arrived = self._read(rows).series
        known = zip(arrived.items(), *self._slots.get(list(arrived), "count", "next").values(), strict=True)
        return list(arrived), [
            name for (name, own), count, due in known if count and own.first < due - self._axis.step // 2
        ]

    @cached_property
    def _digest(self) -> str:
        return self._model.identity()

    def _named(self, series: Any, started: bool = True) -> list[Any]:
        names = list(series) if isinstance(series, list | tuple | np.ndarray) else [series]
        for name in names:
            if name not in self._slots.rows and (started or name not in self._waiting):
                raise InputError(f"The stream has no series {name!r}.{suggestion(name, self._slots.rows)}")
        if len(set(names)) < len(names) or not names:
            raise InputError("Name each series once, and at least one.")
        return names

    def _read(self, rows: Any) -> Arrived:
        arrived = self._arrivals.read(rows, self._slots.get(None, "next")["next"].max(initial=1))
        return arrived._replace(series={self._slots.known_as(name): own for name, own in arrived.series.items()})

    def _take(self, arrived: Arrived, answer: bool) -> _Forecasts:
        """Advance by new rows. If asked to `answer`, return the forecasts of the series that have moved."""
        moves, waiting = self._split(arrived)
        alike, done, found = defaultdict(list), [], _Forecasts()
        for name, rows in moves.items():
            alike[len(rows.values)].append(name)
        for steps, group in alike.items():
            for at in range(0, len(group), size := _POSITIONS_AT_ONCE // min(steps, 128)):
                names = group[at : at + size]
                firsts, values, static = map(np.array, zip(*(moves[name] for name in names), strict=True))
                state = self._slots.get(names) | {"next": firsts, "static": static}
                for first in range(0, steps, length := _POSITIONS_AT_ONCE // len(names)):
                    state = self._advance(state, values[:, first : first + length], names)
                done.append((names, {key: array.copy() for key, array in state.items()}))
                found |= self._forecast(names, state, waiting) if answer else {}
        self._slots.add(list(moves))
        for names, state in done:
            self._slots.put(names, state)
        self._keep_waiting(waiting)
        return found

    def _split(self, arrived: Arrived) -> tuple[dict[Any, Rows], dict[Any, Rows]]:
        """Each series' rows up to its last target value, and those after it."""
        known = self._slots.get(list(arrived.series), "count", "next", "static")
        moves, waiting, step = {}, {}, self._axis.step
        for (name, new), count, first, static in zip(arrived.series.items(), *known.values(), strict=True):
            none = Rows(first, new.values[:0], static) if count else new._replace(values=new.values[:0])
            where = f"In {arrived.source}, series '{name}'"
            first, values, static = self._arrivals.joined(self._waiting.get(name, none), new, count, where)
            seen = np.flatnonzero(~np.isnan(values[:, : len(self._live.targets)]).all(axis=1))
            start, end = (0 if count else seen[0], seen[-1] + 1) if len(seen) else (0, 0)
            last = np.flatnonzero(~np.isnan(values).all(axis=1)).max(initial=-1)
            waiting[name] = Rows(first + end * step, values[end : last + 1].copy(), static)
            if end:
                moves[name] = Rows(first + start * step, values[start:end], static)
        return moves, waiting

    def _keep_waiting(self, waiting: dict[Any, Rows]) -> None:
        for name, rows in waiting.items():
            self._waiting[name] = rows
            if not len(rows.values):
                del self._waiting[name]

    def _steps(self, state: State, rows: np.ndarray, columns: tuple[str, ...], names: Sequence[Any]) -> Steps:
        found = {name: rows[:, :, i] for i, name in enumerate(columns)}
        found |= {name: state["static"][:, i] for i, name in enumerate(self._live.static)}
        return Steps(found, self._calendar.from_each(state["next"], rows.shape[1]), names)

    def _advance(self, state: State, rows: np.ndarray, names: Sequence[Any]) -> State:
        logs = getattr(self._model, "transform", None) == "log"
        if logs and (negative := rows[..., : len(self._live.targets)] < 0).any():
            name = names[np.argwhere(negative)[0, 0]]
            raise InputError(f"transform='log' needs values of 0 or more, but series '{name}' has a negative one.")
        new = self._live.advance(state, self._steps(state, rows, self._arrivals.columns, names))
        new["next"] = state["next"] + rows.shape[1] * self._axis.step
        return new

    def _future(self, name: Any, waiting: dict[Any, Rows]) -> np.ndarray:
        """`(horizon, future columns)`, NaN where they are not known."""
        found = np.full((self._live.horizon, len(self._live.future)), np.nan)
        if name in waiting and self._live.future:
            rows = waiting[name].values[: len(found), -found.shape[1] :]
            found[: len(rows)] = rows
        return found

    def _ahead(self, names: Sequence[Any], state: State, waiting: dict[Any, Rows]) -> Steps:
        live = self._live
        if not (live.future or live.looks_ahead):
            return Steps({}, None)
        rows = np.empty((len(names), live.horizon, 0))
        if live.future:
            rows = np.stack([self._future(name, waiting) for name in names])
        if live.future and np.isnan(rows).any():
            i, step, column = np.argwhere(np.isnan(rows))[0]
            raise InputError(
                f"Future column '{live.future[column]}' has no value for "
                f"{self._axis.label(state['next'][i] + step * self._axis.step)} "
                f"in series '{names[i]}', which is within the horizon of {counted(live.horizon, 'step')}. "
                "Send a row for that time with an empty target, first or with this one."
            )
        return self._steps(state, rows, live.future, names)

    def _forecast(self, names: Sequence[Any], state: State, waiting: dict[Any, Rows]) -> _Forecasts:
        values = self._live.forecast(state, self._ahead(names, state, waiting))
        if short := [name for name, lacking in zip(names, self._live.falls_back(state), strict=True) if lacking]:
            message = (
                f"Used a naive forecast for {counted(len(short), 'series')} with too little history: {listing(short)}."
            )
            warnings.warn(message, FallbackWarning, stacklevel=4)
        return dict(zip(names, zip(state["next"] - self._axis.step, values, strict=True), strict=True))

    def _forecasts(self, names: Sequence[Any]) -> _Forecasts:
        """The origin and forecast of each of these series that can have one."""
        names = [
            name for name in names if name in self._slots.rows and not np.isnan(self._future(name, self._waiting)).any()
        ]
        groups = (names[at : at + _POSITIONS_AT_ONCE] for at in range(0, len(names), _POSITIONS_AT_ONCE))
        return {
            name: each
            for these in groups
            for name, each in self._forecast(these, self._slots.get(these), self._waiting).items()
        }

    def _table(self, found: _Forecasts) -> pd.DataFrame:
        names, live = sorted(found, key=lambda name: (isinstance(name, str), name)), self._live
        origins = np.array([found[name][0] for name in names], np.int64)
        values = np.array([found[name][1] for name in names]).reshape(
            -1, len(live.targets), live.horizon, len(live.quantiles)
        )
        return self._model.table_of(pd.Index(names), origins, values).drop(columns=["origin", "step"])
