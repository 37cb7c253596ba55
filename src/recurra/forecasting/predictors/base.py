"""`Predictor`: the one definition of a model, which `predict`, the backtest, streams and ONNX all run."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from recurra.data.panel import Panel
from recurra.forecasting.distribution import Distribution

State = dict[str, Tensor]
# The parts of the calendar that `explain` treats apart from any others.
HOLIDAYS, TIME_OF_YEAR, SEASON_OF = "holidays", "time of year", "season of "


@dataclass(frozen=True)
class Reads:
    """What a predictor needs of each step besides the targets.

    Attributes:
        past, future, static: The names of the covariates that it reads.
        vocabularies: The labels that it knows of each categorical covariate. A list that holds "" is known to
            be incomplete, so no label counts as new to it.
        series: The names of the series that it has parameters for.
        clock: Whether it reads the times.
        holidays: The calendar whose holidays it has counted for it.
        periods: Whether it reads the numbers of the steps on the time axis. Then it cannot be exported.
        logarithm: Whether it takes the logarithm of the targets, so that negative ones must be refused.
        ranges: For numeric covariates, the values between which it knows their effect. Others get a warning.
    """

    past: tuple[str, ...] = ()
    future: tuple[str, ...] = ()
    static: tuple[str, ...] = ()
    vocabularies: Mapping[str, list[str]] = field(default_factory=dict)
    series: tuple[str, ...] = ()
    clock: bool = False
    holidays: str | None = None
    periods: bool = False
    logarithm: bool = False
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)


class Steps(NamedTuple):
    """Consecutive steps of a batch of series. NaN marks a missing value.

    Attributes:
        y: The targets as float64 `(batch, time, targets)`. Steps ahead have no time on that axis.
        columns: Float64 covariates by name, as `(batch, time)`, or as `(batch,)` if they are static. Steps ahead
            have no `past` columns. A label is its position in the vocabulary, counted from 1, or 0 if it is unknown.
        series: `(batch,)` positions in `Reads.series`, counted from 1, or 0 for any other series.
        clock: `(batch, time)` int64 microseconds since 1970 on the local clock, or whole-number times as they are.
        holidays: `(batch, time, 3)` float32 counts of holidays within each step, just before it and just after it.
        periods: `(batch, time)` int64 numbers that go up by 1 at each step, and are the same for the same time.
    """

    y: Tensor
    columns: dict[str, Tensor]
    series: Tensor | None = None
    clock: Tensor | None = None
    holidays: Tensor | None = None
    periods: Tensor | None = None


class Predictor(ABC):
    """A model as a state of fixed size, which steps advance and from which a forecast is made.

    Each entry of a state has the series on its first axis. An entry is one of two kinds:

    - A *history* has time on its second axis. `advance` returns it longer by one position for each step, and the
      caller keeps its latest positions. The caller can also cut it at any step, to forecast from that origin.
      One that is returned no longer than it was stands for all the steps.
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

    def ready(self, state: State, steps: Steps) -> Tensor | None:
        """Whether it has a sound forecast, as booleans that broadcast to `(batch, targets)`; None if it always has.

        It may read the histories, and the `series` and static columns of `steps`.
        """
        return None

    def fallbacks(self, state: State, ahead: Steps) -> dict[str, Tensor]:
        """The `(batch,)` series that get a simpler forecast, under a warning with `{}` in place of their count."""
        return {}

    def seasons(self) -> tuple[int, ...]:
        """For `explain`: the steps in each cycle that it follows, shortest first. Empty if it leaves that unsaid."""
        return ()

    def calendar_parts(self) -> tuple[str, ...]:
        """For `explain`: the names of the parts of the calendar that it gives an effect, such as `HOLIDAYS`."""
        return ()

    def without(self, parts: frozenset[str], columns: frozenset[str]) -> "Predictor":
        """For `explain`: a predictor whose `predict` takes the same state, and leaves some effects out.

        Args:
            parts: Some of the `calendar_parts`.
            columns: The `future` columns whose values before the origin no longer act after it.
        """
        return self

    def without_effects(self, panel: Panel) -> tuple[Panel, tuple[bool, ...]]:
        """For `explain`: the series in which it follows its `seasons`.

        Returns:
            Their panel and, if it took effects out, whether it did so by dividing each target.
        """
        return panel, ()

    def workload(self) -> tuple[int, int]:
        """About how many numbers it makes to advance one series by a step, and to predict from one origin.

        Batches are sized by these. By default they are the sizes of one position of the histories, and of all of them.
        """
        blank = self.blank()
        sizes = [(blank[key].numel(), max(1, len(blank[key]))) for key in self.histories]
        return sum(size // length for size, length in sizes), sum(size for size, _ in sizes)

    @cached_property
    def history_lengths(self) -> dict[str, int]:
        """How many positions are kept of each history."""
        return {key: len(row) for key, row in self.blank().items() if key in self.histories}

    def trimmed(self, state: State) -> State:
        """What `advance` returned, with only the latest positions of each history."""
        return state | {
            key: state[key][:, -n if n else state[key].shape[1] :] for key, n in self.history_lengths.items()
        }
