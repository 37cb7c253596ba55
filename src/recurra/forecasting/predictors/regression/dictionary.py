"""The dictionary: all the columns that the regression may use, in families that are alike before the data is seen."""

from __future__ import annotations  # so that naming SciPy's types does not import them

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd
import scipy
import torch

from recurra.data.calendar import YEAR, mean_span, step_span
from recurra.data.clock import DAY, HOUR, MINUTE, WEEK
from recurra.data.panel import Panel
from recurra.forecasting.predictors.base import SEASON_OF, TIME_OF_YEAR
from recurra.forecasting.predictors.regression.almanac import DAY_OF_MONTH, KINDS, TRADING_DAYS, Almanac, DayKind
from recurra.forecasting.predictors.regression.events import EventTimes
from recurra.forecasting.predictors.regression.rows import ObservedSteps, sums_by
from recurra.forecasting.predictors.regression.terms import (
    Curve,
    Harmonics,
    Indicators,
    MarkedDays,
    Phases,
    Term,
    slots_of_week,
)

# The log of the prior odds against a family having any effect: one that the user supplied, one that follows from
# what the user supplied, such as a delay or a holiday, and one that nobody asked for.
SUPPLIED, IMPLIED, UNASKED = 0.8, 2.0, 3.0
_LAGS = 3  # the steps for which a covariate or an event may go on acting
_KNOTS = (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95)  # the quantiles of a covariate at which its line may bend
_YEARLY_HARMONICS, _MOST_HARMONICS = 12, 31
_DAYS_TO_RECUR = {DAY_OF_MONTH: 62}  # of data, for a day to come three times; a day of the year needs 350 to come twice
_FINEST_SLOT = 15 * MINUTE


@dataclass(frozen=True, eq=False)
class Family:
    """Some columns at some observed steps.

    Attributes:
        term: Makes the term for some of the columns, given their numbers.
        table, lookup: Step `i` has the row `table[lookup[i]]`. Without `lookup`, the table has a row for each step.
        cost: The log of the prior odds against any of the columns having an effect.
        scales: What each step's row is multiplied by, if anything.
        recurring: Whether a column has to show its effect on more than one occasion.
        marks: Whether the columns mark some steps, as a holiday does, and do not move all of them.
        jumps: Whether they are jumps on consecutive days, so that each is much like the next.
        together: If they tend to have small effects all at once, as harmonics do, the name of what they describe.
        presumed: Whether they move so slowly that a wandering level would pass for them, if it were fitted first.
        quantity: Whether they describe a covariate that takes many values.
    """

    term: Callable[[np.ndarray], Term]
    table: np.ndarray | scipy.sparse.csr_array
    lookup: np.ndarray | None
    cost: float
    scales: np.ndarray | None = None
    recurring: bool = False
    marks: bool = True
    jumps: bool = False
    together: str = ""
    presumed: bool = False
    quantity: bool = False

    @property
    def size(self) -> int:
        return self.table.shape[1]

    def columns(self, which: np.ndarray) -> np.ndarray:
        """`(steps, len(which))`."""
        table = self.table[:, which]
        values = table if isinstance(table, np.ndarray) else table.toarray()
        values = values if self.lookup is None else values[self.lookup]
        return values if self.scales is None else values * self.scales[:, None]

    def products(self, rows: ObservedSteps, values: np.ndarray) -> np.ndarray:
        """`(columns, series, k)`: the sums over each series of each column times `(steps, k)` values."""
        if self.lookup is None:
            return np.stack([self.table[each].T @ values[each] for each in rows.slices], axis=1)
        length, series = self.table.shape[0], len(rows.starts)
        sums = sums_by(self.lookup * series + rows.series, values, length * series, self.scales)
        return (self.table.T @ sums.reshape(length, -1)).reshape(self.size, series, -1)


