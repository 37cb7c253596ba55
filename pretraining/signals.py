"""The families of signal that series are generated from. Each takes whole seasons, and is never negative."""

import numpy as np
from calendars import days_off, time_of_year
from draws import Draws, smoothed, standardized
from scipy.signal import lfilter
from scipy.special import expit


def economic(draws: Draws, season: int, long_season: int, length: int) -> np.ndarray:
    """Sales, output, visits and prices: a growing level with a yearly season. Rates are per year."""
    year = season if season > 1 else draws.pick(1, 1, 1, 1, 4, 12, 52) if length < 330 else draws.pick(12, 52, 260)
    pace = draws.between(0.35, 2.2)
    growth = np.full(length, pace * (0.035 + 0.035 * draws.standard_t(5)) * draws.chance(0.8))
    for _ in range(draws.poisson(length / year / 35)):
        growth[draws.integers(length) :] = growth[-1] * draws.uniform(0, 1) + pace * draws.normal(0.01, 0.035)
    if draws.chance(0.62):
        growth += draws.wander(length, year * draws.between(0.5, 8)) * pace * draws.between(0.008, 0.06)
    path, walk = np.cumsum(growth) / year, pace * draws.between(0.01, 0.12)
    if draws.chance(0.65):
        path += np.cumsum(draws.noise(length)) * walk / year**0.5
    if draws.chance(0.4):
        path += draws.wander(length, year * draws.between(0.2, 3)) * walk
    if draws.chance(0.2):
        path += draws.cycle(length, year * draws.uniform(3, 12)) * pace * draws.between(0.01, 0.1)
    path = path * min(1, 5 / (np.ptp(path) + 1e-9))
    bend = draws.pick(0, 0, 0.5, 1)  # growth is exponential, linear or in between
    level = np.where(path > 0, (1 + bend * np.abs(path)) ** (1 / bend), np.exp(path)) if bend else np.exp(path)

    if year > 1:
        size = pace**0.5 * draws.between(0.008, 0.25 if year < 50 else 0.5)
    else:
        size = pace**0.5 * draws.between(0.004, 0.15) * draws.chance(0.55)
    around = draws.noise(length, draws.pick(0, 0, draws.uniform(-0.15, 0.6))) * size
    if season > 1 and draws.chance(0.8 if season < 50 else 0.7):
        amplitude = min(size * draws.between(0.3, 20), draws.uniform(0.2, 0.7))
        around = draws.uneven(around, season) + amplitude * draws.season(season, length, draws.between(0.01, 0.25))
        if season == 52 and draws.chance(0.25):  # the weeks of a month differ too
            around += np.sin(np.arange(length) * 24 * np.pi / 52 + draws.uniform(0, 7)) * size * draws.between(0.5, 4)
        if draws.chance(0.15):  # a feast such as Easter falls now in one step, now in the next
            at = np.arange(draws.integers(season), length - 1, season)
            around[at + (draws.random(len(at)) < 0.3)] += draws.normal() * amplitude
    elif draws.chance(0.35):  # an index or a price, which is smooth
        around *= draws.between(0.01, 0.3)
    power = draws.pick(1, 1, 1, 1, 1, 0.7, 0.3, 0)  # how far the swings grow with the level
    return (level + level**power * np.median(level) ** (1 - power) * np.expm1(around)).clip(0)


