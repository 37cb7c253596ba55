"""Fits the regression of each target: first its closures, and then the size of the values at the other steps."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from recurra.data.calendar import YEAR, mean_span
from recurra.data.clock import DAY, ranges
from recurra.data.panel import Panel
from recurra.data.traits import follows_calendars
from recurra.forecasting.predictors.base import Reads
from recurra.forecasting.predictors.regression.almanac import Almanac
from recurra.forecasting.predictors.regression.closures import fit_closures
from recurra.forecasting.predictors.regression.dictionary import Dictionary, Family, has_years
from recurra.forecasting.predictors.regression.effects import Coding, TargetEffects
from recurra.forecasting.predictors.regression.estimation import Coefficients, Estimation
from recurra.forecasting.predictors.regression.measures import Measure, best_measure, by_series
from recurra.forecasting.predictors.regression.peers import YOUNG, common_year
from recurra.forecasting.predictors.regression.response import Response, poisson_share
from recurra.forecasting.predictors.regression.rows import ObservedSteps
from recurra.forecasting.predictors.regression.terms import Curve, Term
from recurra.forecasting.predictors.steps import StepMaker, series_name, vocabularies_of

_YEARS, _LONGEST = 10, 40_000  # the latest years and steps of a series that are read, since effects change over time
_POOLED_STEPS, _POOLED_SERIES = 30_000, 300  # to choose the columns by; more would change little and take longer
_FEWEST_STEPS = 6  # of a series, to tell its noise by
_MOST_ROUNDS = 5
_FAVOUR = 0.1  # of log-likelihood for each step, for effects that multiply, since they stay sound if the level changes


class _Trial(NamedTuple):
    """A fit on one scale: all the steps with their covariates as measured, and the estimation on a sample of them.

    Attributes:
        unfinished: Whether another round might change much.
    """

    rows: ObservedSteps
    measures: dict[str, Measure]
    estimation: Estimation
    unfinished: bool


class RegressionFitter:
    """Fits the targets of one panel. The arguments are those of `Regression.fit`."""

    def __init__(self, panel: Panel, period: int, periods: Sequence[int], calendar: bool) -> None:
        self.panel, self.calendar, span = panel, calendar, mean_span(panel.axis)
        sets, calendars = _calendar_sets(panel)
        self.coding = _coding(panel, calendars)
        lengths = panel.lengths.clip(max=int(np.clip(_YEARS * YEAR / span, 100, _LONGEST)) if span else _LONGEST)
        numbers, positions = np.repeat(np.arange(len(panel)), lengths), ranges(panel.lengths - lengths, lengths)
        maker = StepMaker(Reads(vocabularies=self.coding.vocabularies, clock=True), panel.axis)
        clock = np.asarray(maker.calendar(panel.units(numbers, positions))[0])
        if calendar and has_years(panel) and span > 2 * DAY:
            period = 1  # a year of weeks is no whole number of steps, so the dictionary has to describe it
        columns = {name: maker.column(panel.grid, name) for name in panel.roles.future}
        places = panel.grid.offsets[numbers] + positions
        self.rows = ObservedSteps(np.zeros(len(clock)), clock, numbers, positions, places, period, columns, calendars)
        first, last = int(clock.min() // DAY), int(clock.max() // DAY)
        dated = 0 < span < YEAR / 3 and last - first >= 20 and (calendar or any(sets))
        almanac = Almanac(panel.axis, sets, first, last) if dated else None
        self.dictionary = Dictionary(panel, self.rows, almanac, periods, calendar, self.coding.vocabularies)

    def fit(self, target: int) -> TargetEffects:
        """It has no terms and no closures if nothing has an effect."""
        rows = replace(self.rows, y=self.panel.y[self.rows.places, target])
        rows = rows.where(~np.isnan(rows.y))
        nothing = TargetEffects(target, self.coding, True, (), np.zeros((1, 0)), np.zeros(0), np.ones(1), {}, None)
        dictionary = self.dictionary
        if not (rows.y.any() and (dictionary.almanac or dictionary.periods or dictionary.events or rows.columns)):
            return nothing
        closures, closed = fit_closures(rows, dictionary)
        effects, rows = replace(nothing, closures=closures), _informative(rows.where(~closed))
        if not len(rows):
            return effects
        trials = self._trials(rows)
        if len(trials) > 1:
            multiplying, adding = (trial.estimation for trial in trials)
            trials = trials[int(adding.cost < multiplying.cost - _FAVOUR * len(adding.rows) - 3) :]
        return self._with_common_year(self._finished(effects, trials[0]), trials[0].rows)

    def _trials(self, rows: ObservedSteps) -> list[_Trial]:
        """The first round with effects that multiply and with effects that add, as far as each suits the data."""
        negative = rows.means(np.sign(rows.y)) < 0
        positive = replace(rows, y=rows.y * rows.repeated(1 - 2 * negative)) if negative.any() else rows
        if (positive.y < 0).mean() > 0.01 or not positive.means(positive.y > 0).all():
            return [self._trial(rows, multiplicative=False)]
        first = self._trial(positive, multiplicative=True)
        # Adding would turn the zeros of counts into other values. The calendar's effects always follow the level.
        used = (first.estimation.families[number] for number in first.estimation.fit.families)
        if _are_counts(rows) or not any(family.quantity for family in used):
            return [first]
        return [first, self._trial(rows, multiplicative=False)]

    def _trial(self, rows: ObservedSteps, multiplicative: bool) -> _Trial:
        measures, columns = {}, {}
        if rows.columns:
            sample = next(rows.groups(_POOLED_STEPS, _POOLED_SERIES))
            changes = _standardised_changes(sample, Response(sample, multiplicative).residuals(np.zeros(len(sample))))
            numbers = np.repeat(np.arange(len(self.panel)), np.diff(self.panel.grid.offsets))
        for name, column in rows.columns.items():
            if name in self.dictionary.labels:
                columns[name] = np.nan_to_num(column)
            elif measure := best_measure(name, self.rows, sample, changes, multiplicative):
                measures[name], columns[name] = measure, measure.tame(column, numbers)
        rows = replace(rows, columns=columns)
        sample = next(rows.groups(_POOLED_STEPS, _POOLED_SERIES))
        families = self.dictionary.families(sample, rows, multiplicative)
        estimation = Estimation(Response(sample, multiplicative), families, len(rows.starts))
        return _Trial(rows, measures, estimation, bool(families) and estimation.search())

    def _finished(self, effects: TargetEffects, trial: _Trial) -> TargetEffects:
        """The effects after the remaining rounds, with the deviations of every series."""
        estimation, unfinished = trial.estimation, trial.unfinished
        for _ in range(_MOST_ROUNDS - 1):
            unfinished = unfinished and estimation.search()
        effect = estimation.solve()
        if not len(estimation.fit.columns):
            return effects
        estimation.fit.variances += estimation.variations()
        fit, multiplicative = estimation.offered(), estimation.response.multiplicative

        @cache  # the terms of the calendar are slow to make
        def term_of(family: int, columns: tuple[int, ...]) -> Term:
            return estimation.families[family].term(np.array(columns))

        coefficients = np.tile(fit.pooled, (1 + len(self.panel), 1))
        coefficients[1 + estimation.rows.numbers[estimation.rows.starts]] += fit.own
        if fit.own.any():
            terms, families = _terms(term_of, fit), [estimation.families[number] for number in fit.families]
            for rows in islice(trial.rows.groups(_POOLED_STEPS, _POOLED_SERIES), 1, None):
                own = _deviations(Response(rows, multiplicative), terms, families, fit, len(self.panel))
                coefficients[1 + rows.numbers[rows.starts]] += own
        if multiplicative and _are_counts(estimation.rows):
            coefficients *= poisson_share(estimation.rows, effect)
        used = np.flatnonzero(coefficients.any(axis=0))
        fit, coefficients = fit.take(used), coefficients[:, used]
        terms = _terms(term_of, fit)
        return replace(
            effects,
            multiplicative=multiplicative,
            terms=terms,
            coefficients=coefficients if fit.own.any() else coefficients[:1],
            # The level of a forecast absorbs most of the error of a wave or a number, so only marks widen it.
            variances=fit.variances * [estimation.families[number].marks for number in fit.families],
            units=np.ones(1) if multiplicative else self._units(trial.rows),
            measures={term.name: trial.measures[term.name] for term in terms if isinstance(term, Curve)},
        )

    def _units(self, rows: ObservedSteps) -> np.ndarray:
        """Those of `TargetEffects`, for effects that add."""
        return by_series(pd.Series(Response(rows, False).units, rows.numbers[rows.starts]), len(self.panel))

    def _with_common_year(self, effects: TargetEffects, rows: ObservedSteps) -> TargetEffects:
        """In months and quarters the year is each series' own season, so young series get that of the others."""
        axis, almanac = self.panel.axis, self.dictionary.almanac
        young = self.panel.lengths * axis.step < YOUNG
        if not (axis.kind == "month" and self.calendar and almanac and young.any() and effects.multiplicative):
            return effects
        coefficients = np.broadcast_to(effects.coefficients, (1 + len(young), len(effects.variances)))
        effect = (rows.design(*effects.terms).T * coefficients[1 + rows.numbers]).sum(axis=1) if effects.terms else 0
        if (rows.y < 0).any() or not (term := common_year(rows, _logs(rows) - effect, almanac)):
            return effects
        return replace(
            effects,
            terms=(*effects.terms, term),
            coefficients=np.c_[coefficients, np.r_[0, young]],
            variances=np.r_[effects.variances, 0],
        )


