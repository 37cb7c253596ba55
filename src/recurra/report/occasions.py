"""The promotions, holidays and events of a series, which a forecast's chart and table mark."""

import numpy as np
import pandas as pd

from recurra.data.calendar import holiday_calendar, step_span
from recurra.data.clock import DAY, WEEK, local_clock
from recurra.data.panel import Panel
from recurra.data.traits import follows_calendars, has_events


class SeriesOccasions:
    """Those of a panel's series, up to the end of a horizon."""

    def __init__(self, panel: Panel, last: int) -> None:
        self.panel, axis, events = panel, panel.axis, panel.schema.events
        # Each has a kind, a name, its first moment and the one after its last, and whether it concerns each series.
        concerns = has_events(panel.schema, panel.grid, events).T
        self._spans = [("Event", e.name, e.start, e.end, series) for e, series in zip(events, concerns, strict=True)]
        if panel.calendars and step_span(axis) <= WEEK:  # nearly every longer step has a holiday
            years = axis.times(np.array([panel.grid.starts.min(), last + axis.step])).year
            follows = follows_calendars(panel.schema, panel.grid, panel.calendars).T
            for code, series in zip(panel.calendars, follows, strict=True):
                for day, name in holiday_calendar(code, axis, range(years[0], years[1] + 1)).items():
                    start = int(np.datetime64(day, "us").astype(np.int64))
                    self._spans.append(("Holiday", name, start, start + DAY, series))

    def of(self, series: int, units: np.ndarray) -> dict[str, list[str]]:
        """By kind, what there is at each of these units of time in words, or "". Kinds without any are left out."""
        axis, found = self.panel.axis, self._columns(series, units)
        starts, ends = (u if axis.kind == "integer" else local_clock(axis.times(u)) for u in (units, units + axis.step))
        if 0 < step_span(axis) <= DAY:  # the last step before a closed time does not reach over it
            ends = starts + int(step_span(axis))
        first, last = starts.min(), ends.max()
        for kind, name, start, end, concerns in self._spans:
            if concerns[series] and start < last and first < end:
                texts = found.setdefault(kind, [""] * len(units))
                for step in np.flatnonzero((starts < end) & (start < ends)):
                    texts[step] = texts[step] if name in texts[step] else ", ".join(filter(None, [texts[step], name]))
        return {kind: texts for kind, texts in found.items() if any(texts)}

    def _columns(self, series: int, units: np.ndarray) -> dict[str, list[str]]:
        """Where a `future` column that has one value most of the time has another."""
        panel, grid, found = self.panel, self.panel.grid, {}
        for name in panel.roles.future:
            shares = pd.Series(grid.values[name][slice(*grid.offsets[series : series + 2])]).value_counts(
                normalize=True
            )
            if len(shares) and shares.iloc[0] > 0.5:
                values = panel.take(
                    grid.values[name], np.array(series), (units - grid.starts[series]) // grid.axis.step
                )
                flag = name not in grid.labels and shares.index.isin([0, 1]).all()
                found[name] = [
                    "" if np.isnan(value) or value == shares.index[0] else self._in_words(name, value, flag)
                    for value in values
                ]
        return found

    def _in_words(self, name: str, value: float, flag: bool) -> str:
        if flag:
            return name if value else f"{name}: no"
        labels = self.panel.grid.labels
        return f"{name}: {labels[name][int(value)]}" if name in labels else f"{name}: {value:g}"
