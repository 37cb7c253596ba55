"""The dictionary: all the columns that the regression may use, in families that are alike before the data is seen."""

from __future__ import annotations  # so that naming SciPy's types does not import them

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import cast

import numpy as np
import pandas as pd
import scipy
import torch

from recurra.data.axis import Axis
from recurra.data.calendar import YEAR, mean_span, step_span
from recurra.data.clock import DAY, HOUR, MINUTE, WEEK
from recurra.data.panel import Panel
from recurra.forecasting.predictors.base import SEASON_OF, TIME_OF_YEAR
from recurra.forecasting.predictors.regression.almanac import (
    CYCLE_OF_WEEKS,
    DAY_OF_MONTH,
    KINDS,
    TRADING_DAYS,
    Almanac,
    DayKind,
)
from recurra.forecasting.predictors.regression.events import EventTimes
from recurra.forecasting.predictors.regression.response import Response
from recurra.forecasting.predictors.regression.rows import ObservedSteps, medians_by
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
# The days of data in which a day comes three times. A day of the year needs 350 to come twice.
_DAYS_TO_RECUR = {DAY_OF_MONTH: 62, CYCLE_OF_WEEKS: 62}
_FINEST_SLOT = 15 * MINUTE


@dataclass(frozen=True, eq=False)
class Family:
    """Some columns at some observed steps.

    Attributes:
        term: Makes the term for some of the columns, given their numbers.
        table, lookup: Step `i` has the values `table[:, lookup[i]]`. Without `lookup`, it has `table[:, i]`.
        cost: The log of the prior odds against any of the columns having an effect.
        scales: What each step's values are multiplied by, if anything.
        recurring: Whether a column has to show its effect on more than one occasion.
        marks: Whether the columns mark some steps, as a holiday does, and do not move all of them.
        jumps: Whether they are jumps on consecutive days, so that each is much like the next.
        together: If they tend to have small effects all at once, as harmonics do, the name of what they describe.
        presumed: Whether they move so slowly that a wandering level would pass for them, if it were fitted first.
        quantity: Whether they describe a covariate that takes many values.
        line: If they are the bends of a line, its family.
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
    line: Family | None = None

    @property
    def size(self) -> int:
        return self.table.shape[0]

    def column(self, number: int) -> np.ndarray:
        """The value of one column at each step."""
        if isinstance(self.table, np.ndarray):
            values = self.table[number]
        else:  # SciPy's own indexing takes many times as long
            entries = slice(*self.table.indptr[number : number + 2])
            values = np.zeros(self.table.shape[1])
            values[self.table.indices[entries]] = self.table.data[entries]
        values = values if self.lookup is None else values.take(self.lookup)
        return values if self.scales is None else values * self.scales


def products(
    families: Sequence[Family], rows: ObservedSteps, values: np.ndarray, among: np.ndarray | slice = slice(None)
) -> Iterator[np.ndarray]:
    """For each family, `(columns, series, k)`: the sums over each series of each column times `(k, steps)` values.

    Args:
        among: The series to give them for.
    """
    count, values = len(rows.starts), np.ascontiguousarray(values.T)
    slices = [rows.slices[series] for series in np.arange(count)[among]]
    sums = {}  # the families of the calendar have the same lookup, so they share these
    for family in families:
        if family.lookup is None:
            yield np.stack([family.table[:, each] @ values[each] for each in slices], axis=1)
            continue
        key, length = (id(family.lookup), id(family.scales)), family.table.shape[1]
        if key not in sums:
            weights = np.ones(len(rows)) if family.scales is None else family.scales
            cells = weights, family.lookup * count + rows.series, np.arange(len(rows) + 1)
            by_cell = scipy.sparse.csc_array(cells, (length * count, len(rows))) @ values
            sums[key] = by_cell.reshape(length, count, -1)[:, among].reshape(length, -1)
        yield (family.table @ sums[key]).reshape(family.size, len(slices), -1)


class Dictionary:
    """Lists the families that suit a panel.

    Args:
        rows: All the steps that it may be asked about.
        periods: Seasons in steps, besides the one that each series has of its own.
        calendar: Whether the calendar may have effects besides those of the named holidays.
        labels: The columns that hold labels.
    """

    def __init__(
        self,
        panel: Panel,
        rows: ObservedSteps,
        almanac: Almanac | None,
        periods: Sequence[int],
        calendar: bool,
        labels: Container[str],
    ) -> None:
        self.axis, self.almanac, self.periods, self.calendar = panel.axis, almanac, periods, calendar
        self._tables: dict[str, tuple[np.ndarray, scipy.sparse.csr_array]] = {}
        if almanac:  # the tables of the calendar hold only the days that the steps have
            present = np.bincount(almanac.positions(rows.clock, rows.calendars[rows.numbers])) > 0
            self._positions, self._lookups = np.flatnonzero(present), np.cumsum(present) - 1
        self.labels, self.yearly = labels, calendar and has_years(panel)
        self._days = int(panel.lengths.max()) * mean_span(panel.axis) / DAY
        self.events = EventTimes(panel) if panel.schema.events else None
        self._rivals = np.log(max(1, len(panel.roles.future)))  # the more columns, the less likely each one matters

    def families(self, sample: ObservedSteps, whole: ObservedSteps, multiplicative: bool) -> list[Family]:
        """Those for the size of the values, at a sample of the `whole` steps."""
        found = [*self._covariates(sample), *self._waves(sample), *self._events(sample, (-1, 1))]

        @cache  # those of all the series are worked out only if a term needs them
        def profiles(rows: ObservedSteps) -> list[np.ndarray]:
            return _weekly_profiles(Response(rows, multiplicative), self.axis)

        kinds = self._kinds()
        scales = [_profile_at(sample, profile) for profile in profiles(sample)] if kinds else []
        for kind, family in zip(kinds, self.days(sample, kinds), strict=True):
            found.append(family)
            if kind.shaped and kind.marks and kind.part != DAY_OF_MONTH:
                for number, own in enumerate(scales[: 2 + kind.named]):
                    term = partial(_shaped_term, family, partial(profiles, whole), number)
                    found.append(replace(family, term=term, scales=own))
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
            found += self.days(rows, [kind for kind in self._kinds() if kind.marks])
        return [family for family in found if family.size]

    def days(self, rows: ObservedSteps, kinds: Sequence[DayKind], mixture: np.ndarray | None = None) -> list[Family]:
        """The days of each kind, or the `(columns, keys)` mixtures of them."""
        if not (self.almanac and kinds):
            return []
        lookup = self._lookups[self.almanac.positions(rows.clock, rows.calendars[rows.numbers])]
        return [self._days_of(self.almanac, kind, lookup, mixture) for kind in kinds]

    def _days_of(self, almanac: Almanac, kind: DayKind, lookup: np.ndarray, mixture: np.ndarray | None) -> Family:
        if kind.name not in self._tables:
            self._tables[kind.name] = almanac.counts(kind, self._positions)
        keys, table = self._tables[kind.name]
        if kind.cycle:
            mixture = (0.5 - ((keys - keys[:, None]) % kind.cycle + 0.5) / kind.cycle) / almanac.length
            mixture = mixture * (table.sum(axis=1) > 1)[:, None]  # a ramp alone is no recurrence
        elif kind.running:
            mixture = np.log((keys + 1) / np.median(keys + 1))[None]

        def term(which: np.ndarray) -> Term:
            return almanac.term(kind, keys, 1.0 * (keys[which, None] == keys) if mixture is None else mixture[which])

        by_month = self.axis.kind == "month"  # a month's holidays are mostly part of its season
        return Family(
            term,
            table if mixture is None else mixture @ table,
            lookup,
            cost=IMPLIED if kind.likely and not by_month else UNASKED,
            recurring=kind.recurring or by_month,
            marks=kind.marks,
            jumps=bool(kind.cycle),
            together=TRADING_DAYS if kind.part == TRADING_DAYS else "",
        )

    def _kinds(self) -> list[DayKind]:
        almanac = self.almanac
        if almanac is None or (almanac.length > 14 and self.axis.kind != "month"):
            return []  # fiscal periods and half months have no fixed days
        return [
            kind
            for kind in KINDS
            if (any(almanac.calendars) if kind.named else self.calendar)
            and (not kind.recurring or self._days > _DAYS_TO_RECUR.get(kind.part, 350))
            and kind.steps[0] <= almanac.length <= kind.steps[1]
        ]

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
                line = Curve(name, flag=bool(np.isin(rows.column(name), (-1, 0, 1)).all()))
                yield from _curves(rows, line, SUPPLIED + self._rivals, IMPLIED + self._rivals)
                later = [replace(line, lag=lag) for lag in range(1, _LAGS + 1)]
                for each in later + [replace(line, window=window) for window in windows]:
                    yield from _curves(rows, each, delayed + self._rivals, delayed + self._rivals)

    def _indicators(
        self, rows: ObservedSteps, name: str, lag: int, values: np.ndarray, cost: float, compared: bool = False
    ) -> Family:
        """If they are `compared` with the first value, any that is not listed counts as that one."""
        usual = float(values[0]) if compared and len(values) else -1.0
        lookup = (1 + pd.Index(values).get_indexer(rows.column(name, lag))).clip(min=int(usual > 0))
        table = scipy.sparse.eye_array(len(values), 1 + len(values), k=1, format="csr")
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


def _curves(rows: ObservedSteps, line: Curve, cost: float, cost_of_bends: float) -> Iterator[Family]:
    """The family of a covariate's straight line, and that of its bends, unless it is a flag or is delayed."""
    values = rows.column(line.name, line.lag, line.window)
    marks = line.flag and line.window == 1
    straight = Family(lambda _: line, values[None], None, cost, marks=marks, quantity=not line.flag)
    yield straight
    if line.flag or line.lag:
        return
    knots = np.union1d(np.quantile(values, _KNOTS, method="nearest"), [-1e-9, 0])  # and to each side of the median
    knots = knots[(knots > values.min()) & (knots < values.max())]
    if len(knots):
        bends = _smooth(rows, lambda some: replace(line, knots=some), knots, cost_of_bends)
        yield replace(bends, quantity=True, line=straight)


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


