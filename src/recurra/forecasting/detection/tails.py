"""How rare a value is, judged from a sample that may be short, may be dependent and may hold some incidents.

Within the sample, the chance of a value is its rank. Beyond it, the tail is taken to be exponential, which for the
logarithm of a distance is a power law (Hill's estimate). The chance is averaged over the slopes that the sample leaves
possible, so the fewer independent values rise above the rest, the further out a rare value lies.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.forecasting.detection.fitting import mean_of, quantiles
from recurra.forecasting.predictors.tensors import known

_SHARES = (*(4.0**-i for i in range(1, 7)), 0.0)  # of the sample, that lie above each knot
_LEAST_SCALE = 0.07  # about that of normal noise; counts and bounded values show less than they may do next
_PRIOR_EXCESS = 0.3  # that of one imagined value, so that a sample of nothing but ties leaves the slope open
_BATCHES = 8
_STRETCH = 32  # steps; what happens within one is a single event
_STEPS_FOR_AN_INCIDENT = 192  # what comes more often than this is part of the data
_STEPS_FOR_A_LASTING_ONE = 1536  # one is always allowed, and one more for so many steps
_SIGNIFICANCE = 0.15  # the other values must give a largest one as high as an incident less often than this


class Tail(NamedTuple):
    """The upper part of each of some distributions. All have a last axis of 1, except the knots.

    Attributes:
        knots: The values that each of the `_SHARES` exceeds. The last is the largest.
        independent: How many independent values the sample is worth.
        excess: The total by which the largest values, whose number is the root of that count, exceed the rest.
        carriers: How many of those values that total is spread over, in effect.
    """

    knots: Tensor
    independent: Tensor
    excess: Tensor
    carriers: Tensor

    @classmethod
    def unpacked(cls, packed: Tensor) -> "Tail":
        """The reverse of `packed`."""
        knots, independent, excess, carriers = packed.split([len(_SHARES), 1, 1, 1], dim=-1)
        return cls(knots, independent.clamp(min=1), excess.clamp(min=_LEAST_SCALE), carriers.clamp(min=1))

    def packed(self) -> Tensor:
        """One tensor, as a model file and a stream's state hold it."""
        return torch.cat(self, dim=-1)

    @property
    def largest(self) -> Tensor:
        """The largest value that was no incident."""
        return self.knots[..., -1:]

    def rarity(self, x: Tensor) -> Tensor:
        """Minus the logarithm of the chance that a new value is as large as each along the last axis of `x`."""
        found = self.carriers * (1 + (x - self.largest).clamp(min=0) / self.excess).log()
        low, reached = torch.zeros_like(self.independent), torch.zeros_like(self.independent)
        for i, share in enumerate(_SHARES):
            high = self.knots[..., i : i + 1]
            rarity = -(share + (1 - share) / (1 + self.independent)).log()
            slope = (rarity - reached) / (high - low).clamp(min=1e-6)
            found = found + slope * torch.minimum((x - low).clamp(min=0), high - low)
            low, reached = high, rarity
        return found

    def reach(self, chance: Tensor) -> Tensor:
        """The value that a new one exceeds with this chance, or the largest if that is rarer."""
        rarer = (1 / (chance * (1 + self.independent))).clamp(min=1)
        return self.largest + self.excess * (rarer ** (1 / self.carriers) - 1)


