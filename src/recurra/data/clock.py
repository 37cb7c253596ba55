"""Lengths of time in microseconds, and the arithmetic on whole numbers that time axes share."""

import numpy as np
import pandas as pd

SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
WEEK = 7 * DAY
FIRST_MONDAY = 4  # days after 1970-01-01
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")

JITTER = 0.2  # the share of a step by which a time may be off its grid


def local_clock(times: pd.DatetimeIndex) -> np.ndarray:
    """Microseconds since 1970 on the clock of the times' own zone."""
    return (times if times.tz is None else times.tz_localize(None)).as_unit("us").asi8


def months_of(days: np.ndarray) -> np.ndarray:
    """The month that each day is in. Both count from January 1970."""
    if len(days) > 1000 and np.ptp(days) < len(days) // 2:  # many series share their days, so convert each day once
        return months_of(np.arange(first := days.min(), days.max() + 1))[days - first]
    return days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def first_days(months: np.ndarray) -> np.ndarray:
    """The first day of each month. Both count from January 1970."""
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def centred(offsets: np.ndarray, step: int) -> np.ndarray:
    """How far each offset is from the nearest multiple of `step`, with its sign."""
    return (offsets + step // 2) % step - step // 2


def commonest(values: np.ndarray) -> int:
    """The value that occurs most often."""
    if (values == values[0]).mean() > 0.5:
        return int(values[0])
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each pair, end to end."""
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
