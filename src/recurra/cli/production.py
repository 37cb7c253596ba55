"""The commands that use a saved model."""

import io
import sys
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Argument, Option

from recurra.cli import output
from recurra.cli.forecasting import announced, charted
from recurra.cli.options import Charts, File, Json, Out, Report, option
from recurra.errors import InputError

ALARM = 3  # the exit code
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file from --save.")]


def load_model(file: Path) -> Any:
    import recurra as rc
    from recurra.forecasting.model import Model
    from recurra.sequences.model import SequenceModel

    if not isinstance(model := rc.load(file), Model | SequenceModel):
        raise InputError(f"{file} holds {type(model).__name__}, which is used from Python.")
    return model


def stream(
    model: ModelFile,
    state: Annotated[
        Path | None, option("Keep the state in this file, and go on from it if it exists.", "FILE")
    ] = None,
    history: Annotated[str | None, option("Read this data first, unless there is a state.", "FILE")] = None,
    reset: Annotated[list[str] | None, option("Forget this series' history first. May be repeated.", "SERIES")] = None,
    reset_all: Annotated[bool, Option("--reset-all", help="Forget the history of every series first.")] = False,
) -> None:
    """Read CSV or JSON Lines on standard input, and answer each line at once in the same form."""
    from recurra.runtime.serving import serve

    def send(answers: str) -> None:
        with output.printing() as out:
            out.write(answers)

    output.require_outputs([model, history, "-"], None, state)
    forget = None if reset_all else reset or []
    if refused := serve(
        load_model(model), cast(io.BufferedReader, sys.stdin.buffer), send, output.note, state, history, forget
    ):
        raise InputError(f"{refused:,} of the lines could not be used.")


def export(model: ModelFile, out: Annotated[Path, Argument(help="The ONNX file to write.")]) -> None:
    """Write a saved model as ONNX."""
    import recurra as rc

    output.require_outputs([model], None, out)
    rc.export_onnx(load_model(model), out)
    output.note(f"Wrote {out}.")


def monitor(
    model: ModelFile,
    file: File,
    start: Annotated[
        str | None,
        Option("--start", "--from", help="The first time to judge; by default after training.", metavar="TIME"),
    ] = None,
    until: Annotated[str | None, option("Ignore observations after this time.", "TIME")] = None,
    recent: Annotated[int, Option(help="Observations that the summary covers.", metavar="STEPS")] = 28,
    out: Out = None,
    report: Report = None,
    chart: Charts = None,
    json: Json = False,
) -> None:
    """Compare a forecaster's errors on FILE with its usual ones. Exit with 3 on drift or silence."""
    import recurra as rc
    from recurra.report.tables import monitor_status

    output.require_outputs([model, file], out, report)
    if not hasattr(loaded := load_model(model), "schema_"):
        raise InputError(f"The monitor is for forecasters, and {model} holds a {type(loaded).__name__}.")
    panel = rc.Panel.like(file, loaded.schema_)
    wanted = charted(panel := announced(panel if until is None else panel.until(until)), chart, report)
    found = rc.monitor(loaded, panel, start, recent)
    summary = found.summary.sort_values("alarm", ascending=False, kind="stable")
    output.show_scores(summary if json else monitor_status(found.summary, found.alarms), found.findings(), json)
    if out is not None:
        output.deliver([found.timeline], out)
    if report is not None:
        from recurra.report import pages

        output.publish(pages.monitoring(panel, found, wanted), report)
    if found.alarm:
        raise typer.Exit(ALARM)
