"""The modules that network specifications build: from `(batch, time, inputs)` to features."""

import copy
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import Module, ModuleList
from torch.nn import functional as F

from recurra import nn
from recurra.errors import InputError
from recurra.kernels._pooling import pooled_convolutions

State = dict[str, Tensor]  # by name, each with the batch as its first axis
RecurrentLayer = nn.LSTM | nn.GRU | nn.RNN


class SequenceDropout(Module):
    """Dropout with one mask per sequence, which costs next to nothing. Time is the second last axis."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def forward(self, x: Tensor) -> Tensor:
        return x if (mask := self.mask(x, x.shape[-1])) is None else x * mask

    def mask(self, x: Tensor, width: int) -> Tensor | None:
        """A new one for sequences like those of `x`, but of this width. None if nothing is dropped."""
        if not (self.training and self.share):
            return None
        return x.new_empty(*x.shape[:-2], 1, width).bernoulli_(1 - self.share).div_(1 - self.share)


class Backbone(Module):
    """Called as `backbone(x, state, lengths)`, it returns its output and its layers' state for the next call.

    `advance` and `each_step` run the same layers from a state by name, which a stream or an ONNX graph can carry.

    Attributes:
        inputs, outputs: Channels in and out.
        causal: Whether an output depends on no later step.
        resumable: Whether calls on the parts of a sequence, each with the last one's state, equal one call.
            With a stride, a plain call needs parts of whole strides.
        keeps_time: False if it sums a sequence up in one output.
        stride: Steps per output. The first output is at the first step.
        from_end: Set it to have the last output of a plain call at the last step instead.
        dropout: The share that the estimator's own layers around this one should drop.
    """

    inputs: int
    outputs: int
    causal = True
    resumable = True
    keeps_time = True
    stride = 1
    from_end = False
    dropout = 0.0

    def advance(
        self, x: Tensor, state: State, count: Tensor | None, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None, State]:
        """Read a chunk of any length.

        Args:
            state: From the call before. An empty one, or one of zeros, starts a sequence.
            count: `(batch,)`, how many steps each row has read before. None stands for zeros.
            lengths: `(batch,)`, how many steps of `x` are not padding. None stands for all.

        Returns:
            The outputs, how many of them each row has (None if all), and the new state.
        """
        return self(x, None, lengths)[0], lengths, {}

    def each_step(
        self, x: Tensor, state: State, count: Tensor | None, lengths: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """`advance` with an output at every step. With a stride, each output is held until the next."""
        y, _, state = self.advance(x, state, count, lengths)
        return y, state

    def summary(self, y: Tensor, ends: Tensor | None, state: State) -> Tensor:
        """The `(batch, outputs)` output once a row has been read to its end, from what `advance` returned."""
        return at_ends(y, ends)


def at_ends(x: Tensor, lengths: Tensor | None) -> Tensor:
    """The last step of each row of `(batch, time, channels)`."""
    return x[:, -1] if lengths is None else _steps_at(x, (lengths[:, None] - 1).clamp(min=0))[:, 0]


def _steps_at(x: Tensor, positions: Tensor) -> Tensor:
    return x.gather(1, positions.to(x.device)[..., None].expand(-1, -1, x.shape[2]))


class Identity(Backbone):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.inputs = self.outputs = width

    def forward(self, x: Tensor, state: None = None, lengths: Tensor | None = None) -> tuple[Tensor, None]:
        return x, None


class DenseStack(Backbone):
    """Fully connected layers on each step alone. The estimator's input layer is the first of `sizes`."""

    def __init__(self, sizes: list[int], dropout: float) -> None:
        super().__init__()
        self.inputs, self.outputs, self.dropout = sizes[0], sizes[-1], dropout
        self.layers = ModuleList(torch.nn.Linear(a, b) for a, b in pairwise(sizes))
        self.drop = SequenceDropout(dropout)

    def forward(self, x: Tensor, state: None = None, lengths: Tensor | None = None) -> tuple[Tensor, None]:
        for layer in self.layers:
            x = layer(self.drop(x.relu()))
        return x.relu(), None


