"""What is learned from the training data about how to turn columns into numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recurra.data.calendar import cycles_seen
from recurra.data.clock import ranges
from recurra.data.panel import Panel
from recurra.errors import InputError
from recurra.forecasting.predictors.base import Reads, Steps
from recurra.forecasting.predictors.neural.calendar import WIDTHS, cycle_features
from recurra.forecasting.predictors.statistics import changes, mean_over
from recurra.forecasting.predictors.steps import Vocabulary, vocabularies_of
from recurra.forecasting.predictors.tensors import known, possibly
from recurra.store.records import stored

LONGEST_SEASON = 2000  # steps, of a season and of the lags: each step reads them all, and the rules are that square
_FURTHEST = 20.0  # standard deviations; a covariate further out is held there, or it would swamp all other inputs
_LARGEST_LOGARITHM = 230.0  # that of the largest value that is accepted as data


def require_steps_within(most: int, **sizes: int | None) -> None:
    """Raise if any of these settings is more steps than that."""
    for name, size in sizes.items():
        if (size or 0) > most:
            raise InputError(f"{name} is {size:,} steps, but can be at most {most:,}. Aggregate to a longer freq.")


@stored("covariate encoding")
@dataclass(eq=False)
class Columns:
    """How the columns of one role become float32 inputs: `width` numbers, and a code for each categorical column.

    Attributes:
        moments: Each numeric column's mean and standard deviation in training.
        flagged: The numeric columns that had missing values there. Each gets a flag for them.
        vocabularies: Each categorical column's sorted labels in training.
    """

    moments: dict[str, tuple[float, float]]
    flagged: tuple[str, ...]
    vocabularies: dict[str, list[str]]

    def __post_init__(self) -> None:
        self.names, self.width = (*self.moments, *self.vocabularies), len(self.moments) + len(self.flagged)
        self.size = self.width + len(self.vocabularies)
        self._means, self._deviations = torch.tensor(list(self.moments.values()), dtype=torch.float64).view(-1, 2).T

    @classmethod
    def fit(cls, panel: Panel, names: tuple[str, ...], rows: np.ndarray) -> Self:
        """Learn from the `rows` that hold each series' history."""
        vocabularies = {name: Vocabulary.distinct(labels) for name, labels in vocabularies_of(panel, names).items()}
        moments, flagged = {}, []
        for name in (name for name in names if name not in vocabularies):
            values = panel.grid.values[name][rows]
            seen = values[~np.isnan(values)]
            # A column that never varied teaches nothing, so it reads as 0 from then on.
            moments[name] = (float(seen.mean()), float(seen.std())) if len(seen) and np.ptp(seen) else (0.0, np.inf)
            flagged += [name] * (len(seen) < len(values))
        return cls(moments, tuple(flagged), vocabularies)

    def numbers(self, columns: Mapping[str, Tensor]) -> list[Tensor]:
        """The standardised columns and the flags, in parts to be joined on a last axis."""
        if not self.moments:
            return []
        scores = (torch.stack([columns[name] for name in self.moments], dim=-1) - self._means) / self._deviations
        flags = (columns[name].isnan().unsqueeze(-1).float() for name in self.flagged)
        return [known(scores).clamp(-_FURTHEST, _FURTHEST).float(), *flags]

    def codes(self, columns: Mapping[str, Tensor]) -> list[Tensor]:
        """The codes in the same form, with 0 for a label that is missing or unknown."""
        return [known(columns[name]).unsqueeze(-1).float() for name in self.vocabularies]

    def encoded(self, columns: Mapping[str, Tensor]) -> Tensor | None:
        """The numbers and then the codes, or None if there are no columns."""
        return torch.cat(self.numbers(columns) + self.codes(columns), dim=-1) if self.names else None


