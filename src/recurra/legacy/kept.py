"""Files of formats 1 and 2 hold no rows, but the answers for the end of the training data."""

from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from recurra.data.panel import Panel
from recurra.errors import InputError, listing
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.planning import marginals
from recurra.forecasting.planning.dependence import Dependence
from recurra.forecasting.planning.explanation import explanation_table
from recurra.forecasting.planning.outlook import FittedModel, Outlook
from recurra.forecasting.planning.paths import Paths, Series, require_paths
from recurra.forecasting.planning.planner import NO_DATA, Planner
from recurra.store.records import stored

# A file has the lower and upper bound of each of ten intervals, from the narrowest, and then the median.
_RISING = [*range(18, -1, -2), 20, *range(1, 20, 2)]
_PROBABILITIES = tuple(NormalDist().cdf(0.35 * i) for i in range(-10, 11))


@stored("planned series")
class KeptSeries(NamedTuple):
    """`Series`, as those files hold it."""

    ids: np.ndarray
    units: np.ndarray
    traits: dict[str, np.ndarray]
    levels: tuple[tuple[str, ...], ...]
    nonnegative: np.ndarray
    whole: np.ndarray
    means: bool
    dependence: Dependence | None


@stored("kept outlook")
class KeptOutlook(NamedTuple):
    """What `sample`, `totals` and `explain` need of the training data."""

    series: KeptSeries
    point: np.ndarray
    bounds: np.ndarray
    parts: dict[str, np.ndarray]


@stored("recent")
class KeptAnswers(NamedTuple):
    """The forecast as its series, the units of their origins and its values; a stream's contents; and the outlook."""

    forecast: tuple[np.ndarray, np.ndarray, np.ndarray] | None
    stream: dict | None
    outlook: KeptOutlook | None = None

    def planner(self, fitted: FittedModel) -> Planner:
        """What answers when the model is given no data."""
        return KeptPlanner(fitted, self)

    def notes_on(self, panel: Panel, resumed: np.ndarray) -> list[str]:
        """Name the series that lack most of the steps in the stream's state, and have not `resumed` from it."""
        assert self.stream is not None
        state, step = self.stream["state"], panel.axis.step
        prefix = "stream." if "stream.next" in state else ""
        names = pd.Index(self.stream["series"]).astype(str)
        firsts = pd.Series(state[f"{prefix}next"] - state[f"{prefix}count"] * step, names)
        lost = (panel.grid.starts - firsts.reindex(pd.Index(panel.ids).astype(str)).to_numpy()) / step
        if not len(ids := panel.ids[(lost >= panel.lengths) & ~resumed]):
            return []
        return [
            "This model file is of an earlier release and holds no rows, so these series are forecast from "
            f"{panel.source} alone: {listing(ids)}. Give their whole history, or fit again."
        ]


class KeptPlanner(Planner):
    """Gives the answers that were kept."""

    def __init__(self, fitted: FittedModel, kept: KeptAnswers) -> None:
        super().__init__(fitted, fitted.pipeline.schema, "pandas")
        self._forecast, self._kept = kept.forecast, kept.outlook

    def forecasts(self, asked: Pipeline, steps: int, keep_ended: bool) -> Iterator[pd.DataFrame]:
        if self._forecast is None or keep_ended or asked.columns != self.pipeline.columns:
            raise InputError(NO_DATA)
        ids, units, values = self._forecast
        yield asked.table(ids, units, values[:, :, :steps], self.schema)

    def explanations(self) -> Iterator[pd.DataFrame]:
        if self._forecast is None or self._kept is None:
            raise InputError(NO_DATA)
        yield explanation_table(*self._forecast[:2], self._kept.parts, self.schema)

    def joint(self, together: bool = False) -> Outlook:
        raise InputError(NO_DATA)

    def paths(self, n: int, seed: int, together: bool = False) -> Paths:
        require_paths(n, seed, self.pipeline.horizon, len(self.pipeline.targets))
        if (kept := self._kept) is None or (together and np.ptp(kept.series.units)):
            raise InputError(NO_DATA)

        def source(order: np.ndarray) -> Iterator[tuple[np.ndarray, Distribution]]:
            mean = torch.from_numpy(kept.point[order, ..., 0]).double()
            quantiles = torch.from_numpy(kept.bounds[order][..., _RISING]).double()
            yield order, Distribution(mean, quantiles, _PROBABILITIES).at(marginals.PROBABILITIES)

        fields = kept.series._asdict()
        floor = np.where(fields.pop("nonnegative"), 0, -np.inf)[..., None]
        dependence = fields.pop("dependence")
        series = Series(
            **fields,
            negative_shares=np.ones(kept.series.whole.shape),
            floor=floor,
            cap=np.full_like(floor, np.inf),
            cumulative=False,
        )
        return Paths(series, dependence, source, self.pipeline.horizon, n, seed)
