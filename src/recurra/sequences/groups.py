"""Groups of cases, such as those of one person or machine, which no split may separate."""

from typing import Any

import numpy as np
import pandas as pd

from recurra.errors import InputError
from recurra.sequences.cases import Cases


def group_codes(groups: Any, cases: Cases) -> np.ndarray | None:
    """A code from 0 up for each case's group: that given, or else its table's. None if there are no groups."""
    table = cases.table
    if table is not None and (groups is None or isinstance(groups, str)):
        groups = table.groups if groups is None else table.group_in(groups)
    elif table is not None and isinstance(groups, pd.Series) and set(groups.index) == set(table.ids):
        groups = groups.loc[table.ids]
    if groups is None:
        return None
    names = np.asarray(groups, object)
    if names.shape != (len(cases),):
        raise InputError(
            f"groups must name one group for each of the {len(cases):,} sequences, but has shape {names.shape}. For a "
            "table, it may be the name of a column."
        )
    codes = pd.factorize(names)[0]
    if (codes < 0).any():
        raise InputError(f"Sequence {codes.argmin()} has no group. Give it one, of its own if need be.")
    return codes


def dealt(groups: np.ndarray, labels: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """A fold below `count` for each case, which is the same throughout a group.

    Groups are dealt out in the order of their mean label, so each fold gets its part of each class, or of each size of
    response.
    """
    groups = pd.factorize(groups)[0]
    means = pd.Series(labels, dtype=float).groupby(groups).mean().to_numpy()
    order = generator.permutation(len(means))
    order = order[np.argsort(means[order], kind="stable")]
    folds = np.empty(len(order), np.int16)
    folds[order] = np.arange(len(order)) % count
    return folds[groups]
