"""`Predictor`: the one definition of a model, which `predict`, the backtest, streams and ONNX all run."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from recurra.forecasting.distribution import Distribution

State = dict[str, Tensor]


@dataclass(frozen=True)
class Reads:
    """What a predictor needs of each step besides the targets.

    Attributes:
        past, future, static: The names of the covariates that it reads.
        vocabularies: The labels that it knows of each categorical covariate.
        series: The names of the series that it has parameters for.
        clock: Whether it reads the times.
        holidays: The calendar whose holidays it has counted for it.
    """

    past: tuple[str, ...] = ()
    future: tuple[str, ...] = ()
    static: tuple[str, ...] = ()
    vocabularies: Mapping[str, list[str]] = field(default_factory=dict)
    series: tuple[str, ...] = ()
    clock: bool = False
    holidays: str | None = None


class Steps(NamedTuple):
    """Consecutive steps of a batch of series. NaN marks a missing value.

    Attributes:
        y: The targets as float64 `(batch, time, targets)`. Steps ahead have no time on that axis.
        columns: Float64 covariates by name, as `(batch, time)`, or as `(batch,)` if they are static. Steps ahead
            have no `past` columns. A label is its position in the vocabulary, counted from 1, or 0 if it is unknown.
        series: `(batch,)` positions in `Reads.series`, counted from 1, or 0 for any other series.
        clock: `(batch, time)` int64 microseconds since 1970 on the local clock.
        holidays: `(batch, time, 3)` float32 counts of holidays within each step, just before it and just after it.
    """

    y: Tensor
    columns: dict[str, Tensor]
    series: Tensor | None = None
    clock: Tensor | None = None
    holidays: Tensor | None = None


class Predictor(ABC):
    """A model as a state of fixed size, which steps advance and from which a forecast is made.

    Each entry of a state has the series on its first axis. An entry is one of two kinds:

    - A *history* has time on its second axis. `advance` returns it longer by one position for each step, and the
      caller keeps its latest positions. The caller can also cut it at any step, to forecast from that origin.
    - A *carry*, such as a recurrent layer's state, is returned as it stands after the last step. Only `advance`
      reads it.

    To export, `advance` is traced on one step and `predict` on its result. So neither may branch on a value or on
    the size of the batch, and neither may write to its arguments.

    Attributes:
        reads: What it needs besides the targets.
        histories: The names of the entries that are histories.
    """

    reads: Reads = Reads()
    histories: frozenset[str]

    @abstractmethod
    def blank(self) -> State:
        """The state of one series before its first step. It is all zeros and has no axis of series."""

    @abstractmethod
    def advance(self, state: State, steps: Steps) -> State:
        """The state after `steps`. The first step of a series always has a target value."""

    @abstractmethod
    def predict(self, state: State, ahead: Steps) -> Distribution:
        """The forecast from the histories of `state`, given what is known of the steps `ahead`."""
