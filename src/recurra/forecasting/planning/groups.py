"""The id and static columns of series, and the groups that they make."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import scipy

from recurra.data.panel import Panel
from recurra.errors import InputError, listing, suggestion


def traits_of(panel: Panel) -> pd.DataFrame:
    """The id and static columns, with a row for each series."""
    table, grid = panel.id_table(), panel.grid
    for name in (name for name in panel.roles.static if name not in table):
        values = np.asarray(grid.values[name])
        if name in grid.labels:
            values = np.append(grid.labels[name].astype(object), np.nan)[np.nan_to_num(values, nan=-1).astype(int)]
        elif (values == values.round()).all() and (np.abs(values) < 2**53).all():
            values = values.astype(np.int64)
        table[name] = values
    return table


def columns_named(names: str | Iterable[str], traits: pd.DataFrame, setting: str) -> list[str]:
    """One name or several, each of which must be among the traits."""
    names = list(dict.fromkeys(names if isinstance(names, Iterable) and not isinstance(names, str) else [names]))
    for name in names:
        if name not in traits:
            raise InputError(
                f"{setting} names {name!r}, which is not an id or static column.{suggestion(name, traits)} "
                f"The data has {listing(traits) or 'none'}. Add it to id= or static= (--id, --static)."
            )
    return names


def group_numbers(traits: pd.DataFrame, by: Sequence[str]) -> np.ndarray:
    """Each row's group, numbered in sorted order. Rows that lack a value make a group of their own."""
    return traits.groupby(list(by), dropna=False).ngroup().to_numpy() if by else np.zeros(len(traits), int)


def crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The groups of the rows that share both groups."""
    return pd.factorize(first * (second.max() + 1) + second)[0]


def summing(groups: np.ndarray) -> "scipy.sparse.csr_array":
    """The `(groups, rows)` matrix that adds up the rows of each group."""
    return scipy.sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