class Dictionary:
    """Lists the families that suit a panel.

    Args:
        periods: Seasons in steps, besides the one that each series has of its own.
        calendar: Whether the calendar may have effects besides those of the named holidays.
        labels: The columns that hold labels.
    """

    def __init__(
        self, panel: Panel, almanac: Almanac | None, periods: Sequence[int], calendar: bool, labels: Container[str]
    ) -> None:
        self.axis, self.almanac, self.periods, self.calendar = panel.axis, almanac, periods, calendar
        self.labels, self.yearly = labels, calendar and has_years(panel)
        self._days = int(panel.lengths.max()) * mean_span(panel.axis) / DAY
        self.events = EventTimes(panel) if panel.schema.events else None
        self._rivals = np.log(max(1, len(panel.roles.future)))  # the more columns, the less likely each one matters

    def families(self, rows: ObservedSteps, profiles: Sequence[np.ndarray]) -> list[Family]:
        """Those for the size of the values. `profiles` are those of `weekly_profiles`."""
        found = [*self._covariates(rows), *self._waves(rows), *self._events(rows, (-1, 1))]
        for kind in self._kinds():
            found.append(family := self.days(rows, kind))
            if kind.shaped and kind.marks and kind.part != DAY_OF_MONTH:
                found += [self._shaped(rows, family, profile) for profile in profiles[: 2 + kind.named]]
        return [family for family in found if family.size]

    def closures(self, rows: ObservedSteps) -> list[Family]:
        """Those that may mark the steps at which a series is closed. `rows` has the covariates as they were given."""
        found = list(self._events(rows, ()))
        for name in rows.columns:
            values = np.unique(rows.column(name))
            values = values[~np.isnan(values)]
            if name in self.labels or np.array_equal(values, [0, 1]):
                found.append(self._indicators(rows, name, 0, values, SUPPLIED))
        if self.almanac and self.almanac.length <= 7:
            found += [self.days(rows, kind) for kind in self._kinds() if kind.marks]
        return [family for family in found if family.size]

    def days(self, rows: ObservedSteps, kind: DayKind, mixture: np.ndarray | None = None) -> Family:
        """The days of one kind, or the `(keys, columns)` mixtures of them."""
        almanac = self.almanac
        assert almanac is not None
        lookup, positions = pd.factorize(almanac.positions(rows.clock, rows.calendars[rows.numbers]))
        table, keys = almanac.counts(kind, positions), almanac.marks(kind)[0].to_numpy()
        if kind.cycle:
            mixture = (0.5 - ((keys[:, None] - keys) % kind.cycle + 0.5) / kind.cycle) / almanac.length
            mixture = mixture * (table.sum(axis=0) > 1)  # a ramp alone is no recurrence
        elif kind.running:
            mixture = np.log((keys[:, None] + 1) / np.median(keys + 1))
        if mixture is not None:
            table = table @ mixture

        def term(which: np.ndarray) -> Term:
            return almanac.term(kind, 1.0 * (keys[:, None] == keys[which]) if mixture is None else mixture[:, which])

        by_month = self.axis.kind == "month"  # a month's holidays are mostly part of its season
        return Family(
            term,
            table,
            lookup,
            cost=IMPLIED if kind.likely and not by_month else UNASKED,
            recurring=kind.recurring or by_month,
            marks=kind.marks,
            jumps=bool(kind.cycle),
            together=TRADING_DAYS if kind.part == TRADING_DAYS else "",
        )

    def _kinds(self) -> Iterator[DayKind]:
        if self.almanac is None:
            return
        length = self.almanac.length
        if length > 14 and self.axis.kind != "month":
            return  # fiscal periods and half months have no fixed days
        for kind in KINDS:
            wanted = any(self.almanac.calendars) if kind.named else self.calendar
            wanted &= not kind.recurring or self._days > _DAYS_TO_RECUR.get(kind.part, 350)
            if wanted and kind.steps[0] <= length <= kind.steps[1]:
                yield kind

    @staticmethod
    def _shaped(rows: ObservedSteps, family: Family, profile: np.ndarray) -> Family:
        slots = slots_of_week(torch.from_numpy(rows.clock), profile.shape[1]).numpy()
        scales = profile[(1 + rows.numbers) * (len(profile) > 1), slots]

        def term(which: np.ndarray) -> Term:
            return replace(cast(MarkedDays, family.term(which)), profile=profile)

        return replace(family, term=term, scales=scales)

    def _covariates(self, rows: ObservedSteps) -> Iterator[Family]:
        span, delayed = step_span(self.axis), IMPLIED + np.log(_LAGS)
        # A building follows the weather of the last hours, and sales the advertising of the last weeks.
        windows = [round(hours * HOUR / span) for hours in (6, 24)] if MINUTE <= span <= HOUR else [8]
        for name in rows.columns:
            if name in self.labels:
                values = rows.column(name)
                codes = pd.Series(values[values > 0]).value_counts().index.to_numpy()
                for lag in range(_LAGS + 1):
                    yield self._indicators(rows, name, lag, codes, delayed if lag else SUPPLIED, compared=True)
            else:
                yield _line(rows, Curve(name), SUPPLIED + self._rivals)
                yield from _bends(rows, Curve(name), IMPLIED + self._rivals)
                for lag in range(1, _LAGS + 1):
                    yield _line(rows, Curve(name, lag), delayed + self._rivals)
                for window in windows:
                    yield _line(rows, Curve(name, 0, window), delayed + self._rivals)
                    yield from _bends(rows, Curve(name, 0, window), delayed + self._rivals)

    def _indicators(
        self, rows: ObservedSteps, name: str, lag: int, values: np.ndarray, cost: float, compared: bool = False
    ) -> Family:
        """If they are `compared` with the first value, any that is not listed counts as that one."""
        usual = float(values[0]) if compared and len(values) else -1.0
        lookup = (1 + pd.Index(values).get_indexer(rows.column(name, lag))).clip(min=int(usual > 0))
        table = scipy.sparse.eye_array(1 + len(values), len(values), k=-1, format="csr")
        return Family(
            lambda which: Indicators(name, lag, tuple(values[which].tolist()), usual),
            table,
            lookup,
            cost + self._rivals,
        )

    def _waves(self, rows: ObservedSteps) -> Iterator[Family]:
        span = mean_span(self.axis) or self.axis.step
        for steps in self.periods:
            yield from _harmonics(rows, f"{SEASON_OF}{steps}", steps * span, min(steps // 2, _MOST_HARMONICS), SUPPLIED)
            if step_span(self.axis) <= WEEK:  # longer steps differ in length
                yield self._phases(rows, steps)
        if self.yearly:
            slowest, *others = _harmonics(
                rows, TIME_OF_YEAR, YEAR, min(int(YEAR / span / 2), _YEARLY_HARMONICS), UNASKED
            )
            yield from (replace(slowest, presumed=True), *others)

    def _phases(self, rows: ObservedSteps, steps: int) -> Family:
        period = round(steps * (mean_span(self.axis) or self.axis.step))
        width = int(step_span(self.axis)) or self.axis.step
        lookup, phases = pd.factorize(rows.clock % period // width)

        def term(which: np.ndarray) -> Term:
            return Phases(f"{SEASON_OF}{steps}", period, width, tuple(phases[which].tolist()))

        return Family(term, scipy.sparse.eye_array(len(phases), format="csr"), lookup, IMPLIED, recurring=True)

    def _events(self, rows: ObservedSteps, sides: tuple[int, ...]) -> Iterator[Family]:
        """The events themselves, and the steps before them (-1) or after them (1)."""
        if self.events is None:
            return
        near = [side * lag for side in sides for lag in range(1, _LAGS + 1)]
        for offsets, cost in (([0], SUPPLIED), (near, IMPLIED)):
            if offsets:
                yield Family(partial(self.events.term, offsets), self.events.marks(rows, offsets), None, cost)


def _line(rows: ObservedSteps, line: Curve, cost: float) -> Family:
    """The family of a covariate's straight line. A flag's marks some steps."""
    flag = _is_flag(rows, line.name)
    return Family(lambda _: line, rows.design(line), None, cost, marks=flag and line.window == 1, quantity=not flag)


def _is_flag(rows: ObservedSteps, name: str) -> bool:
    return bool(np.isin(rows.column(name), (-1, 0, 1)).all())


def _bends(rows: ObservedSteps, line: Curve, cost: float) -> Iterator[Family]:
    """The family of the bends in such a line, unless the covariate is a flag."""
    values = rows.design(line)[:, 0]
    knots = np.union1d(np.quantile(values, _KNOTS, method="nearest"), [-1e-9, 0])  # and to each side of the median
    knots = knots[(knots > values.min()) & (knots < values.max())]
    if len(knots) and not _is_flag(rows, line.name):
        yield replace(_smooth(rows, lambda some: replace(line, knots=some), knots, cost), quantity=True)


def _harmonics(rows: ObservedSteps, name: str, period: float, count: int, cost: float) -> Iterator[Family]:
    """Those of a cycle, in bands of ever quicker ones."""
    for orders in filter(len, np.split(np.arange(1, count + 1), [2, 6, 12])):
        family = _smooth(rows, partial(Harmonics, name, float(period)), np.r_[orders, -orders], cost)
        yield replace(family, together=name)


def _smooth(rows: ObservedSteps, term: Callable[[tuple], Term], settings: np.ndarray, cost: float) -> Family:
    """The family of a term that has a column for each of some settings."""
    table = rows.design(term(tuple(settings.tolist())))
    return Family(lambda which: term(tuple(settings[which].tolist())), table, None, cost, marks=False)


def has_years(panel: Panel) -> bool:
    """Whether the steps are fine enough, and the series long enough, to show the time of year nearly twice."""
    span = mean_span(panel.axis)
    return 0 < span < YEAR / 20 and int(panel.lengths.max()) * span >= 1.8 * YEAR


def weekly_profiles(rows: ObservedSteps, values: np.ndarray, panel: Panel) -> list[np.ndarray]:
    """What a special day may take away from each series' usual week, as tables for `MarkedDays.profile`.

    One is how far each time lies above the same time of the quietest day, which makes a holiday like a Sunday. For
    steps within a day, another is how far it lies above the quietest time of all. A third is how far it lies below
    the busiest day, for a make-up working day.
    """
    span = step_span(panel.axis)
    if not 0 < span <= DAY:
        return []
    count = 7 * max(each for each in range(1, 97) if DAY % each == 0 and DAY // each >= max(span, _FINEST_SLOT))
    slots = slots_of_week(torch.from_numpy(rows.clock), count).numpy()
    rest = values - rows.moving_mean(values, max(1, round(WEEK / mean_span(panel.axis))))
    table = pd.Series(rest).groupby([rows.numbers, slots]).median().unstack().reindex(columns=range(count))
    if len(panel) > 1:
        table = table.reindex(range(-1, len(panel)))
        table.loc[table.isna().all(axis=1)] = table.median().to_numpy()
    weeks = np.ma.masked_invalid(table.to_numpy().reshape(len(table), 7, -1))
    series, days = np.arange(len(weeks)), weeks.mean(axis=2)
    profiles = [weeks - weeks[series, days.argmin(axis=1)][:, None]]
    if count > 7:
        profiles += [weeks - weeks.min(axis=(1, 2), keepdims=True), weeks[series, days.argmax(axis=1)][:, None] - weeks]
    return [each.filled(0).reshape(len(weeks), -1) for each in profiles]