class Convolutions(Backbone):
    def __init__(self, stack: nn.WaveNet, dropout: float) -> None:
        super().__init__()
        self.stack, self.inputs, self.outputs, self.dropout = stack, stack.in_channels, stack.out_channels, dropout
        self.keys = [f"conv{i}" for i in range(len(stack.convolutions))]

    def forward(
        self, x: Tensor, state: Sequence[Tensor] | None = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        return self.stack(x, state, lengths)

    def advance(
        self, x: Tensor, state: State, count: Tensor | None, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None, State]:
        # The layers are causal, so padding reaches no real step, and they need not spend time on masking it.
        y, after = self.stack(x, [state[key] for key in self.keys] if state else None)
        return y, lengths, dict(zip(self.keys, after, strict=True))


class PooledConvolutions(Module):
    """Causal convolutions side by side, the maximum of each `pool` strides, and a ReLU.

    An output reads nothing after its own step, so up to `period - 1` last steps wait for the next output.
    """

    def __init__(self, convolutions: Sequence[nn.CausalConv1d], stride: int, pool: int) -> None:
        super().__init__()
        self.convolutions, self.outputs = ModuleList(convolutions), sum(each.out_channels for each in convolutions)
        self.stride, self.pool, self.period, self.memory = stride, pool, stride * pool, stride * (pool - 1)
        self.keys = [*(f"conv{i}" for i in range(len(convolutions))), "pool"]

    def forward(self, x: Tensor, state: Sequence[Tensor] | None, first: int | Tensor) -> tuple[Tensor, list[Tensor]]:
        """The outputs at step `first`, which may differ by row, and at every `period` after it."""
        if not state and self.stride == 1 and isinstance(first, int) and (fused := self._fused(x, first)):
            return fused
        given: Sequence[Tensor | None] = state if state else [None] * len(self.keys)
        *pasts, recent = given
        parts, after = zip(*(layer(x, past) for layer, past in zip(self.convolutions, pasts, strict=True)), strict=True)
        y = torch.cat(parts, dim=2)
        if self.memory:
            y = F.pad(y, (0, 0, self.memory, 0)) if recent is None else torch.cat([recent, y], dim=1)
        recent = y[:, x.shape[1] :]
        if isinstance(first, Tensor):
            steps = torch.arange(x.shape[1] + self.memory, device=first.device)
            y = _steps_at(y, torch.minimum(first[:, None] + steps, steps[-1]))
        elif first:
            y = y[:, first:]
        if self.memory:  # PyTorch's pooling is vectorised only when it sees channels that lie last in memory
            y = F.max_pool2d(y[:, None].permute(0, 3, 1, 2), (1, self.pool), (1, self.period), 0, (1, self.stride))
        return (y.permute(0, 2, 3, 1).flatten(1, 2) if self.memory else y[:, :: self.period]).relu(), [*after, recent]

    def _fused(self, x: Tensor, first: int) -> tuple[Tensor, list[Tensor]] | None:
        """The same on the kernel. The state, which has no gradient, comes from the steps that it depends on."""
        layers: list[Any] = list(self.convolutions)
        if any(each._forward_hooks for each in layers):  # they are being watched, as `activations` does
            return None
        weights, biases, dilations = zip(*((each.weight, each.bias, each.dilation) for each in layers), strict=True)
        if (y := pooled_convolutions(x, weights, biases, dilations, self.pool, first)) is None:
            return None
        reach = max(each.memory for each in layers) + self.memory
        end = F.pad(x[:, max(0, x.shape[1] - reach) :], (0, 0, max(0, reach - x.shape[1]), 0))
        pasts = [end[:, reach - each.memory :] for each in layers]
        if not self.memory:
            return y, [*pasts, y[:, :0]]
        with torch.no_grad():  # these have been through the ReLU, which changes no later output
            recent = cast(Tensor, pooled_convolutions(end, weights, biases, dilations, 1, 0))[:, -self.memory :]
            recent[:, : max(0, self.memory - x.shape[1])] = 0
        return y, [*pasts, recent]


class RecurrentStack(Backbone):
    """Recurrent layers of one kind of `cell`, with an optional `conv` in front."""

    def __init__(
        self, cell: str, inputs: int, conv: PooledConvolutions | None, layers: Sequence[RecurrentLayer], dropout: float
    ) -> None:
        super().__init__()
        self.cell, self.inputs, self.dropout, self.stride = cell, inputs, dropout, conv.period if conv else 1
        self.conv, self.layers, self.drop = conv, ModuleList(layers), SequenceDropout(dropout)
        self.causal = self.resumable = not layers[0].bidirectional
        self.front_keys = conv.keys if conv else []
        self.outputs, self.depth = layers[-1].hidden_size * (2 - self.causal), len(layers)

    def forward(self, x: Tensor, state: Any = None, lengths: Tensor | None = None) -> tuple[Tensor, Any]:
        y, _, state = self._run(x, state, lengths, (int(x.shape[1]) - 1) % self.stride if self.from_end else 0)
        return y, state

    def _run(
        self, x: Tensor, state: Any, lengths: Tensor | None, first: int | Tensor
    ) -> tuple[Tensor, Tensor | None, list[Any]]:
        *states, front = state or [None] * (self.depth + 1)
        if self.conv is not None:
            if isinstance(first, Tensor):
                lengths = (x.shape[1] if lengths is None else lengths) - first
            lengths = None if lengths is None else (lengths + (self.stride - 1)) // self.stride
            x, front = self.conv(x, front, first)
        for i, layer in enumerate(self.layers):
            x, states[i] = layer(self.drop(x) if i else x, states[i], lengths)
        return x, lengths, [*states, front]

    def _first(self, count: Tensor | None) -> int | Tensor:
        """The first step of a chunk that has an output."""
        return 0 if count is None or self.stride == 1 else (self.stride - count % self.stride) % self.stride

    def advance(
        self, x: Tensor, state: State, count: Tensor | None, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None, State]:
        lstm, nested, front_keys = self.cell == "lstm", list[object](), self.front_keys
        if state:
            for i in range(self.depth):
                h = state[f"h{i}"].unsqueeze(0)
                nested.append((h, state[f"c{i}"].unsqueeze(0)) if lstm else h)
            nested.append([state[key] for key in front_keys])
        y, ends, (*states, front) = self._run(x, nested, lengths, self._first(count))
        after = dict(zip(front_keys, front or (), strict=True))
        for i, parts in enumerate(states):
            for name, part in zip("hc", parts if lstm else [parts], strict=False):
                after[f"{name}{i}"] = part[0] if self.causal else torch.cat([part[0], part[1]], dim=1)
        return y, ends, after

    def each_step(
        self, x: Tensor, state: State, count: Tensor | None, lengths: Tensor | None = None
    ) -> tuple[Tensor, State]:
        y, _, after = self.advance(x, state, count, lengths)
        if self.stride == 1:
            return y, after
        held, first = state[f"h{self.depth - 1}"] if state else y[:, 0], self._first(count)
        steps = torch.arange(x.shape[1]).expand(x.shape[0], -1) + self.stride
        positions = (steps - (first[:, None] if isinstance(first, Tensor) else first)) // self.stride
        return _steps_at(torch.cat([held[:, None], y], dim=1), positions), after

    def summary(self, y: Tensor, ends: Tensor | None, state: State) -> Tensor:
        """The last layer's state, in which a backward direction has ended at the first step."""
        return state[f"h{self.depth - 1}"]

    @torch.no_grad()
    def remember(self, steps: int) -> None:
        """Start half the units with memories of up to this many steps (Tallec and Ollivier, 2018)."""
        for layer in self.layers if self.cell != "rnn" else ():
            assert isinstance(layer, RecurrentLayer)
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
        """Set `outputs`, `keeps_time` and `causal`, for windows of this many steps."""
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
        self.outputs, self.keeps_time = y.shape[2], y.shape[1] == steps
        self.causal = self.keeps_time and torch.allclose(y[:, : steps // 2], other[:, : steps // 2], atol=1e-6)

    def forward(self, x: Tensor, state: None = None, lengths: Tensor | None = None) -> tuple[Tensor, None]:
        if lengths is not None:  # it may know nothing of padding, so it is shown rows of one length at a time
            groups = {int(n): (lengths == n).nonzero()[:, 0] for n in lengths.unique()}
            parts = [self(x[rows, :n])[0] for n, rows in groups.items()]
            longest = max(part.shape[1] for part in parts)
            y = torch.cat([F.pad(part, (0, 0, 0, longest - part.shape[1])) for part in parts])
            return y[torch.cat(list(groups.values())).argsort()], None
        y = self.module(x)
        y = y[0] if isinstance(y, tuple | list) else y
        return y[:, None] if y.dim() == 2 else y, None
