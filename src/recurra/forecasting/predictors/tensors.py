"""Operations on tensors that predictors share. Each can be traced for export."""

from collections.abc import Callable
from functools import lru_cache, wraps

import torch
from torch import Tensor


def made_once(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Keeps the constants that a function makes, since making one takes longer than using it. Never write to them."""

    @lru_cache(256)
    def kept(*arguments: object) -> Tensor:
        with torch.inference_mode(False), torch.device("cpu"):
            return make(*arguments)

    @wraps(make)
    def wrapper(*arguments: object) -> Tensor:
        return make(*arguments) if torch.jit.is_tracing() else kept(*arguments)

    return wrapper


@made_once
def constant(values: tuple[float, ...] | range, dtype: torch.dtype = torch.int64) -> Tensor:
    """A tensor of these numbers."""
    return torch.tensor(values, dtype=dtype)


def possibly(mask: Tensor) -> bool:
    """Whether any of `mask` is true or, in an export, could be. It skips work that changes nothing."""
    return torch.jit.is_tracing() or bool(mask.any())


def known(x: Tensor) -> Tensor:
    """`x`, with 0 in place of NaN."""
    return x.masked_fill(x.isnan(), 0)


def counted_on(count: Tensor, steps: int) -> Tensor:
    """A `(batch, 1)` history of how many steps each series has had, continued over some more."""
    return count + torch.arange(steps + 1)


def negatives_so_far(counts: Tensor, y: Tensor) -> Tensor:
    """A `(batch, 1, targets)` history of how many values have been negative, continued over `y`."""
    negative = y < 0
    return torch.cat([counts, counts + negative.long().cumsum(dim=1)], dim=1) if possibly(negative) else counts


def fill_forward(earlier: Tensor, x: Tensor) -> Tensor:
    """`earlier` and then `x` along the axis of time, with the gaps in `x` filled.

    A gap takes the last value that lies a whole number of lags before it. The lag is the length of `earlier`.
    """
    lag, steps = earlier.shape[1], x.shape[1]
    if steps <= lag:
        return torch.cat([earlier, torch.where(x.isnan(), earlier[:, :steps], x)], dim=1)
    cycles = torch.cat([earlier, x, x[:, : -steps % lag]], dim=1).unflatten(1, (-1, lag))
    numbers = torch.arange(cycles.shape[1]).view(-1, *[1] * (cycles.dim() - 2))
    latest = torch.where(cycles.isnan(), 0, numbers).cummax(dim=1).values
    return cycles.gather(1, latest).flatten(1, 2)[:, : lag + steps]