def _terms(term_of: Callable[[int, tuple[int, ...]], Term], fit: Coefficients) -> tuple[Term, ...]:
    """The terms for the columns of a fit, one for each family."""
    return tuple(term_of(number, tuple(fit.columns[fit.families == number])) for number in np.unique(fit.families))


def _are_counts(rows: ObservedSteps) -> bool:
    """Whether zeros are too common to be left to the logarithm's small shift."""
    return bool((rows.y == 0).mean() > 0.05)


def _logs(rows: ObservedSteps) -> np.ndarray:
    return Response(rows, multiplicative=True).residuals(np.zeros(len(rows)))


def _deviations(
    response: Response, terms: Sequence[Term], families: Sequence[Family], fit: Coefficients, count: int
) -> np.ndarray:
    """`(series, columns)`: how further series deviate from the pooled coefficients. Each column has its family."""
    design = response.rows.design(*terms)
    alone = [
        replace(family, table=design[[column]], lookup=None, scales=None) for column, family in enumerate(families)
    ]
    zeros = np.zeros((len(response.rows.starts), len(families)))
    numbers = np.arange(len(families))
    start = replace(fit, families=numbers, columns=0 * numbers, own=zeros, priors=zeros.copy(), variances=0.0 * numbers)
    estimation = Estimation(response, alone, count, start)
    if _are_counts(response.rows):
        estimation.refine()  # counts need a second of Newton's steps
    estimation.solve()
    return estimation.fit.own


