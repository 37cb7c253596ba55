"""Which steps a table of events covers in full. The sum over part of a step would pass for a slump."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recurra.data.axis import Axis, Time
from recurra.data.calendar import step_span
from recurra.data.clock import DAY, HOUR, MINUTE, SECOND, WEEK, commonest, local_clock, months_of
from recurra.data.frequency import bin_units

_NEGLIGIBLE = 0.01  # the share of a step that may be missing from a whole one
_COMPARED = 26  # earlier weeks that show whether a stretch without events is ordinary
_REGULAR = 0.85  # the share of those that must have a row there, which leaves room for holidays
_IRREGULAR = 5  # the events that must be usual there: luck gives none in under 1% of cases
_TIMES_KEPT = 500_000  # at each end of a table that is read in pieces


def instants(axis: Axis, times: pd.Index) -> np.ndarray:
    """Times as numbers, on the clock that the axis steps by."""
    return axis.units(times) if axis.kind in ("integer", "span") else local_clock(times)


def edges(axis: Axis, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `instants` at which these steps start, and those at which the next ones do."""
    if axis.named_by_end:
        return instants(axis, axis.times(units - axis.step)) + DAY, instants(axis, axis.times(units)) + DAY
    return instants(axis, axis.times(units)), instants(axis, axis.times(units + axis.step))


def steps_within(axis: Axis, when: Time, resolution: int, *, upper: bool) -> int:
    """The unit of the last step that is over by `when` if `upper`, or else of the first that starts from then on.

    Args:
        resolution: What all the events' times are a multiple of. If they are dates, a day is over at its only time.
    """
    moment = axis.moment(when, upper=upper)
    unit, now = bin_units(axis, moment), instants(axis, moment)
    start, end = edges(axis, unit)
    outside = (now // resolution + 1) * resolution < end if upper else now > start
    return int((unit + outside * (-axis.step if upper else axis.step))[0])


@dataclass
class Events:
    """The times at which any series of a table has an event. They may be added a piece at a time.

    Attributes:
        resolution: What all of their `instants` are a multiple of.
        first, last: The units of the steps that hold the earliest and the latest event; None without events.
    """

    axis: Axis
    resolution: int = DAY
    first: int | None = None
    last: int | None = None

    def __post_init__(self) -> None:
        self._earliest = self._latest = np.zeros(0, np.int64)
        self.resolution = 1 if self.axis.kind == "integer" else self.resolution

    def add(self, times: pd.Index) -> None:
        """Take in the times of more events."""
        if not len(times := times.unique()):
            return
        units, found = bin_units(self.axis, times), instants(self.axis, times)
        units = np.r_[units, [] if self.first is None else [self.first, self.last]].astype(np.int64)
        self.first, self.last = int(units.min()), int(units.max())
        self.resolution = int(np.gcd.reduce(found, initial=self.resolution))
        grain = next((size for size in (HOUR, MINUTE, SECOND, 1000) if 1000 * size <= step_span(self.axis)), 1)
        found = np.unique(found // grain * grain)
        self._earliest = np.union1d(self._earliest, found)[:_TIMES_KEPT]
        self._latest = np.union1d(self._latest, found)[-_TIMES_KEPT:]

    def partial(self) -> tuple[bool, bool]:
        """Whether the events start within the first step, and whether they stop within the last."""
        starts, ends = edges(self.axis, np.array([self.first, self.last]))
        earliest, latest, shifts = self._earliest, self._latest, (WEEK, DAY)
        if self.axis.kind == "integer":
            shifts = (self.axis.step, 1)
        elif self.axis.kind == "month" and len(latest) > 1 and np.diff(latest).min() >= 25 * DAY:
            earliest, latest = months_of(earliest // DAY), months_of(latest // DAY)
            # A month of working days starts near the 1st, on either side of it.
            starts, ends = months_of((starts + WEEK) // DAY), months_of((ends + WEEK) // DAY)
            shifts = (self.axis.step, 1)
        lengths = ends - starts
        return (
            _stops_early(-earliest[::-1], 1 - starts[0], lengths[0], shifts),
            _stops_early(latest, ends[1], lengths[1], shifts),
        )


def _stops_early(times: np.ndarray, end: int, length: int, shifts: tuple[int, int]) -> bool:
    """Whether events are usual in the stretch from the last of these sorted times to `end`.

    It is compared with the same stretch of earlier weeks, so that an evening or a weekend does not count as missing.
    """
    if len(times) < 2 or end - times[-1] <= _NEGLIGIBLE * length:
        return False
    gaps, span = np.diff(times), times[-1] - times[0]
    shift = next((size for size in shifts if size <= span), commonest(gaps))
    back = shift * np.arange(1, min(_COMPARED, span // shift) + 1)
    counts = times.searchsorted(end - back) - times.searchsorted(times[-1] - back, "right")
    regular = (gaps == commonest(gaps)).mean() >= 0.6 and len(gaps) > 1
    return bool(np.median(counts) >= _IRREGULAR or (regular and (counts > 0).mean() >= _REGULAR))


def longest_pauses(axis: Axis, units: np.ndarray, firsts: pd.Index, lasts: pd.Index) -> np.ndarray:
    """How long a whole step may be without an event at its start and at its end, judging by these whole steps."""
    starts, ends = edges(axis, units)
    pauses = np.stack([instants(axis, firsts) - starts, ends - instants(axis, lasts)])
    return (2 * pauses.max(axis=1) - np.median(pauses, axis=1) + _NEGLIGIBLE * (ends - starts).max()).astype(np.int64)
