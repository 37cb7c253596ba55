"""Swaps the recurrent layers of an existing model for ours, or takes the weights of another library's."""

from collections.abc import Mapping
from typing import Any, TypeVar, overload

from torch import nn

from recurra.nn._cells import GRUCell, LSTMCell, RNNCell, _Cell
from recurra.nn._foreign import from_keras, from_matlab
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


@overload
def convert(model: Model) -> Model: ...
@overload
def convert(model: Any, **options: Any) -> LSTM | GRU: ...
def convert(model: Any, **options: Any) -> nn.Module:
    """Turn every `torch.nn` recurrent layer and cell in `model` into Recurra's, in place.

    The modules and their parameters stay the same objects, so optimisers, hooks, shared weights and
    checkpoints keep working. Subclasses are left alone, since they may compute something else.

    Args:
        model: It may also be a Keras LSTM or GRU layer, the list of its weights, or a mapping with the properties of
            MATLAB's. That gives a new layer, with the batch first.
        options: For such a layer, the settings that its weights do not show, such as `activation`.

    Returns:
        `model`, which may itself be such a layer, or the new layer.
    """
    if isinstance(model, Mapping):
        return from_matlab(model, **options)
    if isinstance(model, list | tuple) or (hasattr(model, "get_config") and hasattr(model, "get_weights")):
        return from_keras(model, **options)
    if options or not isinstance(model, nn.Module):
        raise TypeError("Expected a PyTorch module with no options, or a Keras or MATLAB layer or its weights.")
    for module in model.modules():
        if ours := _OURS.get(type(module)):
            module.__class__ = ours
            ours._configure(module, Options(ours._cell, activation=getattr(module, "nonlinearity", "tanh")))  # type: ignore[arg-type]
    return model
