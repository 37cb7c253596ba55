"""Generates the series that the forecaster is pretrained on. It reads no data.

A series is drawn in three stages: a *signal* of one of several families, *events* that disturb it, and the way it is
*recorded*. The ranges come from general knowledge of business, economic and sensor data.
"""

from typing import NamedTuple

import courses
import numpy as np
import signals
from calendars import opening_times, selling_season
from draws import Draws
from events import counted, disturbed, missing_steps, recorded

_OTHER, _OWN_CYCLE, _LONG_AND_PLAIN = "other", "own cycle", "long and plain"
# Yearly to minutely data, in about the shares that people forecast them.
_SEASONS = {1: 13, 4: 7, 12: 20, 52: 6, 7: 20, 5: 2, 24: 16, 48: 3, 96: 8, 144: 1.5, 288: 6, 1440: 0.5}
_SEASONS |= {_OTHER: 4, _OWN_CYCLE: 3, _LONG_AND_PLAIN: 5}
_HISTORIES = {1: (14, 250), 4: (16, 160), 12: (26, 500), 52: (50, 900), 7: (40, 3200), 5: (40, 2400)}
_HORIZONS = {1: 12, 4: 12, 12: 24, 52: 30, 7: 42, 5: 30}
_LONGEST_HISTORY = 12_000
_RARE = 0.08  # the share of series that take a rarer course, in the stages that have them


class Job(NamedTuple):
    """What a batch of series has in common: its seasons, the steps of history, the horizon, and whether it has gaps."""

    season: float
    long_season: int
    history: int
    horizon: int
    gaps: bool


def draw_job(draws: Draws) -> Job:
    season, long = draws.weighted(_SEASONS), 0
    if season in _HISTORIES:
        history, horizon = draws.between(*_HISTORIES[season]), _HORIZONS[season]
        long = 52 * season * draws.chance(0.9) if season in (5, 7) else 0
    elif season == _LONG_AND_PLAIN:
        season, history, horizon = 1, draws.between(200, 4000), draws.between(12, 200)
    elif season in (_OTHER, _OWN_CYCLE):
        if season == _OTHER:
            season = round(draws.between(2, 500))
            long = season * draws.pick(0, 0, 0, 4, 6, 7, 24) * (season < 100)
        else:
            season = draws.between(5, 400)
        history, horizon = draws.between(3, 30) * season + 30, draws.between(8, 12 + 2 * season)
    else:
        long = 7 * season * draws.chance(0.9)
        history, horizon = draws.between(2.5, 90) * season, min(draws.between(16, 8 * season), 800)
    history = min(history, _LONGEST_HISTORY)
    if draws.chance(0.25 if season in (5, 7) else 0.1):
        horizon = max(horizon, history * draws.between(0.05, 0.7))
    return Job(season, long, round(history), round(horizon), draws.chance(0.2))


def draw_series(draws: Draws, job: Job, rare: bool = False) -> tuple[np.ndarray, bool]:
    """`history + horizon` values, with NaN for missing ones; and whether they cannot be negative.

    With `rare`, some series take one of the rarer courses.
    """
    y, nonnegative = (_rare if rare and draws.chance(_RARE) else _common)(draws, job)
    if job.gaps:
        y[missing_steps(draws, len(y), round(job.season))] = np.nan
    return y, nonnegative


def _common(draws: Draws, job: Job) -> tuple[np.ndarray, bool]:
    length, season = job.history + job.horizon, round(job.season)
    y = draw_signal(draws, job)
    if draws.chance(0.06):  # its ways change for good, in level and in shape
        other, at = draw_signal(draws, job), draws.integers(max(1, job.history - 12 * season - 50), length)
        other *= (y.mean() + 1e-9) / (other.mean() + 1e-9) * draws.lognormal(0, 0.3)
        y[at:] += (other[at:] - y[at:]) * draws.pick(1, draws.uniform(0.2, 1))
    if draws.chance(0.8):
        y = disturbed(draws, y, season, job.long_season, job.history)
    return recorded(draws, y, season)


def _rare(draws: Draws, job: Job) -> tuple[np.ndarray, bool]:
    length, season = job.history + job.horizon, round(job.season)
    days = job.long_season // season if season > 10 else 0
    course = draws.weighted({"setting": 20, "timetable": 90 * (days > 1), "life": 7 if days else 40, "dormant": 12})
    if course == "setting":
        y = courses.setting(draws, season, job.history, length)
        return (y, True) if draws.chance(0.85) else (y - draws.pick(y[0], 2 * y.mean()), False)
    if course == "timetable":
        return recorded(draws, courses.timetable(draws, season, days, length), season)
    if course == "dormant":
        y, nonnegative = _common(draws, job)
        return np.where(courses.dormant(draws, season, job.history, length), 0, y), nonnegative
    y = draw_signal(draws, job)
    y = y / (y.mean() or 1) * courses.life_cycle(draws, length)
    return counted(draws, y, draws.between(0.2, 30)), True  # products are counted; amounts like output seldom die away


def draw_signal(draws: Draws, job: Job) -> np.ndarray:
    length, season, long = job.history + job.horizon, round(job.season), job.long_season
    if season != job.season:  # the period is known only as well as this many cycles tell it
        error = draws.normal() * draws.between(0.001, 0.03) * job.season / job.history
        return signals.machine(draws, job.season * (1 + error), length)
    if season == 1:
        shares = (57, 3, 4, 33, 3) if job.history < 200 else (15, 8, 37, 30, 10)
    elif season in (4, 12, 52):
        shares = (75, 3, 4, 7, 11)
    elif season <= 10:
        shares = (3, 53, 15, 11, 18)
    else:
        shares = (0, 37, 37, 12, 14)
    families = signals.economic, signals.operational, signals.measured, signals.textbook, signals.regular
    family = draws.weighted(dict(zip(families, shares, strict=True)))
    y = family(draws, season, long, length)
    if family in (signals.operational, signals.regular) and season > 10 and long and draws.chance(0.35):
        return y * opening_times(draws, season, long // season, length)
    if (season in (12, 52) or long > 20 * season) and draws.chance(0.04):
        return y * selling_season(draws, long or season, length)
    return y
