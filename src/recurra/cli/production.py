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
from recurra.io.places import name_of

ALARM = 3  # the exit code
ModelFile = Annotated[str, Argument(metavar="MODEL", help="A file from --save.")]
State = Annotated[Path | None, option("Keep the state in this file, and go on from it if it exists.", "FILE")]
History = Annotated[str | None, option("Read this data first, unless a saved state exists.", "FILE")]

Window = Annotated[str | None, option("How many of the latest steps a classifier or regressor reads, or all.", "STEPS")]
Stride = Annotated[
    int | None, option("Steps between a classifier's or regressor's predictions; 1 by default.", "STEPS")
]


def _settings(window: str | None, stride: int | None) -> dict[str, object]:
    """Those of a classifier's or regressor's stream that were given."""
    given = {"window": int(window) if window and window.isdecimal() else window, "stride": stride}
    return {name: value for name, value in given.items() if value is not None}


def load_model(file: str) -> Any:
    import recurra as rc
    from recurra.forecasting.model import Model
    from recurra.sequences.model import SequenceModel

    if not isinstance(model := rc.load(file), Model | SequenceModel | rc.AnomalyDetector):
        raise InputError(f"{name_of(file)} holds {type(model).__name__}, which is used from Python.")
    return model


def stream(
    model: ModelFile,
    state: State = None,
    history: History = None,
    window: Window = None,
    stride: Stride = None,
    reset: Annotated[list[str] | None, option("Forget this series' history first. May be repeated.", "SERIES")] = None,
    reset_all: Annotated[bool, Option("--reset-all", help="Forget the history of every series first.")] = False,
    revise: Annotated[bool, Option("--revise", help="Let lines correct a series' last 100 steps.")] = False,
) -> None:
    """Read CSV or JSON Lines on standard input, and answer each line at once in the same form."""
    from recurra.runtime import serving

    def send(answers: str) -> None:
        with output.printing() as out:
            out.write(answers)

    output.require_outputs([model, history, "-"], None, state)
    forget = None if reset_all else reset or []
    lines = cast(io.BufferedReader, sys.stdin.buffer)
    settings = _settings(window, stride)
    refused = serving.serve(load_model(model), lines, send, output.note, state, history, forget, revise, settings)
    if refused:
        raise InputError(f"{refused:,} of the lines could not be used.")


def serve(
    model: ModelFile,
    state: State = None,
    history: History = None,
    window: Window = None,
    stride: Stride = None,
    host: Annotated[
        str, Option(help="The address to listen on. Any but loopback needs a token.", metavar="ADDRESS")
    ] = "127.0.0.1",
    port: Annotated[int, Option(help="The port; 0 picks a free one.", min=0, max=65535, metavar="N")] = 8000,
    token: Annotated[
        str | None,
        Option(
            "--token",
            help="The bearer token that requests must carry. Prefer RECURRA_TOKEN, which other users cannot see.",
            envvar="RECURRA_TOKEN",
            metavar="SECRET",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Answer HTTP requests with a saved model, until it is stopped."""
    try:
        from recurra.runtime.web import running
    except ModuleNotFoundError as error:
        raise InputError(
            f"recurra serve needs {error.name}. Install Recurra with its extra: pip install '.[serve]'"
        ) from None

    address = running.checked_address(host, port, token)
    output.require_outputs([model, history], None, state)
    running.run(load_model(model), address, token, state, history, _settings(window, stride), output.note)


def export(
    model: ModelFile,
    out: Annotated[str, Argument(help="The ONNX file to write.")],
    no_state: Annotated[
        bool,
        Option("--no-state", help="Export a classifier or regressor that reads whole float32 windows, with no state."),
    ] = False,
) -> None:
    """Write a saved model as ONNX."""
    import recurra as rc

    output.require_outputs([model], None, out)
    rc.export_onnx(load_model(model), out, state=not no_state)
    output.note(f"Wrote {name_of(out)}.")


def monitor(
    model: ModelFile,
    file: File,
    start: Annotated[
        str | None,
        Option("--start", "--from", help="The first time to score; by default after training.", metavar="TIME"),
    ] = None,
    until: Annotated[str | None, option("Ignore observations after this time.", "TIME")] = None,
    recent: Annotated[int, Option(help="How many recent observations the summary covers.", metavar="STEPS")] = 28,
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
        raise InputError(f"The monitor is for forecasters, and {name_of(model)} holds a {type(loaded).__name__}.")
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
