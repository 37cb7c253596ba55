"""`SequenceStream`: keeps each series' state, and predicts as new steps arrive."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np
import pandas as pd

from recurra.data.grid import LONGEST_GAP_TO_A_STRAY
from recurra.data.long_table import Sequences, as_clock
from recurra.errors import InputError, counted, suggestion
from recurra.io.files import to_backend
from recurra.io.table import Table
from recurra.sequences.cases import as_case, require_shape
from recurra.sequences.live import LiveSequence
from recurra.store import storage
from recurra.store.slots import Slots, read_state, save_state
from recurra.training.arrays import State

if TYPE_CHECKING:
    from recurra.sequences.estimators import SequenceModel

_POSITIONS_AT_ONCE = 1024


class SequenceStream:
    """A causal model's state for any number of series. A step's time and memory do not grow with their history.

    A call that raises leaves the state as it was.
    """

    def __init__(self, model: "SequenceModel", X: Any, resume: storage.File | None) -> None:
        if not model.members_.first.backbone.resumable:
            reason = (
                "A bidirectional network needs the end of a sequence first"
                if getattr(model.network, "bidirectional", False)
                else "Your own module has no state that can be carried"
            )
            raise InputError(f"{reason}, so it cannot stream. Fit a one-way Recurrent or a WaveNet, or use predict.")
        self._model, self._live = copy.copy(model), LiveSequence(model)
        self._slots = Slots(self._live.blank | {"clock": np.float64(0), "timed": np.False_})
        if resume is not None:
            contents = read_state(resume, self._digest)
            with storage.restoring(resume):
                self._slots.restore(contents)
        if X is not None and (cases := model._cases(X)).table is not None:
            self._take(cases.table)
        elif X is not None:
            for i in range(len(cases)):
                self.update(cases[i], i)

    @property
    def series(self) -> list[Any]:
        """The series that have a state."""
        return list(self._slots.rows)

    def update(self, x: Any, series: Any = 0, *, time: int | None = None, proba: bool = False) -> Any:
        """Take one step or a chunk, and return what `predict` would for the whole history.

        For output="step" that is a prediction for each step given.

        Args:
            x: `(channels,)` or `(time, channels)`; likewise frames, or text. For a model that was fitted on
                a long table it may be rows of one, and the result is then a table.
            series: Any name; a new one adds a series. With a list of names, `x` has an entry for each.
            time: The number of the first step of `x`. Skipped steps are missing, and a late one is refused.
            proba: Return a classifier's probabilities.
        """
        if isinstance(x, Mapping | Table) or isinstance(nw.from_native(x, pass_through=True), nw.DataFrame):
            if self._model.columns_ is None:
                raise InputError("The model was fitted on arrays, so it has no names for columns. Give an array.")
            rows = Sequences.like(pd.DataFrame([x]) if isinstance(x, Mapping) else x, self._model.columns_)
            return to_backend(self._take(rows), rows.backend)
        many = isinstance(series, list | range | np.ndarray)
        names = np.asarray(series).tolist() if isinstance(series, np.ndarray) else list(series) if many else [series]
        if many and (not names or len(set(names)) < len(names) or len(x) != len(names)):
            raise InputError(f"x must have one entry for each series, named once, but has {len(x)} for {len(names)}.")
        chunks, singles = zip(*map(self._chunk, x if many else [x]), strict=True)
        clocks = None if time is None else [time + np.array([0, len(chunk) - 1]) for chunk in chunks]
        found = self._advance(names, chunks, clocks, 1)
        found = [
            each[0] if single and self._model.output == "step" else each
            for each, single in zip(found, singles, strict=True)
        ]
        found = found if proba else [self._model.targets_.predictions(each)[()] for each in found]
        return found[0] if not many else np.stack(found) if len({np.shape(each) for each in found}) == 1 else found

    def known_as(self, series: str) -> Any:
        """The name that the stream has for a series that a file names in text."""
        return self._slots.known_as(series)

    def reset(self, series: Any = None) -> None:
        """Forget a series, a list of them, or all."""
        names = None if series is None else list(series) if isinstance(series, list | range | np.ndarray) else [series]
        for name in set(names or ()) - set(self._slots.rows):
            raise InputError(f"The stream has no series {name!r}.{suggestion(name, self._slots.rows)}")
        self._slots.drop(names)

    def save(self, file: storage.File) -> None:
        """Write the state, for `model.stream(resume=file)`. An earlier file stays whole until this one is."""
        save_state(file, self._digest, self._slots.contents())

    @cached_property
    def _digest(self) -> str:
        return self._model.identity()

    def _chunk(self, x: Any) -> tuple[np.ndarray, bool]:
        """Steps as `LiveSequence` takes them, and whether one was given alone."""
        encoding = self._live.encoding
        if encoding.vocabulary:
            if not isinstance(case := as_case(x, "x"), str | list) or not (codes := encoding.vocabulary.encode(case)):
                raise InputError("x must be text with at least one token, since the model was fitted on text.")
            return np.array(codes), False
        axes = np.ndim(np.asarray(x, object) if isinstance(x, list | tuple) else x)
        single = axes == 0 or (axes == len(encoding.shape) and (encoding.shape != (1,) or len(x) == 1))
        case = as_case([x] if single else x, "x")
        if not isinstance(case, np.ndarray):
            raise InputError(f"x is text, but the model was fitted on {encoding.kind}.")
        require_shape(case, "x", encoding.shape, "the training data")
        return case, single

    def _take(self, rows: Sequences) -> pd.DataFrame:
        names = [self._slots.known_as(name) for name in rows.ids.tolist()]
        clocks = [as_clock(times)[[0, -1]] for times in rows.times] if rows.columns.time else None
        return self._model.table_of(
            rows, self._advance(names, [self._chunk(case)[0] for case in rows], clocks, rows.columns.step)
        )

    def _advance(
        self, names: list[Any], chunks: Sequence[np.ndarray], clocks: Any, step: float | None
    ) -> list[np.ndarray]:
        """What each series' chunk gives. `clocks` has the times of each one's first and last step."""
        known, gaps = self._slots.get(names, "count", "clock", "timed"), np.zeros(len(names), int)
        for i in np.flatnonzero(known["timed"]) if clocks is not None else ():
            if (passed := clocks[i][0] - known["clock"][i]) <= 0:
                raise InputError(
                    f"The row for series '{names[i]}' is late or repeated. Leave it out, or reset the series."
                )
            gaps[i] = max(0, min(round(passed / step), 2**40) - 1) if step and not self._live.encoding.vocabulary else 0
            if gaps[i] > max(LONGEST_GAP_TO_A_STRAY, known["count"][i] // 2):
                raise InputError(
                    f"The row for series '{names[i]}' is {counted(gaps[i], 'step')} from its last. Correct "
                    "the time, or reset the series."
                )
        sizes, found, done = gaps + [len(chunk) for chunk in chunks], dict[int, np.ndarray](), []
        for size in np.unique(sizes):
            alike = np.flatnonzero(sizes == size)
            for rows in np.split(alike, range(_POSITIONS_AT_ONCE, len(alike), _POSITIONS_AT_ONCE)):
                these = [names[i] for i in rows]
                x = np.stack(
                    [
                        np.r_[np.full((gaps[i], *chunks[i].shape[1:]), np.nan), chunks[i]] if gaps[i] else chunks[i]
                        for i in rows
                    ]
                )
                outputs, state = self._run(self._slots.get(these), x)
                found |= {
                    i: each[gaps[i] :] if self._model.output == "step" else each
                    for i, each in zip(rows, outputs, strict=True)
                }
                if clocks is None:
                    state["clock"] = state["clock"] + size * ((self._model.columns_ and self._model.columns_.step) or 1)
                else:
                    state["clock"], state["timed"] = [clocks[i][1] for i in rows], True
                done.append((these, state))
        self._slots.add(names)
        for these, state in done:
            self._slots.put(these, state)
        return [found[i] for i in range(len(names))]

    def _run(self, state: State, x: np.ndarray) -> tuple[np.ndarray, State]:
        parts, size = [], _POSITIONS_AT_ONCE // len(x)
        for at in range(0, x.shape[1], size):
            outputs, state = self._live.advance(state, x[:, at : at + size])
            parts.append(outputs)
        return np.concatenate(parts, axis=1) if self._model.output == "step" else parts[-1], state
