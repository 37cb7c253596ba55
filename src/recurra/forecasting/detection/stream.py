"""`AnomalyStream`: scores rows as they arrive."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from recurra.data.schema import Schema
from recurra.forecasting.detection.scorer import SCORED
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.step_table import step_table
from recurra.forecasting.streaming.stream import NEXT, Names, Stream
from recurra.io.files import to_backend
from recurra.store.slots import Arrays


def scores_table(
    schema: Schema,
    ids: Sequence | np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    found: np.ndarray,
    threshold: float,
) -> pd.DataFrame:
    """A `step_table` of the observations among `(steps, targets, 3)` actual values, expected ones and scores."""
    actual, expected, score = np.moveaxis(found, -1, 0)
    columns = {"actual": actual, "expected": expected, "score": score, "unusual": score > threshold}
    table = step_table(schema, ids, starts, sizes, columns)
    return table[table.actual.notna()].reset_index(drop=True)


class AnomalyStream(Stream):
    """A forecaster's stream that answers with the scores of the rows that it is given."""

    def __init__(self, pipeline: Pipeline, identity: Callable[[], str], threshold: float) -> None:
        super().__init__(pipeline, identity)
        self._threshold = threshold
        # During a call: by series and then by its first unit of time, each chunk of steps as `scores_table` takes it.
        self._scored: dict[Hashable, dict[int, np.ndarray]] | None = None

    def update(self, rows: object) -> Any:
        """Take new rows, and return those that `anomalies` would give for them on the longer history.

        Args:
            rows: A frame, a file, a `Panel`, or a dict for each row. Skipped times are missing steps.
        """
        arrived = self._read(rows)
        scored = self._collected(lambda: self._take(arrived, answer=False))
        names = sorted(scored, key=lambda name: (isinstance(name, str), name))
        starts = np.array([min(scored[name]) for name in names], np.int64)
        sizes = np.array([sum(map(len, scored[name].values())) for name in names], np.int64)
        chunks = [chunk for name in names for chunk in scored[name].values()]
        found = np.concatenate([np.empty((0, len(self._pipeline.targets), 3)), *chunks])
        table = scores_table(self._pipeline.schema, names, starts, sizes, found, self._threshold)
        return to_backend(table, arrived.backend)

    feed = update

    def step(
        self,
        values: ArrayLike | Mapping[str, ArrayLike],
        series: Names = None,
        future: Mapping[str, ArrayLike] | None = None,
    ) -> np.ndarray:
        """The fast way: take one step's plain values, and return their `(series, targets)` scores."""
        step = super().step
        scored = self._collected(lambda: step(values, series, future))
        return np.array([chunk[0, :, 2] for own in scored.values() for chunk in own.values()])

    def _collected(self, advance: Callable[[], object]) -> dict[Hashable, dict[int, np.ndarray]]:
        self._scored = scored = dict[Hashable, dict[int, np.ndarray]]()
        try:
            advance()
        finally:
            self._scored = None
        return scored

    def _advance(self, state: Arrays, rows: np.ndarray, names: Sequence[Hashable]) -> Arrays:
        after = super()._advance(state, rows, names)
        found = np.concatenate([rows[..., None], after.pop(SCORED)], axis=-1)
        if self._scored is not None:
            for name, first, own in zip(names, state[NEXT].tolist(), found, strict=True):
                # Where a row's time may be mistyped, the steps before it are taken a second time.
                if first > max(chunks := self._scored.setdefault(name, {}), default=first - 1):
                    chunks[first] = own
        return after
