"""What each series is, by its id and static columns, and so which holidays and events concern it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from recurra.data.calendar import meant_calendar
from recurra.data.event_table import Event
from recurra.data.grid import Grid
from recurra.data.schema import Schema
from recurra.io.numbers import label_key


def traits_of(schema: Schema, grid: Grid) -> pd.DataFrame:
    """The id and static columns as text, with a row for each series and "" where a value is missing."""
    traits = schema.id_table(grid.ids).astype(str)
    for name in schema.roles.static:
        values = pd.Series(grid.values[name])
        texts = values.map(dict(enumerate(grid.labels[name]))) if name in grid.labels else values.astype(str)
        traits[name] = texts.where(values.notna(), "").astype(str)
    return traits


def calendar_codes(texts: Sequence[str]) -> tuple[str, ...]:
    """The distinct codes in these texts, each of which may hold several with commas between."""
    return tuple(dict.fromkeys(code.strip() for text in texts for code in str(text).split(",") if code.strip()))


def follows_calendars(schema: Schema, grid: Grid, codes: Sequence[str]) -> np.ndarray:
    """`(series, codes)` booleans: whether each series has the holidays of each of these calendars."""
    traits = traits_of(schema, grid)
    if schema.holiday_column not in traits:
        return np.ones((len(traits), len(codes)), bool)
    rows, texts = pd.factorize(traits[schema.holiday_column])
    own = [{meant_calendar(code).upper() for code in calendar_codes([text])} for text in texts]
    follows = [[code.upper() in each for code in codes] for each in own]
    return np.array(follows, bool).reshape(len(texts), len(codes))[rows]


def has_events(schema: Schema, grid: Grid, events: Sequence[Event]) -> np.ndarray:
    """`(series, events)` booleans: whether each of these events concerns each series.

    A column that the series lack, as sums of series do, rules none of them out.
    """
    keys = traits_of(schema, grid).map(label_key)
    concerns = {}
    for where in {event.where for event in events}:
        wanted = {column: label_key(value) for column, value in where if column in keys}
        concerns[where] = (keys[list(wanted)] == list(wanted.values())).all(axis=1).to_numpy()
    return np.array([concerns[event.where] for event in events], bool).reshape(len(events), len(keys)).T
