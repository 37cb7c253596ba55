"""Chooses the terms of the regression for a panel, and fits them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recurra.data.calendar import YEAR, mean_span
from recurra.data.clock import DAY, WEEK, local_clock
from recurra.data.panel import Panel
from recurra.forecasting.predictors.effects import days
from recurra.forecasting.predictors.effects.block import POOLED_ROWS, Block, Blocks
from recurra.forecasting.predictors.effects.closures import closing_days, closing_flags
from recurra.forecasting.predictors.effects.days import Almanac, Event, Search
from recurra.forecasting.predictors.effects.effects import CLOSED, Effects
from recurra.forecasting.predictors.effects.peers import YOUNG, common_year
from recurra.forecasting.predictors.effects.regression import Regression, Sample
from recurra.forecasting.predictors.effects.residuals import standing_out
from recurra.forecasting.predictors.effects.stretches import stretches
from recurra.forecasting.predictors.effects.terms import LAGS, Days, Hours, Labels, Lagged, Number, Term, Waves
from recurra.forecasting.predictors.steps import PanelSteps

_TRIAL_ROWS = 12_000  # to choose the scale by
_YEARS, _LONGEST = 10, 40_000  # the latest years and steps of a series that are used, since effects change over time
_BANDS = ((1,), (2, 3), (4, 5, 6), (7, 8, 9, 10, 11, 12))  # of harmonics, which are judged together
# Effects that multiply stay sound when the level changes, so they get this much log-likelihood for each step. With
# covariates they get less, since a wrong choice then shows in what a value beyond training does.
_FAVOUR, _FAVOUR_WITH_COVARIATES = 0.1, 0.02
_MOST_LABELS = 50
_MOST_LAGGED = 8  # columns; the time grows with the square of their number
_SEARCHED_ALONE = 12  # up to this many series are each searched for any events of their own
# The evidence that a group of columns needs, in standard deviations. The user chose the covariates, so they need least.
_COVARIATE, _CALENDAR, _NAMED = 2.0, 3.0, 1.5


class Fitter:
    """Fits one target's `Effects`.

    Args:
        calendar: Whether to look for the time of year and for days that stand out.
        period: The steps of the season that the forecasters follow themselves.
        periods: Further seasons, in steps.
    """

    def __init__(self, source: PanelSteps, target: int, period: int, periods: Sequence[int], calendar: bool) -> None:
        panel = source.panel
        self.source, self.panel, self.target, self.periods = source, panel, target, periods
        span = mean_span(panel.axis)
        self.lengths = panel.lengths.clip(max=int(np.clip(_YEARS * YEAR / span, 100, _LONGEST)) if span else _LONGEST)
        self.dated = span > 0 and (calendar or panel.holidays is not None)
        self.yearly = calendar and 0 < span < YEAR / 20 and int(self.lengths.max()) * span >= 1.8 * YEAR
        self.calendar, self.lags = calendar, set[tuple[str, int]]()
        # A level that moved within days would leave nothing to tell the slow effects by.
        self.fastest = 0.2 * span / DAY if 0 < span < DAY < self.lengths.max() * span / 14 else 1.0
        if self.yearly and not panel.roles.future and _returns(panel, target, max(1, round(WEEK / span))):
            self.fastest = min(1.0, 0.05 * span / DAY)  # the year is slower still, and no covariate needs a quick level
        # A year of weeks is no whole number of steps, so the regression has to describe it.
        period = 1 if (self.yearly and span > 2 * DAY) or self.lengths.max() < 3 * period else period
        self.blocks = Blocks(source, target, self.lengths, period)

    def fit(self) -> Effects | None:
        """None if nothing has an effect. Steps that are always 0 get a factor of 0."""
        series = self.blocks.spaced(POOLED_ROWS)
        if np.nanmin(self.panel.y[:, self.target], initial=1) == 0:
            self.blocks.closures = self._closures(self.blocks.whole(series))
        block = self.blocks.open(series)
        effects = self._open_effects(block) or Effects((), True, np.zeros((1, 0)), np.zeros(0))
        effects = self._with_common_year(effects, block).joined(self.blocks.closures, np.array([CLOSED]))
        return effects if effects.terms else None

    def _with_common_year(self, effects: Effects, block: Block) -> Effects:
        """Where the forecasters follow the year themselves, the young series get that of the others."""
        axis = self.panel.axis
        if axis.kind != "month" or axis.step not in (1, 3) or not (self.calendar and effects.multiplicative):
            return effects
        young = self.panel.lengths * axis.step < 12 * YOUNG
        if not young.any() or (block.y < 0).any() or not (almanac := self._almanac(block)):
            return effects
        logs = self.blocks.sample(block, True).y
        if effects.terms:
            logs = logs - effects.total(block.design(effects.terms).mT, torch.from_numpy(1 + block.series)).log()
        term = common_year(block, logs.numpy(), almanac)
        return effects.joined([term], np.r_[0.0, young]) if term else effects

    def _closures(self, block: Block) -> list[Term]:
        """The values of flags and labels, and then the days of the calendar, at which the series are always 0."""
        almanac, clock, labelled = self._almanac(block), block.steps.clock, self.source.reads.vocabularies
        days = self.blocks.slots(block)
        if almanac and clock is not None:
            days = (clock // DAY - almanac.first).clamp(0, almanac.last - almanac.first)
        found: list[Term] = [*closing_flags(block, self.blocks.period, days, self.panel.roles.future, labelled)]
        if almanac and almanac.length == 1:
            y = block.y.masked_fill(block.marked(found), torch.nan)
            if events := closing_days(y, self.blocks.period, days, almanac, self.yearly):
                found.append(almanac.widened().term(events))
        return found

    def _open_effects(self, block: Block) -> Effects | None:
        """Those at the steps at which the series are not closed."""
        almanac = self._almanac(block)
        events = almanac.general_events() if almanac else []
        trial = block if block.y.numel() <= 1.5 * _TRIAL_ROWS else self.blocks.open(self.blocks.spaced(_TRIAL_ROWS))
        if not block.seen.any() or not (almanac or self._terms(block, False, None, [])):
            return None
        multiplicative, smoothing = self._choose_scale(trial, block, almanac, events)
        self.lags = self._lags(block, multiplicative, smoothing)
        if self.lags:
            multiplicative, smoothing = self._choose_scale(trial, block, almanac, events)
        sample = self.blocks.sample(block, multiplicative)
        if almanac:
            events = events + self._stretches(block, sample, almanac)
            events = events + self._search(block, sample, almanac, events, multiplicative, smoothing)
        if not (terms := self._terms(block, multiplicative, almanac, events)):
            return None
        fit = self._regression(block, sample, terms, events, smoothing, multiplicative)
        trust = self._trust_in_waves(block, fit, terms)
        kept = (((fit.priors.pooled > 0) | (fit.priors.own > 0)) & (trust > 0)).numpy()
        if not kept.any():
            return None
        coefficients = np.tile(fit.pooled.numpy(), (1 + len(self.panel) * bool(fit.priors.own[kept].any()), 1))
        if len(coefficients) > 1:
            coefficients[1 + block.series] += fit.own.numpy()
            for other in self.blocks.others(block.series):
                own = Regression(
                    self.blocks.sample(other, multiplicative), other.design(terms), smoothing, multiplicative
                )
                coefficients[1 + other.series] += own.follow(fit).own.numpy()
        # The level of a forecast absorbs most of the error of a smooth cycle or a number, so those do not widen it.
        sharp = np.concatenate(
            [np.full(len(term.parts), not isinstance(term, Waves | Number | Lagged)) for term in terms]
        )
        used, columns = _pruned(terms, kept, almanac, events)
        return Effects(
            used,
            multiplicative,
            (coefficients * trust.numpy())[:, columns],
            (fit.variances.numpy().clip(min=0) * sharp)[columns],
        )

    def _almanac(self, block: Block) -> Almanac | None:
        if not self.dated or block.steps.clock is None or self.lengths.max() * mean_span(self.panel.axis) < 20 * DAY:
            return None
        axis, last = self.panel.axis, self.panel.ends
        first = local_clock(axis.times(last - (self.lengths - 1) * axis.step)).min() // DAY
        end = local_clock(axis.times(last)).max() // DAY
        return Almanac(axis, self.panel.holidays, int(first), int(end), self.calendar)

    def _covariates(self, block: Block, multiplicative: bool) -> Iterator[Number | Labels]:
        for name in self.panel.roles.future:
            column = block.steps.columns[name].where(block.seen, torch.nan)
            if len(values := column[~column.isnan()].numpy()) and np.ptp(values):
                within = (column - column.nanmean(dim=1, keepdim=True)).square().nanmean().item() / values.var()
                labelled = name in self.source.reads.vocabularies
                yield _labels(name, values) if labelled else _number(name, values, multiplicative, within)

    def _lags(self, block: Block, multiplicative: bool, smoothing: float) -> set[tuple[str, int]]:
        """The delays that show. They are tried apart, so that the rest take no evidence from their covariate."""
        terms, sample = list(self._covariates(block, multiplicative)), self.blocks.sample(block, multiplicative)
        tried = _lagged(terms)
        if not 0 < sum(len(term.parts) for term in tried) <= LAGS * _MOST_LAGGED or _thin(sample):
            return set()
        fit = self._regression(block, sample, [*terms, *tried], [], smoothing, multiplicative, rounds=3)
        kept = ((fit.priors.pooled > 0) | (fit.priors.own > 0)).split([len(term.parts) for term in (*terms, *tried)])
        return {(term.name, term.lag) for term, own in zip(tried, kept[len(terms) :], strict=True) if own.any()}

    def _terms(self, block: Block, multiplicative: bool, almanac: Almanac | None, events: list[Event]) -> list[Term]:
        covariates = list(self._covariates(block, multiplicative))
        terms: list[Term] = [*covariates, *(each for each in _lagged(covariates) if (each.name, each.lag) in self.lags)]
        span = mean_span(self.panel.axis) or self.panel.axis.step
        cycles = [(days.YEAR, YEAR)] * self.yearly + [(f"season of {steps}", steps * span) for steps in self.periods]
        for name, period in cycles:
            wanted = _BANDS if name == days.YEAR else (*_BANDS, tuple(range(13, 32)))
            bands = ([harmonic for harmonic in band if 2 * harmonic * span < period * 1.001] for band in wanted)
            terms += [Waves(name, period, tuple(band)) for band in bands if band]
        if almanac and (hours := almanac.hours(events)):
            terms.append(hours)
        return [*terms, almanac.term(events)] if almanac and events else terms

    def _regression(
        self,
        block: Block,
        sample: Sample,
        terms: Sequence[Term],
        events: list[Event],
        smoothing: float,
        relative: bool,
        rounds: int = 4,
    ) -> Regression:
        # Each group of columns is judged together. It has a number of columns, and the evidence that they need.
        groups: list[tuple[int, float]] = []
        for term in terms:
            if isinstance(term, Number):
                groups += [(1, _COVARIATE), *[(len(term.knots), _CALENDAR)] * bool(term.knots)]
            elif isinstance(term, Days):
                weekdays = sum(event.kind == "weekday" for event in events)
                groups += [(weekdays, _CALENDAR)] * bool(weekdays)
                named = self.panel.axis.kind != "month"  # a month's holidays are mostly part of its season
                for event in events[weekdays:]:
                    groups.append((1, _NAMED if named and event.kind == "holiday" and not event.offset else _CALENDAR))
            else:
                groups.append((len(term.parts), _COVARIATE if isinstance(term, Labels) else _CALENDAR))
        sizes, cautions = map(torch.tensor, zip(*groups, strict=True))
        fit = Regression(sample, block.design(terms), smoothing, relative)
        fit.fit(torch.repeat_interleave(sizes), cautions, rounds)
        return fit

    def _choose_scale(
        self, trial: Block, block: Block, almanac: Almanac | None, events: list[Event]
    ) -> tuple[bool, float]:
        """Whether effects multiply, which they do unless the likelihood is clearly against it, and the smoothing."""
        y, start, found = self.panel.y[:, self.target], min(0.15, self.fastest), []
        # Adding would turn the zeros of counts into other values.
        zeros = self.blocks.closures or (y == 0).mean() > 0.05
        for multiplicative in [False] if (y < 0).any() else [True] if zeros else [False, True]:
            sample = self.blocks.sample(trial, multiplicative)
            if terms := self._terms(block, multiplicative, almanac, events):
                fit = self._regression(trial, sample, terms, events, start, multiplicative, rounds=3)
            else:
                fit = Regression(sample, trial.y.new_zeros(len(trial.y), 1, trial.y.shape[1]), start, multiplicative)
            cost = fit.log_noise()
            if multiplicative:
                stretch = torch.where(
                    sample.sparse, trial.y.nanmean(dim=1, keepdim=True) + 1e-100, trial.y + self.blocks.shift(trial)
                )
                favour = _FAVOUR_WITH_COVARIATES if self.panel.roles.future else _FAVOUR
                cost += ((stretch.log() - favour) * fit.counts).nansum().item() - 3
            found.append((cost, multiplicative, fit))
        _, multiplicative, fit = min(found, key=lambda each: each[0])
        return multiplicative, min(fit.best_smoothing(), self.fastest)

    def _stretches(self, block: Block, sample: Sample, almanac: Almanac) -> list[Event]:
        """Those that any of a few series has."""
        if not self.yearly or almanac.length > 1 or block.steps.clock is None:
            return []
        found, dates = list[Event](), (block.steps.clock // DAY - almanac.first).numpy()
        for row in range(0, len(dates), -(-len(dates) // _SEARCHED_ALONE)):
            daily = pd.Series(sample.y[row].numpy()).groupby(dates[row]).mean()
            found += stretches(almanac, daily.reindex(range(almanac.last - almanac.first + 1)).to_numpy())
        return list(dict.fromkeys(found))

    def _search(
        self,
        block: Block,
        sample: Sample,
        almanac: Almanac,
        events: list[Event],
        multiplicative: bool,
        smoothing: float,
    ) -> list[Event]:
        """The days on which the series stand out, together or alone, once the other effects are taken out."""
        if not (search := Search(almanac)).events:
            return []
        rest = sample.y
        terms = self._terms(block, multiplicative, almanac, events)
        terms = [term for term in terms if not (isinstance(term, Waves) and term.name == days.YEAR)]
        if terms:
            fit = self._regression(block, sample, terms, events, smoothing, multiplicative, rounds=3)
            rest = rest - fit.effect(fit.raw)
        assert block.steps.clock is not None
        seen, size = block.seen.numpy(), almanac.last - almanac.first + 1
        dates, daily, dense = (block.steps.clock // DAY - almanac.first).numpy(), [], []
        for values, own, when, sparse in zip(rest.numpy(), seen, dates, sample.sparse[:, 0].tolist(), strict=True):
            if own.sum() >= 20:
                window = max(9, round(29 * own.sum() / (np.ptp(when[own]) + 1)))  # about a month
                residuals = standing_out(values[own], np.flatnonzero(own) % self.blocks.period, window, sparse=sparse)
                daily.append((np.bincount(when[own], residuals, size), np.bincount(when[own], minlength=size)))
                if not sparse:
                    dense.append(daily[-1])
        if not daily:
            return []
        sums, counts = map(np.array, zip(*daily, strict=True))
        views = [(search, sums.sum(axis=0), counts.sum(axis=0))]
        if len(daily) > 1:
            alone = search if len(daily) <= _SEARCHED_ALONE else Search(almanac, monthly=True)
            views += [(alone, *each) for each in dense]
        thin = _thin(sample)
        found = (find(total / np.where(count, count, np.nan), sparse=thin) for find, total, count in views)
        return list(dict.fromkeys(event for each in found for event in each))

    @staticmethod
    def _trust_in_waves(block: Block, fit: Regression, terms: list[Term]) -> Tensor:
        """For each column, the share of its coefficient to keep.

        A level that wanders smoothly can pass for a cycle. But it then has as much power between the harmonics
        as at them.
        """
        shares, column, root = [], 0, fit.weights.sqrt()
        for term in terms:
            share, own = 1.0, slice(column, column := column + len(term.parts))
            if isinstance(term, Waves):
                halves = term.harmonics[0] - 0.5, *(each + 0.5 for each in term.harmonics)
                between = block.design([replace(term, harmonics=halves)]) * root[:, None]
                products = (between @ (fit.residuals * root)[..., None])[..., 0]
                power = products.square() / between.square().sum(dim=2).clamp(min=1e-200)
                effect = ((fit.pooled + fit.own)[:, None, own] @ fit.x[:, own])[:, 0]
                excess = max(0.0, power.sum().item() - power.numel())  # over what independent noise would give
                share = 1 - 1.5 * excess / ((effect * root).square().sum().item() + 1e-9)
                share *= share > 0.5
            shares += [share] * len(term.parts)
        return torch.tensor(shares, dtype=torch.float64)


def _thin(sample: Sample) -> bool:
    """Whether it is only a few slow sellers, in which a handful of sales can pass for an effect."""
    return bool(sample.sparse.all()) and len(sample.y) <= _SEARCHED_ALONE


def _returns(panel: Panel, target: int, week: int) -> bool:
    """Whether most series come back to their level within weeks. A random walk moves twice as far in four as in one."""
    histories = [y[:, target] for y in panel.sample_histories() if len(y) > 20 * week]
    near, far = ([np.nansum(np.abs(y[lag:] - y[:-lag])) for y in histories] for lag in (week, 4 * week))
    return bool(np.mean(np.array(far) <= 1.6 * np.array(near)) > 0.5)


def _number(name: str, values: np.ndarray, multiplicative: bool, within: float) -> Number:
    """A column that stays well above zero, as a price does, acts through its logarithm if effects multiply.

    Its line bends only if most of its variance lies `within` series. Otherwise each bend would rest on a few of them.
    """
    logarithmic = bool(
        multiplicative
        and values.min() > 0
        and values.max() < 100 * np.quantile(values, 0.05)
        and values.max() < 1000 * values.min()
    )
    values = np.log(values) if logarithmic else values
    shares = (values - values.min()) / np.ptp(values)
    knots = (
        np.unique(np.quantile(shares, (0.15, 0.4, 0.6, 0.85))) if len(values) >= 100 and within > 0.5 else np.zeros(0)
    )
    knots = knots[(knots > 0.02) & (knots < 0.98)]
    return Number(
        name, logarithmic, float(values.min()), float(np.ptp(values)), float(np.median(shares)), tuple(knots.tolist())
    )


def _lagged(terms: Sequence[Number | Labels]) -> list[Lagged]:
    straight = (replace(term, knots=()) if isinstance(term, Number) else term for term in terms)
    return [Lagged(term, lag) for term in straight for lag in range(1, LAGS + 1)]


def _labels(name: str, codes: np.ndarray) -> Labels:
    return Labels(name, tuple(pd.Series(codes).value_counts().index[1 : 1 + _MOST_LABELS].astype(int).tolist()))


def _pruned(
    terms: list[Term], kept: np.ndarray, almanac: Almanac | None, events: list[Event]
) -> tuple[tuple[Term, ...], np.ndarray]:
    """The terms that have an effect, with a calendar for many years, and which columns those are."""
    found, columns, first = list[Term](), [], 0
    for term in terms:
        own = np.arange(first, first := first + len(term.parts))
        if kept[own].any():
            if isinstance(term, Days) and almanac:
                term = almanac.widened().term([event for event, used in zip(events, kept[own], strict=True) if used])
                own = own[kept[own]]
            elif isinstance(term, Hours) and almanac:
                term = almanac.widened().hours(events) or term
            found.append(term)
            columns.append(own)
    return tuple(found), np.concatenate(columns)
