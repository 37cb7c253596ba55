"""`StreamForecasts`: the forecasts of a stream's series."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import compress

import numpy as np
import pandas as pd

from recurra.errors import InputError, counted
from recurra.forecasting.pipeline import Pipeline, warn_of_fallbacks
from recurra.forecasting.streaming.arrivals import Rows
from recurra.forecasting.streaming.checkpoints import Checkpoints
from recurra.forecasting.streaming.placing import merged
from recurra.forecasting.streaming.states import SeriesStates
from recurra.forecasting.streaming.stepping import COUNT, NEXT, STATIC, Stepping
from recurra.store.slots import Arrays

Forecasted = dict[Hashable, tuple[int, np.ndarray]]  # by series, the origin and the values


class StreamForecasts:
    """Forecasts from a stream's states, and leaves them as they are."""

    def __init__(self, pipeline: Pipeline, stepping: Stepping, checkpoints: Checkpoints, states: SeriesStates) -> None:
        self._pipeline = pipeline
        self._axis = pipeline.schema.axis
        self._stepping = stepping
        self._checkpoints = checkpoints
        self._states = states
        self._slots = states.slots

    def possible(self, names: Sequence[Hashable]) -> Forecasted:
        """The forecast of each of these series that can have one, from its own last step."""
        known = ~np.isnan(self._future(names, self._states.waiting)).any(axis=(1, 2))
        started = self._slots.get(names, COUNT)[COUNT] > 0
        names = [names[i] for i in np.flatnonzero(known & started).tolist()]
        batches = (names[part] for part in self._stepping.parts(len(names)))
        states = ((some, self._states.current(some, *self._stepping.blank)) for some in batches)
        return self._of(states, self._states.waiting)

    def current(self, names: Sequence[Hashable]) -> Forecasted:
        """What `predict` would give for these series."""
        lagging = self._lagging(names)
        return self.possible([name for name in names if name not in lagging]) | self._caught_up(lagging)

    def ahead(self, names: Sequence[Hashable], dues: np.ndarray, waiting: Mapping[Hashable, Rows]) -> np.ndarray:
        """`(series, horizon, future columns)`, or an error that names a value that is not known."""
        pipeline = self._pipeline
        rows = self._future(names, waiting)
        if pipeline.future and np.isnan(rows).any():
            i, step, column = np.argwhere(np.isnan(rows))[0]
            raise InputError(
                f"Future column '{pipeline.future[column]}' has no value for "
                f"{self._axis.label(dues[i] + step * self._axis.step)} "
                f"in series '{names[i]}', which is within the horizon of {counted(pipeline.horizon, 'step')}. "
                "Send a row for that time with an empty target, first or with this one."
            )
        return rows

    def table(self, found: Forecasted) -> pd.DataFrame:
        """The forecasts as the table that `predict` gives."""
        pipeline = self._pipeline
        names = sorted(found, key=lambda name: (isinstance(name, str), name))
        origins = np.array([found[name][0] for name in names], np.int64)
        shape = -1, len(pipeline.targets), pipeline.horizon, len(pipeline.columns)
        values = np.array([found[name][1] for name in names]).reshape(shape)
        return pipeline.table(names, origins, values, pipeline.schema)

    def _future(self, names: Sequence[Hashable], waiting: Mapping[Hashable, Rows]) -> np.ndarray:
        """`(series, horizon, future columns)`, with NaN where they are not known."""
        width = len(self._pipeline.future)
        found = np.full((len(names), self._pipeline.horizon, width), np.nan)
        for own, name in zip(found, names, strict=True) if width else ():
            if name in waiting:
                rows = waiting[name].values[: len(own), -width:]
                own[: len(rows)] = rows
        return found

    def _lagging(self, names: Sequence[Hashable]) -> dict[Hashable, int]:
        """Among summed events: for each of these series that has had none lately, for how many steps."""
        now = self._states.now() if self._pipeline.schema.aggregate == "sum" else None
        if now is None:
            return {}
        counts, dues = self._slots.get(names, COUNT, NEXT).values()
        steps = (now - dues) // self._axis.step * (counts > 0)
        return {name: count for name, count in zip(names, steps.tolist(), strict=True) if count > 0}

    def _caught_up(self, lagging: dict[Hashable, int]) -> Forecasted:
        """Their forecasts after so many steps of 0. The state stays, since their rows may still come."""
        pipeline = self._pipeline
        moves, waiting = {}, {}
        for name, count in lagging.items():
            due = self._slots.value(name, NEXT)
            static = self._slots.value(name, STATIC)
            rows = np.full((count, len(pipeline.targets) + len(pipeline.past) + len(pipeline.future)), np.nan)
            rows[:, : len(pipeline.targets)] = 0
            if name in self._states.waiting:
                rows = merged(self._states.waiting[name].values, rows, 0)
            waiting[name] = Rows(due + count * self._axis.step, rows[count:], static)
            if not np.isnan(self._future([name], waiting)).any():
                moves[name] = Rows(due, rows[:count], static)
        return self._of(self._checkpoints.advanced(moves, self._states.current), waiting)

    def _of(self, batches: Iterable[tuple[list[Hashable], Arrays]], waiting: Mapping[Hashable, Rows]) -> Forecasted:
        """The forecasts from some series' states at a time, with the `future` values of these waiting rows."""
        found = Forecasted()
        fallen_back = defaultdict[str, list[Hashable]](list)
        for names, state in batches:
            values, fallbacks = self._stepping.forecast(state, self._future(names, waiting), names)
            found.update(zip(names, zip(state[NEXT] - self._axis.step, values, strict=True), strict=True))
            for message, rows in fallbacks.items():
                fallen_back[message] += compress(names, rows)
        for message, names in fallen_back.items():
            warn_of_fallbacks({message: np.ones(len(names), bool)}, names)
        return found
