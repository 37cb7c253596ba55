"""`SequenceStream`: keeps each series' state, and predicts as new steps arrive."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from recurra.data.grid import LONGEST_GAP_TO_A_STRAY
from recurra.data.long_table import Sequences, TableColumns, as_clock
from recurra.errors import InputError, counted, suggestion
from recurra.io.files import to_backend
from recurra.io.table import Table
from recurra.sequences.cases import Cases, as_case
from recurra.sequences.familiarity import warn_of_channels
from recurra.sequences.recall import STEPS_IN_CALL, LatestWindow, WholeHistory
from recurra.sequences.responses import Responses
from recurra.sequences.tables import prediction_table
from recurra.store import storage
from recurra.store.slots import Slots, one_at_a_time, restore_state, save_state

Span = tuple[float, float]  # the times of a chunk's first and last step

_STRAY = pd.Timedelta(days=182)  # a row that skips this far ahead more likely has the wrong year
_FEW_STEPS = 3  # may always be skipped, even where that is over half a year
_MANY = list | range | np.ndarray


class SequenceStream:
    """A model's state for any number of series. A step's time and memory do not grow with their history.

    A call that raises leaves the state as it was. A model's `stream` method makes one.

    Args:
        columns: How the model reads a long table, if it was fitted on one.
        identity: Gives what tells the model from any other.
        resume: A file from `save`.
        history: Cases to read first.
    """

    def __init__(
        self,
        recall: WholeHistory | LatestWindow,
        columns: TableColumns | None,
        identity: Callable[[], str],
        resume: storage.File | None,
        history: Cases | None,
    ) -> None:
        self._recall, self._predictor, self._per_step = recall, recall.predictor, recall.predictor.per_step
        self._columns, self._identity = columns, identity
        blank = recall.blank()
        # "clock" is the time of a series' latest step, and "timed" whether it has ever been given a time.
        self._keys, self._slots = list(blank), Slots(blank | {"clock": np.zeros(()), "timed": np.zeros((), bool)})
        if resume is not None:
            restore_state(resume, identity(), self._restore)
        if history is not None and history.table is not None:
            self._take(history.table)
        elif history is not None:
            for i in range(len(history)):
                self.update(history[i], i)

    def _restore(self, contents: dict) -> None:
        saved, own = (np.shape(state.get("window", ())) for state in (contents["state"], self._slots.fresh(1)))
        if saved[1:] != own[1:]:
            raise InputError("it was saved with another window or stride. Give those of the stream that saved it.")
        self._slots.restore(contents)

    @property
    @one_at_a_time
    def series(self) -> list[Hashable]:
        """The series that have a state."""
        return list(self._slots.rows)

    @one_at_a_time
    def update(
        self, x: object, series: object = 0, *, time: int | None = None, proba: bool = False, level: float | None = None
    ) -> Any:
        """Take one step or a chunk, and return what `predict` would for the latest window, or for the whole history.

        For output="step" that is a prediction for each step given.

        Args:
            x: `(channels,)` or `(time, channels)`; likewise frames, or text. For a model that was fitted on
                a long table it may be rows of one, and the result is then a table.
            series: Any name; a new one adds a series. With a list of names, `x` has an entry for each.
            time: The number of the first step of `x`. Skipped steps are missing, and a late one is refused.
            proba: Return a classifier's probabilities.
            level: Return a regressor's prediction with the low and the high end of its interval of this percentage.
        """
        if not isinstance(x, np.ndarray) and _is_table(x):
            if self._columns is None:
                raise InputError("The model was fitted on arrays, so it has no names for columns. Give an array.")
            rows = Sequences.like(pd.DataFrame([x]) if isinstance(x, Mapping) else x, self._columns)
            return to_backend(self._take(rows), rows.backend)
        targets = self._predictor.targets
        if level is not None:
            if not isinstance(targets, Responses):
                raise InputError("level is for a regressor's intervals. For a classifier, use proba=True.")
            targets.require_level(level)  # a wrong level is refused before the state changes
        many, found = isinstance(series, _MANY), self._feed(x, series, time)

        def gathered(parts: Sequence[np.ndarray]) -> object:
            return parts[0][()] if not many else np.stack(parts) if len(set(map(np.shape, parts))) == 1 else list(parts)

        if level is not None and isinstance(targets, Responses):
            triples = ((targets.predictions(each), *targets.interval(each, level)) for each in found)
            return tuple(map(gathered, zip(*triples, strict=True)))
        return gathered([each[..., : targets.outputs] if proba else targets.predictions(each) for each in found])

    @one_at_a_time
    def update_columns(self, x: object, series: Hashable, time: int | None) -> dict[str, np.ndarray]:
        """`update` for one series, with the result as the columns of a table."""
        return self._predictor.targets.columns(np.atleast_2d(self._feed(x, series, time)[0]))

    def _feed(self, x: Any, series: object, time: int | None) -> list[np.ndarray]:
        """What the predictor gives for each series. A step that was given alone loses its axis of time."""
        many = isinstance(series, _MANY)
        names = (
            series.tolist()
            if isinstance(series, np.ndarray)
            else list(series)
            if isinstance(series, _MANY)
            else [series]
        )
        if many and (not names or len(set(names)) < len(names) or len(x) != len(names)):
            raise InputError(f"x must have one entry for each series, named once, but has {len(x)} for {len(names)}.")
        chunks, singles = zip(*map(self._chunk, x if many else [x]), strict=True)
        clocks = None if time is None else [(time, time + len(chunk) - 1) for chunk in chunks]
        found = self._advance(names, chunks, clocks, 1)
        return [each[0] if single and self._per_step else each for each, single in zip(found, singles, strict=True)]

    @one_at_a_time
    def known_as(self, series: str) -> Hashable:
        """The name that the stream has for a series that a file names in text."""
        return self._slots.known_as(series)

    @one_at_a_time
    def reset(self, series: Hashable | Sequence[Hashable] | np.ndarray = None) -> None:
        """Forget a series, a list of them, or all."""
        names = None if series is None else list(series) if isinstance(series, _MANY) else [series]
        for name in set(names or ()) - set(self._slots.rows):
            raise InputError(f"The stream has no series {name!r}.{suggestion(name, self._slots.rows)}")
        self._slots.drop(names)

    @one_at_a_time
    def save(self, file: storage.File) -> None:
        """Write the state, for `model.stream(resume=file)`. An earlier file stays whole until this one is."""
        save_state(file, self._identity(), self.contents())

    @one_at_a_time
    def contents(self) -> dict:
        """A copy of the state of all series, which is what `save` writes."""
        return self._slots.contents()

    @one_at_a_time
    def changes(self) -> dict:
        """The state of the series that have been given steps since the last call, for a journal."""
        return self._slots.contents(self._slots.changed())

    def _chunk(self, x: Any) -> tuple[np.ndarray, bool]:
        """Steps as the predictor takes them, and whether one was given alone."""
        encoding = self._predictor.encoding
        if encoding.vocabulary:
            if not isinstance(case := as_case(x, "x"), str | list) or not (codes := encoding.vocabulary.encode(case)):
                raise InputError("x must be text with at least one token, since the model was fitted on text.")
            return np.array(codes), False
        axes = np.ndim(np.asarray(x, object) if isinstance(x, list | tuple) else x)
        single = axes == 0 or (axes == len(encoding.shape) and (encoding.shape != (1,) or len(x) == 1))
        return encoding.checked(as_case((x[None] if type(x) is np.ndarray else [x]) if single else x, "x"), "x"), single

    def _take(self, rows: Sequences) -> pd.DataFrame:
        names = [self._slots.known_as(name) for name in rows.ids.tolist()]
        clocks = [tuple(as_clock(times)[[0, -1]]) for times in rows.times] if rows.columns.time else None
        step, longest = rows.columns.step, None
        if step and isinstance(rows.times[0], pd.DatetimeIndex):
            longest = max(_STRAY / pd.Timedelta(1, rows.times[0].unit) / step, _FEW_STEPS)
        found = self._advance(names, [self._chunk(case)[0] for case in rows], clocks, step, longest)
        return prediction_table(self._predictor.targets, rows, found, self._per_step)

    def _skipped(
        self, names: list[Hashable], clocks: Sequence[Span], step: float | None, longest: float | None
    ) -> list[int]:
        """How many steps each series has missed since its last. A late time is refused, and so is too long a gap."""
        known, gaps = self._slots.get(names, "count", "clock", "timed"), [0] * len(names)
        for i in np.flatnonzero(known["timed"]).tolist():
            if (passed := clocks[i][0] - known["clock"][i]) <= 0:
                raise InputError(
                    f"The row for series '{names[i]}' is late or repeated. Leave it out, or reset the series."
                )
            if step and not self._predictor.encoding.vocabulary:
                gaps[i] = max(0, min(round(passed / step), 2**40) - 1)
            if gaps[i] > min(longest or np.inf, max(LONGEST_GAP_TO_A_STRAY, known["count"][i] // 2)):
                raise InputError(
                    f"The row for series '{names[i]}' is {counted(gaps[i], 'step')} from its last. Correct "
                    "the time, or reset the series."
                )
        return gaps

    def _advance(
        self,
        names: list[Hashable],
        chunks: Sequence[np.ndarray],
        clocks: Sequence[Span] | None,
        step: float | None,
        longest: float | None = None,
    ) -> list[np.ndarray]:
        """What each series' chunk gives. Chunks of one length share a batch."""
        gaps = [0] * len(names) if clocks is None else self._skipped(names, clocks, step, longest)
        filled, by_length = list(chunks), dict[int, list[int]]()
        for i, gap in enumerate(gaps):
            if gap:
                filled[i] = np.concatenate([np.full((gap, *chunks[i].shape[1:]), np.nan), chunks[i]])
            by_length.setdefault(len(filled[i]), []).append(i)
        found, done, blames = dict[int, np.ndarray](), [], list[np.ndarray]()
        for length, alike in by_length.items():
            for at in range(0, len(alike), STEPS_IN_CALL):
                rows = alike[at : at + STEPS_IN_CALL]
                state = self._slots.get(these := [names[i] for i in rows])
                x, recalled = np.array([filled[i] for i in rows]), {key: state[key] for key in self._keys}
                outputs, recalled = self._recall.advance(x, recalled, blames)
                state = state | recalled
                for i, own in zip(rows, outputs, strict=True):
                    found[i] = own[gaps[i] :] if self._per_step else own
                if clocks is None:
                    state["clock"] = state["clock"] + length * ((self._columns and self._columns.step) or 1)
                else:
                    state["clock"], state["timed"] = np.array([clocks[i][1] for i in rows]), np.ones(len(rows), bool)
                done.append((these, state))
        warn_of_channels(blames, self._columns)
        if len(done) > 1:
            self._slots.add(names)  # so that new series keep the order in which they were named
        for these, state in done:
            self._slots.put(these, state)
        return [found[i] for i in range(len(names))]


def _is_table(x: object) -> bool:
    return isinstance(x, Mapping | Table) or isinstance(nw.from_native(x, pass_through=True), nw.DataFrame)
