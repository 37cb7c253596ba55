"""The options that recurrent layers and cells have beyond `torch.nn`'s."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, TypedDict

import torch
from torch import Tensor, nn

from recurra.kernels._autograd import is_autocast
from recurra.kernels._spec import ACTIVATIONS, CELLS, GATE_ACTIVATIONS, ShapeError, Spec, Weights

NOT_SCRIPTABLE = "torch.jit.script cannot compile Recurra's layers. Use torch.compile, torch.export or torch.jit.trace."

State = Tensor | Sequence[Tensor]  # h, or an LSTM's h and c


class Keywords(TypedDict, total=False):
    """`Options` as keyword arguments."""

    layer_norm: bool
    recurrent_dropout: float
    activation: str
    gate_activation: str
    reset_after: bool
    recurrent_bias: bool
    orthogonal: bool
    forget_bias: float | None


@dataclass(frozen=True)
class Options:
    """What a recurrent layer or cell computes, and how it starts. The defaults are `torch.nn`'s.

    Attributes:
        layer_norm: Normalise the argument of each gate's activation over that gate's units.
        recurrent_dropout: Share of `h` to drop on its way into the recurrent product, in training.
            One mask serves a whole sequence.
        activation: Of the candidate and the state: "tanh", "relu" or "softsign".
        gate_activation: "sigmoid", or "hard_sigmoid", which is `x / 6 + 1 / 2` clipped to 0 and 1.
        reset_after: GRU only. True applies the reset gate after the recurrent product, as PyTorch
            does; False applies it before, as Cho et al. (2014) do.
        recurrent_bias: False leaves out `bias_hh`, for one bias per gate.
        orthogonal: Start each gate's recurrent weights as an orthogonal matrix.
        forget_bias: LSTM only. The starting bias of the forget gate; 1 helps it to remember.
    """

    cell: str
    layer_norm: bool = False
    recurrent_dropout: float = 0.0
    activation: str = "tanh"
    gate_activation: str = "sigmoid"
    reset_after: bool = True
    recurrent_bias: bool = True
    orthogonal: bool = False
    forget_bias: float | None = None

    def __post_init__(self) -> None:
        for name, choices in (("activation", ACTIVATIONS), ("gate_activation", GATE_ACTIVATIONS)):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, got {getattr(self, name)!r}.")
        if isinstance(self.recurrent_dropout, bool) or not 0 <= self.recurrent_dropout < 1:
            raise ValueError(f"recurrent_dropout must be from 0 to below 1, got {self.recurrent_dropout!r}.")
        if self.forget_bias is not None and self.cell != "lstm":
            raise ValueError("forget_bias is for an LSTM: no other cell has a forget gate.")
        if not self.reset_after and self.cell != "gru":
            raise ValueError("reset_after is for a GRU: no other cell has a reset gate.")
        if self.gate_activation != "sigmoid" and self.cell == "rnn":
            raise ValueError("gate_activation is for an LSTM or a GRU: a plain RNN has no gates.")

    @property
    def builtin(self) -> str | None:
        """The name of PyTorch's own function for these maths, if it has one."""
        if self.layer_norm or not (self.reset_after and self.recurrent_bias and self.gate_activation == "sigmoid"):
            return None
        if self.cell == "rnn":
            return None if self.activation == "softsign" else f"rnn_{self.activation}"
        return self.cell if self.activation == "tanh" else None

    def spec(self, input_size: int, hidden_size: int, projection: int = 0) -> Spec:
        """One layer of this kind."""
        cell = CELLS.index(self.cell if self.reset_after else "gru_reset_before")
        activations = ACTIVATIONS.index(self.activation), GATE_ACTIVATIONS.index(self.gate_activation)
        return Spec(cell, *activations, int(self.layer_norm), input_size, hidden_size, projection)

    def describe(self) -> str:
        """The options that differ from the defaults, to follow a module's other arguments."""
        changed = (field.name for field in fields(self)[1:] if getattr(self, field.name) != field.default)
        return "".join(f", {name}={getattr(self, name)!r}" for name in changed)

    def adapt(self, module: nn.Module, suffix: str) -> tuple[str | None, ...]:
        """Change the parameters of one `torch.nn` layer to suit, and name them in `Weights` order."""
        if self.forget_bias is not None and not (module.bias or self.layer_norm):
            raise ValueError("forget_bias needs bias=True or layer_norm=True.")
        if module.bias and not self.recurrent_bias:
            delattr(module, f"bias_hh{suffix}")
        if self.layer_norm:
            like = getattr(module, f"weight_ih{suffix}")
            for name in ("weight_ln", "bias_ln"):
                setattr(module, name + suffix, nn.Parameter(like.new_empty(len(like))))
        names = "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr", "weight_ln", "bias_ln"
        return tuple(None if getattr(module, name + suffix, None) is None else name + suffix for name in names)

    @torch.no_grad()
    def initialise(self, w: Weights, hidden_size: int) -> None:
        """Draw one layer's weights: the same numbers as `torch.nn` would, then what the options change."""
        for weight in w[:5]:
            if weight is not None:
                weight.uniform_(-(hidden_size**-0.5), hidden_size**-0.5)
        if self.orthogonal:
            for block in w.hh.split(hidden_size):
                block.copy_(nn.init.orthogonal_(torch.empty_like(block, dtype=torch.float32)))
        if w.gain is not None and w.shift is not None:
            w.gain.fill_(1)
            w.shift.zero_()
        if self.forget_bias is not None:
            # Layer norm would subtract a bias that all units share, so its own shift takes it.
            biases = [b for b in (w.shift, w.bias_ih, w.bias_hh) if b is not None]
            for bias in biases:
                bias[hidden_size : 2 * hidden_size] = self.forget_bias if bias is biases[0] else 0

    def draw_mask(self, like: Tensor, batch: int, width: int) -> Tensor:
        """A recurrent dropout mask of mean 1."""
        keep = 1 - self.recurrent_dropout
        return like.new_empty(batch, width).bernoulli_(keep).div_(keep)


def gather_weights(module: nn.Module, names: Sequence[tuple[str | None, ...]]) -> list[Any]:
    """The weights with each part's `names`, in one list.

    They are looked up afresh, since pruning, parametrisations and `functional_call` all swap them.
    """
    own = module._parameters  # `getattr` alone would add a sixth to the time of a small layer's call
    return [name and (own[name] if name in own else getattr(module, name)) for part in names for name in part]


def require_like(name: str, tensor: Tensor, weight: Tensor) -> None:
    """Raise unless `tensor` can be multiplied by `weight`."""
    if tensor.dtype is not weight.dtype and not (tensor.is_floating_point() and is_autocast(tensor)):
        raise ShapeError(
            f"Expected {name} of dtype {weight.dtype}, as the weights are, got {tensor.dtype}. Convert one with .to()."
        )
    if not (tensor.is_cpu and weight.is_cpu) and tensor.device != weight.device:
        raise ShapeError(
            f"Expected {name} on {weight.device}, as the weights are, got {tensor.device}. Move one with .to()."
        )


def split_state(cell: str, state: State) -> tuple[Tensor, Tensor | None]:
    """`h` and, for an LSTM, `c`. The caller checks that they are tensors."""
    if cell != "lstm":
        return state, None  # type: ignore[return-value]
    if not isinstance(state, tuple | list) or len(state) != 2:
        raise ShapeError(f"Expected an LSTM's state to be a pair (h, c), got {type(state).__name__}.")
    return state[0], state[1]
