"""`AnomalyStream`: scores rows as they arrive."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from recurra.errors import InputError
from recurra.forecasting.detection.arrays import holds_arrays, is_one_recording, recordings_of, require_only_values
from recurra.forecasting.detection.scorers import SCORED, OwnPastScorer
from recurra.forecasting.detection.tables import scores_table, step_scores
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.streaming.arrivals import Rows
from recurra.forecasting.streaming.stepping import NEXT, STATIC
from recurra.forecasting.streaming.stream import Names, Stream
from recurra.io.files import to_backend
from recurra.store import format2_anomalies, storage
from recurra.store.slots import Arrays, one_at_a_time, saved_state

_Chunks = dict[Hashable, list[tuple[int, np.ndarray]]]  # by series: each chunk's first unit of time, and its results


class AnomalyStream(Stream):
    """A stream that answers with the scores of the rows that it is given."""

    _answers_as_it_advances = True

    def __init__(self, pipeline: Pipeline, identity: Callable[[], str], threshold: float) -> None:
        super().__init__(pipeline, identity)
        self._threshold = threshold
        self._chunks: _Chunks | None = None  # what has been scored during a call

    @one_at_a_time
    def update(self, rows: object, *, revise: bool = False, repeats: bool = False, series: Hashable = 0) -> Any:
        """Take new rows, and return their table of scores. For a `(time, channels)` array, return each step's score.

        Args:
            rows: A frame, a file, a `Panel`, a dict for each row, or an array. Skipped times are missing steps.
            revise, repeats: As for a forecaster's stream. The steps after a revised one are scored again too.
            series: The series that an array continues or starts.
        """
        if holds_arrays(rows):
            return self._update_from_array(rows, series)
        arrived = self._read(rows, revise, repeats)
        chunks = self._collected(lambda: self._take(arrived, answer=False))
        names = sorted(chunks, key=lambda name: (isinstance(name, str), name))
        starts, parts = [], []
        for name in names:
            first = chunks[name][0][0]
            earlier = max(0, (arrived.series[name].first - first) // self._axis.step)  # a revision reruns these
            starts.append(first + earlier * self._axis.step)
            parts.append(np.concatenate([found for _, found in chunks[name]])[earlier:])
        found = np.concatenate([np.empty((0, len(self._pipeline.targets), 3)), *parts])
        sizes = np.array([len(part) for part in parts], np.int64)
        table = scores_table(self._pipeline.schema, names, np.array(starts, np.int64), sizes, found, self._threshold)
        return to_backend(table, arrived.backend)

    def feed(self, rows: object, *, revise: bool = False, repeats: bool = False) -> Any:
        """The same as `update`."""
        return self.update(rows, revise=revise, repeats=repeats)

    @one_at_a_time
    def step(  # type: ignore[override]
        self,
        values: ArrayLike | Mapping[str, ArrayLike],
        series: Names = None,
        future: Mapping[str, ArrayLike] | None = None,
    ) -> np.ndarray:
        """The fast way: take one step's plain values, covariates among them, and return `(series, targets)` scores."""
        names = self.series if series is None else self._named(series)
        if not names:
            raise InputError("The stream has no series yet. Start one with update.")
        state = self._slots.get(names)
        rows, waiting = self._plain_rows(values, future, names, state)
        state = self._stepping.advance(state, rows, names)
        scores = state.pop(SCORED)[:, 0, :, 1]
        self._slots.put(names, self._checkpoints.recorded(state, rows, names))
        self._states.settle(names, waiting)
        return scores

    @one_at_a_time
    def resume(self, file: storage.File) -> None:
        """Take on the state that `save` wrote. One of version 0.2 is started again from the values that it holds."""
        content = storage.read(file, "stream")
        if not format2_anomalies.is_anomaly_state(content) or not isinstance(self._pipeline.inner, OwnPastScorer):
            return super().resume(file)
        with saved_state(file, content["model"]) as entries:
            latest = format2_anomalies.latest_values(entries, len(self._arrivals.columns))
            moves = {
                name: Rows(due - len(values) * self._axis.step, values, np.zeros(0))
                for name, (due, values) in latest.items()
            }
            self._run(moves)

    def _update_from_array(self, x: object, name: Hashable) -> np.ndarray:
        require_only_values(self._pipeline.reads)
        if not is_one_recording(x):
            raise InputError("A stream takes one (time, channels) array at a time. Name its series with series=.")
        channels = len(self._pipeline.targets)
        if channels > 1 and np.ndim(x) == 1:  # type: ignore[arg-type]
            x = np.asarray(x)[None]  # one step
        (values,) = recordings_of(x, channels)
        state = self._slots.get([name], NEXT, STATIC)
        chunks = self._collected(lambda: self._run({name: Rows(state[NEXT][0], values, state[STATIC][0])}))
        return step_scores(np.concatenate([found for _, found in chunks[name]])[..., 2])

    def _run(self, moves: dict[Hashable, Rows]) -> None:
        """Advance by rows that need no placing in time."""
        self._slots.add(list(moves))
        for names, state in self._checkpoints.advanced(moves, self._slots.get, self._advance):
            self._slots.put(names, state)

    def _collected(self, advance: Callable[[], object]) -> _Chunks:
        self._chunks = chunks = _Chunks()
        try:
            advance()
        finally:
            self._chunks = None
        return chunks

    def _advance(self, state: Arrays, rows: np.ndarray, names: Sequence[Hashable]) -> Arrays:
        after = super()._advance(state, rows, names)
        found = np.concatenate([rows[..., : len(self._pipeline.targets), None], after.pop(SCORED)], axis=-1)
        if self._chunks is not None:
            for name, first, own in zip(names, state[NEXT].tolist(), found, strict=True):
                self._chunks.setdefault(name, []).append((first, own))
        return after