def _shaped_term(family: Family, profiles: Callable[[], list[np.ndarray]], number: int, which: np.ndarray) -> Term:
    return replace(cast(MarkedDays, family.term(which)), profile=profiles()[number])


def _profile_at(rows: ObservedSteps, profile: np.ndarray) -> np.ndarray:
    slots = slots_of_week(torch.from_numpy(rows.clock), profile.shape[1]).numpy()
    return profile[(1 + rows.numbers) * (len(profile) > 1), slots]


def _weekly_profiles(response: Response, axis: Axis) -> list[np.ndarray]:
    """What a special day may take away from each series' usual week, as tables for `MarkedDays.profile`.

    One is how far each time lies above the same time of the quietest day, which makes a holiday like a Sunday. For
    steps within a day, another is how far it lies above the quietest time of all. A third is how far it lies below
    the busiest day, for a make-up working day.
    """
    rows, span = response.rows, step_span(axis)
    if not 0 < span <= DAY:
        return []
    count = 7 * max(each for each in range(1, 97) if DAY % each == 0 and DAY // each >= max(span, _FINEST_SLOT))
    slots = slots_of_week(torch.from_numpy(rows.clock), count).numpy()
    values = response.residuals(np.zeros(len(rows)))
    rest = values - rows.moving_mean(values, max(1, round(WEEK / mean_span(axis))))
    medians = medians_by(rows.series * count + slots, rest, len(rows.starts) * count).reshape(-1, count)
    table = medians
    if len(rows.calendars) > 1:
        table = np.tile(pd.DataFrame(medians).median(), (1 + len(rows.calendars), 1))
        table[1 + rows.numbers[rows.starts]] = medians
    weeks = np.ma.masked_invalid(table.reshape(len(table), 7, -1))
    series, days = np.arange(len(weeks)), weeks.mean(axis=2)
    profiles = [weeks - weeks[series, days.argmin(axis=1)][:, None]]
    if count > 7:
        profiles += [weeks - weeks.min(axis=(1, 2), keepdims=True), weeks[series, days.argmax(axis=1)][:, None] - weeks]
    return [each.filled(0).reshape(len(weeks), -1) for each in profiles]
