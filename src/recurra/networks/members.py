"""Layers for the members of an ensemble, side by side.

A small network's step is mostly the fixed cost of its operators, so several members cost little
more than one if each operator serves them all. A batch holds the first member's rows, then the
second's, and so on.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, ModuleList, Parameter

from recurra.kernels._dense import dense
from recurra.networks.backbones import Backbone


class MemberLinear(Module):
    """`torch.nn.Linear` with weights of its own for each member; all zero at first if `zero`."""

    def __init__(self, members: int, inputs: int, outputs: int, *, bias: bool = True, zero: bool = False) -> None:
        super().__init__()
        bound = 0 if zero else inputs**-0.5
        self.weight = Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound)) if bias else None

    def forward(self, x: Tensor, relu: bool = False, mask: Tensor | None = None) -> Tensor:
        return dense(x, self.weight, self.bias, relu, mask)


class MemberModules(ModuleList):
    """A backbone or a recurrent layer for each member. The state is a list of theirs."""

    def forward(self, x: Tensor, state: Any = None) -> tuple[Tensor, list[Any]]:
        parts = zip(self, x.chunk(len(self)), state or [None] * len(self), strict=True)
        outputs, states = zip(*(module(rows, own) for module, rows, own in parts), strict=True)
        return torch.cat(outputs), list(states)

    @property
    def first(self) -> Backbone:
        """The one to ask what they all are like."""
        return next(iter(self))  # type: ignore[return-value]
