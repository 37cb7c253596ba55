"""Runs any cell over a sequence."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from recurra.nn._padding import Lengths, checked, fill_padding


class Unroll(nn.Module):
    """Applies a cell at each step of a `(batch, time, channels)` input.

    Args:
        cell: Called as `cell(x, state)` with a `(batch, channels)` step, and None as the first
            state. It returns `(output, state)`, where the state is a tensor or a tuple, list or
            dict of them, each with the batch as its first axis. The cells of `torch.nn` and
            `recurra.nn`, which return only their state, work too: their output is `h`.
    """

    def __init__(self, cell: nn.Module) -> None:
        super().__init__()
        self.cell = cell

    def forward(self, x: Tensor, state: Any = None, lengths: Lengths = None) -> tuple[Tensor, Any]:
        """Return the output at every step, zero past a row's length, and the state at each row's end."""
        lengths = checked(x, lengths)
        outputs = []
        for t, step in enumerate(fill_padding(x, lengths).unbind(1)):
            if isinstance(self.cell, nn.RNNCellBase):
                new = self.cell(step, state)
                output = new if isinstance(new, Tensor) else new[0]
            else:
                output, new = self.cell(step, state)
            state = new if lengths is None else _choose(t < lengths, new, state)
            outputs.append(output)
        return fill_padding(torch.stack(outputs, dim=1), lengths), state


def _choose(real: Tensor, new: Any, old: Any) -> Any:
    """The `new` state in the rows that are `real`, and the `old` one in the rest. None stands for zeros."""
    if isinstance(new, dict):
        return type(new)((key, _choose(real, part, None if old is None else old[key])) for key, part in new.items())
    if isinstance(new, tuple | list):
        make = getattr(new, "_make", type(new))  # a named tuple has its own
        return make(_choose(real, part, None if old is None else old[i]) for i, part in enumerate(new))
    chosen = new.where(real.view(-1, *[1] * (new.dim() - 1)), torch.zeros_like(new) if old is None else old)
    if hasattr(new, "_recurra_masks"):
        chosen._recurra_masks = new._recurra_masks
    return chosen


class JordanCell(nn.Module):
    """A cell for `Unroll` that feeds back its output, not its hidden layer::

    h = f(W_x x + W_y y + b)
    y' = W_o h + b_o
    """

    def __init__(
        self, input_size: int, hidden_size: int, output_size: int, activation: Callable[[Tensor], Tensor] = torch.tanh
    ) -> None:
        super().__init__()
        self.input = nn.Linear(input_size, hidden_size)
        self.feedback = nn.Linear(output_size, hidden_size, bias=False)
        self.output = nn.Linear(hidden_size, output_size)
        self.activation = activation

    def forward(self, x: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the `(batch, output_size)` output twice: it is also the next state."""
        y = self.output(self.activation(self.input(x) if state is None else self.input(x) + self.feedback(state)))
        return y, y
