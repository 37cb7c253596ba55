"""What a panel settles about a table from its user's options, and newer data then follows: its `Schema`."""

from dataclasses import replace

import numpy as np

from recurra.data.axis import Axis
from recurra.data.calendar import holiday_calendar, meant_calendar, warn_of_uncovered_years
from recurra.data.event_table import read_events
from recurra.data.frequency import goes_by_the_clock
from recurra.data.grid import Grid
from recurra.data.ids import id_types
from recurra.data.roles import Names, as_names, assign_roles
from recurra.data.schema import UNKNOWN, Schema
from recurra.data.traits import calendar_codes, has_events, traits_of
from recurra.errors import InputError, listing
from recurra.io.table import Table


def first_schema(
    table: Table,
    *,
    wide: bool,
    freq: str | None,
    aggregate: str | None,
    holidays: Names,
    censored: str | None,
    **names: Names,
) -> Schema:
    """Give a table its roles. The arguments are `Panel`'s, and `names` are those that name the columns of a role."""
    if aggregate is not None and table.reading.timezone is None and goes_by_the_clock(freq):
        table.settled["combined"] = "by the clock"
    column = _calendar_column(table, holidays, names["static"])
    if column and column not in map(table.find, [*as_names(names["id"]), *as_names(names["static"])]):
        names["static"] = [*as_names(names["static"]), column]
    flag = None if censored is None else table.find(censored)
    if flag and flag not in map(table.find, as_names(names["past"])):
        names["past"] = [*as_names(names["past"]), flag]
    roles = assign_roles(table, names.pop("time"), names.pop("target"), names.pop("id"), wide, freq, **names)
    roles = replace(roles, censored=flag, categorical=tuple(name for name in roles.categorical if name != flag))
    codes = None if column else _joined_codes(as_names(holidays), table.notes)
    schema = Schema(table.reading, roles, wide, freq, aggregate, codes, roles, UNKNOWN, table.settled)
    return replace(schema, id_types=id_types(table, roles.keys), holiday_column=column, interpolates=True)


def _calendar_column(table: Table, holidays: Names, static: Names) -> str | None:
    """The column that `holidays` names, if any. A country's code is that country, unless it is a static column too."""
    names = as_names(holidays)
    if len(names) != 1 or not table.has(names[0]):
        return None
    if names[0] in as_names(static):
        return table.find(names[0])
    try:
        holiday_calendar(names[0], Axis("day"))
    except InputError:
        return table.find(names[0])
    return None


def _joined_codes(texts: list[str], notes: list[str]) -> str | None:
    """`Schema.holidays` for the codes that a user has written."""
    codes = calendar_codes(texts)
    for code in (code for code in codes if meant_calendar(code) != code):
        notes.append(
            f"Took '{code}' as '{meant_calendar(code)}', England's holidays. Scotland's are 'GB-SCT', those of Wales "
            "'GB-WLS', and Northern Ireland's 'GB-NIR'."
        )
    return ",".join(dict.fromkeys(map(meant_calendar, codes))) or None


def with_calendars(schema: Schema, grid: Grid, notes: list[str]) -> Schema:
    """The schema with the calendars that these series name too. All of its calendars are checked."""
    if schema.holiday_column:
        named = traits_of(schema, grid)[schema.holiday_column].unique()
        schema = replace(schema, holidays=_joined_codes([*as_names(schema.holidays), *named], notes))
    last = (grid.starts + (np.diff(grid.offsets) - 1) * grid.axis.step).max()
    for code in calendar_codes(as_names(schema.holidays)):
        warn_of_uncovered_years(code, grid.axis, grid.starts.min(), last)
    return schema


def with_events(schema: Schema, grids: list[Grid], source: object, data: Table) -> Schema:
    """The schema with the events in a file or frame, which must concern the series of these grids.

    Args:
        data: The table of those series, which gets the notes.
    """
    events = read_events(source, data, traits_of(schema, grids[0]), schema.axis)
    used = np.concatenate([has_events(schema, grid, events) for grid in grids]).sum(axis=0)
    absent = dict.fromkeys("/".join(dict(events[at].where).values()) for at in np.flatnonzero(used == 0))
    if not used.any():
        raise InputError(
            f"None of the events concerns a series in {data.source}: they are for {listing(absent, 3)}, and the "
            f"series are {listing(grids[0].ids, 3)}. Write the ids alike."
        )
    if absent:
        data.notes.append(f"Some events are for series that are not there: {listing(absent)}.")
    return replace(schema, events=events)
