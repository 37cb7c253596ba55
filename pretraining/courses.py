"""Rarer courses that a series can take, which training adds from its second stage on."""

import numpy as np
from calendars import days_off
from draws import Draws
from events import watched_steps
from scipy.special import expit


def setting(draws: Draws, season: int, history: int, length: int) -> np.ndarray:
    """A list price, a set point or a quota. It stands still, and a change of any size may last or be taken back."""
    level, size = np.ones(length), draws.between(0.03, 1.5)
    lasting = draws.pick(1, 1, draws.random())
    earlier = draws.integers(1, length, size=draws.poisson(draws.between(0.1, 8)))
    watched = draws.integers(max(1, history - watched_steps(season)), length, size=draws.pick(0, 1, 1, 1))
    for first in [*earlier, *watched]:
        steps = length if draws.chance(lasting) else round(draws.between(1, 10 + season))
        level[first : first + steps] *= np.exp(draws.normal() * size)
    noise = draws.noise(length) * draws.between(0.001, 0.08) * draws.chance(0.4)
    return np.exp(np.log(level).clip(-3, 3) + noise)


def timetable(draws: Draws, season: int, days: int, length: int) -> np.ndarray:
    """A steady process in which each kind of day has a profile of its own, which may be flat."""
    weekday, off = days_off(draws, season, days, length)
    amplitude = draws.between(0.05, 0.6)
    usual = draws.season(season, length, 0)
    if draws.chance(0.4):
        usual = 2**0.5 * np.sin(2 * np.pi * (np.arange(length) / season + draws.random()))
    other = draws.season(season, length, 0) * draws.pick(0, 0, draws.random()) + draws.pick(0, draws.normal(-0.7, 1))
    strength = 1 + draws.normal(size=days) * draws.between(0.02, 0.4) * draws.chance(0.4)
    noise = draws.noise(length, draws.pick(0, 0, draws.uniform(0, 0.9))) * draws.between(0.02, 0.4)
    x = amplitude * (np.where(off, other, usual * strength[weekday]) + noise)
    return np.exp(x) if draws.chance(0.4) else (1 + x).clip(0)


def life_cycle(draws: Draws, length: int) -> np.ndarray:
    """Factors for a product that takes off, matures and dies away. The series may show any part of that life."""
    age = np.arange(length) / length
    rise = expit((age - draws.uniform(-1.2, 0.8)) / draws.between(0.02, 0.25))
    decline = expit((draws.uniform(-0.3, 1.3) - age) / draws.between(0.08, 0.6))
    factors = rise * decline
    return factors / factors.max() + draws.pick(0, draws.between(0.01, 0.2))


def dormant(draws: Draws, season: int, history: int, length: int) -> np.ndarray:
    """Which steps fall in a long pause, such as a delisting or a closure. Most pauses end."""
    first = draws.integers(max(1, history - 2 * watched_steps(season)), history)
    steps = draws.between(3, 6 + min(length, 2 * watched_steps(season)))
    since = np.arange(length) - first
    return (since >= 0) & (since < steps)
