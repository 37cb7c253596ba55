"""Gives every command that reads a FILE the option --query, and every one that has --out the option --table."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from recurra.cli.options import Out, option
from recurra.errors import InputError

_READING = {"query": option("Read the rows of this statement from the database whose URL stands for the file.", "SQL")}
_PLANNING = {"plan_query": option("The same for the database whose URL is --plan.", "SQL")}
_WRITING = {
    "table": option("Write the rows to this table of the database whose URL is --out.", "NAME"),
    "schema": option("The schema of that table.", "NAME"),
    "if_exists": option("What to do if there is such a table; fail by default.", "fail|append|replace"),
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

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [parameter.replace(kind=keyword) for parameter in own.values()]
    for name, described in added.items():
        parameters.append(inspect.Parameter(name, keyword, default=None, annotation=Annotated[str | None, described]))
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
