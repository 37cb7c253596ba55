"""How a `Panel` shows itself in a terminal and in a notebook."""

from html import escape

import pandas as pd

from recurra.data.schema import Schema
from recurra.data.traits import calendar_codes
from recurra.errors import listing


def role_lines(schema: Schema) -> dict[str, str]:
    """The columns of each role that has any, the calendars and the events."""
    roles = schema.roles
    names = {"time": (roles.time,), "id": roles.id_columns, "past": roles.past, "future": roles.future}
    names |= {"static": roles.static, "holidays": calendar_codes([schema.holidays or ""])}
    names["events"] = tuple(dict.fromkeys(event.name for event in schema.events))
    return {role: listing(columns) for role, columns in names.items() if columns}


def as_lines(title: str, facts: dict[str, str], notes: list[str]) -> str:
    """The title, and under it a line for each fact and note."""
    lines = [*facts.items(), *(("note", note) for note in notes)]
    return "\n".join([f"Panel({title})", *(f"  {name + ':':<10}{text}" for name, text in lines)])


def as_html(title: str, facts: dict[str, str], notes: list[str], latest: pd.DataFrame) -> str:
    """The same, above a table of some rows."""
    lines = [*facts.items(), *(("note", note) for note in notes)]
    items = "".join(f"<li><b>{name}:</b> {escape(text)}</li>" for name, text in lines)
    return f"<div><b>Panel</b> of {escape(title)}<ul>{items}</ul>{latest.to_html(index=False, na_rep='')}</div>"
