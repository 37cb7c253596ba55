"""The commands that answer a planner's questions with a saved forecaster."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from recurra.cli import output
from recurra.cli.forecasting import announced
from recurra.cli.options import Out, Plan, columns_of, option
from recurra.cli.production import ModelFile
from recurra.errors import InputError

if TYPE_CHECKING:
    from recurra import Panel
    from recurra.forecasting.model import Model

Data = Annotated[str | None, Argument(help="The data; by default the end of the training data.")]
Paths = Annotated[int, Option("--n", "--paths", help="Paths to draw.", metavar="N")]
Seed = Annotated[int, Option(help="Fixes the paths.", metavar="N")]


def _opened(model: Path, file: str | None, plan: str | None, out: Path | None) -> tuple["Model", "Panel | None"]:
    import recurra as rc
    from recurra.forecasting.model import Model

    output.require_outputs([model, file, plan], out)
    if not isinstance(loaded := rc.load(model), Model):
        raise InputError(f"This command is for forecasters, and {model} holds a {type(loaded).__name__}.")
    return loaded, None if file is None else announced(rc.Panel.like(file, loaded.schema_))


def totals(
    model: ModelFile,
    file: Data = None,
    by: Annotated[
        list[str] | None, option("An id or static column to sum by, or all for everything. May be repeated.", "COLUMN")
    ] = None,
    steps: Annotated[str | None, option("Sum this many steps, or as many as a static column says.", "N|COLUMN")] = None,
    level: Annotated[list[float] | None, option("An interval in per cent. May be repeated.", "N")] = None,
    service: Annotated[list[float] | None, option("A service level in per cent. May be repeated.", "N")] = None,
    plan: Plan = None,
    n: Paths = 1000,
    seed: Seed = 0,
    out: Out = None,
) -> None:
    """Forecast sums over groups of series or over the next steps, with intervals."""
    loaded, panel = _opened(model, file, plan, out)
    groups = None if by is None else [name for each in by for name in columns_of(each)]
    summed = int(steps) if steps is not None and steps.lstrip("-").isdecimal() else steps
    table = loaded.totals(panel, groups, summed, future=plan, levels=level, service=service or (), n=n, seed=seed)
    output.deliver([table], out)


def sample(
    model: ModelFile, file: Data = None, plan: Plan = None, n: Paths = 1000, seed: Seed = 0, out: Out = None
) -> None:
    """Draw joint paths of all the series over the horizon."""
    loaded, panel = _opened(model, file, plan, out)
    output.deliver(loaded.sample_batches(panel, n, future=plan, seed=seed), out)


def explain(model: ModelFile, file: Data = None, plan: Plan = None, out: Out = None) -> None:
    """Split each forecast into its level and trend, its cycles, the holidays and each known-ahead column."""
    loaded, panel = _opened(model, file, plan, out)
    output.deliver(loaded.explain_batches(panel, future=plan), out)
