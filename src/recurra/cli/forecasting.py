"""The commands that look at series and forecast them."""

import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from recurra.cli import output
from recurra.cli.data_options import DataOptions
from recurra.cli.options import (
    MODELS,
    Charts,
    File,
    Json,
    KeepEnded,
    KeepNames,
    ModelOptions,
    Origin,
    Out,
    Plan,
    Quantiles,
    Report,
    Save,
    grouped,
)
from recurra.cli.output import deliver, note, say, show
from recurra.errors import InputError
from recurra.io.places import Place, name_of

if TYPE_CHECKING:
    import pandas as pd

    from recurra import Panel
    from recurra.forecasting.evaluation.backtest import Backtest
    from recurra.forecasting.model import Model

_BASELINE = "seasonal-naive"
_INTERMITTENT = 0.25  # of the values being 0: demands are then 1.33 steps apart, the usual mark of intermittent demand
# torchrun takes --start for an ambiguous abbreviation of its own options, so there is a second spelling.
_START_HELP = "The first time to forecast; by default, the last fifth is tested. Under torchrun, write --from."
_PLAN_HELP = "Past forecasts of the future columns, with the time when each was made in a column named origin."
_MODEL_HELP = f"One of {', '.join(MODELS)}. The default is auto, or lstm with a network's options."


def read_panel(file: str, data: DataOptions, *outputs: Place | None) -> "Panel":
    """Read `file`, say how it was read, and check that the `outputs` can be written."""
    output.require_outputs([file, data.events], *outputs)
    return announced(data.panel(file))


def announced(panel: "Panel") -> "Panel":
    """Say how a panel was read."""
    note(*panel.notes, f"Read {panel.describe()}.")
    return panel


def planned(panel: "Panel", plan: str | None, horizon: int, origin: str | None) -> "Panel":
    """The panel as it was at `--origin`, with the known-ahead values of `--plan`."""
    from recurra.forecasting.planning.plans import with_plan
    from recurra.forecasting.planning.scope import known_at

    found = with_plan(known_at(panel, origin), plan, horizon, origin)
    note(*found.notes[len(panel.notes) :])
    return found


def _baselines(panel: "Panel") -> list[str]:
    """Repeating the last season is too easy to beat on intermittent demand, so that gets two more."""
    histories = panel.sample_histories()
    zeros, values = sum((y == 0).sum() for y in histories), sum(y.size for y in histories)
    return [_BASELINE, *["mean", "croston"] * bool(zeros >= _INTERMITTENT * values)]


def charted(panel: "Panel", names: list[str] | None, report: Place | None) -> list[str]:
    """The series of `--chart`, checked before any work is done."""
    if names:
        from recurra.report.series import numbers_of

        if report is None:
            raise InputError("--chart chooses the series of a report. Give --report FILE too.")
        numbers_of(panel, names)
    return names or []


def _models(settings: ModelOptions, names: list[str]) -> dict[str, "Model"]:
    from recurra import Forecaster, kernels

    models = settings.models(names)
    if any(isinstance(model, Forecaster) for model in models.values()):
        try:
            note(*filter(None, [kernels.info()["note"]]))
        except ValueError as error:
            raise InputError(str(error)) from None
    return models


def deliver_forecast(
    model: "Model", panel: "Panel", out: Place | None, asked: dict[str, Any], keep_names: bool = False
) -> None:
    """Write or show the forecast, with a chart of the first series on a terminal. `asked` is for `predict`."""
    from recurra.report.text import chart

    steps = asked.get("horizon") or model.horizon
    batches = model.predict_batches(panel, **asked, keep_names=keep_names)
    starts = deliver(batches, out, lambda batch: batch[:steps].copy())
    if starts and sys.stdout.isatty() and not keep_names:  # the chart finds its series by our names
        first = starts[0]
        history = panel.history(list(panel.ids).index(first.series.iloc[0]))[:, 0]
        title = " ".join(dict.fromkeys([str(first.series.iloc[0]), first.target.iloc[0]]))
        say(
            [
                "",
                f"{title}: the last values, then the forecast",
                *chart(history, first, shutil.get_terminal_size().columns),
            ]
        )