@stored("encoding")
@dataclass(eq=False)
class Encoding:
    """All that is learned from the training data to prepare any panel.

    Attributes:
        season: The steps between the values that are compared.
        lags: How many of those seasonal changes each step sees.
        fill_lag: A gap takes the last value that lies a whole number of these steps before it.
        shift: What is added to the targets before their logarithm is taken; None for no logarithm.
        difference: The lag at which the targets are differenced; 0 for none.
        divisors: What each target and numeric `past` column is divided by, to suit float32.
        cycles: The cycles of the calendar that are inputs.
        monthly: Whether steps are counted in months.
        denoises: Whether `denoised` acts. Networks from format 1 files were trained without it.
        reach: How many earlier steps the inputs of a step come from.
        fewest_steps: The history that a forecast needs: enough for one seasonal change, which sets the scale.
        known_width: How many numbers, apart from codes, are known ahead about a step.
    """

    season: int
    lags: int
    fill_lag: int
    shift: float | None
    difference: int
    divisors: tuple[float, ...]
    cycles: tuple[str, ...]
    monthly: bool
    holidays: str | None
    past: Columns
    future: Columns
    static: Columns
    denoises: bool = False

    def __post_init__(self) -> None:
        require_steps_within(LONGEST_SEASON, season=self.season, lags=self.lags)
        self.reach, self.fewest_steps = self.lags + self.season - 1, self.season + self.difference + 1
        self.targets = len(self.divisors) - len(self.past.moments)
        self.known_width = self.future.width + sum(WIDTHS[cycle] for cycle in self.cycles) + 3 * bool(self.holidays)
        self._divisors = torch.tensor(self.divisors, dtype=torch.float64)
        self._target_divisors = self._divisors[: self.targets, None, None]
        vocabularies = self.past.vocabularies | self.future.vocabularies | self.static.vocabularies
        columns, logarithm = (self.past.names, self.future.names, self.static.names), self.shift is not None
        moments = self.past.moments | self.future.moments | self.static.moments
        within = {name: (mean - _FURTHEST * size, mean + _FURTHEST * size) for name, (mean, size) in moments.items()}
        self.reads = Reads(*columns, vocabularies, (), bool(self.cycles), self.holidays, False, logarithm, within)

    @classmethod
    def fit(cls, panel: Panel, season: int, lags: int, *, log: bool, difference: int, calendar: bool) -> Self:
        """Learn from the rows up to each series' last target value."""
        rows, roles = ranges(panel.grid.offsets[:-1], panel.lengths), panel.roles
        past, future = (Columns.fit(panel, names, rows) for names in (roles.past, roles.future))
        static = Columns.fit(panel, roles.static, np.arange(len(panel)))
        largest = (np.nanmax(np.abs(panel.grid.values[n][rows]), initial=0) for n in (*roles.targets, *past.moments))
        shift, divisors = None, [2.0 ** np.frexp(size)[1] for size in largest]  # powers of two divide exactly
        if log:  # the shift puts a zero a little below the smallest value, and otherwise changes next to nothing
            smallest = float(np.min(panel.y, where=panel.y > 0, initial=np.inf))
            shift = 1.0 if np.isinf(smallest) else smallest * (0.5 if (panel.y == 0).any() else 1e-3)
            divisors[: len(roles.targets)] = [1.0] * len(roles.targets)
        whole, half = (
            np.concatenate([mean_over(np.abs(changes(y, lag)), 0) for y in panel.sample_histories()])
            for lag in (season, -(-season // 2))
        )
        fill_lag = season if (whole < half).mean() > 0.5 else 1  # if most series are really seasonal
        cycles = cycles_seen(panel.axis, int(panel.lengths.max())) if calendar else ()
        times = cycles, panel.axis.kind == "month", panel.holidays
        return cls(season, lags, fill_lag, shift, difference, tuple(divisors), *times, past, future, static, True)

    def observed(self, steps: Steps) -> Tensor:
        """`(batch, time, columns)`: the transformed targets, before differencing, and the numeric `past` columns."""
        y = steps.y if self.shift is None else (steps.y + self.shift).log()
        if self.past.moments:
            y = torch.cat([y, *(steps.columns[name].unsqueeze(2) for name in self.past.moments)], dim=2)
        return y / self._divisors

    def denoised(self, deviation: Tensor, scale: Tensor) -> Tensor:
        """0 where a series has never changed. Its deviation from a mean is then mere rounding, and has no scale."""
        return deviation.masked_fill(still, 0) if self.denoises and possibly(still := scale == 0) else deviation

    def restored(self, values: Tensor) -> Tensor:
        """`(batch, targets, horizon, quantiles)` in the units of the data."""
        if self.shift is None:
            return values * self._target_divisors
        return values.clamp(max=_LARGEST_LOGARITHM).exp() - self.shift

    def calendar(self, clock: Tensor | None, holidays: Tensor | None) -> list[Tensor]:
        """The inputs that come from the time, in parts to be joined on a last axis."""
        parts = cycle_features(clock, self.cycles, self.monthly) if self.cycles and clock is not None else []
        return [*parts, holidays] if self.holidays and holidays is not None else parts

    def known_ahead(self, steps: Steps, count: int) -> Tensor:
        """`(batch, count, inputs)`: the numbers of the `future` columns, the calendar, and then their codes."""
        columns = steps.columns
        parts = self.future.numbers(columns) + self.calendar(steps.clock, steps.holidays) + self.future.codes(columns)
        return torch.cat(parts, dim=2) if parts else torch.zeros(steps.y.shape[0], count, 0, dtype=torch.float32)
