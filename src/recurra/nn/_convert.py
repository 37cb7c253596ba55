"""Swaps the recurrent layers of an existing model for ours."""

from typing import TypeVar

from torch import nn

from recurra.nn._cells import GRUCell, LSTMCell, RNNCell, _Cell
from recurra.nn._options import Options
from recurra.nn._recurrent import GRU, LSTM, RNN, _Stack

_OURS: dict[type, type[_Stack | _Cell]] = {
    nn.RNN: RNN,
    nn.LSTM: LSTM,
    nn.GRU: GRU,
    nn.RNNCell: RNNCell,
    nn.LSTMCell: LSTMCell,
    nn.GRUCell: GRUCell,
}

Model = TypeVar("Model", bound=nn.Module)


def convert(model: Model) -> Model:
    """Turn every `torch.nn` recurrent layer and cell in `model` into Recurra's, in place.

    The modules and their parameters stay the same objects, so optimisers, hooks, shared weights and
    checkpoints keep working. Subclasses are left alone, since they may compute something else.

    Returns:
        `model`, which may itself be such a layer.
    """
    for module in model.modules():
        if ours := _OURS.get(type(module)):
            module.__class__ = ours
            ours._configure(module, Options(ours._cell, activation=getattr(module, "nonlinearity", "tanh")))  # type: ignore[arg-type]
    return model
