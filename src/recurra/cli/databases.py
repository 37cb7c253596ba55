"""Gives every command that reads a FILE the option --query, and every one that has --out the option --table."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from recurra.cli.options import Out, option, with_options
from recurra.errors import InputError

_READING = {"query": option("Read the data with this query. Give the database's URL in place of the file.", "SQL")}
_PLANNING = {"plan_query": option("Read the plan with this query. Give the database's URL as --plan.", "SQL")}
_WRITING = {
    "table": option("Write the rows to this table. Give the database's URL as --out.", "NAME"),
    "schema": option("The schema of that table.", "NAME"),
    "if_exists": option("What to do if the table exists; fail by default.", "fail|append|replace"),
}


def with_databases(command: Callable[..., None]) -> Callable[..., None]:
    """The command with those options. It gets a `Query` in place of its file, and a `SqlTable` as its output."""
    own = inspect.signature(command).parameters
    file = "train" if "train" in own else "file"
    added = _READING if file in own else {}
    added = added | (_PLANNING if "plan" in own else {})
    added = added | (_WRITING if "out" in own and own["out"].annotation == Out else {})

    @functools.wraps(command)
    def run(**options: Any) -> None:
        from recurra.io.sql import Query, SqlTable

        given = {name: value for name in added if (value := options.pop(name)) is not None}
        for name, source in (("query", file), ("plan_query", "plan")):
            if name in given:
                options[source] = Query(options[source], given.pop(name))
        if given and "table" not in given:
            raise InputError("--schema and --if-exists are for a table of a database. Name it with --table.")
        if given:
            options["out"] = SqlTable(options["out"], **given)
        command(**options)

    return with_options(run, command, added)
