"""One step of each recurrent layer, standing in for `torch.nn`'s cells."""

from typing import Any, NoReturn, Unpack

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.types import Device

from recurra.kernels import _autograd, _backend
from recurra.kernels._spec import CELLS, GATES, Call, ShapeError, Weights, require_shape
from recurra.nn._equations import step, unroll_stack
from recurra.nn._options import NOT_SCRIPTABLE, Keywords, Options, State, gather_weights, require_like, split_state

# The kernel packs the weights on every call, which one step repays only for a small cell that
# PyTorch has no operator for.
_MOST_FUSED_WEIGHTS = 1 << 15


class _Cell(nn.RNNCellBase):
    options: Options
    _cell: str

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        options = Options(self._cell, **keywords)
        gates = GATES[CELLS.index(self._cell)]
        nn.RNNCellBase.__init__(self, input_size, hidden_size, bias, gates, device=device, dtype=dtype)
        self._configure(options)
        self.reset_parameters()

    def _configure(self, options: Options) -> None:
        """Turn what `RNNCellBase` has set up into a cell with these options."""
        self.options = options
        self._spec = options.spec(self.input_size, self.hidden_size)
        self._names = options.adapt(self, "")

    def _weights(self) -> Weights:
        return Weights._make(gather_weights(self, [self._names]))

    def reset_parameters(self) -> None:
        if hasattr(self, "options"):  # RNNCellBase's constructor calls this too early
            self.options.initialise(self._weights(), self.hidden_size)

    def __prepare_scriptable__(self) -> NoReturn:
        raise RuntimeError(NOT_SCRIPTABLE)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}{'' if self.bias else ', bias=False'}{self.options.describe()}"

    def forward(self, input: Tensor, state: State | None = None, hx: State | None = None) -> Any:
        """Take one step.

        Args:
            input: `(batch, input_size)` or `(input_size,)`.
            state: `h` of shape `(batch, hidden_size)`, or `(h, c)` for an LSTM; zeros if omitted.
                `hx` is `torch.nn`'s name for it. The recurrent dropout mask travels with `h`: it
                stays while you pass back the `h` that you were given, and any other starts anew.

        Returns:
            The new state.
        """
        state = hx if state is None else state
        if input.dim() not in (1, 2) or input.shape[-1] != self.input_size:
            raise ShapeError(
                f"Expected input of shape (batch, {self.input_size}) or ({self.input_size},), got {tuple(input.shape)}."
            )
        weights = self._weights()
        require_like("input", input, weights.ih)
        shape = (*input.shape[:-1], self.hidden_size)
        if state is None:
            h = input.new_zeros(shape)
            c = h if self._cell == "lstm" else None
        else:
            h, c = split_state(self._cell, state)
            for name, part in (("state h", h), ("state c", c))[: 1 + (self._cell == "lstm")]:
                require_shape(name, part, shape)
                require_like(name, part, weights.ih)  # type: ignore[arg-type]

        mask = None
        if self.training and self.options.recurrent_dropout:
            mask = getattr(h, "_recurra_masks", {}).get(id(self))
            if mask is None:
                mask = self.options.draw_mask(weights.ih, shape[0] if input.dim() == 2 else 1, self.hidden_size)

        variant = _autograd.usable_variant(_backend.forced(), self._spec, input, weights.ih)
        variant = variant if input.dim() == 2 else None
        small = weights.ih.numel() + weights.hh.numel() <= _MOST_FUSED_WEIGHTS
        if variant is not None and self.options.builtin and mask is None:
            return getattr(torch, f"{self.options.builtin}_cell")(input, h if c is None else (h, c), *weights[:4])
        if variant is not None and small:
            c = c if c is None else c[None]
            call = Call(variant, _autograd.threads(), batch_first=0)
            _, h, c = _autograd.run(unroll_stack, self._spec, call, input[None], h[None], c, None, mask, weights)
            h, c = h[0], c if c is None else c[0]
        else:
            from_x = F.linear(input, weights.ih, weights.bias_ih)
            h, c, _ = step(self._spec, weights, from_x, h, c, mask if mask is None else mask.view(shape))
        if mask is not None:
            h._recurra_masks = {id(self): mask}  # type: ignore[attr-defined]
        return h if c is None else (h, c)


class RNNCell(_Cell, nn.RNNCell):  # type: ignore[misc]
    """One step of `RNN`. It takes `torch.nn.RNNCell`'s arguments and the options that docs/layers.md lists."""

    _cell = "rnn"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device = None,
        dtype: torch.dtype | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        self.nonlinearity = keywords.setdefault("activation", nonlinearity)
        super().__init__(input_size, hidden_size, bias, device, dtype, **keywords)


class LSTMCell(_Cell, nn.LSTMCell):  # type: ignore[misc]
    """One step of `LSTM`. It takes `torch.nn.LSTMCell`'s arguments and the options that docs/layers.md lists."""

    _cell = "lstm"


class GRUCell(_Cell, nn.GRUCell):  # type: ignore[misc]
    """One step of `GRU`. It takes `torch.nn.GRUCell`'s arguments and the options that docs/layers.md lists."""

    _cell = "gru"
