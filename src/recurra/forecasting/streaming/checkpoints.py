"""`Checkpoints`: lets a stream go back a little, to take a corrected or a late value.

Beside its present state, each series keeps an earlier one and the rows since. To revise a value, the stream changes
it in those rows and runs them again from the checkpoint.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np

from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.predictors.runner import batches
from recurra.forecasting.streaming.arrivals import Rows
from recurra.forecasting.streaming.stepping import COUNT, NEXT, STATIC, Stepping
from recurra.store.slots import Arrays

REVISABLE = 100  # the latest steps of a series, which can be revised
_STRIDE = 50  # a checkpoint moves on by this many steps at once, which costs far less than each step by itself
_KEPT = REVISABLE + _STRIDE
# The latest rows, and how many of them came after the checkpoint.
ROWS, SINCE = "stream.rows", "stream.since"
_EARLIER = "checkpoint."  # before each key of the predictor's state

Advance = Callable[[Arrays, np.ndarray, Sequence[Hashable]], Arrays]


class Checkpoints:
    """Advances states that have a checkpoint. No method changes the state that it is given.

    Attributes:
        blank: The state of one series before its first step.
    """

    def __init__(self, pipeline: Pipeline, stepping: Stepping) -> None:
        self._pipeline = pipeline
        self._stepping = stepping
        self._step = pipeline.schema.axis.step
        self._columns = len(pipeline.targets) + len(pipeline.past) + len(pipeline.future)
        self.blank = self.started(stepping.blank)

    def started(self, state: Arrays) -> Arrays:
        """The state with a checkpoint where it stands."""
        earlier = {_EARLIER + key: state[key] for key in self._stepping.keys}
        rows = np.zeros((*state[COUNT].shape, _KEPT, self._columns))
        return state | earlier | {ROWS: rows, SINCE: np.zeros_like(state[COUNT])}

    def rewound(self, state: Arrays) -> Arrays:
        """The state as it stood at the checkpoint."""
        own = {key: state[_EARLIER + key] for key in self._stepping.keys}
        place = {COUNT: state[COUNT] - state[SINCE], NEXT: state[NEXT] - state[SINCE] * self._step}
        return self.started(own | place | {STATIC: state[STATIC]})

    def rows(self, state: Arrays) -> list[Rows]:
        """Each series' rows since its checkpoint."""
        return [
            Rows(due - since * self._step, rows[_KEPT - since :], static)
            for due, since, rows, static in zip(state[NEXT], state[SINCE], state[ROWS], state[STATIC], strict=True)
        ]

    def recorded(self, state: Arrays, rows: np.ndarray, names: Sequence[Hashable]) -> Arrays:
        """A state that has just been advanced by `rows`, with those added to the rows since its checkpoint."""
        joined = np.concatenate([state[ROWS], rows], axis=1)
        state = state | {ROWS: joined[:, -_KEPT:], SINCE: state[SINCE] + rows.shape[1]}
        while len(full := np.flatnonzero(state[SINCE] > _KEPT)):
            positions = joined.shape[1] - state[SINCE][full, None] + np.arange(_STRIDE)
            earlier = self.rewound({key: array[full] for key, array in state.items()})
            moved = self._run(earlier, joined[full[:, None], positions], [names[i] for i in full.tolist()])
            for key in self._stepping.keys:
                state[_EARLIER + key] = state[_EARLIER + key].copy()
                state[_EARLIER + key][full] = moved[key]
            state[SINCE][full] -= _STRIDE
        return state

    def advanced(
        self, moves: Mapping[Hashable, Rows], start: Callable[[list[Hashable]], Arrays], advance: Advance | None = None
    ) -> Iterator[tuple[list[Hashable], Arrays]]:
        """The states after each series' rows, for some series with equally many at a time.

        Args:
            start: Gives the states before those rows.
            advance: Is called in place of `Stepping.advance` for each of those rows, in order.
        """
        alike = defaultdict(list)
        for name, rows in moves.items():
            alike[len(rows.values)].append(name)
        for count, group in alike.items():
            for which, size in self._batches(len(group), count):
                names = [group[i] for i in which]
                firsts, values, static = map(np.array, zip(*(moves[name] for name in names), strict=True))
                state = start(names) | {NEXT: firsts, STATIC: static}
                older, latest = values[:, :-REVISABLE], values[:, -REVISABLE:]
                if older.size:
                    state = self.started(self._in_chunks(state, older, names, size, advance))
                state = self.recorded(self._in_chunks(state, latest, names, size, advance), latest, names)
                # After many steps the arrays are views of whole chunks, which must not be kept.
                yield names, {key: state[key] if count == 1 else state[key].copy() for key in self.blank}

    def _run(self, state: Arrays, rows: np.ndarray, names: list[Hashable]) -> Arrays:
        """The predictor's own state after a few rows, for any number of series."""
        found = {key: np.empty_like(state[key]) for key in self._stepping.keys}
        for which, size in self._batches(len(names), rows.shape[1]):
            some = {key: state[key][which] for key in self._stepping.blank}
            some = self._in_chunks(some, rows[which], [names[i] for i in which], size)
            for key, array in found.items():
                array[which] = some[key]
        return found

    def _batches(self, series: int, steps: int) -> Iterator[tuple[np.ndarray, int]]:
        if steps <= 1:  # sizing takes longer than a step
            return iter([(np.arange(series), 1)])
        return batches(self._pipeline.predictor, np.full(series, steps), len(self._pipeline.targets))

    def _in_chunks(
        self, state: Arrays, rows: np.ndarray, names: list[Hashable], size: int, advance: Advance | None = None
    ) -> Arrays:
        for first in range(0, rows.shape[1], size):
            state = (advance or self._stepping.advance)(state, rows[:, first : first + size], names)
        return state
