"""Makes a table with a row for each step of the data, as `fill` and `anomalies` give."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from recurra.data.clock import ranges
from recurra.data.schema import Schema


def step_table(
    schema: Schema, ids: Sequence | np.ndarray, starts: np.ndarray, sizes: np.ndarray, values: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """The rows are in the order of a forecast table: by series, then target, then time.

    Args:
        starts, sizes: Each series' first unit of time, and its number of steps.
        values: By column, `(steps, targets)` with the series end to end.
    """
    targets, axis = schema.roles.targets, schema.axis
    lengths = sizes.repeat(len(targets))
    series, target = np.indices((len(sizes), len(targets))).reshape(2, -1).repeat(lengths, axis=1)
    positions = ranges(np.zeros_like(lengths), lengths)
    rows = (sizes.cumsum() - sizes)[series] + positions
    columns = {
        "series": pd.Index(ids).take(series),
        "time": axis.times(starts[series] + positions * axis.step),
        "target": pd.Index(targets).take(target),
    }
    return schema.with_id_columns(pd.DataFrame(columns | {name: own[rows, target] for name, own in values.items()}))
