"""The marks that people's calendars leave on a series: years, holidays, days off and selling seasons."""

import numpy as np
from draws import Draws


def time_of_year(draws: Draws, steps: int, length: int, noise: float, week: float) -> np.ndarray:
    """The yearly curve and the holidays of daily data, whose year is a little longer than its 52 weeks."""
    harmonics, year = np.arange(1, 17), steps * 365.25 / 364
    day = (np.arange(length) + draws.integers(steps)) % year
    angles = 2 * np.pi * np.outer(np.arange(year + 1), harmonics) / year + draws.uniform(0, 7, 16)
    curve = np.cos(angles.astype(np.float32)) @ (draws.normal(size=16) * harmonics ** -draws.uniform(0.7, 2.5))
    effects = (curve / curve.std() * min(noise * draws.between(0.2, 5), 0.6))[day.astype(int)] * draws.chance(0.65)
    for _ in range(draws.poisson(5) * draws.chance(0.5)):
        clock = day if draws.chance(0.5) else np.arange(length) % steps  # on a date, or on a weekday
        days = (clock - draws.integers(steps)) % steps < draws.pick(1, 1, 1, 2, 4, 9)
        effects[days] += np.clip(draws.normal(-0.7, 1) * (2 * noise + week), -2.5, 1.5)
    return effects


def days_off(draws: Draws, season: int, days: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The day of the week at each step, and whether it is at the weekend or on a holiday."""
    day = (np.arange(length) + draws.integers(days * season)) // season
    holidays = draws.random(day[-1] + 1) < 0.025 * draws.chance(0.5)
    if draws.chance(0.05):  # a shutdown, as between Christmas and New Year
        first = draws.integers(len(holidays))
        holidays[first : first + round(draws.between(3, 16))] = True
    return day % days, (day % days >= days - min(days - 1, draws.pick(1, 1, 2, 2, 2, 2, 2, 2, 2, 3, 6))) | holidays[day]


def opening_times(draws: Draws, season: int, days: int, length: int) -> np.ndarray:
    """1 while an office, a shop or a plant is open, and 0 or little on its days off and perhaps at night."""
    weekday, off = days_off(draws, season, days, length)
    week = np.ones(days)
    if draws.chance(0.25):  # one short or quiet day
        week[draws.integers(days)] = draws.uniform(0.2, 0.8)
    hours = np.ones(season)
    if draws.chance(0.75):
        inside = 1 - np.abs((np.arange(season) + 0.5) / season - 0.5) / draws.uniform(0.12, 0.4)
        hours = (inside * draws.pick(1e3, draws.between(1, 6))).clip(0, 1)
    midnight = np.argmax(weekday != weekday[0])
    idle = draws.pick(0, draws.between(0.01, 0.4))
    return idle + (1 - idle) * week[weekday] * ~off * hours[(np.arange(length) - midnight) % season]


def selling_season(draws: Draws, year: int, length: int) -> np.ndarray:
    """1 at the height of a season such as that of Christmas goods or ice cream, and 0 or little outside it."""
    middles = year / 2 + draws.normal(size=(length // year + 2, 1)) * year * draws.between(0.001, 0.02)
    inside = 1 - np.abs(np.arange(year) - middles) / max(1, year * draws.between(0.04, 0.35))
    bumps = (inside * draws.between(1, 4)).clip(0, 1).ravel()[draws.integers(year) :][:length]
    return bumps + draws.pick(0, draws.between(0.005, 0.2))
