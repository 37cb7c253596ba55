"""Fiscal calendars whose quarters have periods of four, four and five weeks, in any order."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from recurra.data.clock import FIRST_MONDAY, first_days, months_of

_PATTERNS = ("445", "454", "544")
_FEWEST_PERIODS = 5  # enough to see a quarter's pattern begin again


@dataclass(frozen=True)
class Fiscal:
    """Twelve periods a year. Days count from 1970, and periods are numbered like the months nearest to them.

    Attributes:
        weeks: The lengths of the periods in each quarter, as in "445".
        first_day: The date of the first period of any one year.
        earliest: None if every year has 52 weeks. Otherwise each year starts on the weekday of `first_day`, at least
            this many days after the first of a month, and the last period takes a 53rd week when one is due.
    """

    weeks: str
    first_day: int
    earliest: int | None = None

    @property
    def _first_month(self) -> int:
        return int(months_of(np.array([self.first_day + (15 if self.earliest is None else -self.earliest)]))[0])

    @property
    def _offsets(self) -> np.ndarray:
        return 7 * np.cumsum([0, *map(int, self.weeks * 4)])[:12]

    def _year_starts(self, years: np.ndarray) -> np.ndarray:
        if self.earliest is None:
            return self.first_day + 364 * years
        earliest = first_days(self._first_month + 12 * years) + self.earliest
        return earliest + (self.first_day - earliest) % 7

    def units(self, days: np.ndarray) -> np.ndarray:
        """The period that each day is in."""
        years = ((days - self.first_day + 14) / (364 if self.earliest is None else 365.2425) // 1).astype(np.int64)
        years -= self._year_starts(years) > days
        return self._first_month + 12 * years + self._offsets.searchsorted(days - self._year_starts(years), "right") - 1

    def days(self, units: np.ndarray) -> np.ndarray:
        """The date of each period."""
        years, periods = np.divmod(units - self._first_month, 12)
        return self._year_starts(years) + self._offsets[periods]

    def holds(self, days: np.ndarray) -> bool:
        """Whether each of these days is the date of a period."""
        return bool((self.days(self.units(days)) == days).all())


def find_fiscal(days: np.ndarray, *, long_years: bool) -> Fiscal | None:
    """The calendar that has a period on each of these sorted and distinct days, if there is one.

    Args:
        long_years: Whether to look for a calendar with 53-week years, or for one without.
    """
    gaps = np.diff(days)
    if len(days) < _FEWEST_PERIODS or (gaps % 7).any() or gaps.min() != 28 or np.median(gaps) > 35 or 35 not in gaps:
        return None
    if not long_years:
        candidates = (Fiscal(weeks, int(day)) for day, weeks in product(days[:3], _PATTERNS))
        return next((each for each in candidates if each.holds(days)), None)
    # A year ends on a weekday nearest to a month's end, or on the last or first such day of a month. Dates on a
    # Sunday or Monday are more likely to be first days, which come one day later than last days.
    likeliest = (-3, -6, 0, -4, -7, -1) if (days[0] - FIRST_MONDAY) % 7 in (0, 6) else (-4, -7, -1, -3, -6, 0)
    months = months_of(days[:1]) + np.arange(12)
    for earliest in dict.fromkeys((*likeliest, *range(-18, 13))):
        firsts = first_days(months) + earliest
        for first, weeks in product((firsts + (days[0] - firsts) % 7).tolist(), _PATTERNS):
            if (calendar := Fiscal(weeks, first, earliest)).holds(days):
                return calendar
    return None
