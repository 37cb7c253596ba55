"""Generates the series that the forecaster is pretrained on. It reads no data.

A series is drawn in three stages: a smooth *signal* of one of three families, *events* that disturb it, and the way
it is *recorded*. The ranges come from general knowledge of business, economic and sensor data.
"""

from typing import NamedTuple, TypeVar

import numpy as np
from scipy.signal import lfilter

T = TypeVar("T")


class Job(NamedTuple):
    """What a batch of series has in common: its seasons, the steps of history and the horizon."""

    season: int
    long_season: int
    history: int
    horizon: int


class Generator:
    """Draws jobs and series from one stream of random numbers."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random

    def job(self) -> Job:
        """Yearly to sub-hourly data, in about the shares that people forecast them."""
        season = self._pick(1, 4, 12, 7, 24, 52, 48, 5, 0, weights=(17, 9, 24, 20, 14, 6, 3, 2, 5))
        if season == 48:
            season = self._pick(48, 48, 96, 144)
        season = season or round(self._between(2, 70))
        long = {7: 364, 5: 260, 24: 168, 48: 336, 96: 672, 144: 1008, 1: 0, 4: 0, 12: 0, 52: 0}.get(season)
        long = (
            season * self._pick(0, 0, 4, 5, 6, 7) if long is None else long * self._chance(0.9 if season > 7 else 0.6)
        )
        if long:
            history = self._between(1.1, 6) * long
        else:
            history = self._between(
                *{1: (20, 300), 4: (20, 160), 12: (30, 400)}.get(season, (3 * season + 30, 400 + season))
            )
        horizon = {1: 12, 4: 12, 12: 24, 7: 42, 5: 30}.get(season, max(12, min(2 * season, 200)))
        if self._chance(0.3 if long else 0.08):
            horizon = min(500, round(horizon * self._between(2, 12)))
        return Job(season, long, round(history), horizon)

    def series(self, job: Job) -> np.ndarray:
        """`history + horizon` values, with NaN for missing ones. The first is never missing."""
        length, yearly = job.history + job.horizon, job.season in (1, 4, 12, 52)
        if self._chance(0.36 if job.season == 1 else 0.13):
            y = self.textbook(job.season, length)
        elif not job.long_season and self._chance(0.95 if yearly else 0.3):
            y = self.economic(job.season, length)
        else:
            y = self.operational(job.season, job.long_season, length)
        if 0 < job.long_season <= 7 * job.season and job.season > 10 and self._chance(0.3):
            y = y * self._opening_times(job.season, job.long_season // job.season, length)
        elif job.season in (12, 52) and self._chance(0.04):
            y = y * self._selling_season(job.season, length)
        return self.recorded(self.disturbed(y, job.season), job.season)

    def economic(self, season: int, length: int) -> np.ndarray:
        """Sales, output, visits and prices: a growing level with a yearly season. Rates are per year."""
        random, year = self.random, season if season > 1 else self._pick(1, 1, 1, 1, 4, 12, 52)
        pace = self._between(0.35, 2.2)
        growth = np.full(length, pace * (0.035 + 0.035 * random.standard_t(5)) * self._chance(0.8))
        for _ in range(random.poisson(length / year / 35)):
            growth[random.integers(length) :] = growth[-1] * random.uniform(0, 1) + pace * random.normal(0.01, 0.035)
        if self._chance(0.62):
            growth += self._wander(length, year * self._between(0.5, 8)) * pace * self._between(0.008, 0.06)
        path, walk = np.cumsum(growth) / year, pace * self._between(0.01, 0.12)
        if self._chance(0.65):
            path += np.cumsum(self._noise(length)) * walk / year**0.5
        if self._chance(0.4):
            path += self._wander(length, year * self._between(0.2, 3)) * walk
        if self._chance(0.2):
            path += self._cycle(length, year * random.uniform(3, 12)) * pace * self._between(0.01, 0.1)
        path = path * min(1, 5 / (np.ptp(path) + 1e-9))
        bend = self._pick(0, 0, 0.5, 1)  # growth is exponential, linear or in between
        level = np.where(path > 0, (1 + bend * np.abs(path)) ** (1 / bend), np.exp(path)) if bend else np.exp(path)

        size = pace**0.5 * (
            self._between(0.008, 0.25 if year < 50 else 0.5)
            if year > 1
            else self._between(0.004, 0.15) * self._chance(0.55)
        )
        around = self._noise(length, self._pick(0, 0, random.uniform(-0.15, 0.6))) * size
        if season > 1 and self._chance(0.85 if season < 50 else 0.7):
            amplitude = min(size * self._between(0.3, 9), random.uniform(0.3, 0.7))
            around = self._uneven(around, season) + amplitude * self._season(season, length, self._between(0.01, 0.25))
            if self._chance(0.15):  # a feast such as Easter falls now in one step, now in the next
                at = np.arange(random.integers(season), length - 1, season)
                around[at + (random.random(len(at)) < 0.3)] += random.normal() * amplitude
        power = self._pick(1, 1, 1, 0.7, 0.3, 0)  # how far the swings grow with the level
        return (level + level**power * np.median(level) ** (1 - power) * np.expm1(around)).clip(0)

    def operational(self, season: int, long_season: int, length: int) -> np.ndarray:
        """Load, traffic, demand and weather: strong cycles about a level that mostly returns."""
        random, steps = self.random, np.arange(length)
        amplitude = self._between(0.04, 0.9) * self._chance(0.93)
        size = self._between(0.015, 0.5) if season < 10 else (amplitude or 0.2) * self._between(0.01, 1.2)
        cycles = amplitude * self._season(season, length, self._between(0.002, 0.06), self._between(0.1, 1) * size)
        if long_season > 20 * season or (season in (5, 7) and self._chance(0.5)):
            cycles += self._year(long_season or 52 * season, length, size, amplitude)
        elif (long_season or season > 20) and self._chance(0.75):
            days = long_season // season or 7
            day = (steps + random.integers(days * season)) // season
            rest = (day % days >= days - self._pick(1, 2, 2)) * 1.0
            if self._chance(0.4):  # holidays look like weekends
                rest = np.maximum(rest, random.random(day[-1] + 1)[day] < 0.025)
            other = self._season(season, length, 0.01) * self._between(0.1, 1) + random.normal(-0.6, 0.7)
            kind = rest + random.normal(size=days)[day % days] * self._between(0.02, 0.4)
            cycles += kind * (other * amplitude - cycles * random.uniform(0, 0.7)) * self._between(0.15, 1.2)

        noise = self._noise(length) * (self._between(0.05, 1) if season > 10 else 1)
        if self._chance(0.9 if season > 10 else 0.55):
            weather = self._wander(length, season * self._between(0.1, 2))
            noise += (self._smooth(weather, season / 12) if self._chance(0.5) else weather) * self._between(0.3, 1.5)
        level = self._wander(length, season * self._between(3, 100)) * self._between(0.1, 2.5) * self._chance(0.8)
        if self._chance(0.3):
            level += np.cumsum(self._noise(length)) * self._between(0.05, 1) / season**0.5
        if self._chance(0.35):
            level += steps / season * random.normal(0.5, 1) * self._between(0.003, 1.5 if season > 10 else 0.05)
        level *= min(size, 2 / (np.ptp(level) + 1e-9))
        if self._chance(0.4):  # the weather makes some days' peaks higher
            cycles *= 1 + self._wander(length, season * self._between(0.5, 5)) * min(0.25, size / (amplitude or 1) / 2)
        x = cycles + self._uneven(noise, season) * size + level
        if self._chance(0.08):  # closed at the quietest times
            return np.exp(x) * (cycles[steps % season] > np.quantile(cycles[:season], random.uniform(0.05, 0.5)))
        return np.exp(x) if self._chance(0.7) else (x - np.quantile(x, 0.02) + self._between(0.05, 3)).clip(0)

    def textbook(self, season: int, length: int) -> np.ndarray:
        """Random walks, noise, autoregressions, waves, lines and flat stretches."""
        random, steps = self.random, np.arange(length)
        kind = self._pick("walk", "noise", "cycle", "waves", "line", "flat", weights=(45, 15, 9, 9, 17, 5))
        if kind == "walk":
            x = np.cumsum(self._noise(length))
        elif kind == "noise":
            x = self._noise(length, self._pick(0, 0, random.uniform(-0.6, 0.98)))
        elif kind == "cycle":
            x = self._cycle(length, self._between(4, 50)) + self._noise(length) * self._between(0.01, 0.5)
        elif kind == "flat":
            x = np.cumsum(random.normal(size=length) * (random.random(length) < self._between(0.002, 0.1)))
        else:
            x = random.normal() * steps / length * self._between(0.3, 10) * self._chance(0.9 if kind == "line" else 0.3)
            for _ in range(self._pick(1, 1, 2) if kind == "waves" else 0):
                x = x + np.sin(2 * np.pi * (steps / self._between(4, 80) + random.random())) * random.uniform(0.3, 1)
            if season > 1 and self._chance(0.8):
                x = x + self._season(season, length, 0) * self._between(0.2, 2)
            x = x + random.normal(size=length) * self._between(0.003, 0.5) * self._chance(0.9)
        size = x.std() or 1
        return (x - x.min() + size * self._between(0.3, 60)) / size

    def disturbed(self, y: np.ndarray, season: int) -> np.ndarray:
        """Add lasting shifts, lockdowns, outages, promotions and wild values to a signal that is never negative."""
        random, length = self.random, len(y)
        noise = np.median(np.abs(y[season:] - y[:-season])) / (np.median(y) + 1e-9) + 0.003
        often = (min(length, 400) / 150) ** 0.5

        def start() -> int:  # training forecasts from the last few hundred steps
            return int(random.integers(max(1, length - 450) if self._chance(0.7) else 1, length))

        def after(at: int) -> np.ndarray:
            return np.arange(length - at)

        for _ in range(random.poisson((0.16 if season in (1, 4, 12) else 0.26) * often)):
            at = start()
            jump = (
                random.normal() * min(noise * self._between(2, 12), 0.7)
                if self._chance(0.75)
                else random.normal(-0.5, 1)
            )
            ramp = np.minimum(1, (after(at) + 1) / self._pick(1, 1, self._between(1, 2 + season)))
            y[at:] *= np.exp(jump * ramp * self._pick(1, 1, 1 - 1 / self._between(5, 300)) ** after(at))
        if self._chance(0.1 * often):
            at, steps = start(), self._between(1.5, 3 + season / 2 * self._pick(1, 1, 3))
            recovery = np.exp(-(after(at) - steps).clip(0) / (steps * self._between(0.03, 1)))
            y[at:] *= (
                1 - self._pick(1, random.uniform(0.2, 1), random.uniform(0.2, 1), -self._between(0.3, 3)) * recovery
            )
        if self._chance(0.06):
            promoted = (
                lfilter(np.ones(self._pick(1, 1, 2, 4)), 1, random.random(length) < self._between(0.02, 0.25)) > 0
            )
            y *= np.exp(promoted * random.gamma(3, min(noise * self._between(0.5, 3), 0.5), length))
        if self._chance(0.05):  # bursts of attention that die away
            bursts = (random.random(length) < self._between(0.003, 0.03)) * random.lognormal(1.5, 1, length) * noise
            y *= 1 + lfilter([1], [1, -random.uniform(0.2, 0.9)], bursts)
        if self._chance(0.2):
            odd = random.random(length) < self._between(0.003, 0.04)
            y[odd] *= np.exp(random.normal(self._pick(-1, 0, 1), 1, odd.sum()) * min(noise * self._between(2, 10), 1))
        for _ in range(random.poisson(0.12 * often)):
            y[start()] *= self._pick(0, self._between(2, 100), self._between(2, 100))
        return y

    def recorded(self, y: np.ndarray, season: int) -> np.ndarray:
        """Turn a signal into counts, rounded or signed values, and lose some of them."""
        random, length = self.random, len(y)
        y = y / (np.median(y) or y.mean() or 1)
        kind = self._pick("plain", "counts", "signed", "rounded", weights=(62, 14 if season > 20 else 24, 10, 4))
        if kind == "counts":
            mean = (y * (self._between(0.08, 3) if self._chance(0.6) else self._between(3, 200))).clip(max=1e6)
            if self._chance(0.4):  # a product's popularity comes and goes
                mean *= np.exp(
                    self._wander(length, self._between(10, 200)) * self._between(0.1, 1) / max(1, mean.mean()) ** 0.5
                )
            shape = self._between(0.5, 50) * max(1, mean.mean())
            y = random.poisson(mean * random.gamma(shape, 1 / shape, length)).astype(float)
            if self._chance(0.2):  # orders come in lumps
                y = random.binomial(1, -np.expm1(-mean / (1 + mean.mean()))) * (
                    1.0 + random.poisson(self._between(0.3, 8), length)
                )
            for _ in range(random.poisson(length / 100) * self._chance(0.3)):  # out of stock
                y[(at := random.integers(length)) : at + round(self._between(3, 5 + length / 8))] = 0
            if self._chance(0.1):
                y[: random.integers(length // 2)] = 0
            if self._chance(0.06):
                y[random.integers(length) :] = 0
        elif kind == "signed":
            y = (y - self._pick(y[0], y.mean(), np.quantile(y, random.random() ** 2))) * self._pick(1, 1, 1, -1)
        elif kind == "rounded":
            y = np.round(y / ((y.std() or 1) * self._between(0.03, 1)))
        elif self._chance(0.04):
            y = y + self._between(3, 3000)
        if self._chance(0.12):
            y[1:][random.random(length - 1) < self._between(0.005, 0.2)] = np.nan
        if self._chance(0.04):
            y[(at := random.integers(1, length)) : at + round(self._between(2, 4 + 3 * season))] = np.nan
        return y

    def _season(self, season: int, length: int, drift: float, jitter: float = 0) -> np.ndarray:
        """A pattern of unit size, whose shape moves by `drift` for good and by `jitter` for a while each season."""
        random, count, phase = self.random, length // season + 2, np.arange(season)
        harmonics = np.arange(1, min(season // 2, 24) + 1)
        weights = harmonics ** -random.uniform(0 if season < 13 else 0.6, 2.2)
        angles = 2 * np.pi * np.outer(harmonics, phase) / season
        waves = np.vstack([np.cos(angles), np.sin(angles)]) * np.tile(weights, 2)[:, None] / np.linalg.norm(weights)
        shape = random.normal(size=len(waves)) @ waves
        if self._chance(0.3):  # a peak, or a plateau such as a weekend or opening hours
            width = self._pick(1, 2, max(1, round(season * random.uniform(0.1, 0.6))))
            shape = shape * self._between(0.05, 1) + np.roll(phase < width, random.integers(season)) * random.normal(
                0.5, 3
            )
        shape = (shape - shape.mean()) / (shape.std() + 1e-9)
        moves = np.cumsum(random.normal(size=(count, len(waves))), axis=0) * drift * min(1, (30 / count) ** 0.5)
        moves += lfilter([jitter], [1, -random.uniform(0, 0.8)], random.normal(size=moves.shape), axis=0) * (
            season > 10
        )
        strength = np.exp(self._wander(count, self._between(2, 40)) * min(drift * self._between(0.5, 5), 0.4))
        return ((shape + moves @ waves) * strength[:, None]).ravel()[random.integers(season) :][:length]

    def _year(self, steps: int, length: int, noise: float, week: float) -> np.ndarray:
        """The time of year and the holidays of daily data, whose year is a little longer than its 52 weeks."""
        random, harmonics = self.random, np.arange(1, 17)
        day = (np.arange(length) + random.integers(steps)) % (steps * 365.25 / 364)
        angles = 2 * np.pi * np.outer(np.arange(steps + 3), harmonics) / (steps * 365.25 / 364)
        curve = np.cos(angles + random.uniform(0, 7, 16)) @ (
            random.normal(size=16) * harmonics ** -random.uniform(0.7, 2.5)
        )
        year = (curve / curve.std() * min(noise * self._between(0.2, 5), 0.6))[day.astype(int)] * self._chance(0.8)
        for _ in range(random.poisson(5) * self._chance(0.6)):
            clock = day if self._chance(0.5) else np.arange(length) % steps  # on a date, or on a weekday
            days = (clock - random.integers(steps)) % steps < self._pick(1, 1, 1, 2, 4, 9)
            year[days] += np.clip(random.normal(-0.7, 1) * (2 * noise + week), -2.5, 1.5)
        return year

    def _opening_times(self, season: int, days: int, length: int) -> np.ndarray:
        """1 while an office, a shop or a plant is open, and 0 or little on its days off and perhaps at night."""
        random = self.random
        day, hour = np.divmod(np.arange(length) + random.integers(days * season), season)
        idle = self._pick(0, self._between(0.01, 0.4))
        week = np.where(np.arange(days) < days - min(days - 1, self._pick(1, 2, 2, 2, 2, 3, 5, 6)), 1.0, 0)
        if self._chance(0.25):  # a short or quiet day before those
            week[week.argmin() - 1] = random.uniform(0.2, 0.8)
        holidays = random.random(day[-1] + 1) < 0.04 * self._chance(0.6)
        if self._chance(0.1):  # a shutdown, as between Christmas and New Year
            holidays[(at := random.integers(len(holidays))) : at + round(self._between(3, 16))] = True
        hours = np.ones(season)
        if self._chance(0.75):
            inside = 1 - np.abs((np.arange(season) + 0.5) / season - 0.5) / random.uniform(0.12, 0.4)
            hours = (inside * self._pick(1e3, self._between(1, 6))).clip(0, 1)
        return idle + (1 - idle) * week[day % days] * ~holidays[day] * hours[hour]

    def _selling_season(self, season: int, length: int) -> np.ndarray:
        """1 at the height of a season such as that of Christmas goods or ice cream, and 0 or little outside it."""
        random, count = self.random, length // season + 2
        middles = season / 2 + random.normal(size=(count, 1)) * season * self._between(0.001, 0.02)
        inside = 1 - np.abs(np.arange(season) - middles) / max(1, season * self._between(0.04, 0.35))
        bumps = (inside * self._between(1, 4)).clip(0, 1).ravel()[random.integers(season) :][:length]
        return bumps + self._pick(0, self._between(0.005, 0.2))

    def _uneven(self, noise: np.ndarray, season: int) -> np.ndarray:
        """Noise whose size may follow the season."""
        return (
            noise * np.exp(self._season(season, len(noise), 0) * self.random.uniform(0.1, 0.5))
            if self._chance(0.3)
            else noise
        )

    def _noise(self, length: int, memory: float = 0) -> np.ndarray:
        """Of about unit size. It may have heavy tails, and calm and wild stretches."""
        freedom = self._pick(4, 8, 100, 100)
        noise = self.random.standard_t(freedom, length) * (1 - 2 / freedom) ** 0.5
        if self._chance(0.3):
            noise *= np.exp(self._wander(length, self._between(5, 200)) * self.random.uniform(0.1, 0.5))
        return lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise) if memory else noise

    def _wander(self, length: int, steps: float) -> np.ndarray:
        """Of unit size, and forgetting where it was in about this many steps."""
        keep = np.exp(-1 / steps)
        return lfilter(
            [(1 - keep**2) ** 0.5], [1, -keep], self.random.normal(size=length), zi=[keep * self.random.normal()]
        )[0]

    def _cycle(self, length: int, period: float) -> np.ndarray:
        """A wave of unit size that keeps its period only roughly."""
        keep = np.exp(-self._between(0.1, 2) / period)
        wave = lfilter(
            [1], [1, -2 * keep * np.cos(2 * np.pi / period), keep**2], self.random.normal(size=length + 100)
        )[100:]
        return wave / wave.std()

    @staticmethod
    def _smooth(x: np.ndarray, steps: float) -> np.ndarray:
        keep = np.exp(-1 / steps)
        return lfilter([1 - keep], [1, -keep], x)

    def _between(self, low: float, high: float) -> float:
        """Uniform on a logarithmic scale."""
        return low * (high / low) ** self.random.random()

    def _chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def _pick(self, *options: T, weights: tuple[int, ...] | None = None) -> T:
        if weights is None:
            return options[int(self.random.random() * len(options))]
        return options[np.cumsum(weights).searchsorted(self.random.random() * sum(weights))]