def tail_of(x: Tensor, widths: Tensor, onsets: Tensor, lasting: Tensor, changes: Tensor) -> Tail:
    """The tail of the values along the last axis, which is time, without the incidents among them.

    An incident is one of the few highest stretches, and higher than the tail of the others explains. What lasts is more
    often just another state, so fewer of those can be incidents, and they must be twice the size of what recurs.

    Args:
        x: Logarithms of sizes, from 0 up, with NaN where there is no value.
        widths: The steps that each value is made from.
        onsets: Whether the values are high only where something begins, so that each stretch is an event of its own.
        lasting: Where a value is no passing spike.
        changes: At how many steps the reading moves. Incidents are few among those, since ties show nothing of how
            large a normal move is: the rare orders of a slow seller are all that it does.
    """
    peaks, lasting_peaks, steps = _peaks(x), _peaks(x * lasting), _count(x)
    stretches = torch.minimum(steps // _STEPS_FOR_AN_INCIDENT, 1 + changes // _STEPS_FOR_AN_INCIDENT)
    events = 1 + steps // _STEPS_FOR_A_LASTING_ONE
    recurring = torch.maximum(
        _recurring(peaks, stretches, stretches, ~onsets), _recurring(lasting_peaks, stretches, events, ~onsets)
    )

    def without(incidents: Tensor) -> Tail:
        hidden = incidents.repeat_interleave(_STRETCH, dim=-1)[..., : x.shape[-1]]
        return _fitted(x.masked_fill(hidden, math.nan), widths)

    others = without(peaks > recurring)
    explained = others.reach(_SIGNIFICANCE / (widths * (1 + stretches) * (1 + others.independent)))
    least = recurring + math.log(2) * (lasting_peaks == peaks)
    return without(peaks > torch.maximum(explained, least))


def _fitted(x: Tensor, widths: Tensor) -> Tail:
    """The tail of all the values."""
    high, *knots = quantiles(x, 0.9, *(1 - share for share in _SHARES))
    exceeds = (x > high).float().masked_fill(x.isnan(), math.nan)
    count = (_count(x) / torch.maximum(_persistence(exceeds), widths / 2)).clamp(min=1)
    (start,) = quantiles(x, 1 - count**-0.5)
    above = (x - start).clamp(min=0)
    excess, squares = count * mean_of(above), count * mean_of(above * above)
    # For an exponential tail this is their number. It is less if most of them are ties, or a few hold all the excess.
    carriers = (2 * (excess + _PRIOR_EXCESS) ** 2 / (squares + _PRIOR_EXCESS**2)).minimum(count.sqrt())
    apart = _LEAST_SCALE / len(_SHARES) * torch.arange(1, len(_SHARES) + 1)  # so that a tie is as common as it was
    return Tail(torch.cat(knots, dim=-1) + apart, count, torch.maximum(excess, _LEAST_SCALE * count.sqrt()), carriers)


def _persistence(x: Tensor) -> Tensor:
    """How many steps are worth one independent value, from the variance of the means of a few long batches."""
    deviations = x - mean_of(x)
    batches = F.pad(known(deviations), (0, -x.shape[-1] % _BATCHES)).unflatten(-1, (_BATCHES, -1))
    squares = (batches * batches).sum(dim=(-2, -1))[..., None]
    return known((batches.sum(dim=-1) ** 2).sum(dim=-1, keepdim=True) / squares).clamp(min=1)


def _peaks(x: Tensor) -> Tensor:
    """The largest value of each stretch, and a last one of 0."""
    return F.pad(known(x), (0, _STRETCH + -x.shape[-1] % _STRETCH)).unflatten(-1, (-1, _STRETCH)).amax(dim=-1)


def _recurring(peaks: Tensor, stretches: Tensor, events: Tensor, joined: Tensor) -> Tensor:
    """The lowest peak that is exceeded in at most so many stretches and so many events.

    Args:
        joined: Whether neighbouring stretches are one event.
    """
    ordered = peaks.sort(descending=True).values
    pairs = torch.minimum(peaks[..., 1:], peaks[..., :-1]).sort(descending=True).values
    above = torch.arange(peaks.shape[-1])
    separate = above - joined * torch.searchsorted(-pairs, -ordered)
    return ordered.masked_fill((above > stretches) | (separate > events), math.inf).amin(dim=-1, keepdim=True)


def _count(x: Tensor) -> Tensor:
    return (~x.isnan()).sum(dim=-1, keepdim=True)
