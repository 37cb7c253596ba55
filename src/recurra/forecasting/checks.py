"""Checks the settings that forecasters, `fill` and `anomalies` have in common."""

from collections.abc import Iterable, Sequence

import numpy as np

from recurra.errors import InputError, require_counts


def checked_seasons(season: int | Sequence[int] | None) -> tuple[int, ...]:
    """The seasons that the user gave, shortest first."""
    seasons = () if season is None else season if isinstance(season, Iterable) else [season]
    for each in seasons:
        require_counts(season=each)
    return tuple(sorted(set(map(int, seasons))))


def checked_levels(levels: float | Sequence[float] | None, name: str = "levels") -> tuple[float, ...]:
    """The intervals' levels that the user gave, narrowest first."""
    given = np.atleast_1d(() if levels is None else levels)
    if len(given) and (given.dtype.kind not in "iuf" or not ((given >= 1) & (given < 100)).all()):
        raise InputError(f"{name} must be in per cent, from 1 to below 100, such as (80, 95), not {levels!r}.")
    return tuple(map(float, np.unique(given)))
