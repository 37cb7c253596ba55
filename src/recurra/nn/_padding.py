"""What the layers share for batches of unequal lengths."""

from collections.abc import Sequence

import torch
from torch import Tensor

from recurra.kernels._spec import ShapeError, as_lengths

Lengths = Tensor | Sequence[int] | None


def real_steps(lengths: Tensor, x: Tensor) -> Tensor:
    """True where the batch-first `x` is not padding, shaped to broadcast against it."""
    real = torch.arange(x.shape[1], device=x.device) < lengths.to(x.device)[:, None]
    return real.reshape(*real.shape, *[1] * (x.dim() - 2))


def fill_padding(x: Tensor, lengths: Tensor | None, value: float = 0.0) -> Tensor:
    """Replace the padding. This selects, since multiplying by zero would keep a NaN."""
    return x if lengths is None else x.where(real_steps(lengths, x), value)


def checked(x: Tensor, lengths: Lengths, channels: int | None = None) -> Tensor | None:
    """Check a `(batch, time, channels)` input, and return its lengths as a tensor beside it."""
    if x.dim() != 3 or not x.shape[1] or (channels is not None and x.shape[2] != channels):
        raise ShapeError(
            f"Expected input of shape (batch, time, {channels or 'channels'}) with at least one step, got "
            f"{tuple(x.shape)}."
        )
    return None if lengths is None else as_lengths(lengths, x.shape[0], x.shape[1]).to(x.device)
