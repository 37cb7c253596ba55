"""What is to be predicted, and the forms in which it is given."""

from typing import Any

import numpy as np
from torch import Tensor

from recurra.errors import InputError
from recurra.sequences.classes import Classes
from recurra.sequences.responses import Responses

# Each says how labels become numbers, what their loss is, and how scores become predictions.
Targets = Classes | Responses


def flattened(y: Any, lengths: np.ndarray, per_step: bool, name: str = "y") -> np.ndarray:
    """A row for each case or, if `per_step`, for each step of one case after another."""
    if y is None or isinstance(y, str) or not hasattr(y, "__len__"):
        raise InputError(f"{name} must have {'an array' if per_step else 'a value'} for each sequence, not {y!r}.")
    if len(y) != len(lengths):
        raise InputError(f"X has {len(lengths):,} sequences, but {name} has {len(y):,} entries.")
    rows = list(y.to_numpy() if hasattr(y, "to_numpy") else y.numpy() if isinstance(y, Tensor) else y)
    if not per_step:
        if len({np.shape(row) for row in rows}) > 1 or np.ndim(rows[0]) > 1:
            raise InputError(f"{name} has arrays of several shapes. For a label at each step, use output='step'.")
        return _array(rows)
    for i, (row, length) in enumerate(zip(rows, lengths, strict=True)):
        if np.ndim(row) == 0 or len(row) != length or np.shape(row)[1:] != np.shape(rows[0])[1:]:
            raise InputError(
                f"output='step' needs {name} for each step, but sequence {i} has {length:,} steps and its "
                f"{name} has shape {np.shape(row)}."
            )
    return np.concatenate([_array(row) for row in rows])


def _array(values: object) -> np.ndarray:
    """NumPy would turn a NaN among strings into 'nan'."""
    array = np.asarray(values)
    return np.asarray(values, object) if array.dtype.kind == "U" and (array == "nan").any() else array


def row_weights(given: Any, lengths: np.ndarray, per_step: bool) -> np.ndarray:
    """A weight for each row of `flattened`, from a `sample_weight` for each sequence or each step, or from None."""
    if given is None:
        return np.ones(lengths.sum() if per_step else len(lengths))
    each_step = per_step and np.ndim(next(iter(given), 0)) > 0
    weights = flattened(given, lengths, each_step, "sample_weight").astype(float)
    return weights.repeat(lengths) if per_step and not each_step else weights


def require_weights(weights: np.ndarray) -> np.ndarray:
    """The weights, if a model can learn from them."""
    if not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
        raise InputError("Weights must be finite and 0 or more, and some labelled sequence must have one above 0.")
    return weights
