"""Gives a data frame the plain form that every table has: text names, numbered rows and pandas' own types."""

import pandas as pd
import pyarrow as pa

from recurra.io.headers import Header, of_levels


def tidy(frame: pd.DataFrame, first_row: int) -> pd.DataFrame:
    """Make a meaningful index into columns, name all columns by text, and number the rows."""
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and frame.index.name is None:
        frame = frame.rename_axis("time")
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    header = Header(list(map(str, frame.columns)))
    if frame.columns.nlevels > 1:
        levels = [list(map(str, frame.columns.get_level_values(i))) for i in range(frame.columns.nlevels)]
        header = of_levels(levels, list(map(str, frame.columns.names)))
    frame = frame.set_axis(pd.RangeIndex(first_row, first_row + len(frame)))
    for at, kind in enumerate(frame.dtypes):
        if isinstance(kind, pd.ArrowDtype):
            frame.isetitem(at, _from_arrow(pa.array(frame.iloc[:, at])).set_axis(frame.index))
    return header.on(frame)


def _from_arrow(column: pa.Array) -> pd.Series:
    whole = {column.type: pd.Int64Dtype()} if pa.types.is_signed_integer(column.type) else {}  # floats would round ids
    return column.to_pandas(date_as_object=False, types_mapper=whole.get)
