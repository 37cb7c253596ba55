"""Pooling along time, on `(batch, time, channels)`. Padding never enters a maximum or a mean."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recurra.errors import require_counts
from recurra.nn._padding import Lengths, checked, fill_padding


class _WindowPool(nn.Module):
    """A row's last window may be cut short by its end, so that no step is dropped and a row shorter
    than the window still has an output. This is `torch.nn`'s `ceil_mode=True`."""

    def __init__(self, kernel_size: int, stride: int | None = None) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        require_counts(kernel_size=self.kernel_size, stride=self.stride)

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}"

    def _windows(self, x: Tensor, lengths: Tensor | None, fill: float) -> tuple[Tensor, Tensor | None]:
        """`(batch, windows, channels, kernel_size)`, and each row's number of windows."""
        size, stride, steps = self.kernel_size, self.stride, x.shape[1]
        latest = steps - 1 - max(size - stride, 0)  # the last step at which a window other than the first may start
        count = latest * (latest > 0) // stride + 1  # with no branch on `steps`, which an export would fix
        x = F.pad(fill_padding(x, lengths, fill), (0, 0, 0, (count - 1) * stride + size - steps), value=fill)
        if lengths is not None:
            lengths = torch.minimum((lengths - size + stride - 1).clamp(min=0), lengths - 1) // stride + 1
        return x.unfold(1, size, stride), lengths


class MaxPool1d(_WindowPool):
    """The maximum of each window. `stride` is `kernel_size` if omitted."""

    def forward(self, x: Tensor, lengths: Lengths = None) -> tuple[Tensor, Tensor | None]:
        """Return the output, zero past each row's end, and its lengths (None if none were given)."""
        windows, lengths = self._windows(x, checked(x, lengths), -math.inf)
        return fill_padding(windows.amax(dim=3), lengths), lengths


class AvgPool1d(_WindowPool):
    """The mean of each window's real steps. `stride` is `kernel_size` if omitted."""

    def forward(self, x: Tensor, lengths: Lengths = None) -> tuple[Tensor, Tensor | None]:
        """Return the output, zero past each row's end, and its lengths (None if none were given)."""
        lengths = checked(x, lengths)
        real, _ = self._windows(torch.ones_like(x[..., :1]), lengths, 0.0)
        windows, lengths = self._windows(x, lengths, 0.0)
        return fill_padding(windows.sum(dim=3) / real.sum(dim=3).clamp(min=1), lengths), lengths


class GlobalPool(nn.Module):
    """Summarises each row as one vector: the "mean", the "max" or the "last" of its real steps."""

    def __init__(self, mode: str = "mean") -> None:
        super().__init__()
        if mode not in ("mean", "max", "last"):
            raise ValueError(f"mode must be 'mean', 'max' or 'last', got {mode!r}.")
        self.mode = mode

    def extra_repr(self) -> str:
        return repr(self.mode)

    def forward(self, x: Tensor, lengths: Lengths = None) -> Tensor:
        """Return `(batch, channels)`. An empty row gives zeros."""
        lengths = checked(x, lengths)
        if lengths is None:
            return x.mean(dim=1) if self.mode == "mean" else x.amax(dim=1) if self.mode == "max" else x[:, -1]
        count = lengths.clamp(min=1)[:, None]
        if self.mode == "mean":
            return fill_padding(x, lengths).sum(dim=1) / count
        if self.mode == "max":
            pooled = fill_padding(x, lengths, -math.inf).amax(dim=1)
        else:
            pooled = x.take_along_dim(count[..., None] - 1, dim=1)[:, 0]
        return pooled.where(lengths[:, None] > 0, 0)
