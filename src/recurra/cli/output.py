"""Results go to standard output or a file, and notes to standard error."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, TextIO

from recurra.errors import InputError, without_secrets
from recurra.io.places import Place, as_folder, is_url, name_of, path_of

if TYPE_CHECKING:
    import pandas as pd

    from recurra.estimator import Estimator
    from recurra.report.page import Page

_MOST_ROWS_SHOWN = 60


def leads() -> bool:
    """Whether this process writes and prints. Of the ranks of a `torchrun` job only the first does."""
    return "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("RANK", "0") == "0"


def _printable(text: str) -> str:
    """Text from a file must not send commands to the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def note(*lines: str, always: bool = False) -> None:
    """Say something on standard error."""
    for line in lines if always or leads() else ():
        print(_printable(without_secrets(line)), file=sys.stderr, flush=True)


@cache
def note_once(line: str) -> None:
    """Say something that several steps of one command may each come across."""
    note(line)


@contextmanager
def printing() -> Iterator[TextIO]:
    """Standard output, flushed at the end, so that a full disk gets a message."""
    try:
        yield sys.stdout
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough, and Typer ends quietly
        raise
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would fail again
        raise InputError(f"Cannot write to standard output: {error.strerror}.") from None


def say(lines: Iterable[str]) -> None:
    """Print results."""
    with printing() as out:
        for line in lines if leads() else ():
            print(_printable(line), file=out)


def show(table: "pd.DataFrame", total: int | None = None) -> None:
    """Print a table, which may be the start of `total` rows, for people to read."""
    from recurra.report.text import cells

    shown = table.head(_MOST_ROWS_SHOWN)
    columns = []
    for name, column in shown.items():
        own = [*map(_printable, [str(name), *cells(column)])]
        align = str.rjust if column.dtype.kind in "iuf" else str.ljust
        columns.append([align(cell, max(map(len, own))) for cell in own])
    say("  ".join(row).rstrip() for row in zip(*columns, strict=True))
    if more := (total or len(table)) - len(shown):
        note(f"{more:,} more rows are not shown. Use --out, or redirect the output, to get them all.")


def show_scores(table: "pd.DataFrame", findings: Iterable[str], as_json: bool) -> None:
    """A table and what it means; or the table as JSON, with the findings as notes."""
    if as_json:
        from recurra.io.writing import as_json_lines

        say([f"[{', '.join(as_json_lines(table).splitlines())}]"])
        note(*findings)
    else:
        show(table)
        say(["", *findings])


def require_outputs(sources: Iterable[Place | None], table: Place | None, *others: Place | None) -> None:
    """Raise now, not after a long fit, if an output cannot be written, or would replace an input or another output.

    Args:
        table: The file of `--out`, whose name must also give a format.
    """
    from recurra.io.folders import require_writable_folder
    from recurra.io.writing import require_writable, table_format

    if table is not None:
        table_format(table)
    paths, inputs = [path for path in (table, *others) if path is not None], [each for each in sources if each]
    for path in paths if leads() else ():
        if path is table and (folder := as_folder(path)):
            require_writable_folder(folder, inputs)
        else:
            require_writable(path, *inputs)
        names = [other if is_url(other) else path_of(other).resolve() for other in (path, *paths)]
        if names.count(names[0]) > 2 and (is_url(path) or not path_of(path).is_char_device()):
            raise InputError(f"Two outputs are both named {path}. Give each its own name.")


def deliver(
    batches: Iterable["pd.DataFrame"],
    out: Place | None,
    summary: Callable[["pd.DataFrame"], Any] = len,
    shown: Callable[["pd.DataFrame"], "pd.DataFrame"] = lambda batch: batch,
) -> list[Any]:
    """Write rows to `out` as they come; without one, show them on a terminal and write CSV to a pipe.

    Args:
        shown: Gives the rows of a batch that a terminal gets.

    Returns:
        The `summary` of each batch.
    """
    import pandas as pd

    from recurra.io.writing import summaries, write_csv

    if not leads():
        return []
    if out is not None:
        found = list(summaries(batches, out, lambda batch: (len(batch), summary(batch))))
        note(f"Wrote {sum(count for count, _ in found):,} rows to {name_of(out)}.")
    elif sys.stdout.isatty():
        parts = list(summaries(batches, None, lambda batch: (*_start_of(shown(batch)), summary(batch))))
        show(pd.concat(start for start, _, _ in parts), sum(count for _, count, _ in parts))
        found = [part[1:] for part in parts]
    else:
        found = []
        for batch in batches:
            with printing() as pipe:
                write_csv(batch, pipe, header=not found)
            found.append((len(batch), summary(batch)))
    return [each for _, each in found]


def _start_of(table: "pd.DataFrame") -> tuple["pd.DataFrame", int]:
    return table.head(_MOST_ROWS_SHOWN).copy(), len(table)


def save(model: "Estimator", file: Place | None) -> None:
    """Write the model, if a file is named."""
    if file is not None and leads():
        model.save(file)
        note(f"Saved the model to {name_of(file)}.")


def publish(page: "Page", file: Place) -> None:
    """Write a report."""
    if leads():
        page.write(file)
        note(f"Wrote the report to {name_of(file)}.")
