"""The commands that find unusual values and fill gaps."""

import io
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Option

from recurra.cli import output
from recurra.cli.data_options import DataOptions
from recurra.cli.forecasting import charted, read_panel
from recurra.cli.options import Charts, File, Out, Report, grouped, option
from recurra.errors import InputError, counted

if TYPE_CHECKING:
    import pandas as pd

Seasons = Annotated[list[int] | None, option("Steps per cycle. Inferred by default. May be repeated.", "STEPS")]


def _deliver(batches: Iterable["pd.DataFrame"], out: Path | None, mark: str) -> Counter[bool]:
    """Write all the rows or, on a terminal, show those with the `mark`. Returns how many have it and how many not."""
    counts, shown = Counter[bool](), out is None and sys.stdout.isatty()

    def counting() -> Iterator["pd.DataFrame"]:
        for batch in batches:
            counts.update(batch[mark].value_counts().to_dict())
            yield batch[batch[mark]].drop(columns=mark) if shown else batch

    output.deliver(counting(), out)
    return counts


@grouped
def anomalies(
    file: File,
    data: DataOptions,
    season: Seasons = None,
    threshold: Annotated[float, Option(help="The score above which a value is unusual.", metavar="SCORE")] = 4.0,
    out: Out = None,
    report: Report = None,
    chart: Charts = None,
    stream: Annotated[
        bool, Option("--stream", help="Take FILE as the history, and score each line of standard input at once.")
    ] = False,
    state: Annotated[
        Path | None, option("With --stream: keep the state in this file, and go on from it if it exists.", "FILE")
    ] = None,
) -> None:
    """Score each value in FILE by how far it lies from its forecast, and mark the unusual ones."""
    from recurra.forecasting.detection.detector import Detector

    if state is not None and not stream:
        raise InputError("--state keeps the state of a stream. Give --stream too.")
    if stream and (file == "-" or out or report):
        raise InputError(
            "--stream reads standard input and answers on standard output. Name a FILE of history, and leave out "
            "--out and --report."
        )
    panel = read_panel(file, data, out, report, state)
    wanted, detector = charted(panel, chart, report), Detector(season, threshold).fit(panel)
    if stream:
        from recurra.runtime.serving import serve

        def send(answers: str) -> None:
            with output.printing() as pipe:
                pipe.write(answers)

        if refused := serve(detector, cast(io.BufferedReader, sys.stdin.buffer), send, output.note, state):
            raise InputError(f"{refused:,} of the lines could not be used.")
        return
    batches = detector.batches(panel) if panel.mapped else list(detector.batches(panel))
    counts = _deliver(batches, out, "unusual")
    output.note(f"Found {counted(counts[True], 'unusual value')} among {counts.total():,}.")
    if report is not None:
        from recurra.report.anomalies import anomalies as page
        from recurra.report.series import in_memory

        some, sampled = in_memory(panel, wanted)
        (rows,) = detector.batches(some) if panel.mapped else batches
        output.publish(page(some, rows, threshold, sampled, wanted), report)


@grouped
def fill(
    file: File,
    data: DataOptions,
    season: Seasons = None,
    level: Annotated[
        list[float] | None, option("An interval in per cent; 80 and 95 by default. May be repeated.", "N")
    ] = None,
    allow_negative: Annotated[bool, Option("--allow-negative", help="Even for data that was never negative.")] = False,
    out: Out = None,
) -> None:
    """Fill the gaps in FILE from both sides, with bounds. Observed values stay as they are."""
    import recurra as rc

    panel = read_panel(file, data, out)
    counts = _deliver(rc.fill_batches(panel, season, level or (80, 95), nonnegative=not allow_negative), out, "filled")
    output.note(f"Filled {counts[True]:,} of {counted(counts.total(), 'value')}.")
