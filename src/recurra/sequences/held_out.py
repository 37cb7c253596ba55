"""The scores of rows that were not learned from. They set the blend, the calibration, thresholds and intervals."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class HeldOutScores:
    """A row is a sequence or, with a label for each step, a step.

    Attributes:
        network: `(rows, head size)` scores from the members that held each row out.
        expert: `(rows, outputs)` scores from the filter bank or the trees, if there are any.
        y: The encoded labels.
        weights: They add up to about the number of independent cases among the rows.
        run_starts: The rows, besides the first, that start another sequence or held-out stretch.
    """

    network: np.ndarray
    expert: np.ndarray | None
    y: np.ndarray
    weights: np.ndarray
    per_step: bool
    run_starts: tuple[int, ...] = ()

    def scores(self) -> tuple[Tensor, Tensor | None]:
        """The arguments of a target's `finish`."""
        return torch.from_numpy(self.network), None if self.expert is None else torch.from_numpy(self.expert)


def blended(blend: tuple[float, float], network: Tensor, expert: Tensor | None) -> Tensor:
    """The weighted sum of the two's scores."""
    return blend[0] * network if expert is None else blend[0] * network + blend[1] * expert


def independent_share(values: np.ndarray) -> float:
    """What each of these values is worth as evidence on their mean, which is less if they persist from step to step."""
    persistence = np.clip(values[1:] @ values[:-1] / (values @ values + 1e-30), 0, 1)
    return float((1 - persistence) / (1 + persistence))
