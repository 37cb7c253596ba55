"""Steadies the class at each step, by averaging its probabilities over the latest steps."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.networks.backbones import State
from recurra.sequences.classes import Classes, Threshold
from recurra.sequences.held_out import HeldOutScores
from recurra.sequences.views import with_memory

_SPANS = 2 ** np.arange(9)  # up to 256 steps


def smoothed(chances: Tensor, state: State, span: int) -> tuple[Tensor, State]:
    """The exponentially weighted mean of `(batch, time, classes)` probabilities, and this part of the state.

    The weights are those of pandas' `ewm(span=span)`, cut off at twice the span, where they are under a fiftieth.
    """
    weights = torch.from_numpy((1 - 2 / (span + 1)) ** np.arange(2 * span)[::-1].astype(np.float32))
    seen, classes = with_memory(chances.float(), state, "recent_probabilities", 2 * span - 1), int(chances.shape[2])
    sums = (
        F.conv1d(seen.transpose(1, 2), weights.float().repeat(classes, 1, 1), groups=classes).transpose(1, 2).double()
    )
    return sums / sums.sum(dim=2, keepdim=True), {"recent_probabilities": seen[:, chances.shape[1] :]}


def with_smoothing(classes: Classes, threshold: Threshold, held: HeldOutScores) -> Classes:
    """With the span, and the threshold for it, that make the fewest mistakes on held-out steps.

    A mistake is a wrong step, or a change of class more or fewer than there are. So brief events get no mean.
    """
    runs, labels = classes.finish(*held.scores()).tensor_split(held.run_starts), held.y[:, 0]
    candidates, mistakes, true_changes = [], [], np.count_nonzero(np.diff(labels))
    for span in _SPANS.tolist():
        chances = torch.cat([smoothed(run[None], {}, span)[0][0] if span > 1 else run for run in runs]).numpy()
        candidates.append(replace(classes, span=span).with_threshold(threshold, chances, held.y))
        codes = candidates[-1].codes(chances)
        wrong = held.weights @ (codes != labels) / held.weights.mean()
        mistakes.append(wrong + abs(np.count_nonzero(np.diff(codes)) - true_changes))
    return candidates[np.argmin(mistakes)]
