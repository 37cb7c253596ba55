"""Weighs and calibrates forecasts by their quantile loss at held-out origins."""

from functools import cached_property

import numpy as np
import pandas as pd
import scipy
import torch
from torch import Tensor

from recurra.data.calendar import step_span
from recurra.data.clock import DAY, local_clock
from recurra.data.panel import Panel
from recurra.forecasting.ensemble.predictor import HIGH, LOW, MEDIAN, phases, pull, stretched
from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.held_out import HeldOut
from recurra.forecasting.predictors.pretrained.network import PROBABILITIES
from recurra.forecasting.predictors.runner import Origins, forecast

_PROBABILITIES = torch.tensor(PROBABILITIES, dtype=torch.float64)
_SHARES = np.linspace(0, 1, 11)
_FINISHED = 0.15  # the further share of a trained network, which gains more than the other from the held-out steps
_FACTORS = np.geomspace(0.5, 2, 9)
_SERIES_PER_PERIOD = 15  # series share the luck of a period, so any number of them count as at most this many
_CASES_TO_CALIBRATE = 30  # with this many, the widths move halfway to those that would have been best
_LARGEST_ERROR = 30.0  # widths


class Judge:
    """Scores quantiles at fixed origins.

    Losses are in widths of the untuned pretrained forecast, so that every series counts and none decides alone.

    Attributes:
        start: The quantiles of that forecast, as `(origins, targets, horizon, probabilities)`.
        cases: About how many independent errors the origins are worth.
    """

    def __init__(self, panel: Panel, origins: Origins, horizon: int, pretrained: Predictor) -> None:
        self.panel, self.origins, self.horizon = panel, origins, horizon
        self.held_out = HeldOut.of(panel, origins, horizon, {})
        self.start, actual = self.quantiles(pretrained), torch.from_numpy(self.held_out.actual)
        negative = np.add.reduceat(panel.y < 0, panel.grid.offsets[:-1])[origins.series] > 0
        self._floor = torch.where(torch.from_numpy(negative), -torch.inf, 0.0)[..., None, None]
        clipped = self.start.maximum(self._floor)
        widths = (clipped[..., HIGH + 1] - clipped[..., LOW - 1]).mean(dim=2)
        rows = torch.from_numpy(np.unique(origins.series, return_inverse=True)[1])
        typical = torch.zeros_like(widths).index_add_(0, rows, widths)[rows] / rows.bincount()[rows, None]
        unit = ((widths + typical) / 2)[..., None]
        self._seen = ~actual.isnan() & (unit > 1e-9 * actual.abs() + 1e-50)
        reach = _LARGEST_ERROR * unit
        self._actual = actual.nan_to_num().clamp(clipped[..., MEDIAN] - reach, clipped[..., MEDIAN] + reach)[..., None]
        self._weights = torch.where(self._seen, 1 / unit, 0)
        periods = 1 + np.ptp(panel.units(*origins)) / panel.axis.step / (0.5 + horizon / 2)
        self.cases = min(self.held_out.cases, periods * _SERIES_PER_PERIOD) * bool(self._seen.any())

    @cached_property
    def _clock(self) -> Tensor:
        units = self.panel.units(*self.origins)[:, None] + self.panel.axis.step * np.arange(1, self.horizon + 1)
        return torch.tensor(local_clock(self.panel.axis.times(units.ravel())).reshape(units.shape))

    @property
    def _phase_count(self) -> int:
        return 24 if step_span(self.panel.axis) < DAY else 7

    @property
    def phases(self) -> Tensor:
        """`(origins, horizon)`: the hour of each step ahead or, in daily data, its weekday."""
        return phases(self._clock, self._phase_count)

    def quantiles(self, predictor: Predictor) -> Tensor:
        """A predictor's quantiles at the origins."""
        return forecast(predictor, self.panel, self.origins, self.horizon).distribution.at(PROBABILITIES).quantiles

    def _pinball(self, quantiles: Tensor) -> Tensor:
        error = self._actual - quantiles.maximum(self._floor)
        return error * (_PROBABILITIES - (error < 0).double()) * self._weights[..., None]

    def losses(self, quantiles: Tensor) -> Tensor:
        """`(origins, horizon)` losses."""
        return self._pinball(quantiles).sum(dim=(1, 3))

    def gain(self, quantiles: Tensor, over: Tensor) -> tuple[float, float]:
        """The share of the loss that `quantiles` save, and that gain in standard errors."""
        before = self.losses(over).sum(dim=1)
        gains = before - self.losses(quantiles).sum(dim=1)
        if len(gains) < 2 or not gains.std() > 0:
            return 0.0, 0.0
        return (gains.sum() / before.sum()).item(), (gains.mean() / gains.std()).item() * self.held_out.cases**0.5

    def weights(self, pretrained: Tensor, trained: Tensor) -> Tensor:
        """The trained network's share at each step ahead: the best one, less for doubt."""
        move = pull(pretrained, trained)
        losses = torch.stack([self.losses(pretrained + share * move).sum(dim=0) for share in _SHARES])
        best = torch.from_numpy(_SHARES)[self._pooled(losses).argmin(dim=0)]
        best = self._pooled(best[None])[0]
        evidence = self.gain(pretrained + best[:, None] * move, pretrained)[1] * self.cases / (self.cases + 10)
        return (best + _FINISHED).clamp(max=1) * float(np.clip((evidence - 0.5) / 1.5, 0, 1))

    def factors(self, quantiles: Tensor) -> Tensor:
        """`(horizon, probabilities)`: how much further from the median the quantiles of each side should lie."""
        emphasis, sides = (_PROBABILITIES * (1 - _PROBABILITIES)) ** -0.5, []
        losses = torch.stack(
            [self._pinball(stretched(quantiles, torch.tensor(each))).sum(dim=(0, 1)) for each in _FACTORS]
        )
        for side in (_PROBABILITIES < 0.5, _PROBABILITIES > 0.5):
            own = self._pooled(losses @ (emphasis * side))
            # A soft minimum lies between the factors that were tried, and stays at 1 if they are all alike.
            closeness = (-300 * own / own.min(dim=0).values.clamp(min=1e-100)).softmax(dim=0)
            sides.append(torch.from_numpy(np.log(_FACTORS)) @ closeness)
        below, above = (side[:, None] for side in sides)
        return (torch.where(_PROBABILITIES < 0.5, below, above) * self.cases / (self.cases + _CASES_TO_CALIBRATE)).exp()

    def by_phase(self, quantiles: Tensor) -> Tensor | None:
        """`(horizon, phases)`: a factor for the widths at each hour, or each weekday of daily data.

        The hours that are hard to forecast from just before are not those that are hard from afar, so each doubling of
        the distance may depart from the common factors. It is None if all differ by chance alone.
        """
        if not 0 < step_span(self.panel.axis) <= DAY:
            return None
        error, median = self._actual[..., 0] - quantiles[..., MEDIAN], quantiles[..., MEDIAN]
        sizes = error / (torch.where(error > 0, quantiles[..., HIGH], quantiles[..., LOW]) - median)
        counts = self._seen & (quantiles[..., LOW] > self._floor[..., 0]) & (sizes > 0)
        table = pd.DataFrame({"size": sizes[counts].numpy()})
        bands = torch.arange(1, self.horizon + 1).log2().long()
        for name, values in (("phase", self.phases), ("day", self._clock // DAY), ("band", bands[None])):
            table[name] = values[:, None].expand_as(sizes)[counts].numpy()
        common = self._phase_logs(table)
        table["size"] /= np.exp(common[table.phase])
        logs = common + [self._phase_logs(table[table.band == band]) for band in range(int(bands[-1]) + 1)]
        return torch.from_numpy(np.exp(logs))[bands] if logs.any() else None

    def _phase_logs(self, table: pd.DataFrame) -> np.ndarray:
        """The logarithm of each phase's factor, from errors that are measured in their own side of the interval."""
        groups, series = table.groupby("phase"), min(len(np.unique(self.origins.series)), _SERIES_PER_PERIOD)
        logs = np.log(groups["size"].quantile(0.8) / table["size"].quantile(0.8))
        noise = 0.8 / np.minimum(groups["day"].nunique() * series, groups.size())  # the variance of such a logarithm
        if len(logs) < 2 or (logs**2 / noise).sum() < scipy.special.chdtri(len(logs), 0.02):
            return np.zeros(self._phase_count)
        signal = max((logs**2 - noise).mean(), 0)
        return (logs * signal / (signal + noise / 2)).reindex(range(self._phase_count), fill_value=0).to_numpy()

    def _pooled(self, values: Tensor) -> Tensor:
        """`(..., horizon)` values averaged over the steps ahead, with more weight on those at a like distance."""
        steps = torch.arange(1, self.horizon + 1, dtype=torch.float64).log()
        knots = torch.linspace(0, steps[-1].item(), 8, dtype=torch.float64)
        kernel = (-(steps[:, None] - knots).square()).exp() + 0.01
        return values @ (kernel / kernel.sum(dim=0)) @ (kernel / kernel.sum(dim=1, keepdim=True)).T
