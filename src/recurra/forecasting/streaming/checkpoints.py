"""`Checkpoints`: lets a stream put off work on new rows, and go back a little to take a corrected or a late value.

Beside its present state, each series keeps an earlier one and the rows since. A new row only joins those rows, and the
present state reads it once that state is asked for. To revise a value, the stream changes it in the rows and runs them
again from the checkpoint.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np

from recurra.data.clock import ranges
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.predictors.runner import batches
from recurra.forecasting.streaming.arrivals import Rows, stacked
from recurra.forecasting.streaming.stepping import COUNT, NEXT, STATIC, Stepping
from recurra.store.slots import Arrays

REVISABLE = 100  # the latest steps of a series, which can be revised
_STRIDE = 50  # a checkpoint moves on by this many steps at once, which costs far less than each step by itself
_KEPT = REVISABLE + _STRIDE
# The latest rows, with step n at position n % _KEPT; how many came after the checkpoint; and after the present state.
ROWS, SINCE, UNREAD = "stream.rows", "stream.since", "stream.unread"
_EARLIER = "checkpoint."  # before each key of the predictor's state

Advance = Callable[[Arrays, np.ndarray, Sequence[Hashable]], Arrays]


class Checkpoints:
    """Advances states that have a checkpoint.

    The methods that take `at` work in place on the series at those positions, which have the given `names`.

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
        earlier = {_EARLIER + key: state[key].copy() for key in self._stepping.keys}
        rows = np.zeros((*state[COUNT].shape, _KEPT, self._columns))
        return state | earlier | {ROWS: rows, SINCE: np.zeros_like(state[COUNT]), UNREAD: np.zeros_like(state[COUNT])}

    def rewound(self, state: Arrays) -> Arrays:
        """The state as it stood at the checkpoint."""
        own = {key: state[_EARLIER + key] for key in self._stepping.keys}
        place = {COUNT: state[COUNT] - state[SINCE], NEXT: state[NEXT] - state[SINCE] * self._step}
        return self.started(own | place | {STATIC: state[STATIC]})

    def latest(self, state: Arrays, at: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """So many of each series' latest rows, with the series end to end."""
        return state[ROWS][at.repeat(counts), ranges(state[COUNT][at] - counts, counts) % _KEPT]

    def append(self, state: Arrays, at: np.ndarray, rows: np.ndarray, names: Sequence[Hashable]) -> None:
        """Take up to `REVISABLE` further rows of each series, and leave them for `catch_up` to read."""
        count = rows.shape[1]
        # The slow part comes first and changes no forecast, so that an interrupt in it loses nothing.
        while full := np.flatnonzero(state[SINCE][at] + count > _KEPT).tolist():
            for some, after in self._rerun(state, _EARLIER, at[full], [names[i] for i in full], _STRIDE):
                for key in self._stepping.keys:
                    state[_EARLIER + key][some] = after[key]
                state[SINCE][some] -= _STRIDE
        state[ROWS][at[:, None], (state[COUNT][at, None] + np.arange(count)) % _KEPT] = rows
        state[NEXT][at] += count * self._step
        for key in (COUNT, SINCE, UNREAD):
            state[key][at] += count

    def catch_up(self, state: Arrays, at: np.ndarray, names: Sequence[Hashable]) -> None:
        """Let the present states read the rows that were appended."""
        unread, since = state[UNREAD][at], state[SINCE][at]
        overtaken = unread > since  # the checkpoint has moved past the present state, and is the nearer start
        for source, counts in (("", unread * ~overtaken), (_EARLIER, since * overtaken)):
            for count in set(counts.tolist()) - {0}:
                which = np.flatnonzero(counts == count).tolist()
                for some, after in self._rerun(state, source, at[which], [names[i] for i in which], count):
                    for key in self._stepping.keys:
                        state[key][some] = after[key]
                    state[UNREAD][some] = 0

    def recorded(self, state: Arrays, rows: np.ndarray, names: Sequence[Hashable]) -> Arrays:
        """A state that has just been advanced by `rows`, with those added in place to the rows since its checkpoint."""
        count = rows.shape[1]
        state = state | {COUNT: state[COUNT] - count, NEXT: state[NEXT] - count * self._step}
        self.append(state, np.arange(len(names)), rows, names)
        return state | {UNREAD: np.zeros_like(state[UNREAD])}

    def advanced(
        self, moves: Mapping[Hashable, Rows], start: Callable[[list[Hashable]], Arrays], advance: Advance | None = None
    ) -> Iterator[tuple[list[Hashable], Arrays]]:
        """The states after each series' rows, for some series with equally many at a time.

        Args:
            start: Gives a copy of the states before those rows.
            advance: Is called in place of `Stepping.advance` for each of those rows, in order.
        """
        for group, firsts, rows, static in stacked(moves):
            count = rows.shape[1]
            for which, size in self._batches(len(group), count):
                names, values = [group[i] for i in which], rows[which]
                state = start(names) | {NEXT: firsts[which], STATIC: static[which]}
                older, latest = values[:, :-REVISABLE], values[:, -REVISABLE:]
                if older.size:
                    state = self.started(self._in_chunks(state, older, names, size, advance))
                state = self.recorded(self._in_chunks(state, latest, names, size, advance), latest, names)
                # After many steps the arrays are views of whole chunks, which must not be kept.
                yield names, {key: state[key] if count == 1 else state[key].copy() for key in self.blank}

    def _rerun(
        self, state: Arrays, source: str, at: np.ndarray, names: list[Hashable], count: int
    ) -> Iterator[tuple[np.ndarray, Arrays]]:
        """For some series at a time: their positions, and their states after they have read so many of the kept rows.

        Args:
            source: `_EARLIER` to start from the checkpoints, or "" to start from the present states.
        """
        for which, size in self._batches(len(at), count):
            some = at[which]
            back = state[SINCE if source else UNREAD][some]
            start = {key: state[source + key][some] for key in self._stepping.keys}
            start[COUNT] = state[COUNT][some] - back
            start[NEXT] = state[NEXT][some] - back * self._step
            start[STATIC] = state[STATIC][some]
            rows = state[ROWS][some[:, None], (start[COUNT][:, None] + np.arange(count)) % _KEPT]
            yield some, self._in_chunks(start, rows, [names[i] for i in which], size)

    def _batches(self, series: int, steps: int) -> Iterator[tuple[np.ndarray, int]]:
        if steps <= 1:  # sizing takes longer than a step
            return ((np.arange(series)[part], 1) for part in self._stepping.parts(series))
        return batches(self._pipeline.predictor, np.full(series, steps), len(self._pipeline.targets))

    def _in_chunks(
        self, state: Arrays, rows: np.ndarray, names: list[Hashable], size: int, advance: Advance | None = None
    ) -> Arrays:
        for first in range(0, rows.shape[1], size):
            state = (advance or self._stepping.advance)(state, rows[:, first : first + size], names)
        return state
