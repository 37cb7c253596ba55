"""Groups of options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from recurra.cli.output import require_outputs
from recurra.errors import InputError, require_choice

if TYPE_CHECKING:
    from recurra.forecasting.model import Model
    from recurra.networks.specifications import Network
    from recurra.training.settings import Training

NETWORKS = ("lstm", "gru", "rnn", "wavenet", "linear", "dense")
MODELS = ("auto", *NETWORKS, "naive", "seasonal-naive", "mean", "croston", "sarima", "ets")

# The options that describe one network and how it forecasts. "auto" takes none of them.
_OF_A_FORECAST = ("strategy", "block", "window", "loss", "transform", "difference", "intervals")
_OF_A_NETWORK = ("hidden", "layer_norm", "dropout", "conv", *_OF_A_FORECAST)

File = Annotated[
    str, Argument(help="CSV, TSV, Excel, Parquet, JSON or .tsf, at a path, URL or glob; - for standard input.")
]
_OUT_HELP = "Write the rows to this CSV, xlsx, JSON Lines or Parquet file or URL. NAME/ is a folder of Parquet."
Out = Annotated[str | None, Option(help=_OUT_HELP, metavar="FILE")]
Save = Annotated[str | None, Option(help="Save the fitted model to this file.", metavar="FILE")]
Report = Annotated[str | None, Option(help="Write a report to this HTML file.", metavar="FILE")]
Charts = Annotated[
    list[str] | None,
    Option("--chart", help="Always chart this series in the report. May be repeated.", metavar="SERIES"),
]
Plan = Annotated[str | None, Option(help="A table with the coming values of the future columns.", metavar="FILE")]
KeepEnded = Annotated[bool, Option("--keep-ended", help="Also forecast series that have ended, each from its own end.")]
KeepNames = Annotated[
    bool, Option("--keep-names", help="Name the id and time columns as the data does, in place of series and time.")
]
Origin = Annotated[
    str | None, Option(help="Forecast all series from this time, ignoring later values.", metavar="TIME")
]
Quantiles = Annotated[
    list[float] | None,
    Option("--quantile", help="Add a column for this quantile, such as 0.9. May be repeated.", metavar="P"),
]
Json = Annotated[bool, Option("--json", help="Print the scores as JSON.")]


def option(help: str, metavar: str | None = None) -> Any:
    """An option whose default goes without saying."""
    return Option(help=help, metavar=metavar, show_default=False)


def columns_of(level: str) -> list[str]:
    """The columns that make a group, from their names with commas between. "all" is the group of everything."""
    return [] if level.strip() in ("all", "") else [name.strip() for name in level.split(",")]


def number_or_column(text: str) -> float | str | None:
    """A bound or a threshold. Nothing, or "none", is None."""
    try:
        return float(text)
    except ValueError:
        return None if text.strip().lower() in ("", "none") else text.strip()


def with_options(run: Callable[..., None], command: Callable[..., None], added: dict[str, Any]) -> Callable[..., None]:
    """Let Typer see `run` as the command with some more options, each of which is text or None."""
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [parameter.replace(kind=keyword) for parameter in inspect.signature(command).parameters.values()]
    for name, described in added.items():
        parameters.append(inspect.Parameter(name, keyword, default=None, annotation=Annotated[str | None, described]))
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass of options: Typer sees each field as an option of its own."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation for name, parameter in own.items() if is_dataclass(parameter.annotation)
    }

    @functools.wraps(command)
    def run(**options: Any) -> None:
        built = {
            name: group(**{field.name: options.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        command(**options, **built)

    flat = [parameter for name, parameter in own.items() if name not in groups]
    flat += [parameter for group in groups.values() for parameter in inspect.signature(group).parameters.values()]
    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run


@dataclass(kw_only=True)
class NetworkOptions:
    """The settings of a network and its training."""

    seed: Annotated[int, option("The random seed; 0 by default.", "N")] = 0
    hidden: Annotated[list[int] | None, option("Units in a network's layer. Repeat it to stack layers.", "N")] = None
    layer_norm: Annotated[bool, Option("--layer-norm", help="Layer norm inside a recurrent cell.")] = False
    dropout: Annotated[float | None, option("A network's dropout.", "SHARE")] = None
    conv: Annotated[
        str | None, option("A convolution in front of a recurrent layer, such as 32,4,2.", "CHANNELS,KERNEL,STRIDE")
    ] = None
    steps: Annotated[int | None, option("Training steps. With 0, auto skips its training.", "N")] = None
    members: Annotated[int | None, option("How many networks to train and average.", "N")] = None
    optimizer: Annotated[str | None, option("adamw, adam, sgd or rmsprop.", "NAME")] = None
    learning_rate: Annotated[float | None, option("The peak learning rate.", "RATE")] = None
    device: Annotated[str | None, option("Where to train; by default a GPU for a large job.", "auto|cpu|cuda")] = None
    checkpoint: Annotated[Path | None, option("Save progress in this folder, and resume from it.", "FOLDER")] = None

    def __post_init__(self) -> None:
        self._taken: set[str] = set()

    def _take(self, *names: str) -> dict[str, Any]:
        self._taken.update(names)
        return {name: value for name in names if (value := getattr(self, name, None)) is not None}

    def require_taken(self, names: list[str]) -> None:
        """Raise if none of these models has taken an option that was given."""
        for field in fields(self):
            if field.name not in self._taken and getattr(self, field.name) != field.default:
                raise InputError(f"--{field.name.replace('_', '-')} does not apply to {' or '.join(names)}.")

    def training(self) -> "Training":
        import recurra as rc

        if self.checkpoint is not None and self.checkpoint.is_dir():
            require_outputs([], None, self.checkpoint / "checkpoint")
        return rc.Training(**self._take("steps", "members", "optimizer", "learning_rate", "device", "checkpoint"))

    def network(self, name: str) -> "Network":
        import recurra as rc

        if name == "linear":
            return rc.Linear()
        settings = self._take("hidden", "dropout")
        if name == "dense":
            return rc.Dense(**settings)
        if name == "wavenet":
            if len(widths := settings.pop("hidden", [None])) > 1:
                raise InputError("wavenet has one width for all its layers: give --hidden once.")
            return rc.WaveNet(channels=widths[0], **settings)
        conv = rc.Conv(*_numbers("conv", self.conv, 3)) if self._take("conv") else None
        return rc.Recurrent(name, conv=conv, **settings, **self._take("layer_norm", "bidirectional"))


@dataclass
class ModelOptions(NetworkOptions):
    """The settings of the models that `--model` names."""

    horizon: Annotated[int, option("Steps to forecast.", "STEPS")]
    season: Annotated[list[int] | None, option("Steps per cycle; inferred by default. May be repeated.", "STEPS")] = (
        None
    )
    level: Annotated[
        list[float] | None, option("An interval's level in per cent; 80 and 95 by default. May be repeated.", "N")
    ] = None
    allow_negative: Annotated[
        bool, Option("--allow-negative", help="Allow negative forecasts for a series that has never been negative.")
    ] = False
    bounds: Annotated[
        str | None, option("Limits such as 0,100 or 0,capacity. Either may be left empty.", "FLOOR,CAP")
    ] = None
    cumulative: Annotated[bool, Option("--cumulative", help="The targets are running totals, and never fall.")] = False
    strategy: Annotated[
        str | None,
        option("How a network forecasts several steps: sequence, direct, recursive or encoder-decoder.", "NAME"),
    ] = None
    block: Annotated[int | None, option("Steps at a time, for the recursive strategy.", "STEPS")] = None
    window: Annotated[int | None, option("The length of a network's training windows.", "STEPS")] = None
    loss: Annotated[str | None, option("The training loss: mae, mse, huber or quantile.", "NAME")] = None
    transform: Annotated[str | None, option("Model the target's logarithm.", "log")] = None
    difference: Annotated[int | None, option("Model the target's differences at this lag.", "STEPS")] = None
    intervals: Annotated[
        str | None, option("How a network estimates the width of its intervals.", "learned|dropout")
    ] = None
    order: Annotated[str | None, option("SARIMA's order. Searched for by default.", "p,d,q")] = None
    seasonal_order: Annotated[str | None, option("SARIMA's seasonal order.", "P,D,Q,SEASON")] = None
    hierarchy: Annotated[
        list[str] | None,
        option("Reconcile with the totals by these columns, such as store,brand, or all. May be repeated.", "COLUMNS"),
    ] = None

    @property
    def default_model(self) -> str:
        """The model to use if none is named: "auto", unless an option describes a network."""
        given = (field.name for field in fields(self) if getattr(self, field.name) != field.default)
        return "auto" if set(given).isdisjoint(_OF_A_NETWORK) else "lstm"

    def models(self, names: list[str]) -> dict[str, "Model"]:
        """The models, having checked that some model takes each option that was given."""
        for name in names:
            require_choice("--model", name, MODELS)
        self._taken = {"horizon", "season", "level", "allow_negative", "bounds", "cumulative", "seed"}
        models = {name: self._model(name) for name in names}
        self.require_taken(names)
        return models

    def _bounds(self) -> tuple[float | str | None, ...] | None:
        if self.bounds is None:
            return None
        if self.bounds.count(",") != 1:
            raise InputError(
                f"--bounds takes a floor and a cap with a comma between, such as 0,100, not '{self.bounds}'."
            )
        return tuple(map(number_or_column, self.bounds.split(",")))

    def _model(self, name: str) -> "Model":
        import recurra as rc

        common: dict[str, Any] = {"levels": self.level or (80, 95), "nonnegative": not self.allow_negative}
        common |= {"bounds": self._bounds(), "cumulative": self.cumulative}
        if plain := {"naive": rc.Naive, "mean": rc.Mean, "croston": rc.Croston}.get(name):
            return plain(self.horizon, **common)
        if name in ("auto", *NETWORKS) and self._take("hierarchy"):
            common["hierarchy"] = list(map(columns_of, self.hierarchy or ()))
        common["season"] = self.season[0] if self.season and len(self.season) == 1 else self.season
        if name == "auto":
            return rc.Forecaster(self.horizon, training=self.training(), seed=self.seed, **common)
        if name == "sarima":
            orders: dict[str, Any] = {
                key: _numbers(key, text) for key, text in self._take("order", "seasonal_order").items()
            }
            return rc.Sarima(self.horizon, **orders, **common)
        if name not in NETWORKS:
            return (rc.Ets if name == "ets" else rc.SeasonalNaive)(self.horizon, **common)
        settings = self._take("seed", *_OF_A_FORECAST)
        return rc.Forecaster(self.horizon, self.network(name), self.training(), **settings, **common)


def _numbers(name: str, text: Any, count: int | None = None) -> tuple[Any, ...]:
    parts = [part.strip() for part in text.strip("()").split(",")]
    if not all(part.isdecimal() for part in parts) or count not in (None, len(parts)):
        raise InputError(
            f"--{name.replace('_', '-')} takes {count or 'some'} whole numbers with commas between, not '{text}'."
        )
    return tuple(map(int, parts))
