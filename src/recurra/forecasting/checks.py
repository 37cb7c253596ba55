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


def checked_quantiles(quantiles: float | Sequence[float] | None) -> tuple[float, ...]:
    """The probabilities of the quantiles that the user asked for, in rising order."""
    given = np.atleast_1d(() if quantiles is None else quantiles)
    if len(given) and (given.dtype.kind not in "iuf" or not ((given > 0) & (given < 1)).all()):
        raise InputError(f"quantiles must lie between 0 and 1, such as (0.1, 0.9), not {quantiles!r}.")
    return tuple(map(float, np.unique(given)))
