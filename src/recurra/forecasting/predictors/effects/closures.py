"""Finds when series are closed: the flags, holidays and phases of the season at which they are always 0.

No factor can describe those steps, and their zeros would distort every other effect.
"""

import torch
from torch import Tensor

_ALWAYS = 0.98  # the share of the steps that must be 0
_FEWEST_SEASONS = 4
_MOST_EVIDENCE = 4.0  # of one day, so that no single outage passes for a rule


def _by_phase(x: Tensor, period: int) -> Tensor:
    """For each of `(series, time)` steps, the sum over those of its series that share its phase."""
    phases = torch.arange(x.shape[1]) % period
    return x.new_zeros(len(x), period).index_add_(1, phases, x)[:, phases]


def closed_phases(y: Tensor, period: int) -> Tensor:
    """Whether each step is in a phase at which its series is always 0, as on Sundays, while it seldom is otherwise."""
    zero, seen = (y == 0).double(), (~y.isnan()).double()
    counts = _by_phase(seen, period)
    closed = (_by_phase(zero, period) >= _ALWAYS * counts) & (counts >= _FEWEST_SEASONS)
    return closed & ((zero * ~closed).sum(dim=1, keepdim=True) < 0.2 * (seen * ~closed).sum(dim=1, keepdim=True))


class Zeros:
    """Judges whether `(series, time)` values are 0 at some steps for a reason.

    Args:
        days: `(series, time)` numbers from 0. The steps and series of one day count as one piece of evidence.
    """

    def __init__(self, y: Tensor, period: int, days: Tensor) -> None:
        self.seen, self.zero, self.days = ~y.isnan(), y == 0, days
        chances = (_by_phase(self.zero.double(), period) + 0.5) / (_by_phase(self.seen.double(), period) + 0.5)
        self.surprises = -chances.log()
        size = int(days.max()) + 1
        self._counts, self._zeros = (torch.bincount(days[each], minlength=size) for each in (self.seen, self.zero))
        self._daily = torch.bincount(days.flatten(), (self.surprises * self.zero).flatten(), size).clamp(
            max=_MOST_EVIDENCE
        )

    def at_steps(self, marked: Tensor) -> float:
        """Minus the logarithm of the chance that the marked steps are all 0 by luck, or 0 if they are not."""
        zero = marked & self.zero
        if not zero.any() or zero.sum() < _ALWAYS * (marked & self.seen).sum():
            return 0.0
        return torch.bincount(self.days[zero], self.surprises[zero]).clamp(max=_MOST_EVIDENCE).sum().item()

    def on_days(self, marks: Tensor) -> Tensor:
        """The same for each row of `(kinds, days)` marks."""
        marks = marks[:, : len(self._daily)].double()
        return marks @ self._daily * (marks @ self._zeros.double() >= _ALWAYS * marks @ self._counts.double())
