"""Convolutions along time, on `(batch, time, channels)`."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recurra.errors import require_counts
from recurra.kernels._spec import ShapeError, require_shape
from recurra.nn._options import require_like
from recurra.nn._padding import Lengths, checked, fill_padding


class _Filter(nn.Module):
    """Weights with the names, shapes and starting range of `torch.nn.Conv1d`'s."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, dilation: int, bias: bool) -> None:
        super().__init__()
        require_counts(in_channels=in_channels, out_channels=out_channels, kernel_size=kernel_size, dilation=dilation)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.dilation = kernel_size, dilation
        self.memory = (kernel_size - 1) * dilation
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels, kernel_size))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = (self.in_channels * self.kernel_size) ** -0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, dilation={self.dilation}"

    def _filter(self, x: Tensor, stride: int = 1) -> Tensor:
        """Every position where the whole kernel fits, as one matrix product with channels last."""
        weight, (batch, steps, channels) = self.weight, x.shape
        require_like("input", x, weight)
        span = steps - self.memory
        if type(span) is int and span == 1:  # a stream's step: reordering its input costs less than reordering weights
            window = x.mT if self.dilation == 1 else x[:, :: self.dilation].mT
            return F.linear(window.reshape(batch, 1, channels * self.kernel_size), weight.flatten(1), self.bias)
        taps = [x[:, at : at + span : stride] for at in range(0, self.memory + 1, self.dilation)]
        return F.linear(torch.cat(taps, dim=2), weight.mT.flatten(1), self.bias)


class CausalConv1d(_Filter):
    """A dilated convolution whose output at a step depends on no later step."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 2, *, dilation: int = 1, bias: bool = True
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, dilation, bias)

    def forward(self, x: Tensor, state: Tensor | None = None, lengths: Lengths = None) -> tuple[Tensor, Tensor]:
        """Filter `x`, carrying on from `state`.

        Args:
            x: `(batch, time, in_channels)`.
            state: `(batch, memory, in_channels)`, the inputs before `x`; zeros if omitted.
            lengths: `(batch,)`. The output past a row's length is zero.

        Returns:
            The `(batch, time, out_channels)` output, and the state at each row's own end.
        """
        lengths = checked(x, lengths, self.in_channels)
        batch, steps, channels = x.shape
        if state is None:
            state = x.new_zeros(batch, self.memory, channels)
        require_shape("state", state, (batch, self.memory, channels))
        seen = torch.cat([state, fill_padding(x, lengths)], dim=1)
        if lengths is None:
            return self._filter(seen), seen[:, steps:]
        last = lengths[:, None] + torch.arange(self.memory, device=x.device)
        return fill_padding(self._filter(seen), lengths), seen.take_along_dim(last[..., None], dim=1)


class Conv1d(_Filter):
    """A convolution that may stride and may look both ways.

    Args:
        padding: "valid" keeps only positions where the whole kernel fits. "same" pads with zeros on
            both sides, the odd one on the right, and gives `ceil(time / stride)` steps; output `i`
            is centred on input `i * stride`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: str = "valid",
        dilation: int = 1,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, dilation, bias)
        require_counts(stride=stride)
        if padding not in ("valid", "same"):
            raise ValueError(f"padding must be 'valid' or 'same', got {padding!r}.")
        self.stride, self.padding = stride, padding

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, stride={self.stride}, padding={self.padding!r}"

    def forward(self, x: Tensor, lengths: Lengths = None) -> tuple[Tensor, Tensor | None]:
        """Return the output, zero past each row's end, and its lengths (None if none were given)."""
        lengths = checked(x, lengths, self.in_channels)
        x = fill_padding(x, lengths)
        if self.padding == "same":
            x = F.pad(x, (0, 0, self.memory // 2, self.memory - self.memory // 2))
        elif x.shape[1] <= self.memory:
            raise ShapeError(
                f"Expected at least {self.memory + 1} steps, the kernel's span, got shape {tuple(x.shape)}."
            )
        if lengths is not None:
            lost = self.memory if self.padding == "valid" else 0
            lengths = ((lengths - lost + self.stride - 1) // self.stride).clamp(min=0)
        return fill_padding(self._filter(x, self.stride), lengths), lengths
