"""The distances from shapelets to their best matches, on the C++ kernel."""

import numpy as np
import torch
from torch import Tensor

from recurra.kernels import _backend
from recurra.kernels._autograd import eager_variant

TAPS = 11  # as in csrc/job.h, and in the random dilated shapelet transform (Guillaume et al., 2022)
_TASK_STEPS = 256  # a smaller share takes less time than waking a thread


def nearest_matches(
    x: Tensor,
    dilations: list[int],
    strides: list[int],
    channels: np.ndarray,
    flatness: np.ndarray,
    weights: Tensor,
    before: Tensor | None,
    lengths: Tensor | None,
) -> Tensor | None:
    """The float64 `(batch, features)` squared distances of `Shapelets`, or None if PyTorch must work them out.

    Args:
        x: `(batch, memory + time, inputs)`, where the memory is `TAPS` times the last dilation.
        before, lengths: `(batch,)`: the steps of each sequence before these `time`, and those of them that are real.
    """
    variant = eager_variant(x, weights)
    if variant is None:
        return None
    scales, parts, _, shapelets = weights.shape
    distances = torch.empty(len(x), scales * parts * shapelets, dtype=torch.float64)
    steps = len(x) * (x.shape[1] - TAPS * dilations[-1])
    threads = max(1, min(torch.get_num_threads(), steps // _TASK_STEPS))
    starts, ends = (None if each is None else each.numpy() for each in (before, lengths))
    given = x.contiguous().numpy(), dilations, strides, channels, flatness, weights.numpy()
    _backend._core.match_shapelets(variant, threads, *given, starts, ends, distances.numpy())
    return distances
