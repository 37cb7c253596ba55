"""`StreamForecasts`: the forecasts of a stream's series."""

from collections.abc import Hashable, Mapping, Sequence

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

_SERIES_AT_ONCE = 1024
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

    def of(self, names: Sequence[Hashable], state: Arrays, waiting: Mapping[Hashable, Rows]) -> Forecasted:
        """The forecasts of some series from this state, with the `future` values of these waiting rows."""
        values, fallbacks = self._stepping.forecast(state, self.ahead(names, state, waiting), names)
        warn_of_fallbacks(fallbacks, names)
        return dict(zip(names, zip(state[NEXT] - self._axis.step, values, strict=True), strict=True))

    def possible(self, names: Sequence[Hashable]) -> Forecasted:
        """The forecast of each of these series that can have one, from its own last step."""
        known = ~np.isnan(self._future(names, self._states.waiting)).any(axis=(1, 2))
        started = self._slots.get(names, COUNT)[COUNT] > 0
        names = [names[i] for i in np.flatnonzero(known & started).tolist()]
        found = Forecasted()
        for at in range(0, len(names), _SERIES_AT_ONCE):
            some = names[at : at + _SERIES_AT_ONCE]
            found |= self.of(some, self._slots.get(some, *self._stepping.blank), self._states.waiting)
        return found

    def current(self, names: Sequence[Hashable], known: Forecasted) -> Forecasted:
        """What `predict` would give for these series. Those that are `known` need not be worked out again."""
        lagging = self._lagging(names)
        found = {name: each for name, each in known.items() if name not in lagging}
        rest = [name for name in names if name not in found and name not in lagging]
        return found | self.possible(rest) | self._caught_up(lagging)

    def ahead(self, names: Sequence[Hashable], state: Arrays, waiting: Mapping[Hashable, Rows]) -> np.ndarray:
        """`(series, horizon, future columns)`, or an error that names a value that is not known."""
        pipeline = self._pipeline
        rows = self._future(names, waiting)
        if pipeline.future and np.isnan(rows).any():
            i, step, column = np.argwhere(np.isnan(rows))[0]
            raise InputError(
                f"Future column '{pipeline.future[column]}' has no value for "
                f"{self._axis.label(state[NEXT][i] + step * self._axis.step)} "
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
        found = Forecasted()
        for names, state in self._checkpoints.advanced(moves, self._slots.get):
            found |= self.of(names, state, waiting)
        return found
