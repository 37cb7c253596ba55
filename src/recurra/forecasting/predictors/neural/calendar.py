"""Where each step lies in the hour, the day, the week and the year, as inputs of the network."""

import math

import torch
from torch import Tensor

from recurra.data.clock import DAY, HOUR

_DAYS_BEFORE_1970 = 719_162  # since the start of the year 1
_DAYS_IN_400_YEARS = 146_097
_WEEKDAYS = torch.eye(7, dtype=torch.float32).roll(-3, 0)  # 1970 began on a Thursday
_HARMONICS = 2 * math.pi * torch.arange(1, 4, dtype=torch.float64)
_MONTH_STARTS = torch.tensor([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30]).cumsum(0)
_AFTER_FEBRUARY = (torch.arange(12) > 1).long()
_NEW_YEARS = torch.tensor([365 * year + year // 4 - year // 100 + year // 400 for year in range(402)])
WIDTHS = {"hour": 2, "day": 6, "week": 7, "year": 6}


def cycle_features(clock: Tensor, cycles: tuple[str, ...], monthly: bool) -> list[Tensor]:
    """The weekday one-hot and the other `cycles` as harmonics, on a further axis, from `Steps.clock`."""
    days, parts = clock // DAY, []
    for cycle in cycles:
        if cycle == "week":
            parts.append(torch.embedding(_WEEKDAYS, days % 7))
            continue
        length = HOUR if cycle == "hour" else DAY
        phase = _year_phase(days, monthly) if cycle == "year" else (clock % length).double() / length
        angles = (phase.unsqueeze(-1) * _HARMONICS[: WIDTHS[cycle] // 2]).float()
        parts += [angles.sin(), angles.cos()]
    return parts


def _year_phase(days: Tensor, monthly: bool) -> Tensor:
    """The share of the year that has passed or, if steps are months, the share of its months that have begun."""
    days = (days + _DAYS_BEFORE_1970) % _DAYS_IN_400_YEARS  # the calendar repeats after that many
    years = (days + 2) * 400 // _DAYS_IN_400_YEARS  # which is one too many on some last days of December
    years = years - (_NEW_YEARS[years] > days).long()
    start = _NEW_YEARS[years]
    day, length = days - start, _NEW_YEARS[years + 1] - start
    if not monthly:
        return day.double() / length
    return (day[..., None] >= _MONTH_STARTS + (length[..., None] - 365) * _AFTER_FEBRUARY).double().sum(dim=-1) / 12
