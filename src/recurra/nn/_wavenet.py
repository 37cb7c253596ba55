"""Stacks of dilated causal convolutions."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from recurra.kernels._spec import ShapeError
from recurra.nn._conv import CausalConv1d
from recurra.nn._padding import Lengths, checked, fill_padding


class WaveNetStack(nn.Module):
    """Dilated causal convolutions on `(batch, time, channels)`, after van den Oord et al. (2016).

    The plain form is `x = relu(conv(x))` for each dilation. The gated form embeds the input, then::

        z = tanh(conv_f(x)) sigmoid(conv_g(x))
        x = x + residual(z)
        y = y + skip(z)

    for each dilation, and returns `relu(y)`. Neither has an output layer: add your own.

    Args:
        channels: Width of every layer.
        skip_channels: Width of the gated form's output; `channels` if omitted.

    Attributes:
        receptive_field: How many steps, the current one included, an output depends on.
    """

    def __init__(
        self,
        in_channels: int,
        channels: int,
        dilations: Sequence[int] = (1, 2, 4, 8),
        kernel_size: int = 2,
        *,
        gated: bool = False,
        skip_channels: int | None = None,
    ) -> None:
        super().__init__()
        if len(dilations) == 0:
            raise ValueError("dilations must list at least one layer.")
        if skip_channels is not None and not gated:
            raise ValueError("skip_channels needs gated=True: the plain form has no skip path.")
        self.in_channels, self.out_channels, self.gated = in_channels, skip_channels or channels, gated
        self.receptive_field = 1 + (kernel_size - 1) * sum(dilations)
        self.convolutions = nn.ModuleList(
            CausalConv1d(
                channels if i or gated else in_channels, channels * (1 + gated), kernel_size, dilation=dilation
            )
            for i, dilation in enumerate(dilations)
        )
        if gated:
            self.embedding = nn.Linear(in_channels, channels)
            self.residuals = nn.ModuleList(nn.Linear(channels, channels) for _ in dilations[1:])
            self.skips = nn.ModuleList(nn.Linear(channels, self.out_channels) for _ in dilations)
        else:
            for convolution in self.convolutions.modules():
                if isinstance(convolution, CausalConv1d):  # or a deep stack's signal fades at the start
                    nn.init.kaiming_uniform_(convolution.weight, nonlinearity="relu")

    def forward(
        self, x: Tensor, state: Sequence[Tensor] | None = None, lengths: Lengths = None
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Return the output, zero past each row's length, and each layer's state for the next call."""
        given, lengths = lengths, checked(x, lengths, self.in_channels)  # checking those on a GPU would wait for it
        if state is not None and len(state) != len(self.convolutions):
            raise ShapeError(f"Expected a state of {len(self.convolutions)} tensors, one per layer, got {len(state)}.")
        if self.gated:
            x = self.embedding(fill_padding(x, lengths))
        states, skipped = [], x.new_zeros(())
        for i, convolution in enumerate(self.convolutions):
            y, last = convolution(x, None if state is None else state[i], given)
            states.append(last)
            if self.gated:
                signal, gate = y.chunk(2, dim=2)
                z = torch.tanh(signal) * torch.sigmoid(gate)
                skipped = skipped + self.skips[i](z)
                if i < len(self.residuals):
                    x = x + self.residuals[i](z)
            else:
                x = torch.relu(y)
        return fill_padding(torch.relu(skipped), lengths) if self.gated else x, tuple(states)


WaveNet = WaveNetStack  # its public name, which mirrors that of the specification `recurra.WaveNet`
