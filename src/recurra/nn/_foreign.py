"""Builds our recurrent layers from the weights of Keras' and MATLAB's."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from recurra.kernels._spec import ShapeError
from recurra.nn._recurrent import GRU, LSTM

_STEEPER = 1.2  # MATLAB's and Keras 2's hard sigmoid has a slope of 1/5, and ours and Keras 3's of 1/6


class _Direction(NamedTuple):
    """The weights of one direction, in PyTorch's layout and order of gates."""

    weight_ih: np.ndarray
    weight_hh: np.ndarray
    bias_ih: np.ndarray
    bias_hh: np.ndarray


def from_keras(source: Any, **options: Any) -> LSTM | GRU:
    """From an `LSTM` or `GRU` layer, a `Bidirectional` one of those, or the list that its `get_weights` gives."""
    steepness = 1.0
    if hasattr(source, "get_weights"):
        layer = getattr(source, "forward_layer", source)
        joined = getattr(source, "merge_mode", "concat") == "concat"
        if not hasattr(layer, "recurrent_activation") or layer.go_backwards or not joined:
            raise ValueError("Expected a Keras LSTM or GRU that runs forwards, or two of them side by side.")
        config = layer.get_config()
        own = {"activation": config["activation"], "gate_activation": config["recurrent_activation"]}
        options = own | {"reset_after": config.get("reset_after", True)} | options
        if options["gate_activation"] == "hard_sigmoid":
            steepness = 6 * (float(layer.recurrent_activation(np.ones(1, np.float32))[0]) - 0.5)
        source = source.get_weights()
    arrays = [np.asarray(each) for each in source]
    if len(arrays) not in (2, 3, 4, 6):
        raise ShapeError(f"Expected two kernels and any bias for each direction, got {len(arrays)} arrays.")
    directions = []
    for kernel, recurrent, *bias in _halves(arrays) if len(arrays) > 3 else [arrays]:
        gates = _gates(recurrent.T)
        if gates == 3 and bias:  # only a GRU that resets after the product has two biases
            options = {"reset_after": bias[0].ndim == 2} | options
        order = [1, 0, 2] if gates == 3 else [0, 1, 2, 3]  # Keras' GRU has its update gate first
        rows = np.arange(recurrent.shape[1]).reshape(gates, -1)[order].ravel()
        direction = _direction(kernel.T, recurrent.T, bias[0] if bias else None)
        directions.append(_Direction(*(each[rows] for each in direction)))
    return _layer(directions, steepness, options)


def from_matlab(source: Mapping[str, Any], **options: Any) -> LSTM | GRU:
    """From the properties of an `lstmLayer`, a `bilstmLayer` or a `gruLayer`."""
    if missing := {"InputWeights", "RecurrentWeights", "Bias"} - set(source):
        raise ValueError(f"Expected the properties of a MATLAB layer, but {' and '.join(sorted(missing))} is missing.")

    def setting(name: str, default: str) -> str:
        return str(np.ravel(source.get(name, default))[0]).replace("-", "_")

    own = {
        "activation": setting("StateActivationFunction", "tanh"),
        "gate_activation": setting("GateActivationFunction", "sigmoid"),
        "reset_after": setting("ResetGateMode", "") != "before_multiplication",
    }
    # Reading a file may drop an axis of length 1.
    inputs, recurrent = (
        np.reshape(source[name], (len(source[name]), -1)) for name in ("InputWeights", "RecurrentWeights")
    )
    arrays = inputs, recurrent, np.ravel(source["Bias"])
    both = len(recurrent) == 8 * recurrent.shape[1]
    directions = [_direction(*each) for each in (zip(*map(_halves, arrays), strict=True) if both else [arrays])]
    options = own | options
    return _layer(directions, _STEEPER if options["gate_activation"] == "hard_sigmoid" else 1, options)


def _halves(values: Any) -> list[Any]:
    return [values[: len(values) // 2], values[len(values) // 2 :]]


def _gates(weight_hh: np.ndarray) -> int:
    if weight_hh.ndim != 2 or len(weight_hh) not in (3 * weight_hh.shape[1], 4 * weight_hh.shape[1]):
        raise ShapeError(f"Expected the recurrent weights of an LSTM or a GRU, got {weight_hh.size} in another shape.")
    return len(weight_hh) // weight_hh.shape[1]


def _direction(weight_ih: np.ndarray, weight_hh: np.ndarray, bias: np.ndarray | None) -> _Direction:
    """With two biases, from none, one or both."""
    rows, given = len(weight_hh), np.ravel([] if bias is None else bias)
    if weight_ih.ndim != 2 or len(weight_ih) != rows or len(given) not in (0, rows, 2 * rows):
        raise ShapeError(f"Expected input weights and a bias for the {rows} outputs of the recurrent weights.")
    return _Direction(weight_ih, weight_hh, *_halves(np.pad(given, (0, 2 * rows - len(given)))))


def _layer(directions: Sequence[_Direction], steepness: float, options: dict[str, Any]) -> LSTM | GRU:
    """The layer, with the arguments of its gates multiplied by `steepness`."""
    first = directions[0]
    gates, hidden = _gates(first.weight_hh), first.weight_hh.shape[1]
    options = {"batch_first": True} | options
    with torch.random.fork_rng([]):
        kind = LSTM if gates == 4 else GRU
        layer = kind(first.weight_ih.shape[1], hidden, bidirectional=len(directions) == 2, **options)
    factors = np.where(np.arange(gates) == 2, 1, steepness).repeat(hidden)  # the third block is no gate in either cell
    layer.load_state_dict(
        {
            f"{name}_l0{suffix}": torch.from_numpy((values.T * factors).T)
            for direction, suffix in zip(directions, ("", "_reverse"), strict=False)
            for name, values in direction._asdict().items()
        }
    )
    return layer
