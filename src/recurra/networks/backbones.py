"""The modules that network specifications build: from `(batch, time, inputs)` to features."""

import copy
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import Module, ModuleList
from torch.nn import functional as F

from recurra import nn
from recurra.errors import InputError

if TYPE_CHECKING:
    from recurra.networks.specifications import Conv, Recurrent, WaveNet


class SequenceDropout(Module):
    """Dropout with one mask per sequence, which costs next to nothing. Time is the second last axis."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.share):
            return x
        return x * x.new_empty(*x.shape[:-2], 1, x.shape[-1]).bernoulli_(1 - self.share).div_(1 - self.share)


class Backbone(Module):
    """Called as `backbone(x, state, lengths)`, it returns its output and the state for the next call.

    Attributes:
        inputs, outputs: Channels in and out.
        causal: Whether an output depends on no later step.
        resumable: Whether calls on the parts of a sequence, each with the last one's state, equal one call.
            With a stride, the parts must be whole strides.
        stepwise: False if it sums a sequence up in one output.
        stride: Steps per output. The first output is at the first step.
        from_end: Set it to have the last output at the last step instead, in one call.
        dropout: The share that the estimator's own layers around this one should drop.
    """

    inputs: int
    outputs: int
    causal = True
    resumable = True
    stepwise = True
    stride = 1
    from_end = False
    dropout = 0.0


class Identity(Backbone):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.inputs = self.outputs = width

    def forward(self, x: Tensor, state: Any = None, lengths: Tensor | None = None) -> tuple[Tensor, Any]:
        return x, None


class Stepwise(Backbone):
    """The estimator's input layer is the first of `sizes`."""

    def __init__(self, sizes: list[int], dropout: float) -> None:
        super().__init__()
        self.inputs, self.outputs, self.dropout = sizes[0], sizes[-1], dropout
        self.layers = ModuleList(torch.nn.Linear(a, b) for a, b in pairwise(sizes))
        self.drop = SequenceDropout(dropout)

    def forward(self, x: Tensor, state: Any = None, lengths: Tensor | None = None) -> tuple[Tensor, Any]:
        for layer in self.layers:
            x = layer(self.drop(x.relu()))
        return x.relu(), None


class Convolutions(Backbone):
    def __init__(self, spec: "WaveNet", inputs: int, channels: int, dropout: float) -> None:
        super().__init__()
        self.inputs, self.outputs, self.dropout = inputs, channels, dropout
        self.stack = nn.WaveNet(inputs, channels, spec.dilations, spec.kernel_size, gated=spec.gated)

    def forward(self, x: Tensor, state: Any = None, lengths: Tensor | None = None) -> tuple[Tensor, Any]:
        return self.stack(x, state, lengths)


