"""The commands that forecast."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from recurra.cli.options import MODELS, DataOptions, File, ModelOptions, Out, grouped
from recurra.cli.output import deliver, note, say, show
from recurra.errors import InputError

if TYPE_CHECKING:
    from recurra import Panel

_BASELINE = "seasonal-naive"
_MODEL_HELP = f"One of {', '.join(MODELS)}."


def read_panel(file: str, data: DataOptions, *outputs: Path | None) -> "Panel":
    """Read `file`, say how it was read, and check that the `outputs` can be written."""
    from recurra.data.writing import require_writable

    for output in filter(None, outputs):
        require_writable(output, file)
    panel = data.panel(file)
    note(*panel.notes, f"Read {panel.describe()}.")
    return panel


def _models(settings: ModelOptions, names: list[str]) -> dict[str, Any]:
    from recurra import Forecaster, kernels

    models = settings.models(names)
    if any(isinstance(model, Forecaster) for model in models.values()):
        try:
            note(*filter(None, [kernels.info()["note"]]))
        except ValueError as error:
            raise InputError(str(error)) from None
    return models


@grouped
def forecast(
    file: File,
    settings: ModelOptions,
    data: DataOptions,
    model: Annotated[str, Option(help=_MODEL_HELP, metavar="NAME")] = "lstm",
    out: Out = None,
) -> None:
    """Forecast past the end of each series in FILE, with intervals."""
    panel = read_panel(file, data, out)
    forecaster = _models(settings, [model])[model]
    forecaster.require_future(panel)
    note(*forecaster.fit(panel).notes_)
    deliver(forecaster.predict(), out)


@grouped
def backtest(
    file: File,
    settings: ModelOptions,
    data: DataOptions,
    model: Annotated[
        list[str] | None, Option(help=f"{_MODEL_HELP} May be repeated; lstm by default.", metavar="NAME")
    ] = None,
    start: Annotated[
        str | None, Option(help="The first time to forecast; by default the latest fifth.", metavar="TIME")
    ] = None,
    end: Annotated[str | None, Option(help="The last time to forecast.", metavar="TIME")] = None,
    every: Annotated[int | None, Option(help="Steps between origins; the horizon by default.", metavar="STEPS")] = None,
    refit: Annotated[bool, Option("--refit", help="Fit again at each origin.")] = False,
    out: Out = None,
) -> None:
    """Score forecasts from past origins, beside the seasonal naive forecast."""
    panel = read_panel(file, data, out)
    rows = _compare(_models(settings, [*(model or ["lstm"]), _BASELINE]), panel, start, end, every, refit)
    if out is not None:
        deliver(rows, out)


def _compare(models: dict[str, Any], panel: "Panel", start: Any, end: Any, every: int | None, refit: bool) -> Any:
    from recurra.forecasting.backtest import Backtest
    from recurra.forecasting.scores import score, verdicts

    test = Backtest(models, panel, start, end, every)
    note(f"Backtesting from {test.period}.")
    rows = test.run(refit)
    note(*(f"{name}: {line}" for name, lines in test.notes.items() for line in lines))
    show(score(rows, ["model", "target"] if len(panel.roles.targets) > 1 else "model").drop(columns="mse"))
    say(["", *verdicts(rows, _BASELINE)])
    return rows


def demo() -> None:
    """Backtest and forecast a real series: the CO2 in the air at Mauna Loa."""
    from statsmodels.datasets import co2

    from recurra import Panel

    panel = Panel(co2.load_pandas().data.resample("MS").mean(), target="co2")
    models = _models(ModelOptions(horizon=12), ["lstm", _BASELINE])
    say(["Monthly CO2 at Mauna Loa in ppm, 1958 to 2001 (Keeling and Whorf, Scripps Institution of Oceanography).", ""])
    say(["Backtest: a year ahead, from each of eight years that the model has not seen.", ""])
    _compare(models, panel, "1994-01", None, None, refit=False)
    say(["", "Forecast for the next year, with 80% and 95% intervals:", ""])
    show(models["lstm"].fit(panel).predict().drop(columns=["series", "target"]))
    say(["", "Now with your own file: recurra forecast FILE --horizon 12"])
