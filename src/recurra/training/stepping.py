"""The NumPy form of the backbones, for streams and for export. See `arrays` for its rules."""

from typing import Any

import numpy as np
import torch

from recurra import nn
from recurra.networks import backbones
from recurra.training.arrays import State, dense, last, plain, positions, recur, sigmoid, taps, through

_ZERO = np.zeros((), np.float32)


class Affine:
    """A `torch.nn.Linear`, or a `MemberLinear`, whose input and output have a first axis of members."""

    def __init__(self, layer: Any) -> None:
        self.weight, self.bias = plain(layer.weight), plain(layer.bias)
        if isinstance(layer, torch.nn.Linear):
            self.weight = self.weight.T.copy()

    def __call__(self, x: Any) -> Any:
        return dense(x, self.weight, self.bias)


def relu(x: Any) -> Any:
    return np.maximum(x, _ZERO)


class _Convolution:
    def __init__(self, layer: Any, name: str) -> None:
        self.name, self.size, self.dilation, self.memory = name, layer.kernel_size, layer.dilation, layer.memory
        self.weight, self.bias = plain(layer.weight.mT.flatten(1).T), plain(layer.bias)
        self.blank = {name: np.zeros((self.memory, layer.in_channels), np.float32)}

    def __call__(self, x: Any, state: State) -> Any:
        seen = np.concatenate([state[self.name], x], axis=1)
        state[self.name] = last(seen, self.memory, axis=1)
        return dense(np.concatenate(taps(seen, self.size, self.dilation, axis=1), axis=2), self.weight, self.bias)


class Stepping:
    """A backbone. This one passes its input on.

    Attributes:
        blank: One row's state before any step, which is all zeros.
    """

    def __init__(self, backbone: Any) -> None:
        self.blank: State = {}

    def __call__(self, x: Any, state: State, count: Any) -> Any:
        """The output at every step of `(batch, time, inputs)`, after `count` earlier ones. It updates the dict `state`.

        A strided backbone holds its output from one of its own steps to the next.
        """
        return x


class _Stepwise(Stepping):
    def __init__(self, backbone: backbones.DenseStack) -> None:
        self.blank, self.layers = {}, list(map(Affine, backbone.layers))

    def __call__(self, x: Any, state: State, count: Any) -> Any:
        for layer in self.layers:
            x = layer(relu(x))
        return relu(x)


class _Custom(Stepping):
    def __init__(self, backbone: backbones.Custom) -> None:
        self.blank, self.module = {}, _Output(backbone).eval()

    def __call__(self, x: Any, state: State, count: Any) -> Any:
        return through(x, self.module)


class _Output(torch.nn.Module):
    def __init__(self, backbone: backbones.Custom) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.backbone(x)[0]


class _WaveNet(Stepping):
    def __init__(self, backbone: backbones.Convolutions) -> None:
        stack = backbone.stack
        self.layers = [_Convolution(layer, f"conv{i}") for i, layer in enumerate(stack.convolutions)]
        self.blank, self.gated = (
            {name: rows for layer in self.layers for name, rows in layer.blank.items()},
            stack.gated,
        )
        if self.gated:
            self.embedding = Affine(stack.embedding)
            self.residuals, self.skips = list(map(Affine, stack.residuals)), list(map(Affine, stack.skips))

    def __call__(self, x: Any, state: State, count: Any) -> Any:
        if not self.gated:
            for layer in self.layers:
                x = relu(layer(x, state))
            return x
        x, skipped = self.embedding(x), 0
        for i, layer in enumerate(self.layers):
            y, half = layer(x, state), x.shape[2]
            z = np.tanh(y[..., :half]) * sigmoid(y[..., half:])
            skipped = skipped + self.skips[i](z)
            if i < len(self.residuals):
                x = x + self.residuals[i](z)
        return relu(skipped)


class _Recurrent(Stepping):
    def __init__(self, backbone: backbones.RecurrentStack) -> None:
        self.front, self.blank = backbone.conv, {}
        self.layers = [[nn.Stepper(layer, side) for side in range(2 - backbone.causal)] for layer in backbone.layers]
        self.keys = [(f"h{i}", f"c{i}") for i in range(len(self.layers))]
        for sides, keys in zip(self.layers, self.keys, strict=True):
            self.blank |= {key: np.zeros(width, np.float32) for key, width in zip(keys, sides[0].widths, strict=False)}
        if self.front is not None:
            self.filters = [_Convolution(layer, f"conv{i}") for i, layer in enumerate(self.front.convolutions)]
            self.blank |= {name: rows for layer in self.filters for name, rows in layer.blank.items()}
            self.blank["pool"] = np.zeros((self.front.memory, self.front.outputs), np.float32)

    def __call__(self, x: Any, state: State, count: Any) -> Any:
        if self.front is None:
            return self._recur(x, state, None)
        step, steps, stride = self.front.period, positions(x, 1), self.front.stride
        seen = np.concatenate(
            [state["pool"], relu(np.concatenate([each(x, state) for each in self.filters], axis=2))], axis=1
        )
        state["pool"] = last(seen, self.front.memory, axis=1)
        first = (-count % step)[:, None]  # rows can be at different points of their strides
        ends = np.minimum(first + steps[::step], steps[-1:])
        pools = (ends[..., None] + np.arange(0, step, stride)).reshape(x.shape[0], -1, 1)
        pooled = (
            np.take_along_axis(seen, pools, axis=1)
            .reshape(x.shape[0], -1, step // stride, self.front.outputs)
            .max(axis=2)
        )
        outputs, held = (steps - first + step) // step, state[self.keys[-1][0]][:, None]
        y = self._recur(pooled, state, outputs[:, -1])
        if len(self.layers[0]) > 1:  # it reads from the start, so nothing is held from before
            held = y[:, :1]
        return np.take_along_axis(np.concatenate([held, y], axis=1), outputs[..., None], axis=1)

    def _recur(self, x: Any, state: State, lengths: Any) -> Any:
        for sides, (h, c) in zip(self.layers, self.keys, strict=True):
            before = state[h], state.get(c)
            y, state[h], cell = recur(x, sides[0], *before, lengths)
            if cell is not None:
                state[c] = cell
            x = np.concatenate([y, recur(x[:, ::-1], sides[1], *before)[0][:, ::-1]], axis=2) if sides[1:] else y
        return x


def stepping(backbone: Any) -> Stepping:
    """The NumPy form of a backbone, with a copy of its weights."""
    forms = {
        backbones.DenseStack: _Stepwise,
        backbones.Custom: _Custom,
        backbones.Convolutions: _WaveNet,
        backbones.RecurrentStack: _Recurrent,
    }
    return forms.get(type(backbone), Stepping)(backbone)
