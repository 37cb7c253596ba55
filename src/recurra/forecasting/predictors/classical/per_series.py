"""`PerSeries`: the predictor that runs a model of its own, in NumPy, for each target of each series."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recurra.data.panel import Panel
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import Predictor, Reads, State, Steps
from recurra.forecasting.predictors.classical.common import Fitted
from recurra.forecasting.predictors.steps import PanelSteps, series_name
from recurra.forecasting.predictors.tensors import fill_forward
from recurra.store.records import stored
from recurra.training.ranks import fan_out

Estimate = Callable[[np.ndarray, np.ndarray, int], Fitted | None]  # from the values, regressors and first period


@stored("per series")
@dataclass(eq=False)
class PerSeries(Predictor):
    """It is ready for the series that it has a model for, as long as that model's state is finite.

    A series starts afresh at the time that its training data began, so that earlier rows change no later forecast.

    Attributes:
        fitted: By the series' name and the target: the model, or None if none could be fitted.
        future, holidays: The regressors.
        vocabularies: The labels of each categorical regressor. The last is the commonest. It has no coefficient, and
            a missing or unknown label counts as it.
    """

    horizon: int
    targets: tuple[str, ...]
    fitted: dict[tuple[str, str], Fitted | None] = field(default_factory=dict)
    future: tuple[str, ...] = ()
    holidays: str | None = None
    vocabularies: dict[str, list[str]] = field(default_factory=dict)

    histories = frozenset(["filters", "regressors"])

    def __post_init__(self) -> None:
        series = tuple(dict.fromkeys(name for name, _ in self.fitted))
        self.reads = Reads((), self.future, (), self.vocabularies, series, holidays=self.holidays, periods=True)
        self._exists = torch.tensor([[bool(self.fitted.get((s, t))) for t in self.targets] for s in ("", *series)])
        self._size = max((each.size for each in self.fitted.values() if each), default=1)

    def with_fits(self, panel: Panel, lengths: np.ndarray, estimate: Estimate, jobs: int) -> Self:
        """A copy that also has models for the panel's other series, fitted on their first `lengths` steps."""
        keys, tasks, source = [], [], None
        for i in np.flatnonzero(lengths):
            if ((name := series_name(panel.ids[i])), self.targets[0]) not in self.fitted:
                source = source or PanelSteps(self.reads, panel)
                steps = source.at(np.array([i]), 0, lengths[i])
                assert steps.periods is not None
                x = self._regressors(torch.full((1, 1, len(self.future)), torch.nan).double(), steps, lengths[i])[0]
                keys += [(name, target) for target in self.targets]
                tasks += [(y, x[0], int(steps.periods[0, 0])) for y in steps.y[0].numpy().T]
        found = fan_out(estimate, tasks, jobs if len(tasks) > 3 else 1)  # a few fits take less than starting processes
        return replace(self, fitted=self.fitted | dict(zip(keys, found, strict=True))) if keys else self

    def blank(self) -> State:
        shapes = {"filters": (1, len(self.targets), self._size), "regressors": (1, len(self.future)), "started": ()}
        return {key: torch.zeros(shape, dtype=torch.float64) for key, shape in shapes.items()}

    def _regressors(self, latest: Tensor, steps: Steps, count: int) -> tuple[np.ndarray, Tensor]:
        """`(batch, count, regressors)`, and the history of each `future` column's latest value."""
        parts = [np.zeros((len(latest), count, 0))]
        if self.future:
            latest = fill_forward(latest, torch.stack([steps.columns[name] for name in self.future], dim=2))
        for i, name in enumerate(self.future):
            if name in self.vocabularies:
                parts.append(steps.columns[name].numpy()[..., None] == np.arange(1, len(self.vocabularies[name])))
            else:
                parts.append(latest[:, 1:, i, None].numpy())
        if self.holidays and steps.holidays is not None:
            parts.append(steps.holidays[..., :1].numpy())
        return np.concatenate(parts, axis=2), latest

    def _models(self, steps: Steps) -> Iterator[tuple[np.ndarray, int, Fitted]]:
        """Each model that the batch needs, after its rows and the number of its target."""
        codes = np.zeros(1, int) if steps.series is None else steps.series.numpy()
        order = np.argsort(codes, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            for i, target in enumerate(self.targets if (code := codes[rows[0]]) else ()):
                if fitted := self.fitted[self.reads.series[code - 1], target]:
                    yield rows, i, fitted

    def advance(self, state: State, steps: Steps) -> State:
        assert steps.periods is not None
        y, started, count = steps.y.numpy(), state["started"] > 0, steps.y.shape[1]
        x, latest = self._regressors(state["regressors"].masked_fill(~started[:, None, None], torch.nan), steps, count)
        filters = np.pad(state["filters"].numpy(), ((0, 0), (0, count), (0, 0), (0, 0)))
        for rows, i, fitted in self._models(steps):
            for row in rows:
                own, period = filters[row, :, i, : fitted.size], int(steps.periods[row, 0])
                cut = count if fitted.first is None or fitted.first < period else min(count, fitted.first - period)
                if cut:
                    before = own[0] if started[row] else fitted.start(period)
                    own[1 : 1 + cut] = fitted.run(before, y[row, :cut, i], x[row, :cut])
                if cut < count:
                    own[1 + cut :] = fitted.run(fitted.start(period + cut), y[row, cut:, i], x[row, cut:])
        return {
            "filters": torch.from_numpy(filters),
            "regressors": latest,
            "started": torch.ones_like(started).double(),
        }

    def predict(self, state: State, ahead: Steps) -> Distribution:
        filters, x = state["filters"][:, 0].numpy(), self._regressors(state["regressors"], ahead, self.horizon)[0]
        mean, deviation = np.zeros((2, len(filters), len(self.targets), self.horizon))
        with np.errstate(all="ignore"):
            for rows, i, fitted in self._models(ahead):
                mean[rows, i], deviation[rows, i] = fitted.moments(filters[rows, i, : fitted.size], x[rows])
        return Distribution.normal(torch.from_numpy(mean), torch.from_numpy(deviation))

    def ready(self, state: State, steps: Steps) -> Tensor:
        return state["filters"][:, 0].isfinite().all(dim=2) & self._exists[0 if steps.series is None else steps.series]
