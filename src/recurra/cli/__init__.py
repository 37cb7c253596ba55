"""The `recurra` command: it parses options, calls the library and prints.

The library is imported inside each command, so that `--help` answers at once.
"""

import atexit
import gc
import io
import sys
import warnings

import typer

from recurra import __version__
from recurra.cli import cleaning, forecasting, planning, production, samples, sequences
from recurra.cli.cluster import with_scheduler
from recurra.cli.databases import with_databases
from recurra.cli.output import note, note_once
from recurra.errors import ClusterError, DataWarning, FallbackWarning, InputError, TrainingError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
_FORECASTING = forecasting.demo, samples.samples, forecasting.inspect, forecasting.forecast, forecasting.backtest
_PRODUCTION = planning.predict, production.stream, production.serve, production.export, production.monitor
_PLANNING = planning.totals, planning.crossing, planning.sample, planning.explain
_CLEANING = cleaning.anomalies, cleaning.fill
_BY_SERIES = forecasting.forecast, forecasting.backtest, planning.predict, *_CLEANING
for command in (*_FORECASTING, *_PLANNING, *_CLEANING, sequences.classify, sequences.regress, *_PRODUCTION):
    app.command()(with_databases(with_scheduler(command) if command in _BY_SERIES else command))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"recurra {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Show the version."),
) -> None:
    """Forecast time series, find anomalies, fill gaps and classify sequences. To start, try: recurra demo"""


def main() -> None:
    """Exit with 0 on success, 2 on bad input, 1 if training or a cluster fails, 3 on an alarm and 130 on Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe gets UTF-8, as a file does, whatever the locale
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    note_once.cache_clear()
    # Importing PyTorch and pandas makes many objects and no garbage. Looking for some slows a command's start and end.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("once", FallbackWarning)
            warnings.simplefilter("once", DataWarning)
            warnings.showwarning = lambda message, *_, **__: note_once(str(message))
            app(prog_name="recurra")
    except (InputError, TrainingError, ClusterError) as error:
        note(f"Error: {error}", always=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except SystemExit as stop:
        if stop.code == 130:
            note("Interrupted.")
        raise
