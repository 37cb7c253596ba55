"""`Column`: one column of many series, and where its gaps lie."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recurra.data.clock import ranges

# To hide a larger share of the rows, or to make gaps closer together, would make them harder than the real ones.
_HIDDEN_SHARE, _ROWS_PER_GAP = 0.15, 40
_TRIAL_ROWS, _MOST_COPIES = 60_000, 16  # enough for a few dozen gaps of a week in half-hourly data


class Gaps(NamedTuple):
    """Runs of missing values, in order: each one's series, first row and number of steps."""

    series: np.ndarray
    firsts: np.ndarray
    lengths: np.ndarray

    @property
    def rows(self) -> np.ndarray:
        """The row of each missing value."""
        return ranges(self.firsts, self.lengths)

    @property
    def bands(self) -> np.ndarray:
        """The same number for gaps of like length: 1 step, 2 to 4, 5 to 16, 17 to 64 and so on."""
        return np.ceil(np.log2(self.lengths) / 2).astype(int)

    def select(self, which: np.ndarray) -> "Gaps":
        """Some of them."""
        return Gaps(self.series[which], self.firsts[which], self.lengths[which])

    def per_row(self, values: np.ndarray) -> np.ndarray:
        """A value for each gap, repeated for each of its steps."""
        return np.repeat(values, self.lengths, axis=0)


@dataclass(frozen=True)
class Column:
    """Series end to end, with NaN for a missing value: series `i` has rows `offsets[i]` up to `offsets[i + 1]`."""

    values: np.ndarray
    offsets: np.ndarray

    @cached_property
    def gaps(self) -> Gaps:
        """Those of the series that have a value to fill them from."""
        missing, starts = np.isnan(self.values), np.zeros(len(self.values) + 1, bool)
        starts[self.offsets] = True
        edges = np.flatnonzero(starts | np.diff(missing, prepend=False, append=False))
        firsts, lengths = edges[:-1][missing[edges[:-1]]], np.diff(edges)[missing[edges[:-1]]]
        gaps = Gaps(self.offsets.searchsorted(firsts, "right") - 1, firsts, lengths)
        return gaps.select(lengths < np.diff(self.offsets)[gaps.series])

    def sides(self, gaps: Gaps) -> tuple[np.ndarray, np.ndarray]:
        """Whether each gap has a value before it, and whether it has one after it."""
        return gaps.firsts > self.offsets[gaps.series], gaps.firsts + gaps.lengths < self.offsets[gaps.series + 1]

    def backwards(self) -> "Column":
        """With all the rows in the opposite order."""
        return Column(self.values[::-1].copy(), self.offsets[-1] - self.offsets[::-1])

    def take(self, series: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The values at `(n, k)` rows, with NaN where a row lies outside its one of the `(n,)` series."""
        inside = (rows >= self.offsets[series, None]) & (rows < self.offsets[series + 1, None])
        return np.where(inside, self.values.take(rows, mode="clip"), np.nan)

    def everywhere(self, holds: np.ndarray) -> np.ndarray:
        """For each series, whether something `holds` in all the rows that have a value."""
        return np.logical_and.reduceat(holds | np.isnan(self.values), self.offsets[:-1])


def trial(column: Column, gaps: Gaps) -> tuple[Column, np.ndarray]:
    """Copies of series that have these gaps, with more gaps of the same lengths made in them; and what those hide."""
    random = np.random.default_rng(0)
    series = np.tile(random.permutation(np.unique(gaps.series)), _MOST_COPIES)
    sizes = np.diff(column.offsets)[series].clip(max=_TRIAL_ROWS)
    sizes = sizes[sizes.cumsum() - sizes / 2 <= _TRIAL_ROWS]
    offsets = np.r_[0, sizes.cumsum()]
    actual = column.values[ranges(column.offsets[series[: len(sizes)] + 1] - sizes, sizes)]

    # Each band gets rows by the root of its length. Long gaps need more rows, and each has more values to judge by.
    bands, wanted = gaps.bands, []
    typical = {band: gaps.lengths[bands == band].mean() for band in np.unique(bands)[::-1]}
    rows = _HIDDEN_SHARE * len(actual) / np.sqrt(list(typical.values())).sum()
    for band, length in typical.items():
        count = min(rows / np.sqrt(length), len(actual) / _ROWS_PER_GAP)
        wanted.append(random.choice(gaps.lengths[bands == band], int(np.ceil(count))))

    values, free = actual.copy(), np.ones(len(actual), bool)
    for length in np.concatenate(wanted).tolist():
        for first in random.integers(1, len(actual), 10).tolist():
            end = first + length
            fits = end < offsets[offsets.searchsorted(first - 1, "right")] and free[first - 1 : end + 1].all()
            if fits and not np.isnan(actual[first - 1] + actual[end]):
                values[first:end], free[first:end] = np.nan, False
                break
    return Column(values, offsets), actual