def _informative(rows: ObservedSteps) -> ObservedSteps:
    """The steps that tell of the size of the values.

    That leaves out the phases at which a series is always 0, the steps before it began, its outages if it
    seldom has a 0, and series that are very short.
    """
    if not rows.y.all():
        rows = _after_first_sale(rows)
    if not rows.y.all():
        rows = _without_outages(rows.where(rows.in_open_phases()))
    return rows.where(rows.repeated(rows.counts >= _FEWEST_STEPS))


def _after_first_sale(rows: ObservedSteps) -> ObservedSteps:
    """Where there are zeros, the first sale goes too. Otherwise every slow seller would seem to start on a good day."""
    sold = rows.y != 0
    earlier = np.cumsum(sold) - sold
    return rows.where((earlier > rows.repeated(earlier[rows.starts])) | rows.repeated(rows.means(sold) == 1))


def _without_outages(rows: ObservedSteps) -> ObservedSteps:
    zero = rows.y == 0
    dense = rows.repeated(rows.chances(zero, ~rows.before(zero)) < 0.03)
    return rows.where(~(zero & dense & (rows.run_lengths(zero) > 2)))


def _standardised_changes(rows: ObservedSteps, values: np.ndarray) -> np.ndarray:
    """Each step's change from the one before, without the season, in standard deviations and cut off at three."""
    rest = rows.deseasonalised(values)
    changes = rest - rows.before(rest)
    for _ in range(2):
        changes = (changes / (np.sqrt(rows.means(changes**2))[rows.series] + 1e-100)).clip(-3, 3)
    return changes


def _calendar_sets(panel: Panel) -> tuple[list[tuple[str, ...]], np.ndarray]:
    """The distinct sets of holiday calendars that the series follow, and which of them each one does."""
    codes = panel.calendars
    if not panel.schema.holiday_column or not codes:
        return [tuple(codes)], np.zeros(len(panel), int)
    follows = follows_calendars(panel.schema, panel.grid, codes)
    sets, which = np.unique(np.vstack([np.zeros(len(codes), bool), follows]), axis=0, return_inverse=True)
    return [tuple(code for code, followed in zip(codes, row, strict=True) if followed) for row in sets], which.ravel()[
        1:
    ]


def _coding(panel: Panel, calendars: np.ndarray) -> Coding:
    """A series that the model was not fitted on finds its holidays by their static column, if there is one."""
    names = tuple(map(series_name, panel.ids)) if len(panel) > 1 else ()
    column = panel.schema.holiday_column if panel.schema.holiday_column in panel.roles.static else None
    vocabularies = vocabularies_of(panel, [*panel.roles.future, *filter(None, [column])])
    if column is None:
        table = np.r_[0, calendars] if calendars.any() and names else calendars[:1]
        return Coding(names, vocabularies, None, table)
    codes = StepMaker(Reads(vocabularies=vocabularies), panel.axis).column(panel.grid, column)
    table = np.zeros(1 + len(vocabularies[column]), int)
    table[np.nan_to_num(codes).astype(int)] = calendars
    return Coding(names, vocabularies, column, table)
