"""Works out the `Axis` of a set of times."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.tseries import offsets
from pandas.tseries.frequencies import to_offset

from recurra.data.axis import Axis
from recurra.data.clock import (
    DAY,
    FIRST_MONDAY,
    HOUR,
    JITTER,
    MINUTE,
    SECOND,
    WEEKDAYS,
    centred,
    commonest,
    local_clock,
    months_of,
)
from recurra.data.fiscal import find_fiscal
from recurra.data.hours import find_hours, open_weekdays
from recurra.errors import InputError

_WORDS = {"hourly": "h", "daily": "D", "weekly": "W", "monthly": "MS", "quarterly": "QS", "yearly": "YS"}
_WORDS |= {"H": "h", "M": "ME", "Q": "QE", "Y": "YE", "A": "YE", "T": "min", "d": "D", "AS": "YS"}
_MONTHS_IN = {"Month": 1, "Quarter": 3, "HalfYear": 6, "Year": 12}


def infer_axis(times: pd.Index, series: np.ndarray) -> Axis:
    """The coarsest axis that fits. Rows are sorted by series, then time."""
    within = series[1:] == series[:-1]

    def gaps(units: np.ndarray) -> np.ndarray:
        steps = np.diff(units)
        return steps[within & (steps > 0)]

    if not isinstance(times, pd.DatetimeIndex):
        return Axis("integer", _step(gaps(times.to_numpy())))
    spans = gaps(times.asi8)
    if not len(spans):
        raise InputError("There is too little data to tell its frequency: no series has two different times.")
    clock = _clock(times)
    if (spans < 0.9 * DAY).mean() > 0.5 or (times.tz is not None and clock is None and not (spans % DAY).any()):
        step = _span(spans, commonest(spans))
        interval = int(spans.min()) if DAY % step else step
        if spans.max() > 1.4 * interval and not DAY % interval and (hours := find_hours(times, interval)):
            units = hours.units(local_clock(times) + int(JITTER * interval))
            if commonest(np.r_[gaps(units), 1]) == 1:  # or else the series are out of step with each other
                return Axis("open", 1, times.tz, hours=hours)
        return Axis("span", step, times.tz)

    daily = Axis("day", 1, times.tz, _common_clock(times) if clock is None else clock)
    days = daily.units(times)
    day_gaps = gaps(days)
    if day_gaps.min() >= 25:
        distinct = np.sort(pd.unique(days))
        monthly = replace(daily, kind="month", anchor=_month_anchor(distinct))
        month_gaps, in_weeks = gaps(monthly.units(times)), not (day_gaps % 7).any()
        fits = len(month_gaps) == len(day_gaps) and (not in_weeks or _on_anchor(monthly.anchor, distinct) == 1)
        if in_weeks and (
            fiscal := find_fiscal(distinct, long_years=False) or (not fits and find_fiscal(distinct, long_years=True))
        ):
            return replace(daily, kind="fiscal", fiscal=fiscal)
        if fits:
            return replace(monthly, step=_step(month_gaps))
    if 5 <= day_gaps.min() < 25 and (anchor := _days_of_month(np.unique(days))):
        return replace(daily, kind="dates", anchor=anchor)
    if (step := _step(day_gaps)) == 1 and day_gaps.max() > 1 and "0" in (week := open_weekdays(pd.unique(days))):
        return replace(daily, kind="workday", anchor=week)
    return replace(daily, step=step)


def skips_times(axis: Axis) -> bool:
    """Whether an axis is a finer one without some of its steps, as working days are days without the weekend."""
    return axis.kind in ("open", "workday", "fiscal", "dates") or axis.anchor.endswith(WEEKDAYS)


def same_pace(one: Axis, other: Axis) -> bool:
    """Whether two axes differ at most in their zones, their anchors and the times that they skip."""

    def paces(axis: Axis) -> set[tuple[str, int]]:
        if axis.hours:
            return {("span", axis.hours.interval)}
        if axis.kind == "dates":
            return {("day", 1)}
        weekly = {("day", 7)} if skips_times(axis) and axis.kind != "workday" else set()
        return {("day" if axis.kind == "workday" else axis.kind, axis.step)} | weekly

    return bool(paces(one) & paces(other))


def in_zone_of(axis: Axis, times: pd.Index, *, instants: bool) -> pd.Index:
    """The times on the axis' clock, if both have a zone.

    Unless they are `instants`, dates that already have the axis' time of day keep their own zone: midnight UTC on a
    Monday means that Monday, and not Sunday evening in New York.
    """
    if axis.zone is None or getattr(times, "tz", None) is None:
        return times
    if not instants and axis.kind not in ("span", "open") and _clock(times) == axis.clock:
        return times
    return times.tz_convert(axis.zone)


def _step(gaps: np.ndarray) -> int:
    """The step that divides all gaps, or else the commonest, so that a stray time is reported."""
    if not len(gaps):
        return 1
    if gaps.min() == gaps.max():
        return int(gaps[0])
    common = commonest(gaps)
    return common if (gaps % common == 0).mean() > 0.9 else int(np.gcd.reduce(gaps))


def _span(spans: np.ndarray, common: int) -> int:
    """The step of stamps that may jitter."""
    if not (spans % common).any():
        return common
    middle = float(np.median(spans))
    near = spans[np.abs(spans - middle) <= 2 * JITTER * middle]
    mean = float(near.mean()) if len(near) else middle
    for unit in (HOUR, 5 * MINUTE, MINUTE, 5 * SECOND, SECOND, 10_000, 1000):
        if (step := round(mean / unit) * unit) and abs(step - mean) <= 0.02 * mean:
            smallest = int(spans.min())
            return smallest if not (spans % smallest).any() and (spans == smallest).mean() > 0.1 else step
    return common


def _clock(times: pd.DatetimeIndex) -> int | None:
    """The time of day that nearly all stamps share."""
    clocks = local_clock(times) % DAY
    return common if (clocks == (common := commonest(clocks))).mean() > 0.9 else None


def _common_clock(times: pd.DatetimeIndex) -> int:
    """The commoner time of day of stamps that another zone's daylight saving moves by an hour, or else midnight."""
    clocks = local_clock(times) % DAY
    common = commonest(clocks)
    return common if times.tz is not None and np.isin(centred(clocks - common, DAY), (-HOUR, 0, HOUR)).all() else 0


