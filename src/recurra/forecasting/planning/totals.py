"""The tables that are made from joint paths: the paths themselves, and sums over groups and steps."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from recurra.data.schema import Schema
from recurra.errors import InputError, require_counts
from recurra.forecasting.distribution import bound_names, bound_probabilities
from recurra.forecasting.planning.groups import columns_named, group_numbers
from recurra.forecasting.planning.paths import Paths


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
    """The sums that were asked for, checked against the series' id and static columns. See `Model.totals`."""

    def __init__(
        self,
        ids: np.ndarray,
        traits: pd.DataFrame,
        horizon: int,
        by: str | Iterable[str] | None,
        steps: int | str | None,
    ) -> None:
        self.by = None if by is None else columns_named(by, traits, "by")
        self.groups = np.arange(len(ids)) if self.by is None else group_numbers(traits, self.by)
        self.firsts = np.unique(self.groups, return_index=True)[1]
        self.keys = (pd.DataFrame({"series": ids}) if self.by is None else traits[self.by]).iloc[self.firsts]
        self.steps = None if steps is None else _steps_of(steps, ids, traits, horizon)

    def table(self, paths: Paths, schema: Schema, levels: Sequence[float], service: Sequence[float]) -> pd.DataFrame:
        """A row for each group, target and step ahead, or for each group and target if the steps are summed."""
        units = paths.series.units
        probabilities = np.array([*bound_probabilities(levels), *(each / 100 for each in service), 0.5])
        # The least value that at least this share of the paths stay within, so counts have whole bounds.
        ranks = np.ceil(probabilities * paths.shape[1] - 1e-9).astype(int).clip(1) - 1
        sums = self._sums(paths)
        values = np.concatenate([np.concatenate([s[..., :1], np.sort(s[..., 1:])[..., ranks]], -1) for s in sums])
        group, target, step = np.indices(values.shape[:3]).reshape(3, -1)
        if self.steps is not None:
            step = pd.Series(self.steps).groupby(self.groups).max().to_numpy()[group] - 1
        columns = {"time": schema.axis.times(units[self.firsts][group] + (step + 1) * schema.axis.step)}
        columns["target"] = pd.Index(schema.roles.targets).take(target)
        names = ["forecast", *bound_names(levels), *(f"service_{each:g}" for each in service), "median"]
        columns |= dict(zip(names, values.reshape(-1, len(names)).T, strict=True))
        keys = self.keys.take(group).rename(columns=lambda name: f"{name}_id" if name in columns else name)
        table = keys.reset_index(drop=True).assign(**columns)
        return schema.with_id_columns(table) if self.by is None else table

    def _sums(self, paths: Paths) -> Iterator[np.ndarray]:
        """Some groups at a time, with the point forecast before the paths. Only one unfinished group is ever held."""
        held, last = None, -1
        for numbers, point, values in paths.batches(np.argsort(self.groups, kind="stable")):
            values, groups = np.concatenate([point[..., None], values], axis=-1), self.groups[numbers]
            if self.steps is not None:
                inside = np.arange(values.shape[2]) < self.steps[numbers, None]
                values = inside[:, None, None].astype(float) @ values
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


def _steps_of(steps: int | str, ids: np.ndarray, traits: pd.DataFrame, horizon: int) -> np.ndarray:
    """How many steps to sum of each series."""
    if not isinstance(steps, str):
        require_counts(steps=steps)
        if steps > horizon:
            raise InputError(f"steps is {steps:,}, but the horizon is {horizon:,}. Fit with a longer horizon.")
        return np.full(len(ids), steps)
    column = traits[columns_named(steps, traits, "steps")[0]]
    counts = pd.to_numeric(column, errors="coerce").to_numpy(float)
    if (wrong := ~np.isin(counts, np.arange(horizon + 1))).any():
        row = wrong.argmax()
        shown = "empty" if pd.isna(column.iloc[row]) else column.iloc[row]
        fix = "Fit with a longer horizon." if counts[row] > horizon else "Correct it."
        raise InputError(
            f"Column '{steps}' is {shown} for series '{ids[row]}', "
            f"but it must be a whole number of steps up to the horizon of {horizon:,}. {fix}"
        )
    return counts.astype(int)
