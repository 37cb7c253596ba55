"""Whether each channel reads as it did in training. A dead sensor, or one in other units, does not.

A stretch is summed up by each channel's level and activity. Both are on a scale like the logarithm's, so a change of
units moves them a long way, and a single wild reading does not.
"""

import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.data.long_table import TableColumns
from recurra.errors import DataWarning, listing
from recurra.networks.backbones import State, at_ends
from recurra.sequences.network import counted_steps
from recurra.sequences.views import with_memory
from recurra.store.records import stored

_FINEST = 1000  # times below a channel's usual change: a sensor at rest still shows that much, and a dead one not
_MOST_EXAMPLES = 256  # chosen to lie far apart, so that rare kinds of case are among them
_LEAST_TOLERANCE = math.log(2)  # people and machines differ by factors of two, and units mostly by more
_TRUSTED = 1.5  # tolerances from the nearest example. One further out, trust is at its least.
_BLAMED = 1 / 3  # of the worst channel's blame; one that is far off makes the others seem a little so
_LEAST_TRUST = 0.05  # so that among classes with equal shares, the model's own choice still comes first


@stored("familiar readings")
@dataclass(frozen=True)
class FamiliarReadings:
    """Summaries of training stretches, and how far a new one may lie from the nearest.

    Attributes:
        mean, factor: Standardise each channel. The factor is 0 for one that never varied.
        change_factor: Brings the changes of standardised values to a size of about 1.
        span: The steps in a stretch.
        enough: The steps from which a stretch counts in full. A few prove little.
        examples: `(examples, 2 * channels)`: the levels, and then the activities.
        tolerance: For each of those, how far held-out stretches lie from their nearest example.
    """

    mean: np.ndarray
    factor: np.ndarray
    change_factor: np.ndarray
    span: int
    enough: int
    examples: np.ndarray | None = None
    tolerance: np.ndarray | None = None

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        return {name: torch.tensor(value) for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def _summaries(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        """`(batch, time, 2 * channels)` for the stretch that ends at each step, and this part of the state."""
        own = self._tensors
        values = ((x.double() - own["mean"]) * own["factor"]).clamp(-1e6, 1e6).float()
        latest = torch.cat([values.nan_to_num(0), values.isnan().logical_not().float()], dim=2)
        seen = with_memory(latest, state, "recent_readings", self.span)
        values, known = seen.split(len(self.mean), dim=2)
        pairs = known[:, 1:] * known[:, :-1]
        changes = (values[:, 1:] - values[:, :-1]).abs() * pairs * (_FINEST * own["change_factor"])
        terms = torch.cat([torch.cat([values[:, 1:], changes], dim=2).asinh(), known[:, 1:], pairs], dim=2)
        running = F.pad(terms.double().cumsum(dim=1), (0, 0, 1, 0))
        sums, counts = (running[:, self.span :] - running[:, : -self.span]).split(2 * len(self.mean), dim=2)
        return sums / counts.clamp(min=1), {"recent_readings": seen[:, x.shape[1] :]}

    def summaries(self, case: np.ndarray, per_step: bool) -> tuple[np.ndarray, np.ndarray]:
        """The last steps of a training case's stretches, and their summaries. With one output, it has one stretch."""
        ends = np.arange(len(case) - 1, min(self.span, len(case)) - 2, -max(1, self.span // 4))
        ends = ends if per_step else ends[:1]
        return ends, self._summaries(torch.tensor(case[None]), {})[0][0].numpy()[ends]

    def fitted(self, summaries: np.ndarray, groups: np.ndarray) -> Self:
        """With examples from these summaries. The tolerance is from those in other `groups` than the example's."""
        chosen, distances = [0], np.full(len(summaries), np.inf)
        nearest, from_others = np.arange(len(summaries)), np.full(len(summaries), np.inf)
        while True:
            squares = ((summaries - summaries[chosen[-1]]) ** 2).sum(axis=1)
            closer = (squares < from_others) & (groups != groups[chosen[-1]])
            nearest[closer], from_others[closer] = chosen[-1], squares[closer]
            distances = np.minimum(distances, squares)
            if len(chosen) == _MOST_EXAMPLES or not distances.any():
                break
            chosen.append(int(distances.argmax()))
        tolerance = np.quantile(np.abs(summaries - summaries[nearest]), 0.99, axis=0)
        return replace(self, examples=summaries[chosen], tolerance=tolerance.clip(min=_LEAST_TOLERANCE))

    def widened(self, newer: "FamiliarReadings") -> Self:
        """With the examples of newer cases too."""
        assert self.examples is not None and newer.examples is not None
        both = np.vstack([self.examples, newer.examples])
        return replace(self, examples=self.fitted(both, np.zeros(len(both))).examples)

    def advance(self, x: Tensor, state: State, lengths: Tensor | None, per_step: bool) -> tuple[Tensor, State]:
        """How many tolerances each channel is off, as `(batch, channels)` or with time too, and the state."""
        summaries, after = self._summaries(x, state)
        steps = counted_steps(x, state.get("count"), lengths)[:, None]
        if per_step:
            times = torch.arange(x.shape[1])
            real = times < counted_steps(x, None, lengths)[:, None]
            steps = ((times + 1 + (state["count"][:, None] if state else 0)) * real)[..., None]
        else:
            summaries = at_ends(summaries, lengths)
        examples, tolerance = self._tensors["examples"], self._tensors["tolerance"]
        nearest = (summaries @ examples.T - (examples * examples).sum(dim=1) / 2).argmax(dim=-1)
        levels, activities = ((summaries - examples[nearest]).abs() / tolerance).split(len(self.mean), dim=-1)
        evidence = ((steps - 1).double() / max(1, self.enough - 1)).clamp(0, 1)
        return torch.maximum(levels, activities) * evidence, after


def trust_in(distances: Tensor) -> Tensor:
    """From 1 down to nearly 0, by the channel that is furthest off. The axis of channels has length 1."""
    return (_TRUSTED + 1 - distances.amax(dim=-1, keepdim=True)).clamp(_LEAST_TRUST, 1)


def blame_for(distances: Tensor) -> np.ndarray:
    """For each channel, how far past the trusted range it lies in total, wherever half of the trust is lost."""
    excess = (distances - _TRUSTED).relu() * (trust_in(distances) < 0.5)
    return excess.flatten(0, -2).sum(dim=0).numpy()


def warn_of_channels(blames: list[np.ndarray], columns: TableColumns | None) -> None:
    """Name the channels that have most of the blame, if there is any."""
    total = np.sum(blames, axis=0)
    if names := [columns.channels[i] if columns else i for i in np.flatnonzero(total > _BLAMED * total.max())]:
        warnings.warn(
            f"Channel {listing(names)} reads unlike any training data in places: it may be missing, stuck or in other "
            "units. Predictions there are unreliable, and a classifier's probabilities are moved toward the classes' "
            "shares. Check the sensor and its units.",
            DataWarning,
            stacklevel=4,
        )
