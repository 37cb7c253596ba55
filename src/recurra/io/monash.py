"""Reads the `.tsf` format of the Monash forecasting archive as a long table."""

import numpy as np
import pandas as pd

from recurra.errors import InputError
from recurra.io.table import Table

_MONTHS = {"yearly": 12, "quarterly": 3, "monthly": 1}
_SPANS = {"weekly": "7D", "daily": "1D", "hourly": "1h", "half_hourly": "30min", "minutely": "1min"}


def read_tsf(text: str, table: Table) -> None:
    """Give the table the columns `unique_id`, `ds`, `y` and any other attributes, indexed by line number.

    `ds` counts from 1 if the file gives no start times or no frequency.
    """
    attributes: dict[str, str] = {}
    parts: list[pd.DataFrame] = []
    frequency, source = "", table.source
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        words = line.split()
        if not line or line.startswith("#"):
            continue
        if line.startswith("@"):
            if words[0].lower() == "@attribute" and len(words) == 3:
                attributes[words[1]] = words[2].lower()
            elif words[0].lower() == "@frequency":
                frequency = words[-1].lower()
            continue
        *labels, values = line.split(":")
        if len(labels) != len(attributes):
            raise InputError(
                f"In {source}, line {number} has {len(labels)} attributes, but the header has {len(attributes)}."
            )
        named = dict(zip(attributes, labels, strict=True))
        start = next((named.pop(name) for name, kind in attributes.items() if kind == "date"), None)
        cells = values.split(",")
        try:
            times = _times(start, frequency, len(cells))
        except ValueError as error:
            raise InputError(f"In {source}, line {number}: {error}") from None
        series = named.pop("series_name", str(len(parts) + 1))
        parts.append(pd.DataFrame({"unique_id": series, "ds": times, "y": cells, **named}, index=[number] * len(cells)))
    table.cells = pd.concat(parts) if parts else pd.DataFrame()
    table.settled["frequency"] = frequency  # which gives the season where there are no dates


def _times(start: str | None, frequency: str, count: int) -> np.ndarray:
    steps = np.arange(count)
    if start is None or not frequency:
        return steps + 1
    day, _, clock = start.strip().partition(" ")
    first = np.datetime64(f"{day}T{clock.replace('-', ':') or '00'}", "us")
    if frequency in _MONTHS:
        return (first.astype("datetime64[M]") + steps * _MONTHS[frequency]).astype("datetime64[us]")
    return (
        first + steps * pd.Timedelta(_SPANS.get(frequency, frequency.replace("_", " "))).as_unit("us").to_timedelta64()
    )
