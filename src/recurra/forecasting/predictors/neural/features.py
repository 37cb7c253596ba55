"""A panel's histories in flat arrays, from which the windows to train on are gathered by index."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recurra.data.panel import Panel
from recurra.forecasting.predictors.neural.encoding import Encoding
from recurra.forecasting.predictors.neural.lags import Inputs, Lags, Window, inputs_of, lags_of
from recurra.forecasting.predictors.neural.rules import Rules
from recurra.forecasting.predictors.runner import Origins, chunks
from recurra.forecasting.predictors.steps import PanelSteps


class Features:
    """Every series is followed by `ahead` further steps, for which the calendar and the `future` columns are known."""

    def __init__(self, encoding: Encoding, panel: Panel, ahead: int) -> None:
        self.encoding, self.lengths, self.ahead = encoding, panel.lengths, ahead
        self.sizes = panel.lengths + ahead
        self.offsets, total = np.cumsum(self.sizes) - self.sizes, int(self.sizes.sum())
        columns, source = len(encoding.divisors), PanelSteps(encoding.reads, panel)
        self.values, self.summary = np.zeros((columns, total)), np.zeros((columns, total, 3), np.float32)
        # The targets before any differencing: as they came, and with their gaps filled.
        self.actual, self.filled = np.zeros((2, encoding.targets, total))
        self.past, self.future = (torch.zeros(total, each.size).float() for each in (encoding.past, encoding.future))
        for series, first, steps, state in chunks(Rules.untuned(encoding), source, self.sizes):
            count = steps.y.shape[1]
            inside = (positions := first + np.arange(count)) < self.sizes[series, None]
            rows = (self.offsets[series, None] + positions)[inside]
            pairs: list[tuple[np.ndarray, Tensor]] = [
                (self.values, state["values"]),
                (self.summary, state["summary"]),
                (self.actual, encoding.observed(steps)),
            ]
            for table, history in pairs + [(self.filled, state["filled"])] * bool(encoding.difference):
                table[:, rows] = history[:, -count:, : len(table)].numpy()[inside].swapaxes(0, 1)
            for covariates, each in ((self.past, encoding.past), (self.future, encoding.future)):
                if (encoded := each.encoded(steps.columns)) is not None:
                    covariates.numpy()[rows] = encoded.numpy()[inside]
        self.static = encoding.static.encoded(source.at(np.arange(len(panel)), 0, 1).columns)
        # The calendar has one row for each distinct time, however many series share it.
        self.time_rows, units = pd.factorize(panel.units(*Origins.runs(np.zeros_like(self.sizes), self.sizes)))
        self.calendar = torch.cat(
            [torch.zeros(len(units), 0).float(), *encoding.calendar(*source.maker.calendar(units))], 1
        )

    @property
    def width(self) -> int:
        """About how many numbers a step of a window takes, for sizing batches."""
        return self.encoding.targets * (self.encoding.reach + self.ahead + 64)

    def rows(self, series: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Where `(batch, steps)` positions lie in the flat arrays. One outside its series takes the nearest inside."""
        return self.offsets[series, None] + positions.clip(0, self.sizes[series, None] - 1)

    def window(self, series: np.ndarray, firsts: np.ndarray, steps: int) -> Window:
        """`steps` steps of each of `series`, from position `firsts` on."""
        positions = firsts[:, None] + np.arange(-self.encoding.reach, steps)
        rows = self.rows(series, positions)
        values, summary = self.values.take(rows, axis=1), self.summary.take(rows[:, -steps:], axis=1)
        return Window(*map(torch.from_numpy, (values.swapaxes(0, 1), positions, summary.swapaxes(0, 1))))

    def inputs(self, series: np.ndarray, firsts: np.ndarray, steps: int) -> tuple[Inputs, Lags]:
        """What the network takes of such windows. `Inputs.future` runs from the reach to the last step ahead."""
        encoding, window = self.encoding, self.window(series, firsts, steps)
        rows = self.rows(series, firsts[:, None] + np.arange(-encoding.reach, steps + self.ahead))
        numbers, codes = _gather(self.future, rows).tensor_split([encoding.future.width], dim=2)
        future = torch.cat([numbers, _gather(self.calendar, self.time_rows[rows]), codes], dim=2)
        own, lags = slice(encoding.reach, encoding.reach + steps), lags_of(window, encoding)
        static = None if self.static is None else _gather(self.static, series)
        inputs = inputs_of(encoding, window, lags, _gather(self.past, rows[:, own]), future[:, own], static)
        return inputs._replace(future=future), lags

    def outcomes(self, series: np.ndarray, positions: np.ndarray, limits: np.ndarray, lag: int) -> np.ndarray:
        """`(batch, targets, steps)` targets, differenced at `lag`; NaN if missing, or from a series' `limits` on."""
        found = self.actual.take(self.rows(series, positions), axis=1)
        if lag:
            found = found - self.actual.take(self.rows(series, positions - lag), axis=1)
        return np.where((positions >= lag) & (positions < limits[series, None]), found, np.nan).swapaxes(0, 1)

    def after(self, origins: Origins, lag: int = 0) -> np.ndarray:
        """`(origins, targets, ahead)`: the `outcomes` that came after each origin."""
        return self.outcomes(origins.series, origins.positions[:, None] + 1 + np.arange(self.ahead), self.lengths, lag)

    def fitted_rules(self, origins: Origins, levels: tuple[float, ...], squared: bool) -> Rules:
        """The rules that suit the errors at `origins`, which are `squared` or absolute."""
        lag = self.encoding.difference
        filled = self.filled[:, self.rows(origins.series, origins.positions[:, None] + np.arange(1 - lag, 1))]
        lags = lags_of(self.window(*origins, 1), self.encoding)
        outcomes = self.after(origins, lag), self.after(origins), torch.from_numpy(filled).permute(1, 2, 0)
        return Rules.fit(self.encoding, origins, lags, *outcomes, levels, squared)


def _gather(table: Tensor, rows: np.ndarray) -> Tensor:
    return table.index_select(0, torch.from_numpy(rows).reshape(-1)).view(*rows.shape, table.shape[1])