@grouped
def forecast(
    file: File,
    settings: ModelOptions,
    data: DataOptions,
    model: Annotated[str | None, Option(help=_MODEL_HELP, metavar="NAME")] = None,
    plan: Plan = None,
    origin: Origin = None,
    quantile: Quantiles = None,
    keep_ended: KeepEnded = False,
    keep_names: KeepNames = False,
    out: Out = None,
    save: Save = None,
    report: Report = None,
    chart: Charts = None,
) -> None:
    """Forecast past the end of each series in FILE, with intervals."""
    from recurra.forecasting.checks import checked_quantiles
    from recurra.forecasting.planning.planner import PanelPlanner

    output.require_outputs([plan], out, save, report)
    asked = {"origin": origin, "quantiles": checked_quantiles(quantile), "keep_ended": keep_ended}
    panel = planned(read_panel(file, data, out, save, report), plan, settings.horizon, origin)
    wanted, model = charted(panel, chart, report), model or settings.default_model
    models = _models(settings, [model, *(_baselines(panel) if report else ())])
    models[model].require_future(panel, origin)
    ended = PanelPlanner(models[model].fit(panel).planning(), panel).scope().notes
    notes = [line for line in models[model].notes_ if line not in ended or not (origin or keep_ended)]
    for line in notes:
        output.note_once(line)
    output.save(models[model], save)
    if output.leads():
        deliver_forecast(models[model], panel, out, asked, keep_names)
    if report is not None:
        from recurra.forecasting.evaluation.backtest import Backtest
        from recurra.report import forecasts
        from recurra.report.series import in_memory

        some, sampled = in_memory(panel, wanted)
        tested, notes = None, [*notes, *sampled]
        try:
            test = Backtest(models, some)
            note(f"Backtesting from {test.period}, for the report.")
            tested = test, test.run(refit=False)
            notes.append(f"Tested from {test.period}, with a model fitted on the data before.")
        except InputError as error:
            notes.append(f"It was not backtested. {error}")
        table, parts = forecasts.tables(models[model], panel, some, asked)
        output.publish(forecasts.forecast(some, table, tested, notes, wanted, parts), report)


@grouped
def backtest(
    file: File,
    settings: ModelOptions,
    data: DataOptions,
    model: Annotated[list[str] | None, Option(help=f"{_MODEL_HELP} May be repeated.", metavar="NAME")] = None,
    start: Annotated[str | None, Option("--start", "--from", help=_START_HELP, metavar="TIME")] = None,
    end: Annotated[str | None, Option(help="The last time to forecast.", metavar="TIME")] = None,
    every: Annotated[
        int | None, Option(help="Steps from one forecast to the next; the horizon by default.", metavar="STEPS")
    ] = None,
    windows: Annotated[
        int | None, Option(help="How many forecasts to test: the latest, or the first from --start.", metavar="N")
    ] = None,
    gap: Annotated[
        int, Option(help="Steps to skip between the last known value and the first forecast.", metavar="STEPS")
    ] = 0,
    refit: Annotated[bool, Option("--refit", help="Fit again at each origin.")] = False,
    refit_every: Annotated[int | None, Option(help="Fit again at every Nth origin.", metavar="N", min=1)] = None,
    plan: Annotated[str | None, Option(help=_PLAN_HELP, metavar="FILE")] = None,
    jobs: Annotated[int | None, Option(help="Processes to fit in; -1 for one per core.", metavar="N")] = None,
    keep_names: KeepNames = False,
    out: Out = None,
    report: Report = None,
    chart: Charts = None,
    json: Json = False,
) -> None:
    """Test forecasts on past data, and compare them with simple baselines."""
    from recurra.forecasting.evaluation.backtest import Backtest
    from recurra.io.batches import then

    output.require_outputs([plan], out, report)
    panel = read_panel(file, data, out, report)
    wanted = charted(panel, chart, report)
    models = _models(settings, [*(model or [settings.default_model]), *_baselines(panel)])
    test = Backtest(models, panel, start, end, every, windows, gap, plan)
    note(f"Backtesting from {test.period}.")
    refits = refit_every or refit
    rows = test.run(refits, jobs) if report is not None or (refits and not panel.mapped) else None
    batches = test.batches(refits, jobs) if rows is None else iter([rows])
    if keep_names:
        batches = then(batches, panel.schema.with_own_names)
    _compare(test, batches, out if output.leads() else None, json)
    if out is not None:
        note(f"Wrote {test.size:,} rows to {name_of(out)}.")
    if report is not None:
        from recurra.report import forecasts

        notes = [f"Tested from {test.period}.", *_notes(test)]
        output.publish(forecasts.backtest(test, rows, notes, wanted), report)


