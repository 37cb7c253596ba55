"""Numbers, times and a small chart as text."""

import math
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_COUNTS = ("n", "missing", "distinct", "steps", "sequences")


def _decimals_for(size: float, digits: int) -> int:
    return min(12, max(0, digits - 1 - math.floor(math.log10(size)))) if 0 < size < math.inf else 0


def decimals(values: ArrayLike) -> int:
    """Enough decimals to show four digits of a typical one of these values, and three of their usual range."""
    numbers = np.asarray(values, float).ravel()
    numbers = numbers[np.isfinite(numbers)]
    if not len(numbers := np.sort(numbers[np.abs(numbers) > 1e-9 * np.abs(numbers).max(initial=0)])):
        return 0
    typical, tenth = float(np.median(np.abs(numbers))), len(numbers) // 10
    extent = numbers[-1 - tenth] - numbers[tenth]
    return max(_decimals_for(typical, 4), _decimals_for(extent, 3) if extent > 1e-6 * typical else 0)


def number(value: float, places: int | None = None) -> str:
    """A number with thousands marked and, by default, four digits. A missing one is empty."""
    return "" if math.isnan(value) else f"{value:z,.{_decimals_for(abs(value), 4) if places is None else places}f}"


def cells(column: pd.Series) -> list[str]:
    """A column for people to read, with about four digits of its largest number and at least two of each."""
    name = str(column.name)
    if column.dtype.kind != "f":
        counts = name in _COUNTS and column.dtype.kind in "iu"
        return [f"{value:,}" for value in column] if counts else list(column.astype(str).fillna(""))
    if "coverage" in name:
        return ["" if math.isnan(value) else f"{value:.0%}" for value in column]
    if name == "relative_bias":
        return ["" if math.isnan(value) else f"{value:+z.1%}" for value in column]
    sizes = np.abs(column.to_numpy(float))
    places = 2 if name == "error_ratio" else _decimals_for(sizes.max(initial=0, where=np.isfinite(sizes)), 4)
    # What is smaller than a billionth is taken for a rounding error, and needs no digits of its own.
    return [number(value, max(places, _decimals_for(abs(value), 2) * (abs(value) > 1e-9))) for value in column]


def stamps(times: np.ndarray) -> list[str]:
    """Times on the local clock in ISO form, with no more precision than they need, or whole numbers as they are."""
    if times.dtype.kind != "M":
        return list(map(str, times.tolist()))
    exact = next((unit for unit in ("D", "m", "s", "ms") if (times == times.astype(f"M8[{unit}]")).all()), "us")
    return [stamp.replace("T", " ") for stamp in times.astype(f"M8[{exact}]").astype(str).tolist()]


def on_the_clock(times: pd.Series | pd.Index) -> np.ndarray:
    """Times as the local clock showed them, or numbers as they are."""
    return (pd.DatetimeIndex(times).tz_localize(None) if times.dtype.kind == "M" else times).to_numpy()


def spelled(time: pd.Timestamp | int, kind: str) -> str:
    """A time within a sentence, on an axis of this `kind`: "January 2021", "5 January 2021" or "time 12"."""
    if not isinstance(time, pd.Timestamp):
        return f"time {time}"
    if kind == "month":
        return f"{time.month_name()} {time.year}"
    clock = f" {time.time()}".removesuffix(":00") if kind == "span" or time != time.normalize() else ""
    return f"{time.day} {time.month_name()} {time.year}{clock}"


def spelled_span(first: pd.Timestamp | int, last: pd.Timestamp | int, kind: str) -> str:
    """Two times, without repeating the year or month that they share: "17 to 30 September 2020"."""
    start, end = (spelled(time, kind).split() for time in (first, last))
    shared = 0
    while shared < min(len(start), len(end)) - 1 and ":" not in end[-1] and start[-1 - shared] == end[-1 - shared]:
        shared += 1
    return " ".join([*start[: len(start) - shared], "to", *end])


def natural_key(name: object) -> list[str | int]:
    """What sorts names as people do, with M2 before M10."""
    parts = re.split(r"(\d{1,18})", str(name).casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]


def joined(words: Iterable[str]) -> str:
    """A list within a sentence, as in: a, b and c."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def chart(history: np.ndarray, forecast: pd.DataFrame, width: int, height: int = 9) -> list[str]:
    """The last values, then the forecast within its narrowest interval, in about `width` characters."""
    room = max(20, width - 14)
    every = math.ceil(len(forecast) / (room // 2))
    ahead, bounds = (
        forecast[::every],
        [name for name in forecast if name.startswith(("lo_", "hi_"))][:2] or ["forecast"] * 2,
    )
    past = history[::-1][::every][: room - len(ahead)][::-1]
    values = np.r_[past, ahead[bounds].to_numpy().ravel()]
    low, high = np.nanmin(values), np.nanmax(values)

    def row(value: float) -> int:
        return round((high - value) / (high - low) * (height - 1)) if high > low else height // 2

    canvas = np.full((height, len(past) + len(ahead)), " ")
    for i in np.flatnonzero(~np.isnan(past)).tolist():
        canvas[row(past[i]), i] = "·"
    for i, (point, least, most) in enumerate(ahead[["forecast", *bounds]].to_numpy(), len(past)):
        canvas[row(most) : row(least) + 1, i] = "░"
        canvas[row(point), i] = "●"
    top, bottom = cells(pd.Series([high, low]))
    return [
        f"{label:>{max(len(top), len(bottom))}} │{''.join(line)}".rstrip()
        for label, line in zip([top, *[""] * (height - 2), bottom], canvas, strict=True)
    ]
