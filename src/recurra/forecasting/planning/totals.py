"""The tables that are made from joint paths: the paths themselves, and sums over groups and steps."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from recurra.data.schema import Schema
from recurra.forecasting.distribution import bound_names, bound_probabilities
from recurra.forecasting.planning.groups import columns_named, group_numbers, summing
from recurra.forecasting.planning.paths import Paths, Series
from recurra.forecasting.planning.spans import SoFar, Spans


def path_tables(paths: Paths, schema: Schema) -> Iterator[pd.DataFrame]:
    """Some series at a time, with a row for each target, step ahead and path."""
    axis, targets, series = schema.axis, pd.Index(schema.roles.targets), paths.series
    for numbers, _, values in paths.batches(np.arange(len(series.ids))):
        row, target, step = np.indices(values.shape[:3]).reshape(3, -1)
        times = axis.times(series.units[numbers][row] + (step + 1) * axis.step)
        keys = {"series": pd.Index(series.ids[numbers]).take(row), "time": times, "target": targets.take(target)}
        which, path = np.divmod(np.arange(values.size), values.shape[3])
        table = pd.DataFrame(keys).assign(path=0, value=0.0)
        yield schema.with_id_columns(table).take(which).assign(path=path, value=values.ravel()).reset_index(drop=True)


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
        ranks = np.ceil(probabilities * paths.shape[1] - 1e-9).astype(int).clip(1) - 1
        sums = self._sums(paths)
        values = np.concatenate([np.concatenate([s[..., :1], np.sort(s[..., 1:])[..., ranks]], -1) for s in sums])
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

    def _sums(self, paths: Paths) -> Iterator[np.ndarray]:
        """Some groups at a time, with the point forecast before the paths. Only one unfinished group is ever held."""
        held, last = None, -1
        for numbers, point, values in paths.batches(np.argsort(self.groups, kind="stable")):
            values, groups = np.concatenate([point[..., None], values], axis=-1), self.groups[numbers]
            if self.spans is not None:
                values = self.spans.sums(numbers, values)
            edges = np.flatnonzero(np.diff(groups)) + 1
            sums = np.array([own.sum(axis=0) for own in np.split(values, edges)])
            if held is not None and groups[0] == last:
                sums[:1] += held
            elif held is not None:
                yield held
            yield sums[:-1]
            held, last = sums[-1:], groups[-1]
        assert held is not None
        yield held