class Front(Module):
    """Causal convolutions side by side, a ReLU, and the maximum of each `pool` strides.

    An output reads nothing after its own step, so up to `step - 1` last steps wait for the next one.
    """

    def __init__(self, spec: "Conv", inputs: int) -> None:
        super().__init__()
        self.stride, self.step, self.memory = spec.stride, spec.stride * spec.pool, spec.stride * (spec.pool - 1)
        self.outputs = spec.channels * len(spec.dilations)
        self.convolutions = ModuleList(
            nn.CausalConv1d(inputs, spec.channels, spec.kernel_size, dilation=dilation) for dilation in spec.dilations
        )

    def forward(self, x: Tensor, state: Any, first: int) -> tuple[Tensor, list[Tensor]]:
        """The outputs at step `first` and every `step` after it."""
        *pasts, recent = state or [None] * (len(self.convolutions) + 1)
        parts, pasts = zip(*(layer(x, past) for layer, past in zip(self.convolutions, pasts, strict=True)), strict=True)
        y = torch.cat(parts, dim=2)
        y = F.pad(y, (0, 0, self.memory, 0)) if recent is None else torch.cat([recent, y], dim=1)
        if self.memory:
            pooled = F.max_pool2d(
                y[:, None, first:], (self.memory // self.stride + 1, 1), (self.step, 1), 0, (self.stride, 1)
            )
        return (pooled[:, 0] if self.memory else y[:, first :: self.step]).relu(), [*pasts, y[:, x.shape[1] :]]


class RecurrentStack(Backbone):
    def __init__(self, spec: "Recurrent", inputs: int, sizes: list[int], dropout: float) -> None:
        super().__init__()
        self.inputs, self.dropout, self.cell = inputs, dropout, spec.cell
        self.causal = self.resumable = not spec.bidirectional
        self.conv, width = None, inputs
        if spec.conv is not None:
            self.conv = Front(spec.conv, inputs)
            width, self.stride = self.conv.outputs, self.conv.step
        options: dict[str, Any] = {"forget_bias": 1.0} if spec.cell == "lstm" else {}
        for name in ("bidirectional", "layer_norm", "recurrent_dropout", "activation"):
            options[name] = getattr(spec, name)
        self.layers, self.drop = ModuleList(), SequenceDropout(dropout)
        for size in sizes:
            self.layers.append(getattr(nn, spec.cell.upper())(width, size, batch_first=True, **options))
            width = size * (1 + spec.bidirectional)
        self.outputs = width

    def forward(self, x: Tensor, state: Any = None, lengths: Tensor | None = None) -> tuple[Tensor, Any]:
        *states, front = state or [None] * (len(self.layers) + 1)
        if self.conv is not None:
            x, front = self.conv(x, front, (x.shape[1] - 1) % self.stride if self.from_end else 0)
            lengths = None if lengths is None else -(-lengths // self.stride)
        for i, layer in enumerate(self.layers):
            x, states[i] = layer(self.drop(x) if i else x, states[i], lengths)
        return x, [*states, front]

    @torch.no_grad()
    def remember(self, steps: int) -> None:
        """Start half the units with memories of up to this many steps (Tallec and Ollivier, 2018)."""
        layer: Any
        for layer in self.layers if self.cell != "rnn" else ():
            for name, bias in layer.named_parameters():
                if name.startswith("bias_ln" if layer.options.layer_norm else "bias_ih"):
                    first, keep = bias.view(-1, layer.hidden_size)[:2, ::2]
                    keep.uniform_(1, max(2, steps / self.stride)).log_()
                    if self.cell == "lstm":
                        first.copy_(-keep)


class Custom(Backbone):
    """A user's module, from `(batch, time, inputs)` to `(batch, time, features)` or `(batch, features)`.

    It may return more, as recurrent layers do; the first is used. It is tried on random input to
    learn its output's shape and whether it is causal.
    """

    resumable = False

    def __init__(self, network: Module | Callable[[int], Module], width: int) -> None:
        super().__init__()
        self.module = copy.deepcopy(network) if isinstance(network, Module) else network(width)
        sizes = (
            getattr(m, name, 0)
            for m in self.module.modules()
            for name in ("input_size", "in_features", "in_channels", "embed_dim")
        )
        self.inputs = next(filter(None, sizes), width) if isinstance(network, Module) else width

    def probe(self, steps: int) -> None:
        """Set `outputs`, `stepwise` and `causal`, for windows of this many steps."""
        x = torch.randn(3, steps, self.inputs)
        later = torch.cat([x[:, : steps // 2], torch.randn_like(x[:, steps // 2 :])], dim=1)
        wanted = (
            f"The network must take (batch, time, {self.inputs}) "
            "and return (batch, time, features) or (batch, features)"
        )
        try:
            with torch.no_grad():
                y, other, fewer = (self.eval()(given)[0] for given in (x, later, x[-1:]))
        except (RuntimeError, TypeError) as error:
            raise InputError(f"{wanted}, but on {tuple(x.shape)} it failed: {error}") from error
        if y.dim() != 3 or len(y) != 3 or y.shape[1] not in (1, steps):
            raise InputError(f"{wanted}, but on {tuple(x.shape)} it returned {tuple(y.shape)}.")
        if not torch.allclose(y[-1:], fewer, atol=1e-4):
            raise InputError(f"{wanted}, but its rows depend on each other. Does it need batch_first=True?")
        self.outputs, self.stepwise = y.shape[2], y.shape[1] == steps
        self.causal = self.stepwise and torch.allclose(y[:, : steps // 2], other[:, : steps // 2], atol=1e-6)

    def forward(self, x: Tensor, state: Any = None, lengths: Tensor | None = None) -> tuple[Tensor, Any]:
        if lengths is not None:  # it may know nothing of padding, so it is shown rows of one length at a time
            groups = {int(n): (lengths == n).nonzero()[:, 0] for n in lengths.unique()}
            parts = [self(x[rows, :n])[0] for n, rows in groups.items()]
            longest = max(part.shape[1] for part in parts)
            y = torch.cat([F.pad(part, (0, 0, 0, longest - part.shape[1])) for part in parts])
            return y[torch.cat(list(groups.values())).argsort()], None
        y = self.module(x)
        y = y[0] if isinstance(y, tuple | list) else y
        return y[:, None] if y.dim() == 2 else y, None
