"""Small random changes to a training batch, which should leave its labels as they are.

A batch is `(batch, time, inputs)`, and its inputs start with each channel's values and then its changes.
"""

import numpy as np
import torch
from torch import Tensor

_PACE = 0.15  # the standard deviation of the log of the pace: about how much one person's movements vary
_SIZE = 0.08  # likewise of a channel's size
_STRETCHES = 5  # few enough that each has a level of its own
_STEADY = 0.25  # of a channel's standard deviation; levels that move less cannot tell stretches apart


def warped(x: Tensor, lengths: np.ndarray, paces: np.ndarray, sizes: np.ndarray) -> Tensor:
    """Each row at a pace that wanders a little, and at a slightly different size.

    Args:
        paces: `(batch, knots)` standard normal noise, for the pace at evenly spaced points of each row.
        sizes: `(batch, channels)` standard normal noise.
    """
    rows, last, knots = np.arange(len(x))[:, None], lengths[:, None] - 1, paces.shape[1]
    along = (np.arange(x.shape[1]) / np.maximum(last, 1)).clip(max=1) * (knots - 1)
    pace = np.interp(along + knots * rows, np.arange(paces.size), np.exp(_PACE * paces).ravel())
    elapsed = pace.cumsum(axis=1) - pace[:, :1]
    at = (elapsed * last / np.maximum(elapsed[rows, last], 1e-9)).clip(max=last)
    low, values = at.astype(int), x.numpy()
    before, after = values[rows, low], values[rows, np.minimum(low + 1, last)]
    moved = before + (at - low).astype(np.float32)[..., None] * (after - before)
    moved[..., : 2 * sizes.shape[1]] *= np.tile(np.exp(_SIZE * sizes), 2)[:, None].astype(np.float32)
    return torch.from_numpy(moved)


def level_drift(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Twice how far each channel of `(steps, channels)` moves between stretches, beyond what the labels explain."""
    rows = slice(None, None, 1 + len(x) // 100_000)
    labels = np.c_[labels[rows], np.ones(len(x[rows]))]
    rest = x[rows] - labels @ np.linalg.lstsq(labels, x[rows])[0]
    moves = np.std([stretch.mean(axis=0) for stretch in np.array_split(rest, _STRETCHES)], axis=0)
    return 2 * moves * (moves > _STEADY * x.std(axis=0)).any()


def drifted(x: Tensor, noise: np.ndarray) -> Tensor:
    """Each row with each channel at another gain and level, and on a slope.

    Args:
        noise: `(batch, 3, channels)`, of the size by which levels move. A gain moves a third as far.
    """
    gain, level, slope = torch.from_numpy(noise).float()[:, :, None].unbind(1)
    channels = noise.shape[2]
    x[..., : 2 * channels] *= (gain / 3).exp().repeat(1, 1, 2)
    x[..., :channels] += level + torch.linspace(-0.5, 0.5, x.shape[1])[:, None] * slope
    return x