def _on_anchor(anchor: str, days: np.ndarray) -> float:
    """The share of these days that are this day of their month."""
    axis, dates = Axis("month", anchor=anchor), pd.DatetimeIndex((days * DAY).astype("datetime64[us]"))
    return float((axis.times(axis.units(dates)) == dates).mean())


def _month_anchor(days: np.ndarray) -> str:
    """The day of the month that most of these distinct days are."""
    numbers = pd.DatetimeIndex((days * DAY).astype("datetime64[us]")).day.to_numpy()
    if (numbers == 1).all():
        return "1"
    anchors = ["end", str(commonest(numbers)), str(numbers.max()), "last workday", "first workday"]
    if not (np.diff(days) % 7).any() and 35 in np.diff(days):
        weekday = WEEKDAYS[(days[0] - FIRST_MONDAY) % 7]
        anchors += [f"{which} {weekday}" for which in ("last", 1, 2, 3, 4)]
    return max(anchors, key=lambda anchor: _on_anchor(anchor, days))


def _days_of_month(days: np.ndarray) -> str:
    """The two to four days of the month that all these distinct days are, if each recurs, as with semi-monthly pay."""
    dates = pd.DatetimeIndex((days * DAY).astype("datetime64[us]"))
    readings = dates.day, np.where(dates.is_month_end, 31, dates.day)
    found, counts = min((np.unique(each, return_counts=True) for each in readings), key=lambda each: len(each[0]))
    recur = counts.min() >= max(3, np.ptp(months_of(days)) / 2)
    return ",".join(map(str, found)) if 1 < len(found) <= 4 and recur else ""


def offset_of(freq: object) -> offsets.BaseOffset | None:
    """The frequency that pandas knows by this name, by its older name or by a plain word; None if there is none."""
    if freq is None:
        return None
    name = re.sub(r"[A-Za-z]+", lambda word: _WORDS.get(word[0], word[0]), str(freq), count=1)
    try:
        return to_offset(name.upper() if "-" in name else name)
    except (ValueError, TypeError):
        return None


def goes_by_the_clock(freq: object) -> bool:
    """Whether its steps are longer than an hour, so that the local clock says where they start."""
    offset = offset_of(freq)
    return offset is not None and not (isinstance(offset, offsets.Tick) and offset.nanos <= 1000 * HOUR)


