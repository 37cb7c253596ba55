"""How a `Panel` shows itself in a terminal and in a notebook."""

from html import escape

import numpy as np
import pandas as pd

from recurra.data.schema import Schema
from recurra.data.traits import calendar_codes
from recurra.errors import counted, listing


def facts(schema: Schema, ids: np.ndarray, lengths: np.ndarray) -> dict[str, str]:
    """The columns of each role that has any, the calendars, the events, and the series with their lengths."""
    roles = schema.roles
    names = {"time": (roles.time,), "id": roles.id_columns, "past": roles.past, "future": roles.future}
    names |= {"static": roles.static, "holidays": calendar_codes([schema.holidays or ""])}
    names["events"] = tuple(dict.fromkeys(event.name for event in schema.events))
    names["censored"] = (roles.censored,) if roles.censored else ()
    found = {role: listing(columns) for role, columns in names.items() if columns}
    found |= {"series": listing(ids, 5)} if roles.id else {}
    shortest, longest = lengths.min(), lengths.max()
    return found | {"length": f"{shortest:,} to " * bool(shortest < longest) + counted(longest, "step")}


def as_lines(title: str, facts: dict[str, str], notes: list[str]) -> str:
    """The title, and under it a line for each fact and note."""
    lines = [*facts.items(), *(("note", note) for note in notes)]
    return "\n".join([f"Panel({title})", *(f"  {name + ':':<10}{text}" for name, text in lines)])


def as_html(title: str, facts: dict[str, str], notes: list[str], latest: pd.DataFrame) -> str:
    """The same, above a table of some rows."""
    lines = [*facts.items(), *(("note", note) for note in notes)]
    items = "".join(f"<li><b>{name}:</b> {escape(text)}</li>" for name, text in lines)
    return f"<div><b>Panel</b> of {escape(title)}<ul>{items}</ul>{latest.to_html(index=False, na_rep='')}</div>"
