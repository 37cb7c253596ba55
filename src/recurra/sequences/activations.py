"""What each layer of a network makes of one sequence."""

from collections import Counter
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from recurra import nn
from recurra.networks.backbones import Custom, PooledConvolutions, RecurrentLayer
from recurra.nn._equations import insides
from recurra.sequences.network import Words

_NAMES = {
    Words: "embedding",
    nn.PerFrame: "frames",
    nn.CausalConv1d: "conv",
    PooledConvolutions: "pool",
    nn.WaveNet: "wavenet",
    torch.nn.Linear: "linear",
    Custom: "module",
} | {layer: layer.__name__.lower() for layer in (nn.LSTM, nn.GRU, nn.RNN)}


@torch.no_grad()
def activations(member: Module, inputs: np.ndarray) -> dict[str, np.ndarray]:
    """The outputs of the layers by name, in the order in which they run. The last is "head"."""
    x = torch.tensor(inputs[None])
    found, counts = {"input": x[0]}, Counter[str]()

    def record(kind: str, layer: Module, given: tuple[Tensor, ...], output: Tensor | tuple[Tensor, ...]) -> None:
        counts[kind] += 1
        name = "head" if kind == "head" else f"{kind}{counts[kind]}"
        found[name] = (output[0] if isinstance(output, tuple) else output)[0]
        if isinstance(layer, RecurrentLayer):
            sides = [
                insides(*each, given[0][0], i == 1)
                for i, each in enumerate(zip(layer._specs, layer._weights(), strict=True))
            ]
            found.update({f"{name}.{part}": torch.cat([side[part] for side in sides], dim=1) for part in sides[0]})

    own = [
        layer
        for outer in member.modules()
        if isinstance(outer, nn.PerFrame | Custom)
        for layer in outer.module.modules()
    ]
    with ExitStack() as hooks:
        for layer in member.modules():
            if type(layer) in _NAMES and not any(layer is inner for inner in own):
                kind = "head" if layer is member.head else _NAMES[type(layer)]
                hooks.enter_context(layer.register_forward_hook(partial(record, kind)))
        member(x, {}, None, None)
    return {name: values.numpy() for name, values in found.items()}
