"""`Questions`: the calls of a fitted forecaster that give a table."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from recurra.data.axis import Time
from recurra.errors import InputError, require_choice, require_counts
from recurra.forecasting.checks import checked_levels, checked_quantiles
from recurra.forecasting.planning.crossing import DIRECTIONS, crossing_tables
from recurra.forecasting.planning.paths import MOST_VALUES
from recurra.forecasting.planning.planner import Planner
from recurra.forecasting.planning.spans import Spans
from recurra.forecasting.planning.totals import Totals, path_tables
from recurra.io.batches import then

Numbers = float | Sequence[float] | None


class Questions(ABC):
    """Each call takes these arguments.

    Args:
        data: A panel, a frame or a file. Rows that continue or overlap the model's history are joined to it. By
            default it is the data that `fit` was given.
        future: A second file or frame with the known-ahead values; see `Panel.with_future`.
        origin: The last time before the horizon, for all series. One that is late has missing values up to there,
            and what was observed after it is not used. By default each series is forecast from its end.
        keep_names: Whether the data's own id and time columns take the place of `series` and `time`.
    """

    horizon: int

    @abstractmethod
    def _planner(self, data: object, future: object, origin: Time | None, together: bool, steps: int) -> Planner:
        """What answers about so many steps after this data. `together` is whether its series will be added up."""

    def predict(
        self,
        data: object = None,
        *,
        future: object = None,
        origin: Time | None = None,
        horizon: int | None = None,
        levels: Numbers = None,
        quantiles: Numbers = None,
        keep_ended: bool = False,
        keep_names: bool = False,
    ) -> Any:
        """Forecast from the end of each series, or from the `origin`.

        A series with no history yet is forecast from its peers, and one that has ended is left out with a warning.

        Args:
            data: Newer or other data. Rows that continue or overlap the model's history are joined to it.
            future: A second file or frame with the known-ahead values; see `Panel.with_future`.
            origin: Forecast all series from this time, even those whose values stop earlier.
            horizon: Fewer steps than the model's. Known-ahead values are needed only for these.
            levels: Other intervals than the model's, in per cent.
            quantiles: Probabilities between 0 and 1, which add columns such as `q_0.1`.
            keep_ended: Whether a series that has ended is forecast from its own end.
            keep_names: Whether the data's own id and time columns take the place of `series` and `time`.

        Returns:
            A table of `series`, `time`, `target`, `forecast`, `lo_80`, `hi_80` and so on, and `median`.
        """
        planner, tables = self._forecasts(data, future, origin, horizon, levels, quantiles, keep_ended)
        return planner.joined(_named(tables, planner, keep_names))

    def predict_batches(
        self,
        data: object = None,
        *,
        future: object = None,
        origin: Time | None = None,
        horizon: int | None = None,
        levels: Numbers = None,
        quantiles: Numbers = None,
        keep_ended: bool = False,
        keep_names: bool = False,
    ) -> Iterator[pd.DataFrame]:
        """What `predict` gives, some series at a time, for data that is larger than memory."""
        planner, tables = self._forecasts(data, future, origin, horizon, levels, quantiles, keep_ended)
        return _named(tables, planner, keep_names)

    def _forecasts(
        self,
        data: object,
        future: object,
        origin: Time | None,
        horizon: int | None,
        levels: Numbers,
        quantiles: Numbers,
        keep_ended: bool,
    ) -> tuple[Planner, Iterator[pd.DataFrame]]:
        steps = self.horizon if horizon is None else horizon
        require_counts(horizon=steps)
        if steps > self.horizon:
            raise InputError(f"horizon is {steps:,}, but the model's is {self.horizon:,}. Fit with a longer one.")
        planner = self._planner(data, future, origin, False, steps)
        shown = planner.pipeline.levels if levels is None else checked_levels(levels)
        asked = planner.pipeline.at(shown, quantiles=checked_quantiles(quantiles))
        return planner, planner.forecasts(asked, steps, keep_ended)

    def sample(
        self,
        data: object = None,
        n: int = 1000,
        *,
        future: object = None,
        origin: Time | None = None,
        seed: int = 0,
        keep_names: bool = False,
    ) -> Any:
        """Draw `n` joint paths, whose errors persist over time and move together across series as past errors did.

        Returns:
            A table of `series`, `time`, `target`, `path` and `value`. Counts are whole.
        """
        planner = self._planner(data, future, origin, False, self.horizon)
        paths = planner.paths(n, seed)
        if (rows := paths.series.whole.size * self.horizon * n) > MOST_VALUES:
            raise InputError(
                f"These paths would have {rows:,} rows; the limit in memory is {MOST_VALUES:,}. "
                "Lower n, use totals, or take the rows as they come from sample_batches."
            )
        return planner.joined(_named(path_tables(paths, planner.schema), planner, keep_names))

    def sample_batches(
        self,
        data: object = None,
        n: int = 1000,
        *,
        future: object = None,
        origin: Time | None = None,
        seed: int = 0,
        keep_names: bool = False,
    ) -> Iterator[pd.DataFrame]:
        """What `sample` gives, some series at a time."""
        planner = self._planner(data, future, origin, False, self.horizon)
        return _named(path_tables(planner.paths(n, seed), planner.schema), planner, keep_names)

    def totals(
        self,
        data: object = None,
        by: str | Sequence[str] | None = None,
        steps: int | str | None = None,
        *,
        period: str | None = None,
        future: object = None,
        origin: Time | None = None,
        levels: Numbers = None,
        service: Numbers = (),
        n: int = 1000,
        seed: int = 0,
        keep_names: bool = False,
    ) -> Any:
        """Forecast sums over groups of series, over time, or both. The intervals come from joint paths.

        Args:
            by: The id or static columns that make the groups; `[]` for everything. By default each series stays apart.
            steps: How many steps to sum, or a static column that has that number for each series.
            period: A pandas frequency such as "W", "MS" or "QS", to sum each such period that ends within the horizon.
                One that is under way includes what has happened, which the column `observed` shows.
            levels: The intervals in per cent; by default the model's.
            service: Service levels in per cent. `service_95` is the total that is enough in 95% of the paths.
            n, seed: How many paths to draw, and their random seed.

        Returns:
            A table like that of `predict`, with the `by` columns in place of `series`. With `steps` it has a row for
            each group and target, whose `time` is the last step in the sum. With `period`, `time` names the period as
            pandas' `resample` does.
        """
        if steps is not None and period is not None:
            raise InputError("A total is over some steps or over calendar periods. Give one of steps and period.")
        together, service = by is not None, checked_levels(service, "service")
        planner = self._planner(data, future, origin, together, self.horizon)
        shown = planner.pipeline.levels if levels is None else checked_levels(levels)
        spans = None if period is None else Spans.of_periods(period, planner.joint(together))
        paths = planner.paths(n, seed, together)
        if steps is not None:
            spans = Spans.of_steps(steps, paths.series, planner.schema.axis, self.horizon)
        table = Totals(paths.series, by, spans).table(paths, planner.schema, shown, service)
        return planner.joined(_named(iter([table]), planner, keep_names))

    def crossing(
        self,
        data: object = None,
        *,
        threshold: float | str,
        direction: str | None = None,
        summed: bool = False,
        future: object = None,
        origin: Time | None = None,
        n: int = 1000,
        seed: int = 0,
        keep_names: bool = False,
    ) -> Any:
        """The chance that each series has reached a threshold by each step, at that step or an earlier one.

        Args:
            threshold: A number, or a static column that has one for each series.
            direction: "above" for a series that rises to it, or "below". By default it is the side of the threshold
                that the series has mostly not been on. A series whose last value is there already has a chance of 1.
            summed: Compare the threshold with the running total of the steps ahead, such as sales with a stock.
            n, seed: How many paths to draw, and their random seed.

        Returns:
            A table of `series`, `time`, `target`, `probability`, `direction` and `likely_time`. That is the series'
            first time with a chance of at least a half, and is empty if the horizon has none.
        """
        if direction is not None:
            require_choice("direction", direction, DIRECTIONS)
        planner = self._planner(data, future, origin, False, self.horizon)
        tables = crossing_tables(planner.joint(), planner.paths(n, seed), threshold, direction, summed)
        return planner.joined(_named(tables, planner, keep_names))

    def explain(
        self, data: object = None, *, future: object = None, origin: Time | None = None, keep_names: bool = False
    ) -> Any:
        """Split each forecast into its level and trend, each cycle, the holidays and each `future` column.

        Returns:
            A table of `series`, `time`, `target`, `part` and `effect`. A step's effects add up to its `forecast`.
        """
        planner = self._planner(data, future, origin, False, self.horizon)
        return planner.joined(_named(planner.explanations(), planner, keep_names))

    def explain_batches(
        self, data: object = None, *, future: object = None, origin: Time | None = None, keep_names: bool = False
    ) -> Iterator[pd.DataFrame]:
        """What `explain` gives, some series at a time."""
        planner = self._planner(data, future, origin, False, self.horizon)
        return _named(planner.explanations(), planner, keep_names)


def _named(tables: Iterator[pd.DataFrame], planner: Planner, keep_names: bool) -> Iterator[pd.DataFrame]:
    """The tables, with the data's own names for the id and the time if those are to be kept."""
    return then(tables, planner.schema.with_own_names) if keep_names else tables
