"""The part of the model for zeros: the flags, labels, events and days at which each series is closed.

No factor can describe those steps, and their zeros would distort every other effect. A column closes a series if it is
much less likely that the zeros fell there by chance. Chance is a Markov chain, so that one outage counts once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy
import torch
from torch import Tensor

from recurra.forecasting.predictors.base import State
from recurra.forecasting.predictors.regression.almanac import DATES
from recurra.forecasting.predictors.regression.dictionary import UNASKED, Dictionary, Family, products
from recurra.forecasting.predictors.regression.measures import by_series
from recurra.forecasting.predictors.regression.rows import ObservedSteps
from recurra.forecasting.predictors.regression.terms import Given, Term, design, of_series
from recurra.forecasting.predictors.tensors import fill_forward, possibly
from recurra.store.records import stored

_STRAYS = 0.02  # the share of its usual sales that a closed series may still have
_CERTAINTY = 2.0  # the log odds that it takes to forecast exactly 0
_SHARES = np.array([0.01, 0.1, 0.5, 0.9, 0.99])  # of the series, that a column may close
# The parts of a series that are searched too, for a closure by a flag, an event or a holiday that has begun or ended.
_PARTS = ((0.5, 1), (0.75, 1), (0.9, 1), (0, 0.5), (0, 0.25))
_SALES_TO_REOPEN, _EVIDENCE_TO_CLOSE = 2, 9.0
_STEPS_AT_ONCE, _SERIES_AT_ONCE = 600_000, 400


@stored("regression.closures")
@dataclass(frozen=True)
class Closures:
    """The columns that close some series. As a series goes on, its own values may reopen it or close it.

    Attributes:
        closed: `(series, columns)`: whether each closed each series in training.
        surprises: `(series,)`: minus the log of the chance that a 0 follows a sale.
    """

    terms: tuple[Term, ...]
    closed: np.ndarray
    surprises: np.ndarray

    def blank(self) -> State:
        """The history "verdicts" is 1 where a series has shown that it closes, and -1 where it has stayed open."""
        state = {key: torch.zeros(1, self.closed.shape[1]) for key in ("verdicts", "zeros", "sales")}
        return {key: row.double() for key, row in (state | {"selling": torch.zeros(1, 1)}).items()}

    def advance(self, state: State, y: Tensor, given: Given) -> tuple[State, Tensor]:
        """The state after some steps, and which of them were closed."""
        marked, y = self._marked(given), y[..., None]
        selling = fill_forward(state["selling"], (y != 0).double().masked_fill(y.isnan(), torch.nan))
        if not possibly(marked):
            return {key: state[key] for key in ("verdicts", "zeros", "sales")} | {"selling": selling[:, -1:]}, marked[
                ..., 0
            ]
        sold, stopped = marked & (y.abs() > 0), marked & (y == 0) & (selling[:, :-1] > 0)
        surprises = of_series(self.surprises, given.series)[:, None, None]
        zeros = _since(state["zeros"], stopped.double() * surprises, sold)
        sales = _since(state["sales"], sold.double(), zeros >= _EVIDENCE_TO_CLOSE)
        news = (zeros >= _EVIDENCE_TO_CLOSE).double() - (sales >= _SALES_TO_REOPEN).double()
        verdicts = fill_forward(state["verdicts"], news.masked_fill(news == 0, torch.nan))
        after = {"verdicts": verdicts, "zeros": zeros[:, -1:], "sales": sales[:, -1:], "selling": selling[:, -1:]}
        return after, self._closes(verdicts[:, 1:], marked, given) & ~(y[..., 0].abs() > 0)

    def ahead(self, state: State, given: Given, on: np.ndarray) -> Tensor:
        """Which of the steps ahead are closed by the columns that are `on`."""
        marked = self._marked(given) & torch.from_numpy(on)
        return self._closes(state["verdicts"], marked, given) if possibly(marked) else marked[..., 0]

    def _marked(self, given: Given) -> Tensor:
        return (design(self.terms, given) > 0).permute(1, 2, 0)

    def _closes(self, verdicts: Tensor, marked: Tensor, given: Given) -> Tensor:
        closed = verdicts + of_series(self.closed, given.series)[:, None].double() > 0.5
        return (closed & marked).double().sum(dim=2) > 0


def _since(start: Tensor, amounts: Tensor, resets: Tensor) -> Tensor:
    """The running sum of `amounts` along time, from `start`, which goes back to 0 at the `resets`."""
    totals = start + amounts.cumsum(dim=1)
    return totals - fill_forward(0 * start, totals.where(resets, torch.nan))[:, 1:]


def fit_closures(rows: ObservedSteps, dictionary: Dictionary) -> tuple[Closures | None, np.ndarray]:
    """The closures, if there are any, and which of the steps they close."""
    count, zero = len(rows.calendars), rows.y == 0
    if not zero.any():
        return None, zero
    terms, tables, closed_places = list[Term](), [], [np.zeros(0, int)]
    telling = rows.where(rows.in_open_phases())
    for group in telling.groups(_STEPS_AT_ONCE, _SERIES_AT_ONCE):
        if group.y.all():
            continue
        search = _ClosureSearch(group, dictionary)
        for term, closed in search.found():
            table = np.zeros((1 + count, closed.shape[1]), bool)
            table[0], table[1 + group.numbers[group.starts]] = closed.mean(axis=0) > _SHARES[-2], closed
            terms.append(term)
            tables.append(table)
        closed_places.append(group.places[search.closed])
    if not terms:
        return None, np.zeros(len(rows), bool)
    chances = rows.chances(zero, ~rows.before(zero))
    surprises = by_series(pd.Series(-np.log(chances), rows.numbers[rows.starts]), count)
    closures = Closures(tuple(terms), np.hstack(tables)[int(count == 1) :], surprises)
    return closures, np.isin(rows.places, np.concatenate(closed_places))


class _ClosureSearch:
    """Takes the columns with the most evidence first, so that each 0 counts for only one of them.

    Attributes:
        closed: The steps that the columns so far have closed.
    """

    def __init__(self, rows: ObservedSteps, dictionary: Dictionary) -> None:
        self.rows, self.families = rows, dictionary.closures(rows)
        if dictionary.yearly and dictionary.almanac:
            self.families += _off_seasons(rows, dictionary)
        self.closed = np.zeros(len(rows), bool)
        self._slowness = rows.chances(rows.y == 0, ~rows.before(rows.y == 0))
        self._shares = (np.arange(len(rows)) - rows.repeated(rows.starts)) / rows.repeated(rows.counts)
        self._found: dict[tuple[int, int], np.ndarray] = {}

    def found(self) -> Iterator[tuple[Term, np.ndarray]]:
        """Each term, and whether each of its columns closes each series."""
        while self._scan(0, 1):  # a closure that is frequent hides a rare one until it is taken out
            pass
        for first, last in _PARTS:
            self._scan(first, last)
        for number, family in enumerate(self.families):
            if columns := sorted(column for own, column in self._found if own == number):
                yield family.term(np.array(columns)), np.stack([self._found[number, each] for each in columns], axis=1)

    def _scan(self, first: float, last: float) -> bool:
        """Take the closures that each series shows between two shares of its length. Returns whether there were any."""
        rows, candidates, before = self.rows, [], self.closed.sum()
        families = {
            number: each for number, each in enumerate(self.families) if last - first == 1 or not each.recurring
        }
        if not families:
            return False
        counted = ~self.closed & (self._shares >= first) & (self._shares < last)
        if not (counted & (rows.y == 0)).any():
            return False
        weights, part = np.zeros((3, len(rows))), rows.where(counted)
        weights[:, counted] = _weights(part)
        zero = part.y == 0
        shared = part.design_effect(zero - part.repeated(part.means(zero)))
        # Only the series that have zeros can speak for a closure, so the others wait for the second look.
        among = np.flatnonzero(rows.sums(counted & (rows.y == 0)))
        for number, sums in zip(families, products(list(families.values()), rows, weights, among), strict=True):
            # A column gains no more than the surprise of its zeros in the series that it might close.
            cost = _cost(families[number])
            columns = np.flatnonzero(np.einsum("ij,ij->i", sums[..., 0].clip(min=0), sums[..., 1] >= 0) > cost)
            gains = _pooled(_log_ratios(sums[columns], self._slowness[among]), shared)[0] - cost
            candidates += [
                (-gain, number, column) for gain, column in zip(gains, columns.tolist(), strict=True) if gain > 0
            ]
        for _, number, column in sorted(candidates):
            family = self.families[number]
            marked = family.column(column) > 0
            ratios = _log_ratios(rows.sums(weights * (marked & ~self.closed)).T, self._slowness)
            if family.recurring:
                occasions = rows.sums(marked & ~rows.before(marked)) + marked[rows.starts]
                ratios = np.where(occasions > 1, ratios, ratios.clip(max=0))
            gain, odds = _pooled(ratios[None], shared)
            closed = ratios + odds[0] > _CERTAINTY
            if gain[0] > _cost(family) and closed.any():
                self._found[number, column] = (closed & (last == 1)) | self._found.get((number, column), False)
                self.closed |= marked & rows.repeated(closed)
        return bool(self.closed.sum() > before)


def _log_ratios(sums: np.ndarray, slowness: np.ndarray) -> np.ndarray:
    """The log of the likelihood ratio for a closure, from each series' sums of `_weights`.

    In a slow seller a lower rate explains zeros nearly as well, so their evidence grows only as a logarithm.
    Zeros are never more surprising than if they were independent. The chain's chances rest on few sales in such a
    series, and what they overstate would add up over many series.
    """
    surprises = np.minimum(sums[..., 0], sums[..., 2]).clip(min=0)
    return np.where(sums[..., 1] >= 0, surprises + slowness * (np.log1p(surprises) - surprises), -np.inf)


def _cost(family: Family) -> float:
    return family.cost + _CERTAINTY + np.log(family.size)


def _weights(rows: ObservedSteps) -> np.ndarray:
    """`(3, steps)`, to be summed over the steps that a column marks.

    They are how surprising each 0 is under the Markov chain, how many sales each step may bring if closed less its
    own, and how surprising each 0 is if steps are independent.
    """
    zero = rows.y == 0
    after_zero, before_zero = rows.before(zero), np.roll(zero, -1)
    before_zero[rows.starts - 1] = zero[rows.starts - 1]
    begins, goes_on = (rows.chances(zero, state) for state in (~after_zero, after_zero))
    edge = np.log(goes_on * (1 - begins) / (begins * (1 - goes_on))) / 2
    series, lengths = rows.series[zero], rows.run_lengths(zero)[zero]
    within = -np.log(goes_on)[series]
    within = np.minimum(within, (within + np.log(lengths)) / lengths)  # long outages are commoner than in a chain
    surprises = np.zeros(len(rows))
    surprises[zero] = within + edge[series] * (2 - after_zero[zero].astype(int) - before_zero[zero])
    independent = -np.log(rows.repeated(rows.means(zero)), out=np.zeros(len(rows)), where=zero)
    return np.stack([surprises, rows.repeated(_STRAYS * rows.means(~zero)) - ~zero, independent])


def _pooled(ratios: np.ndarray, design_effect: float) -> tuple[np.ndarray, np.ndarray]:
    """From `(columns, series)` log ratios: the evidence that a column closes any series, and the odds for one."""
    excess = (ratios - 30).clip(min=0)  # which is taken out so that nothing overflows
    likelihoods = np.exp(ratios - excess)
    totals = np.stack([np.log(1 - share + share * likelihoods).sum(axis=1) for share in _SHARES]) + excess.sum(axis=1)
    alone = ratios.max(axis=1) - np.log(ratios.shape[1])
    return np.maximum(totals.max(axis=0) / design_effect, alone), scipy.special.logit(_SHARES)[totals.argmax(axis=0)]


def _off_seasons(rows: ObservedSteps, dictionary: Dictionary) -> list[Family]:
    """The stretches of the year in which some series has had no sale, as a family if there are any."""
    [dates] = dictionary.days(rows, [DATES])
    zero = rows.y == 0
    among = np.flatnonzero(rows.sums(zero))
    zeros, sales = next(products([dates], rows, 1.0 * np.stack([zero, ~zero]), among)).T
    stretches = {}
    for own_zeros, own_sales in zip(zeros, sales, strict=True):
        if own_sales.any() and np.count_nonzero(own_zeros[own_sales == 0]) > 1:
            order = np.roll(np.arange(dates.size), -own_sales.argmax())
            edges = np.flatnonzero(np.diff(np.r_[0, own_sales[order] == 0, 0])).reshape(-1, 2)
            for first, end in edges[np.diff(edges)[:, 0] > 1]:
                if len(seen := np.flatnonzero(own_zeros[order[first:end]])) > 1:
                    stretch = order[first + seen[0] : first + seen[-1] + 1]
                    stretches[stretch[0], stretch[-1]] = stretch
    longest = sorted(stretches.values(), key=len)[-dates.size :]
    if not longest:
        return []
    mixture = np.stack([np.isin(np.arange(dates.size), each) for each in longest])
    [family] = dictionary.days(rows, [DATES], 1.0 * mixture)
    # Any pair of dates might have been a candidate.
    return [replace(family, cost=UNASKED + np.log(dates.size**2 / 2 / family.size))]
