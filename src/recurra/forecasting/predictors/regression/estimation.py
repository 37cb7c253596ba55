"""Estimates the coefficients: pooled ones, and each series' deviations from them.

Each round fits the noise to the residuals, screens the dictionary for columns that they still follow, and lets the
shrinkage choose among those and the columns that are in already.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from recurra.data.clock import DAY
from recurra.forecasting.predictors.regression.dictionary import IMPLIED, SUPPLIED, Family, products
from recurra.forecasting.predictors.regression.noise import NoiseModel
from recurra.forecasting.predictors.regression.response import Response
from recurra.forecasting.predictors.regression.rows import ObservedSteps
from recurra.forecasting.predictors.regression.shrinkage import Posterior, evidence

_DRAWS = 16  # of noise, by which the screening tells what chance would give
_LENIENCE = 0.6  # the share of its cost that a column must seem to earn in the screening, which is rough
_LEAST_GAIN = 0.01  # of log-likelihood for each step in one round, for another to follow
_MOST_SCREENED = 32  # special days in one round; those that come after mostly repeat them
_COLUMNS_AT_ONCE = 160  # more are fitted in turn, so that the time grows only in proportion to their number
_NUMBERS_AT_ONCE = 100_000  # larger arrays spend more time on memory than on arithmetic
_MANY = 100  # special days, of which nine in ten have no effect and so show how far chance goes
_MEDIAN_ERROR = 0.6745  # the median size of a normal error, in standard deviations
_FEWEST_SALES = 5  # to be expected in a column, for a series to have a deviation of its own
_ERAS = 20  # the stretches of time between which an effect is compared with itself


@dataclass
class Coefficients:
    """What is known of the columns in use. Each array has them on its last axis.

    Attributes:
        families, columns: Where each one is in the dictionary.
        costs: The log of the prior odds against each.
        pooled, own: The coefficient that all series share, and each series' deviation from it.
        spreads: The prior variance of the deviations that all series have.
        priors: That of each series' deviation, which may be larger.
        variances: The variance of the error in the effect on a further occasion.
    """

    families: np.ndarray
    columns: np.ndarray
    costs: np.ndarray
    pooled: np.ndarray
    own: np.ndarray
    spreads: np.ndarray
    priors: np.ndarray
    variances: np.ndarray

    @classmethod
    def zeros(cls, families: np.ndarray, columns: np.ndarray, series: int) -> Self:
        one, each = np.zeros(len(columns)), np.zeros((series, len(columns)))
        return cls(families, columns, one.copy(), one.copy(), each.copy(), one.copy(), each, one)

    def take(self, which: np.ndarray) -> Self:
        return type(self)(*(getattr(self, each.name)[..., which] for each in fields(self)))

    def joined(self, other: Self) -> Self:
        """Both, in the order of the dictionary."""
        pairs = ((getattr(self, each.name), getattr(other, each.name)) for each in fields(self))
        both = type(self)(*(np.concatenate(pair, axis=-1) for pair in pairs))
        return both.take(np.lexsort((both.columns, both.families)))

    @property
    def used(self) -> np.ndarray:
        return (self.pooled != 0) | self.own.any(axis=0)


class _Equations(NamedTuple):
    """Each series' normal equations, and how far those overstate what is known.

    Attributes:
        dispersions, pooled_dispersions: Those of `Posterior`, for each series and for all together.
        occasions: The effective number of eras that show each effect.
        distinct: `(series, columns)`: whether a column is more than part of the series' own season.
    """

    grams: np.ndarray
    moments: np.ndarray
    dispersions: np.ndarray
    pooled_dispersions: np.ndarray
    occasions: np.ndarray
    distinct: np.ndarray


class Estimation:
    """The fit of some series on some families of columns.

    Args:
        count: How many series the whole panel has, any of which might seem to have an effect of its own by chance.
        start: What other series have shown, if these are only to get deviations of their own from it.
    """

    def __init__(
        self, response: Response, families: Sequence[Family], count: int, start: Coefficients | None = None
    ) -> None:
        self.response, self.rows, self.families = response, response.rows, families
        self._search_cost, self._pools, self._deviates = np.log(count), start is None, count > 1
        self.fit = start or Coefficients.zeros(np.zeros(0, int), np.zeros(0, int), len(self.rows.starts))
        self._overdispersions, self._settled = np.ones(len(families)), True
        self._random, self._eras = np.random.default_rng(0), _eras(self.rows)
        effect = np.zeros(len(self.rows))
        for block in self._blocks():
            effect += self.fit.pooled[block] @ self._design(block)
        self._residuals = self.rows.deseasonalised(response.residuals(effect))
        rest = self._residuals.copy()
        for family in filter(lambda family: family.presumed and self._pools, families):
            design = np.column_stack([*map(family.column, range(family.size)), np.ones(len(rest)), self.rows.positions])
            for steps in self.rows.slices:
                rest[steps] -= design[steps, :-2] @ np.linalg.lstsq(design[steps], rest[steps])[0][:-2]
        self.noise = NoiseModel(self.rows, rest, response.limits, response.precisions)

    @property
    def cost(self) -> float:
        """The negative log-likelihood of the data, with the costs of the columns."""
        return self.noise.cost + self.response.log_jacobian + self.fit.costs.sum()

    def search(self) -> bool:
        """One round that may bring in new columns. Returns whether another round might change much."""
        self._settled, cost = True, self.cost
        before = set(zip(self.fit.families, self.fit.columns, strict=True))
        self.fit = self.fit.joined(self._started(self._screened()))
        if len(self.fit.columns):
            self.refine()
        grown = not before.issuperset(zip(self.fit.families, self.fit.columns, strict=True))
        return not self._settled or (grown and cost - self.cost > _LEAST_GAIN * len(self.rows))

    def refine(self) -> None:
        """One round among the columns that there are."""
        self._residuals = self.rows.deseasonalised(self.response.residuals(self.solve()))
        pooled = np.count_nonzero(self.fit.pooled) * self.rows.counts / len(self.rows)
        alone = (self.fit.priors > self.fit.spreads).sum(axis=1)
        self.noise.update(self._residuals, self.response.precisions, pooled + alone)

    def solve(self) -> np.ndarray:
        """Choose the coefficients under the present model of the noise. Returns their effect at each step."""
        fit, effect = self.fit, np.zeros(len(self.rows))
        if self._pools:
            for number in np.unique(fit.families):
                fit.costs[fit.families == number] = self._costs(number)[fit.columns[fit.families == number]]
        for block in self._blocks():
            effect += self._solve(block)
        if self._pools:
            self.fit = fit.take(np.flatnonzero(fit.used))
        return effect

    def variations(self) -> np.ndarray:
        """For each column that marks steps, the variance of its effect between them, beyond that of the noise."""
        sizes, found = np.abs(self.noise.without_level(self._residuals)), np.zeros(len(self.fit.columns))
        usual = np.median(sizes)
        for place, (number, column) in enumerate(zip(self.fit.families, self.fit.columns, strict=True)):
            if self.families[number].marks:
                values = np.abs(self.families[number].column(column))
                marked = values > values.max() / 2
                excess = max(0, np.median(sizes[marked]) ** 2 - usual**2)
                found[place] = excess / (_MEDIAN_ERROR * values[marked].mean()) ** 2
        return found

    def offered(self) -> Coefficients:
        """The fit for further series. If each series has its own columns of a small family, they may have any of it."""
        fit = self.fit
        for number in np.unique(self.fit.families):
            family, own = self.families[number], self.fit.families == number
            if family.size < _MANY and (self.fit.own[:, own].any(axis=0) & (self.fit.pooled[own] == 0)).sum() > 2:
                columns = np.setdiff1d(np.arange(family.size), self.fit.columns[own])
                rest = Coefficients.zeros(np.full(len(columns), number), columns, len(fit.own))
                rest.costs = self._costs(number)[columns]
                fit = fit.joined(rest)
        return fit

    def _blocks(self) -> list[np.ndarray]:
        count = len(self.fit.columns)
        return np.array_split(np.arange(count), -(-count // _COLUMNS_AT_ONCE)) if count else []

    def _design(self, block: np.ndarray) -> np.ndarray:
        design = np.empty((len(block), len(self.rows)))
        for values, number, column in zip(design, self.fit.families[block], self.fit.columns[block], strict=True):
            values[:] = self.families[number].column(column)
        return design

    def _costs(self, number: int) -> np.ndarray:
        """Those of a family's columns. The more of the others have an effect, the likelier it is that one has."""
        family, used = self.families[number], np.zeros(self.families[number].size)
        used[self.fit.columns[(self.fit.families == number) & self.fit.used]] = 1
        if family.together:
            return np.full(family.size, self._group_cost(number) + np.log(family.size))
        others = used.sum() - used
        return np.maximum(family.cost / (1 + others) + np.log((family.size - others) / (1 + others)), SUPPLIED)

    def _group_cost(self, number: int) -> float:
        """That of a family whose columns come together. It falls with each other band of its cycle that is in use."""
        family, others = self.families[number], set(self.fit.families[self.fit.used].tolist()) - {number}
        return max(
            family.cost / (1 + sum(self.families[each].together == family.together for each in others)), SUPPLIED
        )

    def _screened(self) -> Coefficients:
        """The columns that the residuals follow."""
        rows = self.rows
        scores = rows.centred(self.noise.scores(self._residuals, _DRAWS, self._random))
        later = np.arange(len(rows)) >= rows.repeated(rows.starts + rows.counts // 2)
        scores = np.vstack([np.where(later, 1, -1) * scores[0], scores])
        gains = [self._promise(number, sums) for number, sums in enumerate(products(self.families, rows, scores))]
        families = np.repeat(np.arange(len(gains)), [len(each) for each in gains])
        columns, promises = np.concatenate([np.arange(len(each)) for each in gains]), np.concatenate(gains)
        order = np.flatnonzero(promises > 0)
        order = order[np.argsort(-promises[order])]
        recurring = np.array([family.recurring for family in self.families])[families[order]]
        order = order[~recurring | (np.cumsum(recurring) <= _MOST_SCREENED)]
        return Coefficients.zeros(families[order], columns[order], len(rows.starts))

    def _started(self, new: Coefficients) -> Coefficients:
        """Start a column at the median of its steps if most of them are outliers, on three occasions or more.

        From 0, one occasion without the effect would outweigh all the others, since outliers have little weight.
        """
        outliers, before = self.noise.outliers(self._residuals), self._residuals
        for place, (number, column) in enumerate(zip(new.families, new.columns, strict=True)):
            family = self.families[number]
            if family.marks and family.scales is None and outliers.any():
                values = family.column(column)
                marked = values != 0
                if len(np.unique(self._eras[marked])) > 2 and (start := np.median(outliers[marked] / values[marked])):
                    new.pooled[place], self._residuals = start, self._residuals - start * values
                    outliers = outliers * ~marked
        if self._residuals is not before:
            self.noise.reweigh(self._residuals)
        return new

    def _promise(self, number: int, sums: np.ndarray) -> np.ndarray:
        """Roughly what each column of a family would gain: in all series alike, in many of them, or in one.

        Args:
            sums: Its `products` with the scores, first with the earlier half of each series negated.
        """
        family = self.families[number]
        difference, total, noise = sums[..., 0], sums[..., 1], sums[..., 2:]
        informed = np.abs(noise[..., 0]) > 1e-9
        known = informed.any(axis=1)
        common = _over_chance(total.sum(axis=1), np.einsum("ijk->ik", noise))
        if family.recurring and family.size >= _MANY and not family.jumps and known.any():
            self._overdispersions[number] = max(1, np.quantile(common[known], 0.9) / 2.7)
        pooled = common / max(self._overdispersions[number], self.noise.design_effect)
        gains = evidence(pooled)
        if self._deviates:
            own = (np.abs(total) - family.recurring * np.abs(difference)).clip(min=0)  # what both halves bear out
            own, count = _over_chance(own, noise) * informed, informed.sum(axis=1).clip(min=1)
            in_many = count * evidence(own.sum(axis=1) / count) - self._from_shared_errors(common)
            in_one = evidence(own.max(axis=1)) - self._search_cost
            gains = np.maximum(gains, _LENIENCE * np.maximum(in_many, in_one))
        gains = gains * known - _LENIENCE * self._costs(number)
        if family.together:
            together = family.size * evidence(pooled.mean()) - _LENIENCE * self._group_cost(number)
            gains[:] = max(gains.max(), together, number in self.fit.families)
        if family.line and self.families.index(family.line) in self.fit.families:
            gains[:] = 1  # a bend is so like its line that the screening cannot tell what it adds
        if family.jumps:
            sizes = np.square(total).sum(axis=1) + total.sum(axis=1) ** 2
            gains[(sizes < np.roll(sizes, 1)) | (sizes < np.roll(sizes, -1))] = 0
        gains[self.fit.columns[self.fit.families == number]] = 0
        return gains

    def _solve(self, block: np.ndarray) -> np.ndarray:
        """Fit some columns anew, given the others. Returns their effect."""
        fit, design = self.fit, self._design(block)
        before = fit.pooled[block] + fit.own[:, block]
        equations = self._equations(design, fit.families[block])
        largest = self._largest_variances(block, design)
        grams, dispersions = equations.grams, equations.dispersions
        moments = equations.moments + (grams @ before[..., None])[..., 0]

        def effect_of(change: np.ndarray) -> np.ndarray:
            return self.rows.centred(self._times(design, change * equations.distinct))

        if self._pools:
            apart = Posterior(grams, moments, fit.priors[:, block])
            pool = Posterior(
                apart.grams.sum(axis=0)[None], apart.moments.sum(axis=0)[None], np.zeros((1, len(block))), largest
            )
            self._choose_pooled(pool, block, equations.pooled_dispersions[None])
            change = pool.means[0] - fit.pooled[block]
            share = self.response.safe_shares(effect_of(change)).min()
            fit.pooled[block] = pool.means[0] - (1 - share) * change
            self._settled &= share == 1
            sampling = pool.uncertainties[0] * np.nan_to_num(equations.pooled_dispersions, posinf=0)
            untried = np.square(pool.means[0] / (2 * equations.occasions))  # one occasion shows no spread
            fit.variances[block] = (sampling + untried) * (pool.variances[0] > 0)
        if self._deviates:
            moments = moments - grams @ fit.pooled[block]
            costs = np.where(fit.pooled[block] != 0, np.minimum(fit.costs[block], IMPLIED), fit.costs[block])
            own = Posterior(grams, moments, (not self._pools) * fit.spreads[block] / dispersions, largest)
            if self._pools:
                common = moments.sum(axis=0) ** 2 / (grams.diagonal(0, 1, 2).sum(axis=0) + 1e-100)
                fit.spreads[block] = own.choose_shared(costs + self._from_shared_errors(common), dispersions)
            own.choose_each(costs + self._search_cost, dispersions, own.variances)
            change = own.means - fit.own[:, block]
            shares = self.response.safe_shares(effect_of(change))
            fit.own[:, block], fit.priors[:, block] = own.means - (1 - shares[:, None]) * change, own.variances
            fit.variances[block] += np.median(own.uncertainties, axis=0)
        after = fit.pooled[block] + fit.own[:, block]
        self._residuals = self._residuals - effect_of(after - before)
        return self._times(design, after)

    def _largest_variances(self, block: np.ndarray, design: np.ndarray) -> np.ndarray:
        """The most that the prior variance of each column may be.

        A column that is a share of the usual week has a coefficient near 1 at most. Among zeros, a few sales that all
        fall on a column's steps would drive its factor to infinity, so a large factor needs many of them.
        """
        largest = np.array([np.inf if self.families[each].scales is None else 1.0 for each in self.fit.families[block]])
        if self.rows.y.all() or not self.response.multiplicative:
            return largest
        needed = _FEWEST_SALES * np.mean(self.rows.y == 0) * np.square(design).max(axis=1)
        return np.minimum(largest, _effective_sales(self.rows, design) / (needed + 1e-100))

    def _from_shared_errors(self, ratios: np.ndarray) -> np.ndarray:
        """How much evidence for deviations may be due to errors that move all series alike, given the pooled `ratios`.

        Those errors reach three standard deviations.
        """
        return np.minimum(ratios, 9 * (self.noise.design_effect - 1)) / 2

    def _choose_pooled(self, pool: Posterior, block: np.ndarray, dispersions: np.ndarray) -> None:
        """First the columns that stand out alone, and then the rest of a family whose columns come together."""
        families, costs, least = self.fit.families[block], self.fit.costs[block], np.zeros(len(block))
        pool.choose_each(costs, dispersions, least)
        for number in np.unique(families):
            rest = np.flatnonzero((families == number) & (pool.variances[0] == 0))
            if self.families[number].together and len(rest):
                cost = self._group_cost(number) / (1 + np.count_nonzero(families == number) - len(rest))
                least[rest] = pool.choose_together(rest, max(cost, SUPPLIED), dispersions)
        pool.choose_each(costs, dispersions, least)

    def _times(self, design: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """The design matrix times each series' coefficients."""
        pieces = zip(coefficients, self.rows.slices, strict=True)
        return np.concatenate([own @ design[:, steps] for own, steps in pieces])

    def _without_season(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns less each series' own season, and `(columns, series)`: whether anything is left of each."""
        rows, centred = self.rows, self.rows.centred(design)
        variances = (rows.means(design**2) - rows.means(design) ** 2).clip(min=0)
        distinct = rows.means(centred**2) > 0.01 * variances + 1e-20
        return centred * rows.repeated(distinct), distinct

    def _equations(self, design: np.ndarray, families: np.ndarray) -> _Equations:
        """Those for a change of the coefficients of some columns, which are of these families."""
        rows, residuals = self.rows, self.noise.whitened(self._residuals[None])[0]
        white, distinct = np.empty_like(design), np.empty((len(design), len(rows.starts)), bool)
        scores, precisions = np.zeros((2, _ERAS, len(rows.starts), len(design)))
        firsts = np.flatnonzero(np.diff(rows.series * _ERAS + self._eras, prepend=-1))
        eras, series, width = self._eras[firsts], rows.series[firsts], 1 + _NUMBERS_AT_ONCE // len(rows)
        for first in range(0, len(design), width):
            some = slice(first, first + width)
            centred, distinct[some] = self._without_season(design[some])
            white[some] = self.noise.whitened(centred)
            scores[eras, series, some] = np.add.reduceat(white[some] * residuals, firsts, axis=1).T
            precisions[eras, series, some] = np.add.reduceat(np.square(white[some]), firsts, axis=1).T
        grams = np.array([white[:, steps] @ white[:, steps].T for steps in rows.slices])
        recurring = np.array([self.families[each].recurring for each in families])
        # Among many series, some will jump on the day of a change of price by chance. So a deviation must show twice.
        quantities = np.array([self.families[each].quantity for each in families])
        own = _dispersions(scores, precisions, recurring | quantities)[0].clip(min=1)
        # In a slow seller a precision is about a count of sales, and a few are too skewed for normal theory.
        own[precisions.sum(axis=0) < _FEWEST_SALES * rows.means(rows.y == 0)[:, None]] = np.inf
        pooled, occasions = _dispersions(scores.sum(axis=1), precisions.sum(axis=1), recurring)
        shared = self._overdispersions[families].clip(min=self.noise.design_effect)
        return _Equations(grams, scores.sum(axis=0), own, pooled.clip(min=shared), occasions, distinct.T)


def _effective_sales(rows: ObservedSteps, design: np.ndarray) -> np.ndarray:
    """How many sales of the usual size each column rests on: the actual or, if more, the expected ones."""
    actual, expected = rows.in_usual_sales(np.abs(rows.y)), rows.repeated(rows.means(rows.y != 0))
    weights, squares = np.column_stack([actual, expected]), np.square(design)
    return (np.square(squares @ weights) / (np.square(squares) @ weights + 1e-100)).max(axis=1)


def _over_chance(scores: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The squares of the scores, over what the draws on the last axis of `noise` lead one to expect."""
    return scores**2 / (np.einsum("...i,...i", noise, noise) / (_DRAWS - 2) + 1e-18)


def _eras(rows: ObservedSteps) -> np.ndarray:
    """Which of `_ERAS` stretches of time with equally many steps each step is in. Whole days stay together."""
    times = rows.clock // DAY if np.ptp(rows.clock) > _ERAS * DAY else rows.clock
    eras = np.quantile(times, np.arange(1, _ERAS) / _ERAS).searchsorted(times)
    # Where the clock is set back, an era does not come again.
    return np.maximum.accumulate(eras + _ERAS * rows.series) - _ERAS * rows.series


def _dispersions(scores: np.ndarray, precisions: np.ndarray, recurring: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How much more each effect differs between the eras, on the first axis, than the noise would make it.

    This is a cluster-robust variance over the model's own. It is infinite for an effect that must recur and has not.

    Returns:
        That ratio, and the effective number of eras that show the effect.
    """
    total = precisions.sum(axis=0) + 1e-100
    occasions = 1 / (np.square(precisions / total).sum(axis=0) + 1e-100)
    departures = scores - precisions * (scores.sum(axis=0) / total)
    ratios = np.square(departures).sum(axis=0) / (total * (1 - 1 / occasions).clip(min=0.01))
    return np.where(recurring & (occasions < 1.5), np.inf, ratios), occasions.clip(max=_ERAS)