def _notes(test: "Backtest") -> list[str]:
    return [f"{name}: {line}" for name, lines in test.notes.items() for line in lines]


def _compare(
    test: "Backtest", batches: Iterable["pd.DataFrame"], out: Place | None = None, as_json: bool = False
) -> None:
    from recurra.forecasting.evaluation.scores import ErrorSums
    from recurra.io.writing import summaries
    from recurra.report.verdicts import metric, verdicts

    totals = ErrorSums.joined(list(summaries(batches, out, lambda batch: ErrorSums([batch], ["model", "target"]))))
    targets = len(test.panel.roles.targets)
    note(*_notes(test))
    overall, by_target = totals.scores(["model"]), totals.scores(["model", "target"])
    several = (test.counts > 0).sum() * targets > 1
    table = by_target if targets > 1 else overall
    if not as_json:
        names = [*table.filter(["model", "target"]), "n", metric(overall, several), "relative_bias", "mae", "mase"]
        table = table[[*names, "mape", "rmse", *table.filter(like="coverage_")]]
    output.show_scores(table, verdicts(overall, by_target, several, test.rule_shares), as_json)


@grouped
def inspect(file: File, data: DataOptions, report: Report = None, chart: Charts = None) -> None:
    """Say what FILE holds, and give a command to forecast it."""
    import pandas as pd

    from recurra.data import inspection

    output.require_outputs([file], None, report)
    try:
        found = inspection.inspect(file, **vars(data))
    except InputError as error:
        if not Path(file).exists():
            raise
        found = inspection.Inspection(file, pd.DataFrame(), [], problem=error)  # a report then says so too
    note(*found.notes)
    if found.facts:
        show(found.columns)
        say(["", *found.facts, *(["", "To go on:", found.command] if found.command else [])])
    wanted = [] if found.panel is None else charted(found.panel, chart, report)
    if report is not None:
        from recurra.report import pages

        output.publish(pages.inspection(found, wanted), report)
    if found.problem:
        raise found.problem


def demo() -> None:
    """Backtest and forecast a real series: the CO2 in the air at Mauna Loa."""
    from statsmodels.datasets import co2

    from recurra import Panel
    from recurra.forecasting.evaluation.backtest import Backtest

    panel = Panel(co2.load_pandas().data.resample("MS").mean(), target="co2")
    models = _models(ModelOptions(horizon=12), ["auto", _BASELINE])
    say(["Monthly CO2 at Mauna Loa in ppm, 1958 to 2001 (Keeling and Whorf, Scripps Institution of Oceanography).", ""])
    say(["Backtest: a year ahead, from each of eight years that the model has not seen.", ""])
    _compare(test := Backtest(models, panel, "1994-01"), test.batches(refit=False))
    say(["", "Forecast for the next year, with 80% and 95% intervals:", ""])
    show(models["auto"].fit(panel).predict().drop(columns=["series", "target"]))
    say(["", "Next: recurra inspect FILE, on a file of your own or one from recurra samples."])
