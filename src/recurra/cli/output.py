"""Results go to standard output or a file, and notes to standard error."""

import math
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS_SHOWN = 60


def _printable(text: str) -> str:
    """Text from a file must not send commands to the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def note(*lines: str) -> None:
    """Say something on standard error."""
    for line in lines:
        print(_printable(line), file=sys.stderr, flush=True)


def say(lines: Iterable[str]) -> None:
    """Print results."""
    for line in lines:
        print(_printable(line))


def _cells(column: "pd.Series") -> list[str]:
    if column.dtype.kind != "f":
        return list(column.astype(str))
    largest = column.abs().max()
    decimals = min(8, max(0, 3 - math.floor(math.log10(largest)))) if largest > 0 else 0
    form = ".0%" if str(column.name).startswith("coverage") else f",.{decimals}f"
    return ["" if math.isnan(value) else format(value, form) for value in column]


def show(table: "pd.DataFrame") -> None:
    """Print a table for people to read."""
    shown = table.head(_MOST_ROWS_SHOWN)
    columns = []
    for name, column in shown.items():
        cells = [str(name), *map(_printable, _cells(column))]
        align = str.rjust if column.dtype.kind in "iuf" else str.ljust
        columns.append([align(cell, max(map(len, cells))) for cell in cells])
    say("  ".join(row).rstrip() for row in zip(*columns, strict=True))
    if len(shown) < len(table):
        note(
            f"{len(table) - len(shown):,} more rows are not shown. Use --out, or redirect the output, to get them all."
        )


def deliver(table: Any, out: Path | None) -> None:
    """Write a table to `out`; without one, show it on a terminal and write CSV to a pipe."""
    from recurra.data.writing import write_csv, write_table

    if out is not None:
        write_table(table, out)
        note(f"Wrote {len(table):,} rows to {out}.")
    elif sys.stdout.isatty():
        show(table)
    else:
        write_csv(table, sys.stdout)
