"""The user's own events, such as a trade fair or a refit: their names, their dates and the series that they concern."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from recurra.data.axis import Axis
from recurra.data.clock import DAY, local_clock
from recurra.errors import InputError, listing, suggestion
from recurra.io.files import read_table
from recurra.io.numbers import read_categories
from recurra.io.table import Reading, Table, as_text
from recurra.io.times import read_times


class Event(NamedTuple):
    """One occurrence of an event. Those of the same name are taken to have the same effect.

    Attributes:
        start, end: Its first moment and the one after its last, in microseconds since 1970 on the data's local clock,
            or as whole-number times.
        where: The values that a series must have in these id or static columns. With none, it concerns all series.
    """

    name: str
    start: int
    end: int
    where: tuple[tuple[str, str], ...] = ()


def read_events(source: object, data: Table, traits: pd.DataFrame, axis: Axis) -> tuple[Event, ...]:
    """The rows of a file or frame with the columns name and start, and perhaps end and some id or static columns.

    Args:
        data: The table of the series. Its order of day and month settles the events' dates where they leave it open,
            and it gets the notes.
        traits: The id and static columns of the series, as text.
    """
    table = read_table(source, Reading(encoding=data.reading.encoding))
    if table.source == "the data":
        table.source = "the events"
    table.settled["date_format"] = data.reading.date_format or data.settled.get("date_format", "")
    name, start = table.find("name"), table.find("start")
    end = table.find("end") if table.has("end") else start
    own = {trait: table.find(trait) for trait in traits if table.has(trait) and table.find(trait) != name}
    if unused := [column for column in table.cells if column not in (name, start, end, *own.values())]:
        _require_not_misnamed(table, unused, traits)
        data.notes.append(f"Did not use the columns {listing(unused)} of {table.source}.")
    names = _texts(table, name)
    if "" in names:
        raise table.error(name, table.cells.index[names.index("")], "the event has no name. Fill it in.")
    starts, ends = _spans(table, start, end, axis)
    values = {trait: _texts(table, column) for trait, column in own.items()}
    wheres = [tuple((key, each[row]) for key, each in values.items() if each[row]) for row in range(len(names))]
    return tuple(dict.fromkeys(map(Event, names, starts.tolist(), ends.tolist(), wheres)))


def _require_not_misnamed(table: Table, columns: list[str], traits: pd.DataFrame) -> None:
    """To leave out a misnamed column would give an event to every series, or end it on its first day."""
    lacking = [name for name in ("end", *traits) if not table.has(name)]
    for column in columns:
        values = set(_texts(table, column)) - {""}
        alike = [name for name in traits if name in lacking and values & set(traits[name])]
        if hint := f" Did you mean '{alike[0]}'?" if alike else suggestion(column, lacking):
            raise InputError(f"In {table.source}, column '{column}' has no meaning.{hint} Rename it or remove it.")


def _texts(table: Table, column: str) -> list[str]:
    codes, labels = read_categories(table, column)
    return ["" if np.isnan(code) else str(labels[int(code)]) for code in codes]


def _spans(table: Table, start: str, end: str, axis: Axis) -> tuple[np.ndarray, np.ndarray]:
    """`Event.start` and `Event.end` of each row. A table's end is inclusive, and plain dates stand for whole days."""
    starts = _moments(table, start, axis)
    lasts, ended = starts.copy(), (as_text(table.cells[end]) != "").to_numpy(bool)
    if ended.any():
        lasts[ended] = _moments(replace(table, cells=table.cells[ended]), end, axis)
    if (backwards := lasts < starts).any():
        raise table.error(end, table.cells.index[backwards.argmax()], "the event ends before it starts. Correct it.")
    whole_days = (starts % DAY == 0) & (lasts % DAY == 0) & (axis.kind != "integer")
    return starts, lasts + np.where(whole_days, DAY, 1)


def _moments(table: Table, column: str, axis: Axis) -> np.ndarray:
    times = read_times(table, column, np.zeros(len(table.cells), int))
    if isinstance(times, pd.DatetimeIndex) == (axis.kind == "integer"):
        kind = "whole numbers" if axis.kind == "integer" else "dates"
        raise table.error(column, table.cells.index[0], f"the data's times are {kind}. Write the events' times so too.")
    if axis.kind == "integer":
        return times.to_numpy()
    return local_clock(times if times.tz is None or axis.zone is None else times.tz_convert(axis.zone))