def operational(draws: Draws, season: int, long_season: int, length: int) -> np.ndarray:
    """Load, traffic and demand: strong cycles about a level that mostly returns."""
    steps, fine = np.arange(length), season > 10
    amplitude = draws.between(0.04, 0.9) * draws.chance(0.93) * (season > 1)
    size = (amplitude or 0.2) * draws.between(0.01, 1.2) if fine else draws.between(0.015, 0.5)
    cycles = amplitude * draws.season(season, length, draws.between(0.002, 0.06), draws.between(0.1, 1) * size)
    if long_season > 20 * season or (season in (5, 7) and draws.chance(0.5)):
        cycles += time_of_year(draws, long_season or 52 * season, length, size, amplitude)
    elif (long_season or season > 20) and draws.chance(0.75):
        days = long_season // season or 7
        weekday, off = days_off(draws, season, days, length)
        other = draws.season(season, length, 0.01) * draws.between(0.1, 1) + draws.normal(-0.6, 0.7)
        kind = off + draws.normal(size=days)[weekday] * draws.between(0.02, 0.4)
        cycles += kind * (other * amplitude - cycles * draws.uniform(0, 0.7)) * draws.between(0.15, 1.2)

    noise = draws.noise(length) * (draws.between(0.05, 1) if fine else 1)
    if draws.chance(0.9 if fine else 0.55):
        weather = draws.wander(length, season * draws.between(0.1, 2))
        noise += (smoothed(weather, season / 12) if draws.chance(0.5) else weather) * draws.between(0.3, 1.5)
    level = draws.wander(length, season * draws.between(3, 100)) * draws.between(0.1, 2.5) * draws.chance(0.8)
    if draws.chance(0.3):
        level += np.cumsum(draws.noise(length)) * draws.between(0.05, 1) / season**0.5
    if draws.chance(0.35):
        level += steps / season * draws.normal(0.5, 1) * draws.between(0.003, 1.5 if fine else 0.05)
    level *= min(size, 2 / (np.ptp(level) + 1e-9))
    if draws.chance(0.4):  # the weather makes some days' peaks higher
        cycles *= 1 + draws.wander(length, season * draws.between(0.5, 5)) * min(0.25, size / (amplitude or 1) / 2)
    x = (cycles + draws.uneven(noise, season) * size + level).clip(max=10)
    if season > 1 and draws.chance(0.08):  # closed at the quietest times
        return np.exp(x) * (cycles[steps % season] > np.quantile(cycles[:season], draws.uniform(0.05, 0.5)))
    return np.exp(x) if draws.chance(0.7) else (x - np.quantile(x, 0.02) + draws.between(0.05, 3)).clip(0)


def measured(draws: Draws, season: int, long_season: int, length: int) -> np.ndarray:
    """Weather, speeds, prices and utilisation: a hidden sum of cycles and disturbances, within floors and ceilings."""
    pace = max(season, 7) if season > 1 else draws.between(7, 100)
    if season > 10 and long_season and draws.chance(0.22):  # the long season is all that repeats
        profile, pace = _daily_profile(draws, long_season, 0, length), pace * draws.between(1, 4)
    else:
        profile = _daily_profile(draws, season, long_season, length)
    disturbance = _disturbance(draws, season, pace, profile)
    if season > 10 and draws.chance(0.1):  # sunshine: a clear sky, dimmed by clouds
        height = np.cos(2 * np.pi * (np.arange(length) / season + draws.random())) + draws.uniform(-0.4, 0.4)
        clearness = expit(standardized(disturbance) * draws.between(0.8, 4) + draws.uniform(0, 3))
        return height.clip(0) ** draws.uniform(1, 1.6) * (0.1 + 0.9 * clearness)
    x = standardized(profile * draws.between(0.15, 30) * draws.chance(0.85) + disturbance)
    link = draws.weighted({"none": 28, "exponential": 26, "floor": 15, "ceiling": 14, "both": 15})
    if link == "none":
        y = x - x.min() + draws.between(0.1, 20)
    elif link == "exponential":
        y = np.exp((x * draws.between(0.2, 1.2)).clip(max=8))
    elif link == "both":
        y = expit((x + draws.normal(-0.2, 0.5)) * draws.between(1, 8)) + draws.pick(0, draws.between(0.01, 1))
    else:
        excess = np.logaddexp(0, (x - draws.uniform(-0.5, 1.3)) * draws.between(2, 20))
        excess /= excess.max() + 1e-12
        if link == "floor":
            y = excess + draws.pick(0, draws.between(0.01, 0.5))
        else:
            y = 1.01 - np.tanh(excess * draws.between(0.5, 4)) * draws.uniform(0.3, 1)
    noise = draws.uneven(draws.noise(length), season) * draws.between(0.002, 0.4)
    y = y * np.exp((noise * min(1, y.std() / (y.mean() + 1e-12))).clip(-5, 5))
    return y.clip(max=np.quantile(y, draws.uniform(0.5, 0.98))) if draws.chance(0.06) else y


