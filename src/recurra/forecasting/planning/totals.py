"""The tables that are made from joint paths: the paths themselves, and sums over groups and steps."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np
import pandas as pd

from recurra.data.schema import Schema
from recurra.forecasting.distribution import bound_names, bound_probabilities
from recurra.forecasting.planning.groups import columns_named, group_numbers, summing
from recurra.forecasting.planning.paths import Paths, Series
from recurra.forecasting.planning.spans import SoFar, Spans

_ROWS_AT_ONCE = 1 << 20

# The number of a group, some of its paths, and what one series adds to them. The point forecast follows the last path.
_Piece = tuple[int, slice, np.ndarray]


def path_tables(paths: Paths, schema: Schema) -> Iterator[pd.DataFrame]:
    """A row for each series, target, step ahead and path, in tables that are light on memory."""
    axis, targets, series = schema.axis, pd.Index(schema.roles.targets), paths.series
    for batch in paths.batches(np.arange(len(series.ids))):
        if batch.paths.start == 0:
            values = np.empty((*batch.point.shape, paths.n))
        values[..., batch.paths] = batch.values
        if batch.paths.stop < paths.n:
            continue
        row, target, step = np.indices(values.shape[:3]).reshape(3, -1)
        numbers = batch.numbers[row]
        times = axis.times(series.units[numbers] + (step + 1) * axis.step)
        keys = {"series": pd.Index(series.ids[numbers]), "time": times, "target": targets.take(target)}
        table = schema.with_id_columns(pd.DataFrame(keys).assign(path=0, value=0.0))
        for first in range(0, values.size, _ROWS_AT_ONCE):
            rows = np.arange(first, min(first + _ROWS_AT_ONCE, values.size))
            which, path = np.divmod(rows, paths.n)
            yield table.take(which).assign(path=path, value=values.take(rows)).reset_index(drop=True)


class Totals:
    """The sums that were asked for, checked against the series' id and static columns. See `Model.totals`.

    Args:
        spans: The steps to sum; None to keep each apart.
    """

    def __init__(self, series: Series, by: str | Iterable[str] | None, spans: Spans | None) -> None:
        traits, self.spans = series.table(), spans
        self.by = None if by is None else columns_named(by, traits, "by")
        self.groups = np.arange(len(traits)) if self.by is None else group_numbers(traits, self.by)
        self.firsts = np.unique(self.groups, return_index=True)[1]
        self.keys = (pd.DataFrame({"series": series.ids}) if self.by is None else traits[self.by]).iloc[self.firsts]

    def table(self, paths: Paths, schema: Schema, levels: Sequence[float], service: Sequence[float]) -> pd.DataFrame:
        """A row for each group, target and span, or step ahead if there are no spans."""
        probabilities = np.array([*bound_probabilities(levels), *(each / 100 for each in service), 0.5])
        # The least value that at least this share of the paths stay within, so counts have whole bounds.
        ranks = np.ceil(probabilities * paths.n - 1e-9).astype(int).clip(1) - 1
        groups = groupby(self._pieces(paths), itemgetter(0))
        values = np.array([_summary(pieces, paths.n, ranks) for _, pieces in groups])
        names = ["forecast", *bound_names(levels), *(f"service_{each:g}" for each in service), "median"]
        if self.spans and self.spans.observed:
            values, names = self._with_observed(values, self.spans.observed), ["observed", *names]
        group, target, step = np.indices(values.shape[:3]).reshape(3, -1)
        if self.spans is None:
            times = schema.axis.times(paths.series.units[self.firsts][group] + (step + 1) * schema.axis.step)
        else:
            labels = pd.DataFrame(self.spans.labels).groupby(self.groups).max().to_numpy()[group, step]
            group, target, step, labels = (each[labels >= 0] for each in (group, target, step, labels))
            times = self.spans.times[labels]
        columns = {"time": times, "target": pd.Index(schema.roles.targets).take(target)}
        columns |= dict(zip(names, values[group, target, step].T, strict=True))
        keys = self.keys.take(group).rename(columns=lambda name: f"{name}_id" if name in columns else name)
        table = keys.reset_index(drop=True).assign(**columns)
        return schema.with_id_columns(table) if self.by is None else table

    def _with_observed(self, values: np.ndarray, observed: SoFar) -> np.ndarray:
        """The values after a column of what each group has had so far. Its series that have ended count too."""
        running, ended = np.split(observed.sums, [len(self.groups)])
        found = np.concatenate([np.zeros_like(values[..., :1]), values], axis=-1)
        found[:, :, 0, 0] = summing(self.groups) @ running
        if self.by is not None and len(ended):
            numbers = group_numbers(pd.concat([self.keys, observed.ended[self.by]]), self.by)
            found[:, :, 0] += (np.equal.outer(*np.split(numbers, [len(self.keys)])) @ ended)[..., None]
        return found

    def _pieces(self, paths: Paths) -> Iterator[_Piece]:
        """What each series adds to its group, one group after the other."""
        for batch in paths.batches(np.argsort(self.groups, kind="stable")):
            point, values = batch.point[..., None], batch.values
            if self.spans is not None:
                point, values = self.spans.sums(batch.numbers, point), self.spans.sums(batch.numbers, values)
            for i, group in enumerate(self.groups[batch.numbers]):
                if batch.paths.start == 0:
                    yield group, slice(paths.n, None), point[i]
                yield group, batch.paths, values[i]


def _summary(pieces: Iterable[_Piece], n: int, ranks: np.ndarray) -> np.ndarray:
    """A group's point forecast, and then its sums at these ranks. They are the only array with room for all paths."""
    sums = None
    for _, paths, values in pieces:
        if sums is None:
            sums = np.zeros((*values.shape[:2], n + 1))
        sums[..., paths] += values
    assert sums is not None
    sums[..., :n].sort()
    return sums[..., np.r_[n, ranks]]
