"""`Stream`: keeps each series' state, and forecasts as new rows arrive."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import IO, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from recurra.data.panel import Panel
from recurra.errors import DataWarning, InputError, suggestion
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.streaming.arrivals import Arrivals, Arrived, Rows, stacked
from recurra.forecasting.streaming.checkpoints import REVISABLE, Checkpoints
from recurra.forecasting.streaming.forecasts import StreamForecasts
from recurra.forecasting.streaming.placing import Placing, merged
from recurra.forecasting.streaming.states import SeriesStates
from recurra.forecasting.streaming.stepping import COUNT, NEXT, STATIC, Stepping
from recurra.io.files import to_backend
from recurra.store import storage
from recurra.store.slots import Arrays, one_at_a_time, save_state, saved_state

Names = Hashable | Sequence[Hashable] | np.ndarray


class Stream:
    """A forecaster's state for any number of series. A step's time and memory do not grow with their history.

    A call that is refused leaves the state as it was. Threads may share a stream, and then take turns.

    Args:
        identity: Gives that of the model, which a saved state is marked with.
    """

    # Whether the answer is made in `_advance`. Then no row is left unread, and repeated ones pass there again.
    _answers_as_it_advances = False

    def __init__(self, pipeline: Pipeline, identity: Callable[[], str]) -> None:
        self._pipeline = pipeline
        self._identity = identity
        self._axis = pipeline.schema.axis
        self._arrivals = Arrivals(pipeline)
        self._placing = Placing(pipeline)
        self._stepping = Stepping(pipeline, self._arrivals.maker)
        self._checkpoints = Checkpoints(pipeline, self._stepping)
        self._states = SeriesStates(self._checkpoints, self._stepping.blank, self._axis.step)
        self._slots = self._states.slots
        self._forecasts = StreamForecasts(pipeline, self._stepping, self._checkpoints, self._states)

    @property
    @one_at_a_time
    def series(self) -> list[Hashable]:
        """The series that have a state, in the order of `step`: as they came, and sorted within a call."""
        return list(self._slots.rows)

    @one_at_a_time
    def update(self, rows: object, *, revise: bool = False, repeats: bool = False) -> Any:
        """Take new rows, and return what `predict` would on the longer history.

        Args:
            rows: A frame, a file, a `Panel`, or a dict for each row. Skipped times are missing steps. A row
                whose target is empty carries `future` values, which a later row for that time completes.
            revise: Whether rows may correct or fill in the last 100 steps of a series.
            repeats: Whether a row that only repeats one of those steps is passed over, and not refused.
        """
        arrived = self._read(rows, revise, repeats)
        self._take(arrived, answer=True)
        return to_backend(self._forecasts.table(self._forecasts.current(self.series)), arrived.backend)

    @one_at_a_time
    def feed(self, rows: object, *, revise: bool = False, repeats: bool = False) -> Any:
        """Like `update`, but forecast only the series in `rows`, and skip any whose `future` values are unknown."""
        arrived = self._read(rows, revise, repeats)
        self._take(arrived, answer=False)
        return to_backend(self._forecasts.table(self._forecasts.possible(list(arrived.series))), arrived.backend)

    @one_at_a_time
    def predict(self, series: Names = None) -> pd.DataFrame:
        """The forecast as things stand, for all series whose `future` values are known, or for those named."""
        names = self.series if series is None else self._named(series)
        if series is not None:
            self._forecasts.ahead(names, self._slots.get(names, NEXT)[NEXT], self._states.waiting)
        return self._forecasts.table(self._forecasts.current(names))

    @one_at_a_time
    def step(
        self,
        values: ArrayLike | Mapping[str, ArrayLike],
        series: Names = None,
        future: Mapping[str, ArrayLike] | None = None,
        *,
        forecast: bool = True,
    ) -> Any:
        """The fast way: advance by one step from plain values, with no times to read and no table to build.

        Args:
            values: The target's value or, by name, those of the targets and `past` columns. Each is one
                value, or one for each series.
            series: A name or a list of them; by default all, in the order of `series`.
            future: By name, a column's values over the horizon after this step, if they are not known yet.
            forecast: False only takes the values, which is far faster. `predict` or a later step gives the forecast.

        Returns:
            `(series, targets, horizon, forecast and bounds)`, in the order of a table's columns; or None.
        """
        chosen = None if series is None else self._named(series)
        names = chosen or self.series
        if not names:
            raise InputError("The stream has no series yet. Start one with update, which takes times.")
        state = self._slots.get(chosen, NEXT, STATIC)
        rows, waiting = self._plain_rows(values, future, names, state)
        self._stepping.check(rows, names)
        ahead = self._forecasts.ahead(names, state[NEXT] + self._axis.step, waiting) if forecast else None
        self._states.append(names, self._slots.positions(chosen), rows)
        self._states.settle(names, waiting)
        if ahead is None:
            return None
        return self._stepping.forecast(self._states.current(chosen, *self._stepping.blank), ahead, names)[0][..., :-1]

    @one_at_a_time
    def reset(self, series: Names = None) -> None:
        """Forget a series, a list of them, or all. One starts afresh at its next row, whatever its time."""
        self._states.forget(None if series is None else self._named(series, started=False))

    @one_at_a_time
    def save(self, file: storage.File | IO[bytes]) -> None:
        """Write the state, for `model.stream(resume=file)`. An earlier file stays whole until this one is."""
        save_state(file, self._identity(), self.contents())

    @one_at_a_time
    def resume(self, file: storage.File) -> None:
        """Take on the state that `save` wrote."""
        with saved_state(file, self._identity()) as entries:
            self._states.replay(entries)

    @one_at_a_time
    def changes(self) -> dict:
        """What has changed since the last call, for a journal."""
        return self._states.changes()

    @one_at_a_time
    def contents(self, series: Sequence[Hashable] | None = None, *, revisable: bool = True) -> dict:
        """The state of these series, or of all, as a file holds it. It is half the size if it is not `revisable`."""
        return self._states.contents(series, revisable)

    @one_at_a_time
    def restore(self, contents: dict) -> None:
        """Take on some `contents`. Series that they do not hold stay as they are."""
        self._states.restore(contents)

    @one_at_a_time
    def read_history(self, panel: Panel) -> None:
        """Take the series of a panel, which may be mapped, without forecasting."""
        for _, block in panel.blocks():
            self._move(self._read(block), answer=False, undoable=False)

    @one_at_a_time
    def overlapping(self, rows: object) -> tuple[list[Hashable], list[Hashable]]:
        """The series in `rows`, and those of them that are replayed from their first step or earlier."""
        arrived, step = self._read(rows).series, self._axis.step
        counts, dues = self._slots.get(list(arrived), COUNT, NEXT).values()
        firsts = np.array([own.first for own in arrived.values()])
        again = (counts > 0) & (firsts <= dues - counts * step + step // 2)
        return list(arrived), [name for name, replayed in zip(arrived, again, strict=True) if replayed]

    def known_as(self, series: str) -> Hashable:
        """The name that the stream has for a series that a request names in text."""
        return self._slots.known_as(series)

    def _named(self, series: Names, started: bool = True) -> list[Hashable]:
        names = list(series) if isinstance(series, list | tuple | np.ndarray) else [series]
        for name in names:
            if name not in self._slots.rows and (started or name not in self._states.waiting):
                raise InputError(f"The stream has no series {name!r}.{suggestion(name, self._slots.rows)}")
        if len(set(names)) < len(names) or not names:
            raise InputError("Name each series once, and at least one.")
        return names

    def _plain_rows(
        self,
        values: ArrayLike | Mapping[str, ArrayLike],
        future: Mapping[str, ArrayLike] | None,
        names: list[Hashable],
        state: Arrays,
    ) -> tuple[np.ndarray, dict[Hashable, Rows]]:
        """The arguments of `step` as one row for each series, and the rows that will then wait."""
        pipeline, arrivals = self._pipeline, self._arrivals
        given = values if isinstance(values, Mapping) else {pipeline.targets[0]: values}
        for name in (*pipeline.targets, *pipeline.past):
            if name not in given:
                raise InputError(f"step needs a value for '{name}', or NaN.{suggestion(name, given)}")
        rows = arrivals.plain(given, arrivals.columns, (len(names),))[:, None]
        waiting = {}
        if future or not self._states.waiting.keys().isdisjoint(names):
            later = arrivals.plain(future or {}, pipeline.future, (len(names), pipeline.horizon if future else 0))
            joined = np.concatenate([rows, later], axis=1)
            for i, name in enumerate(names):
                if name in self._states.waiting:
                    own = merged(self._states.waiting[name].values, joined[i], 0)
                    rows[i] = own[:1]
                elif future:
                    own = joined[i]
                else:
                    continue
                waiting[name] = Rows(state[NEXT][i] + self._axis.step, own[1:], state[STATIC][i])
        return rows, waiting

    def _read(self, rows: object, revise: bool = False, repeats: bool = False) -> Arrived:
        arrived = self._arrivals.next_rows(rows, self._states.due)
        if arrived is None:
            arrived = self._arrivals.read(rows, self._slots.get(None, NEXT)[NEXT].max(initial=1), revise, repeats)
            arrived = arrived._replace(
                series={self._slots.known_as(name): own for name, own in arrived.series.items()},
                absent={self._slots.known_as(name): own for name, own in arrived.absent.items()},
            )
        return arrived._replace(revise=revise, repeats=repeats)

    def _take(self, arrived: Arrived, answer: bool) -> None:
        """Like `_move`, but first undo the jumps that the rows show to be mistyped, and make their revisions."""
        unconfirmed = {
            name: self._states.unconfirmed[name] for name in self._states.unconfirmed.keys() & arrived.series.keys()
        }
        mistyped = {
            name: (jump.landed, self._slots.value(name, NEXT) - self._axis.step)
            for name, (jump, before) in unconfirmed.items()
            if self._placing.undoes(arrived, name, jump, before["state"])
        }
        going_back = list(dict.fromkeys([*mistyped, *self._behind(arrived)]))
        if not going_back:
            self._move(arrived, answer, undoable=True)
            return
        kept = self.contents(going_back)
        try:
            for name in mistyped:
                self.restore(unconfirmed[name][1])
            self._move(self._revise(arrived), answer, undoable=True)
        except BaseException:
            self.restore(kept)
            raise
        for name, units in mistyped.items():
            first, last = map(self._axis.label, units)
            rows = f"row of series '{name}' for {first}"
            if last != first:
                rows = f"rows of series '{name}' from {first} to {last}"
            warnings.warn(f"Dropped the {rows} as mistyped: the next row goes on from before.", DataWarning, 4)

    def _behind(self, arrived: Arrived) -> list[Hashable]:
        """The series whose rows begin before they are due, if such rows are welcome."""
        if not (arrived.revise or arrived.repeats):
            return []
        counts, dues = self._slots.get(list(arrived.series), COUNT, NEXT).values()
        firsts = np.array([rows.first for rows in arrived.series.values()])
        behind = (counts > 0) & (firsts < dues - self._axis.step // 2)
        return [name for name, late in zip(arrived.series, behind, strict=True) if late]

    def _revise(self, arrived: Arrived) -> Arrived:
        """Take the rows for steps that have gone by, and return the others."""
        names = self._behind(arrived)
        latest = dict(zip(names, self._states.latest_rows(names), strict=True))
        revised, rest = self._placing.revisions(arrived, latest, self._slots.get(names, COUNT)[COUNT])
        again = latest | revised if self._answers_as_it_advances else revised
        for some, state in self._checkpoints.advanced(again, self._states.rewound, self._advance):
            self._states.replace(some, state)
        for name in revised.keys() & self._states.unconfirmed.keys():
            jump, _ = self._states.unconfirmed[name]
            if arrived.series[name].first < jump.landed:  # to undo it would lose the revision
                self._states.accept(name)
        return rest

    def _move(self, arrived: Arrived, answer: bool, undoable: bool) -> None:
        """Take new rows.

        Args:
            answer: Whether to refuse them unless the series that move can then be forecast.
            undoable: Whether to remember the state before a jump in time, in case that is mistyped.
        """
        if not arrived.series:
            return
        states = self._states
        before = self._slots.get(list(arrived.series), COUNT, NEXT, STATIC)
        moves, waiting, jumps = self._placing.place(arrived, before, states.waiting, states.now())
        for names, firsts, rows, _ in stacked(moves):
            self._stepping.check(rows, names)
            if answer:
                self._forecasts.ahead(names, firsts + rows.shape[1] * self._axis.step, waiting)
        most_unread = -1 if self._answers_as_it_advances else REVISABLE
        read_now = {name: rows for name, rows in moves.items() if len(rows.values) > most_unread}
        done = list(self._checkpoints.advanced(read_now, states.current, self._advance))
        remembered = []
        for name, (jump, earlier, later) in jumps.items() if undoable else ():
            _, state = next(self._checkpoints.advanced({name: earlier}, states.current))
            remembered.append((name, jump, state, later))
        self._slots.add(list(moves))
        for names, state in done:
            self._slots.put(names, state)
        states.extend({name: rows for name, rows in moves.items() if name not in read_now})
        states.settle(moves, waiting)
        for each in remembered:
            states.remember_jump(*each)

    def _advance(self, state: Arrays, rows: np.ndarray, names: Sequence[Hashable]) -> Arrays:
        """The state after some rows. See `_answers_as_it_advances`."""
        return self._stepping.advance(state, rows, names)
