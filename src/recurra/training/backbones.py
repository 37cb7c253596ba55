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
    from recurra.training.networks import Recurrent, WaveNet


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
    """Called as `backbone(x, state)`, it returns its output and the state for the next call.

    Attributes:
        inputs, outputs: Channels in and out.
        causal: Whether an output depends on no later step.
        resumable: Whether calls on the parts of a sequence, each with the last one's state, equal one call.
        stride: Steps per output. The last output is at the last step.
        dropout: The share that the estimator's own layers around this one should drop.
    """

    inputs: int
    outputs: int
    causal = True
    resumable = True
    stride = 1
    dropout = 0.0


class Identity(Backbone):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.inputs = self.outputs = width

    def forward(self, x: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        return x, None


class Stepwise(Backbone):
    """The estimator's input layer is the first of `sizes`."""

    def __init__(self, sizes: list[int], dropout: float) -> None:
        super().__init__()
        self.inputs, self.outputs, self.dropout = sizes[0], sizes[-1], dropout
        self.layers = ModuleList(torch.nn.Linear(a, b) for a, b in pairwise(sizes))
        self.drop = SequenceDropout(dropout)

    def forward(self, x: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        for layer in self.layers:
            x = layer(self.drop(x.relu()))
        return x.relu(), None


class Convolutions(Backbone):
    def __init__(self, spec: "WaveNet", channels: int, dropout: float) -> None:
        super().__init__()
        self.inputs, self.outputs, self.dropout = channels, channels, dropout
        self.stack = nn.WaveNet(channels, channels, spec.dilations, spec.kernel_size, gated=spec.gated)

    def forward(self, x: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        return self.stack(x, state)


class RecurrentStack(Backbone):
    def __init__(self, spec: "Recurrent", sizes: list[int], dropout: float) -> None:
        super().__init__()
        self.inputs, self.dropout, self.cell = sizes[0], dropout, spec.cell
        self.causal = not spec.bidirectional
        self.resumable = self.causal and spec.conv is None
        self.conv, width = None, sizes[0]
        if spec.conv is not None:
            self.conv = nn.Conv1d(width, spec.conv.channels, spec.conv.kernel_size, spec.conv.stride)
            width, self.stride = spec.conv.channels, spec.conv.stride
        options: dict[str, Any] = {"forget_bias": 1.0} if spec.cell == "lstm" else {}
        for name in ("bidirectional", "layer_norm", "recurrent_dropout", "activation"):
            options[name] = getattr(spec, name)
        self.layers, self.drop = ModuleList(), SequenceDropout(dropout)
        for size in sizes:
            self.layers.append(getattr(nn, spec.cell.upper())(width, size, batch_first=True, **options))
            width = size * (1 + spec.bidirectional)
        self.outputs = width

    def forward(self, x: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        if self.conv is not None:  # padded on the left, so that the last output ends at the last step
            x = self.conv(F.pad(x, (0, 0, self.conv.memory - (x.shape[1] - 1) % self.stride, 0)))[0].relu()
        states = []
        for i, layer in enumerate(self.layers):
            x, last = layer(self.drop(x) if i else x, None if state is None else state[i])
            states.append(last)
        return x, states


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
        """Set `outputs` and `causal`, for windows of this many steps."""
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
        self.outputs = y.shape[2]
        self.causal = y.shape[1] == steps and torch.allclose(y[:, : steps // 2], other[:, : steps // 2], atol=1e-6)

    def forward(self, x: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        y = self.module(x)
        y = y[0] if isinstance(y, tuple | list) else y
        return y[:, None] if y.dim() == 2 else y, None