def _daily_profile(draws: Draws, season: int, long_season: int, length: int) -> np.ndarray:
    """Of about unit size. It may have rush hours, days off, and a strength that changes from day to day."""
    if season == 1:
        return np.zeros(length)
    if season > 10 and draws.chance(0.12):  # a shift or a batch job
        edge = np.cos(2 * np.pi * (np.arange(season) / season + draws.random())) - draws.uniform(-0.5, 0.95)
        profile = np.resize(standardized((edge * draws.between(2, 100)).clip(0, 1)), length)
    elif season > 10 and draws.chance(0.35):
        angles = 2 * np.pi * (np.arange(season) / season - draws.random((draws.pick(1, 2, 2, 3), 1)))
        peaks = np.exp((np.cos(angles) - 1) * draws.between(2, 60)) * draws.uniform(0.3, 1, (len(angles), 1))
        profile = np.resize(standardized(peaks.sum(axis=0)), length)
    else:
        profile = draws.season(season, length, draws.between(0.002, 0.05), draws.between(0.02, 0.4))
    if season > 10 and draws.chance(0.3):  # it comes a little earlier or later each time
        lateness = draws.wander(length, season * draws.between(0.3, 3)) * season * draws.between(0.003, 0.04)
        profile = np.interp(np.arange(length) + smoothed(lateness, season / 10), np.arange(length), profile)
    if season > 10 and draws.chance(0.6 if long_season else 0.15):
        off = days_off(draws, season, long_season // season or 7, length)[1]
        profile = np.where(off, profile * draws.uniform(0, 0.8) - draws.uniform(0, 1.2), profile)
    if long_season > 20 * season and draws.chance(0.7):
        profile = profile * draws.between(0.02, 1) + 2 * time_of_year(draws, long_season, length, 0.3, 0.3)
    if draws.chance(0.6):
        days = draws.between(0.3, 10)
        by_day = draws.wander(length // season + 2, days).repeat(season)[draws.integers(season) :][:length]
        strength = by_day if draws.chance(0.4) else draws.wander(length, season * days)
        base = draws.pick(profile.min(), profile.min(), profile.mean())
        profile = base + (profile - base) * np.exp(strength * draws.between(0.05, 0.5))
    return profile


def _disturbance(draws: Draws, season: int, pace: float, profile: np.ndarray) -> np.ndarray:
    """Noise at several time scales, perhaps with regimes, and with shocks that are likelier at the profile's peaks."""
    length, total = len(profile), np.zeros(len(profile))
    for _ in range(draws.pick(1, 2, 2, 3)):
        steps = draws.between(0.7, 12 * pace)
        part = draws.noise(length, np.exp(-1 / steps), season)
        if draws.chance(0.35):
            part = smoothed(part, max(0.5, steps * draws.between(0.03, 0.5)))
        if season > 1 and draws.chance(0.25):  # what was unusual today is partly so tomorrow
            days = np.resize(part, (length // season + 1, season))
            part = lfilter([1], [1, -draws.uniform(0.2, 0.9)], days, axis=0).ravel()[:length]
        total += part / (part.std() + 1e-9) * draws.between(0.25, 1)
    if draws.chance(0.25):
        switches = np.cumsum(draws.random(length) < 1 / draws.between(3, 10 * pace))
        regime = draws.integers(draws.pick(2, 2, 3, 6), size=switches[-1] + 1)[switches]
        levels = draws.normal(size=6)[regime] * draws.between(0.7, 8)
        total = total * draws.lognormal(0, 0.5, 6)[regime] + smoothed(levels, draws.between(0.1, 5))
    if draws.chance(0.3):
        rate = np.exp(profile.clip(-3, 3) * draws.uniform(0, 1.5))
        happens = draws.random(length) < rate / rate.mean() * draws.between(0.03, 3) / pace
        shocks = happens * draws.lognormal(0, draws.uniform(0.2, 1), length) * draws.between(1, 8)
        total += lfilter([1], [1, -np.exp(-1 / draws.between(0.5, pace / 2))], shocks)
    return total * np.exp(profile.clip(-2, 2) * draws.uniform(0, 0.7) * draws.chance(0.4))


def textbook(draws: Draws, season: int, long_season: int, length: int) -> np.ndarray:
    """Random walks, noise, autoregressions, waves and flat stretches."""
    kind = draws.weighted({"walk": 45, "noise": 30, "cycle": 10, "waves": 8, "flat": 7})
    if kind == "walk":
        x = np.cumsum(draws.noise(length, draws.pick(0, 0, 0, draws.uniform(-0.3, 0.7)), season))
    elif kind == "noise":
        x = draws.noise(length, draws.pick(0, 0, draws.uniform(-0.6, 0.98)), season)
    elif kind == "cycle":
        x = draws.cycle(length, draws.between(4, 50)) + draws.noise(length) * draws.between(0.01, 0.5)
    elif kind == "flat":
        x = np.cumsum(draws.normal(size=length) * (draws.random(length) < draws.between(0.002, 0.1)))
    else:
        x = draws.normal(size=length) * draws.between(0.003, 0.5)
        for _ in range(draws.pick(1, 1, 2)):
            x += np.sin(2 * np.pi * (np.arange(length) / draws.between(4, 80) + draws.random())) * draws.uniform(0.3, 1)
    size = x.std() or 1
    return (x - x.min()) / size + draws.between(0.3, 60)


def regular(draws: Draws, season: int, long_season: int, length: int) -> np.ndarray:
    """A steady level or a straight line, as of a filling disk, perhaps with a fixed season or a rise once a season."""
    steps = np.arange(length)
    if season > 1 and draws.chance(0.15):
        steps = (steps + draws.integers(season)) // season * season
    rise = draws.between(0.1, 8) * draws.chance(0.5 if long_season else 0.75)
    level = 1 + rise * draws.pick(steps / length, steps / length, 1 - steps / steps[-1].clip(1))
    pattern = np.zeros(length)
    if season > 1 and draws.chance(0.65):
        pattern = draws.season(season, length, 0) * draws.between(0.02, 0.5)
        if 0 < long_season <= 7 * season and draws.chance(0.6):
            off = days_off(draws, season, long_season // season, length)[1]
            pattern[off] = pattern[off] * draws.pick(0, draws.random()) + draws.pick(0, pattern.min())
    noise = draws.noise(length, draws.pick(0, 0, 0, draws.uniform(0, 0.95))) * draws.chance(0.95)
    noise = draws.uneven(noise, season) * (draws.between(0.0003, 0.2) if rise else draws.between(0.01, 0.2))
    return level * np.exp((pattern + noise).clip(max=10)) if draws.chance(0.65) else (level + pattern + noise).clip(0)


def machine(draws: Draws, period: float, length: int) -> np.ndarray:
    """A sine, a sawtooth, a duty cycle or any other wave, whose period need not be whole or quite steady."""
    slip = np.cumsum(draws.normal(size=length)) * draws.between(0.001, 0.04) / period**0.5 * draws.chance(0.4)
    phase = (np.arange(length) / period + draws.random() + slip) % 1
    kind = draws.pick("sine", "sawtooth", "duty", "any")
    if kind == "sine":
        wave = np.sin(2 * np.pi * phase)
    elif kind == "sawtooth":
        wave = np.interp(phase, [0, draws.pick(draws.random(), 0.999), 1], [-1, 1, -1])
    elif kind == "duty":
        wave = smoothed(np.sign(phase - draws.uniform(0.1, 0.9)), draws.between(0.1, 1 + period / 10))
    else:
        wave = np.interp(phase, np.arange(64) / 64, draws.season(64, 64, 0), period=1)
    wave = wave * np.exp(draws.wander(length, period * draws.between(1, 20)) * draws.between(0.003, 0.3))
    wave += draws.wander(length, period * draws.between(0.2, 30)) * draws.between(0.01, 1) * draws.chance(0.5)
    wave += draws.noise(length) * draws.between(0.003, 0.7)
    return wave - wave.min() + draws.between(0.1, 20)
