"""Works out the `Axis` of a set of times."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries import offsets
from pandas.tseries.frequencies import to_offset

from recurra.data.axis import DAY, HOUR, MINUTE, SECOND, Axis
from recurra.errors import InputError

JITTER = 0.2  # of a step: how far off its grid a stamp may be

_WORDS = {"hourly": "h", "daily": "D", "weekly": "W", "monthly": "MS", "quarterly": "QS", "yearly": "YS"}
_WORDS |= {"H": "h", "M": "ME", "Q": "QE", "Y": "YE", "A": "YE", "T": "min", "d": "D"}


def infer_axis(times: pd.Index, series: np.ndarray) -> Axis:
    """The coarsest axis that fits. Rows are sorted by series, then time."""
    within = series[1:] == series[:-1]

    def gaps(units: np.ndarray) -> np.ndarray:
        steps = np.diff(units)[within]
        return steps[steps > 0]

    if not isinstance(times, pd.DatetimeIndex):
        return Axis("integer", _step(gaps(times.to_numpy())))
    spans = gaps(times.asi8)
    if not len(spans):
        raise InputError("There is too little data to tell its frequency: no series has two different times.")
    usual = _commonest(spans)
    if np.median(spans) < 0.9 * DAY or (times.tz is not None and _clock(times) is None and not (spans % DAY).any()):
        return Axis("span", _span(spans, usual), times.tz)

    days = Axis("day", 1, times.tz, _clock(times) or 0)
    day_gaps = gaps(days.units(times))
    months = replace(days, kind="month", anchor=_month_anchor(times))
    four_weekly = not (day_gaps % 7).any() and (months.times(months.units(times)) != times).any()
    if day_gaps.min() >= 25 and not four_weekly and len(gaps(months.units(times))) == len(day_gaps):
        return replace(months, step=_step(gaps(months.units(times))))
    if _step(day_gaps) == 1:
        # A weekday that never appears in two weeks or more is a day off.
        week = "".join("1" if day in times.day_of_week.unique() else "0" for day in range(7))
        if week.count("1") in (5, 6) and (day_gaps.sum() >= 14 or (week == "1111100" and day_gaps.max() > 1)):
            return replace(days, kind="workday", anchor=week)
    return replace(days, step=_step(day_gaps))


def _commonest(values: np.ndarray) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def _step(gaps: np.ndarray) -> int:
    """The step that divides all gaps, or else the usual one, so that a stray time is reported."""
    if not len(gaps):
        return 1
    usual = _commonest(gaps)
    return usual if (gaps % usual == 0).mean() > 0.9 else int(np.gcd.reduce(gaps))


def _span(spans: np.ndarray, usual: int) -> int:
    """The step of stamps that may jitter."""
    if not (spans % usual).any():
        return usual
    middle = float(np.median(spans))
    near = spans[np.abs(spans - middle) <= 2 * JITTER * middle]
    mean = float(near.mean()) if len(near) else middle
    for unit in (HOUR, 5 * MINUTE, MINUTE, 5 * SECOND, SECOND, 10_000, 1000):
        if (step := round(mean / unit) * unit) and abs(step - mean) <= 0.02 * mean:
            smallest = int(spans.min())
            return smallest if not (spans % smallest).any() and (spans == smallest).mean() > 0.1 else step
    return usual


def _clock(times: pd.DatetimeIndex) -> int | None:
    """The time of day that nearly all stamps share."""
    clocks = times.tz_localize(None).asi8 % DAY
    return usual if (clocks == (usual := _commonest(clocks))).mean() > 0.9 else None


def _month_anchor(times: pd.DatetimeIndex) -> str:
    day = str(_commonest(times.day.to_numpy()))
    dates = times.tz_localize(None).normalize().unique()

    def matches(anchor: str) -> int:
        axis = Axis("month", anchor=anchor)
        return int((axis.times(axis.units(dates)) == dates).sum())

    return max(("end", day, str(dates.day.max()), "last workday", "first workday"), key=matches)


def named_axis(freq: Any, times: pd.Index, *, keep_anchor: bool) -> Axis:
    """The axis that the user asks for: a pandas frequency or, for whole-number times, a step."""
    if not isinstance(times, pd.DatetimeIndex):
        if not str(freq).isdigit() or not int(freq):
            raise InputError(f"The times are whole numbers, so freq must be a whole number too, not {freq!r}.")
        return Axis("integer", int(freq))
    try:
        offset = to_offset(_WORDS.get(freq, freq))
    except (ValueError, TypeError):
        offset = None
    if offset is not None and offset.n > 0:
        days = Axis("day", offset.n, times.tz, (_clock(times) or 0) if keep_anchor else 0)
        name = type(offset).__name__
        for word, months in (("Month", 1), ("Quarter", 3), ("Year", 12)):
            if word in name and "Semi" not in name:
                anchor = _month_anchor(times) if keep_anchor else "end" if "End" in name else "1"
                return replace(days, kind="month", step=offset.n * months, anchor=anchor)
        if isinstance(offset, offsets.Day | offsets.Week):
            return replace(days, step=offset.n * (7 if isinstance(offset, offsets.Week) else 1))
        if type(offset) is offsets.BusinessDay:
            return replace(days, kind="workday", anchor="1111100")
        if isinstance(offset, offsets.Tick) and offset.nanos >= 1000:
            return Axis("span", offset.nanos // 1000, times.tz)
    raise InputError(f"freq {freq!r} is not one that can be used. Try '15min', 'h', 'D', 'B', 'W', 'MS', 'QS' or 'YS'.")


def bin_units(axis: Axis, times: pd.Index) -> np.ndarray:
    """The first unit of the step that each time falls in. Weeks start on Monday, hours on the local hour."""
    units = axis.units(times)
    origin = {"day": 4, "month": axis.step - 1 if axis.anchor == "end" else 0}.get(axis.kind, 0)
    if axis.kind == "span" and axis.zone is not None:
        origin = -(times[0].utcoffset() // pd.Timedelta(1, "us"))
    if axis.kind == "month" and axis.anchor == "end":
        return units + (origin - units) % axis.step
    return units - (units - origin) % axis.step
