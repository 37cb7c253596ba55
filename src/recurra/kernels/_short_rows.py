"""Operations along the last axis of many short rows. They run on the C++ kernel where no gradient is needed."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.kernels import _backend
from recurra.kernels._autograd import eager_variant


def _variant(x: Tensor, other: Tensor) -> int | None:
    return None if x.requires_grad or other.requires_grad else eager_variant(x, other)


def normalized(x: Tensor) -> Tensor:
    """Layer norm without weights."""
    if (variant := _variant(x, x)) is None:
        return F.layer_norm(x, [int(x.shape[-1])])
    return torch.from_numpy(_backend._core.normalized(variant, x.numpy()))


def softmax(scores: Tensor) -> Tensor:
    """Weights that add up to 1."""
    if (variant := _variant(scores, scores)) is None:
        return scores.softmax(dim=-1)
    return torch.from_numpy(_backend._core.softmax(variant, scores.numpy()))


def softmax_mean(values: Tensor, scores: Tensor) -> Tensor:
    """The mean of the values under the `softmax` of scores of the same shape. The last axis is kept."""
    if (variant := _variant(scores, values)) is None:
        return (values * scores.softmax(dim=-1)).sum(dim=-1, keepdim=True)
    return torch.from_numpy(_backend._core.softmax_mean(variant, scores.numpy(), values.numpy()))


def combination(weights: Tensor, vectors: Tensor) -> Tensor:
    """The sum of `(..., count, length)` vectors, each times one of the `(..., count)` weights."""
    if (variant := _variant(weights, vectors)) is None:
        return (weights[..., None] * vectors).sum(dim=vectors.dim() - 2)
    return torch.from_numpy(_backend._core.combination(variant, weights.numpy(), vectors.numpy()))


def median(x: Tensor) -> Tensor:
    """That of values without NaN. The last axis is kept."""
    return _at_ranks(x, [int(x.shape[-1]) - 1])


def order_statistics(x: Tensor, probabilities: Sequence[float]) -> Tensor:
    """The quantiles of values without NaN, each of which is one of those values."""
    size = int(x.shape[-1])
    return _at_ranks(x, [2 * int(probability * size) for probability in probabilities])


def _at_ranks(x: Tensor, halves: list[int]) -> Tensor:
    """The sorted values at ranks that are counted in halves. An odd one gives the mean of two neighbours."""
    if (variant := _variant(x, x)) is not None:
        return torch.from_numpy(_backend._core.at_ranks(variant, x.numpy(), halves))
    ordered = x.sort(dim=-1).values
    below = ordered.index_select(x.dim() - 1, torch.tensor([half // 2 for half in halves]))
    above = ordered.index_select(x.dim() - 1, torch.tensor([(half + 1) // 2 for half in halves]))
    return (below + above) / 2