def named_axis(freq: object, times: pd.Index, *, keep_anchor: bool) -> Axis:
    """The axis that the user asks for: a pandas frequency or, for whole-number times, a step.

    Args:
        keep_anchor: Whether the times are those of the steps already, and not of events that are to be combined.
    """
    if not isinstance(times, pd.DatetimeIndex):
        if not str(freq).isdigit() or not int(str(freq)):
            raise InputError(f"The times are whole numbers, so freq must be a whole number too, not {freq!r}.")
        return Axis("integer", int(str(freq)))
    offset = offset_of(freq)
    axis = None if offset is None or offset.n < 1 else _axis_of(offset, times, keep_anchor)
    if axis is None:
        raise InputError(
            f"freq {freq!r} is not one that can be used. Try '15min', 'h', 'D', 'B', 'W', 'W-SAT', 'MS', 'QS' or 'YS'."
        )
    if keep_anchor or "-" not in str(freq) or axis.kind not in ("day", "month"):
        return axis
    first = pd.Series(0, [times.min().tz_localize(None)]).resample(offset).sum().index
    return replace(axis, anchor=axis.anchor or "end", phase=int(axis.units(first)[0]) % axis.step)


def _axis_of(offset: offsets.BaseOffset, times: pd.DatetimeIndex, keep_anchor: bool) -> Axis | None:
    days = Axis("day", offset.n, times.tz, (_clock(times) or 0) if keep_anchor else 0)
    name = type(offset).__name__
    if isinstance(offset, offsets.SemiMonthBegin | offsets.SemiMonthEnd) and offset.n == 1:
        anchor = f"{offset.day_of_month},31" if "End" in name else f"1,{offset.day_of_month}"
        return replace(days, kind="dates", anchor=anchor)
    if period := re.fullmatch(r"(?:B|\w*Business|\w*WeekOf)?(Month|Quarter|HalfYear|Year)(?:Begin|End)?", name):
        anchor = _month_anchor(np.unique(days.units(times))) if keep_anchor else _day_of_month(offset)
        return replace(days, kind="month", step=offset.n * _MONTHS_IN[period[1]], anchor=anchor)
    if isinstance(offset, offsets.Day | offsets.Week):
        return replace(days, step=offset.n * (7 if isinstance(offset, offsets.Week) else 1))
    if type(offset) is offsets.BusinessDay:
        return replace(days, kind="workday", anchor="1111100")
    if isinstance(offset, offsets.Tick) and offset.nanos >= 1000:
        start = "" if keep_anchor or times.tz is None else str(_local_midnight(times))
        return Axis("span", offset.nanos // 1000, times.tz, anchor=start)
    return None


def _day_of_month(offset: offsets.BaseOffset) -> str:
    """The `Axis.anchor` of a frequency of months, quarters or years."""
    if isinstance(offset, offsets.WeekOfMonth | offsets.LastWeekOfMonth):
        return f"{offset.week + 1 or 'last'} {WEEKDAYS[offset.weekday]}"
    name = type(offset).__name__
    if name.startswith(("B", "Custom")):
        return "last workday" if "End" in name else "first workday"
    return "end" if "End" in name else "1"


def frequency_name(axis: Axis, unit: int) -> str | None:
    """A `freq` that combines events to the steps of this axis, of which `unit` is one; None if there is no such."""
    if axis.kind == "integer":
        return str(axis.step)
    if axis.kind == "span" or axis.hours:
        return to_offset(pd.Timedelta(axis.hours.interval if axis.hours else axis.step, "us")).freqstr
    time = axis.times(np.array([unit]))[0]
    if axis.kind == "day" and axis.step == 7:
        return "W" if time.day_of_week == 0 else f"W-{WEEKDAYS[time.day_of_week].upper()}"
    if axis.kind in ("day", "workday") and axis.step == 1:
        return "B" if axis.anchor == "1111100" else "D"
    if axis.kind == "month" and axis.step in (1, 3, 12):
        name = {1: "M", 3: "Q", 12: "Y"}[axis.step] + ("E" if axis.named_by_end else "S")
        return name if axis.step == 1 else f"{name}-{time.month_name()[:3].upper()}"
    return None


def _local_midnight(times: pd.DatetimeIndex) -> int:
    return -(times[0].utcoffset() // pd.Timedelta(1, "us"))


def bin_units(axis: Axis, times: pd.Index) -> np.ndarray:
    """The unit of the step that each time falls in. Plain weeks start on Monday, and hours on the local hour."""
    units = axis.units(times)
    if axis.kind == "month" and axis.anchor not in ("1", "end"):  # its steps turn within a month
        days, turns = (Axis("day").units(each) for each in (times, axis.times(units)))
        units = units + (days > turns) if axis.named_by_end else units - (days < turns)
    if axis.phase is not None:
        origin = axis.phase
    elif axis.kind == "span" and axis.zone is not None:
        origin = int(axis.anchor or _local_midnight(times))
    else:
        origin = FIRST_MONDAY if axis.kind == "day" else axis.step - 1 if axis.named_by_end else 0
    return units + (origin - units) % axis.step if axis.named_by_end else units - (units - origin) % axis.step
