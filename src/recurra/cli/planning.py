"""The commands that answer a planner's questions with a saved forecaster."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from recurra.cli import output
from recurra.cli.forecasting import announced, deliver_forecast, planned
from recurra.cli.options import KeepEnded, KeepNames, Origin, Out, Plan, Quantiles, columns_of, number_or_column, option
from recurra.cli.production import ModelFile, load_model
from recurra.errors import InputError
from recurra.io.places import Place

if TYPE_CHECKING:
    from recurra import Panel
    from recurra.forecasting.model import Model

Data = Annotated[str | None, Argument(help="New rows or other data; by default the training data.")]
Paths = Annotated[int, Option("--n", "--paths", help="How many possible futures to draw.", metavar="N")]
Levels = Annotated[list[float] | None, option("An interval's level in per cent. May be repeated.", "N")]
Seed = Annotated[int, Option(help="The random seed of the paths.", metavar="N")]


def _opened(model: Place, file: str | None, plan: str | None, out: Place | None) -> tuple["Model", "Panel | None"]:
    import recurra as rc
    from recurra.forecasting.model import Model

    output.require_outputs([model, file, plan], out)
    if not isinstance(loaded := rc.load(model), Model):
        raise InputError(f"This command is for forecasters, and {model} holds a {type(loaded).__name__}.")
    return loaded, None if file is None else announced(rc.Panel.like(file, loaded.schema_))


def predict(
    model: ModelFile,
    file: Annotated[str | None, Argument(help="The data; by default, a forecaster's training data.")] = None,
    plan: Plan = None,
    origin: Origin = None,
    horizon: Annotated[
        int | None, Option(help="Forecast fewer steps than the model's horizon.", metavar="STEPS", min=1)
    ] = None,
    level: Levels = None,
    quantile: Quantiles = None,
    keep_ended: KeepEnded = False,
    window: Annotated[int | None, option("Classify or regress windows of this length.", "STEPS")] = None,
    stride: Annotated[int | None, option("The steps between windows; by default half a window.", "STEPS")] = None,
    keep_names: KeepNames = False,
    out: Out = None,
) -> None:
    """Forecast, classify or regress FILE with a saved model."""
    import recurra as rc

    output.require_outputs([model, file, plan], out)
    asked = {"origin": origin, "horizon": horizon, "levels": level, "quantiles": quantile, "keep_ended": keep_ended}
    if hasattr(loaded := load_model(model), "predict_table"):
        if plan or keep_names or any(asked.values()):
            raise InputError(
                f"Every option but --out, --window and --stride is for forecasters, and {model} holds none."
            )
        if file is None:
            raise InputError("Name the FILE of sequences to predict.")
        output.deliver([loaded.predict_table(file, window=window, stride=stride)], out)
    elif window is not None or stride is not None:
        raise InputError(f"--window and --stride are for classifiers and regressors, and {model} holds neither.")
    elif file is None:
        output.deliver(loaded.predict_batches(future=plan, keep_names=keep_names, **asked), out)
    else:
        panel = loaded._joined(announced(rc.Panel.like(file, loaded.schema_)), everything=origin is not None)
        deliver_forecast(loaded, planned(panel, plan, horizon or loaded.horizon, origin), out, asked, keep_names)


def totals(
    model: ModelFile,
    file: Data = None,
    by: Annotated[
        list[str] | None, option("An id or static column to sum by, or all for everything. May be repeated.", "COLUMN")
    ] = None,
    steps: Annotated[str | None, option("Sum this many steps, or as many as a static column says.", "N|COLUMN")] = None,
    period: Annotated[str | None, option("Sum calendar periods, such as W, MS or QS.", "FREQ")] = None,
    level: Levels = None,
    service: Annotated[
        list[float] | None, option("Add the total that suffices with this chance, in per cent. May be repeated.", "N")
    ] = None,
    plan: Plan = None,
    origin: Origin = None,
    n: Paths = 1000,
    seed: Seed = 0,
    keep_names: KeepNames = False,
    out: Out = None,
) -> None:
    """Forecast sums over groups of series or over time, with intervals."""
    loaded, panel = _opened(model, file, plan, out)
    groups = None if by is None else [name for each in by for name in columns_of(each)]
    summed = int(steps) if steps is not None and steps.lstrip("-").isdecimal() else steps
    table = loaded.totals(
        panel,
        groups,
        summed,
        period=period,
        future=plan,
        origin=origin,
        levels=level,
        service=service or (),
        n=n,
        seed=seed,
        keep_names=keep_names,
    )
    output.deliver([table], out)


def sample(
    model: ModelFile,
    file: Data = None,
    plan: Plan = None,
    origin: Origin = None,
    n: Paths = 1000,
    seed: Seed = 0,
    keep_names: KeepNames = False,
    out: Out = None,
) -> None:
    """Draw possible futures for all the series together."""
    loaded, panel = _opened(model, file, plan, out)
    output.deliver(loaded.sample_batches(panel, n, future=plan, origin=origin, seed=seed, keep_names=keep_names), out)


def crossing(
    model: ModelFile,
    threshold: Annotated[str, option("A number, or a static column that has one for each series.", "N|COLUMN")],
    file: Data = None,
    direction: Annotated[
        str | None,
        option("Whether the series must rise above it or fall below it; inferred by default.", "above|below"),
    ] = None,
    summed: Annotated[
        bool, Option("--summed", help="Compare the threshold with the running total of the steps ahead.")
    ] = False,
    plan: Plan = None,
    origin: Origin = None,
    n: Paths = 1000,
    seed: Seed = 0,
    keep_names: KeepNames = False,
    out: Out = None,
) -> None:
    """Give the chance that each series has reached a threshold by each step, and the likely time."""
    loaded, panel = _opened(model, file, plan, out)
    asked: dict[str, Any] = {"threshold": number_or_column(threshold), "direction": direction, "summed": summed}
    table = loaded.crossing(panel, **asked, future=plan, origin=origin, n=n, seed=seed, keep_names=keep_names)
    output.deliver([table], out)


def explain(
    model: ModelFile,
    file: Data = None,
    plan: Plan = None,
    origin: Origin = None,
    keep_names: KeepNames = False,
    out: Out = None,
) -> None:
    """Split each forecast into its level and trend, its cycles, the holidays and each known-ahead column."""
    loaded, panel = _opened(model, file, plan, out)
    output.deliver(loaded.explain_batches(panel, future=plan, origin=origin, keep_names=keep_names), out)
