"""Monte Carlo dropout with fixed masks, so that a forecast's width depends on nothing but its own series."""

import copy
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import Dropout, Module

from recurra.networks.backbones import SequenceDropout

SAMPLES = 30  # their standard deviation is then within about an eighth of the true one
M = TypeVar("M", bound=Module)


class _FixedMask(SequenceDropout):
    """Drops the same channels of every row at every step."""

    def __init__(self, share: float, seed: int) -> None:
        super().__init__(share)
        self.seed = seed

    def mask(self, x: Tensor, width: int) -> Tensor:
        draws = torch.rand(width, generator=torch.Generator().manual_seed(self.seed), dtype=torch.float32)
        return (draws >= self.share).to(x) / (1 - self.share)


def dropout_shares(network: Module) -> dict[Module, float]:
    """The layers of a network that drop anything, and the share that each drops."""
    layers = (layer for layer in network.modules() if isinstance(layer, SequenceDropout | Dropout))
    return {layer: share for layer in layers if (share := layer.p if isinstance(layer, Dropout) else layer.share)}


def thinned(network: M, seed: int) -> list[M]:
    """Copies that share the network's weights, and each always drop a random choice of its channels."""
    generator, shares, copies = torch.Generator().manual_seed(seed), dropout_shares(network), []
    for _ in range(SAMPLES):
        given: dict[int, object] = {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())}
        for layer, share in shares.items():
            given[id(layer)] = _FixedMask(share, int(torch.randint(2**62, (), generator=generator)))
        copies.append(copy.deepcopy(network, given))
    return copies
