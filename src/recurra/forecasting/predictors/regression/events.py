"""The steps that the user's own events fall on."""

from __future__ import annotations  # so that naming SciPy's types does not import them

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy

from recurra.data.axis import Axis
from recurra.data.calendar import step_span
from recurra.data.clock import DAY, local_clock, ranges
from recurra.data.panel import Panel
from recurra.data.traits import has_events
from recurra.forecasting.predictors.regression.rows import ObservedSteps
from recurra.forecasting.predictors.regression.terms import EventSpans


class EventTimes:
    """A panel's events. The series that have the same ones make an audience.

    A column is a name at an offset: 0 for the event itself, and otherwise that many steps before or after it, or days
    if the steps are shorter.
    """

    def __init__(self, panel: Panel) -> None:
        events = panel.schema.events
        self._axis = panel.axis
        self._codes, self.names = pd.factorize(np.array([event.name for event in events]))
        self._times = np.array([(event.start, event.end - 1) for event in events], np.int64)
        for_any_series = [not event.where for event in events]
        concerns = np.vstack([for_any_series, has_events(panel.schema, panel.grid, events)])
        self._concerns, audiences = np.unique(concerns[int(len(panel) == 1) :], axis=0, return_inverse=True)
        self._audiences = audiences.ravel()

    def _spans(self, offsets: Sequence[int]) -> list[np.ndarray]:
        """For each audience, the rows of `EventSpans.spans`."""
        spans = [
            np.c_[event_clocks(self._axis, self._times, offset), self._codes + number * len(self.names)]
            for number, offset in enumerate(offsets)
        ]
        return [np.concatenate([each[concerned] for each in spans]) for concerned in self._concerns]

    def marks(self, rows: ObservedSteps, offsets: Sequence[int]) -> scipy.sparse.csr_array:
        """`(columns, steps)`: the design matrix."""
        audiences = self._audiences[(1 + rows.numbers) * (len(self._audiences) > 1)]
        spans, steps, columns = self._spans(offsets), [], []
        for audience in np.unique(audiences):
            own = np.flatnonzero(audiences == audience)
            own = own[rows.clock[own].argsort()]
            first, last, column = spans[audience].T
            starts, ends = rows.clock[own].searchsorted(np.stack([first, last + 1]))
            steps.append(own[ranges(starts, ends - starts)])
            columns.append(np.repeat(column, ends - starts))
        cells, shape = (np.concatenate(columns), np.concatenate(steps)), (len(offsets) * len(self.names), len(rows))
        return scipy.sparse.csr_array((np.ones(len(cells[0])), cells), shape).minimum(1)

    def term(self, offsets: Sequence[int], which: np.ndarray) -> EventSpans:
        """The term for some of the columns."""
        spans = [each[np.isin(each[:, 2], which)] for each in self._spans(offsets)]
        table = np.full((len(spans), max(map(len, spans)), 3), -1, np.int64)
        for row, own in zip(table, spans, strict=True):
            row[: len(own)] = np.c_[own[:, :2], pd.Index(which).get_indexer(own[:, 2])]
        audiences = self._audiences if len(spans) > 1 else self._audiences[:1]
        return EventSpans(self.names[which % len(self.names)].tolist(), table, audiences)


def event_clocks(axis: Axis, times: np.ndarray, offset: int) -> np.ndarray:
    """`(events, 2)`: the first and the last time at which a step overlaps each event, or lies `offset` away from it."""
    if axis.kind in ("integer", "span", "open"):
        length = int(step_span(axis)) or axis.step
        stride = length if axis.kind == "integer" else max(length, DAY)
        return _beside(times - [length - 1, 0], offset, stride)
    units = axis.units(pd.DatetimeIndex(times.ravel().astype("datetime64[us]"))).reshape(-1, 2)
    units = units + ([0, axis.step - 1] if axis.named_by_end else [1 - axis.step, 0])
    return local_clock(axis.times(_beside(units, offset, axis.step).ravel())).reshape(-1, 2)


def _beside(spans: np.ndarray, offset: int, stride: int) -> np.ndarray:
    """The `(events, 2)` inclusive spans themselves, or the stride that is so many before or after each."""
    if not offset:
        return spans
    first = spans[:, 0] + offset * stride if offset < 0 else spans[:, 1] + 1 + (offset - 1) * stride
    return np.c_[first, first + stride - 1]
