"""What is to be predicted: how labels become numbers, their loss, and how scores become predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy import optimize, special
from torch import Tensor
from torch.nn import functional as F

from recurra.errors import InputError, listing
from recurra.store.records import stored

MOST_CLASSES = 10_000
_SMOOTHING = 0.1
_USUAL_FACTORS = 1.3, 10.0  # from the network's scores, and from the bank's, to logits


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


def _array(values: Any) -> np.ndarray:
    """NumPy would turn a NaN among strings into 'nan'."""
    array = np.asarray(values)
    return np.asarray(values, object) if array.dtype.kind == "U" and (array == "nan").any() else array


@stored("classes")
@dataclass(frozen=True)
class Classes:
    """Scores are logits: `blend` weighs the network's and the bank's, and `prior` is added."""

    names: np.ndarray
    prior: np.ndarray
    blend: tuple[float, float] = (1.0, 0.0)

    @classmethod
    def fit(cls, y: np.ndarray) -> Self:
        y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
        if y.ndim > 1:
            raise InputError("y has several values for each sequence. For a label at each step, use output='step'.")
        seen = y[~pd.isna(y)]
        try:
            names = np.unique(seen)
        except TypeError:
            raise InputError("y mixes text and numbers. Give all labels one type.") from None
        if (names.dtype.kind == "f" and (names % 1 != 0).any()) or len(names) > MOST_CLASSES:
            raise InputError(
                f"y has values such as {listing(names[-3:])}, which do not look like classes. Use "
                "SequenceRegressor, or give labels as text."
            )
        if len(names) < 2:
            raise InputError(f"y must have at least two classes, but has {listing(names) or 'none'}.")
        return cls(np.array(names.tolist()) if names.dtype == object else names, np.zeros(len(names)))

    @property
    def outputs(self) -> int:
        return len(self.names)

    def encode(self, y: np.ndarray) -> np.ndarray:
        """`(rows, 1)` codes, NaN where there is no label."""
        codes = pd.Index(self.names).get_indexer(y := y.ravel())
        if (unknown := (codes < 0) & ~pd.isna(y)).any():
            raise InputError(f"The model was not fitted with the class '{y[unknown][0]}'. Fit a new one.")
        return np.where(codes < 0, np.nan, codes)[:, None].astype(np.float32)

    def weights(self, y: np.ndarray, setting: Any) -> np.ndarray:
        """Each row's weight by its class."""
        codes, each = np.nan_to_num(y[:, 0]).astype(int), np.ones(self.outputs)
        if isinstance(setting, Mapping):
            each[self.encode(np.array(list(setting), object))[:, 0].astype(int)] = list(setting.values())
        elif setting == "balanced":
            each = 1 / np.bincount(codes[~np.isnan(y[:, 0])], minlength=self.outputs).clip(min=1)
        elif setting is not None:
            raise InputError(f"class_weight must be 'balanced' or a dict by label, not {setting!r}.")
        return each[codes]

    def loss(self, scores: Tensor, y: Tensor) -> Tensor:
        """For each of `(..., members)`. Class 0 stands in for a missing label."""
        logs = scores.log_softmax(dim=-1)
        own = logs.take_along_dim(y.nan_to_num(0).long()[..., None], dim=-1)[..., 0]
        return -torch.lerp(own, logs.mean(dim=-1), _SMOOTHING)

    def linear(self, y: np.ndarray) -> np.ndarray:
        """What a linear readout should give."""
        return (y == np.arange(self.outputs)) - 1 / self.outputs

    def calibrated(self, experts: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Self:
        """Weigh `(2, rows, outputs)` scores from held-out rows, whose `weights` sum to their worth in cases.

        Each expert gets its own temperature, and then a share that falls steeply with its loss.
        """
        codes = y[:, 0].astype(int)
        counts = np.bincount(codes, weights, self.outputs) + 1
        prior = np.log(counts / counts.mean())

        def fitted(scores: np.ndarray, usual: float) -> tuple[float, float, float]:
            def loss(at: np.ndarray) -> float:
                logits = usual * np.exp(at[0]) * scores + at[1] * prior
                return weights @ (special.logsumexp(logits, axis=1) - logits[np.arange(len(y)), codes])

            best = optimize.minimize(lambda at: loss(at) + 2 * at @ at, np.zeros(2), bounds=[(-8, 3), (0, 1)]).x
            return usual * np.exp(best[0]), best[1], loss(best) / weights.sum()

        factors, priors, losses = np.array(list(map(fitted, experts, _USUAL_FACTORS))).T
        shares = (losses + 0.03) ** -3 * [1, experts[1].any()]
        shares /= shares.sum()
        return replace(self, prior=shares @ priors * prior, blend=tuple((shares * factors).tolist()))

    def finish(self, network: Tensor, bank: Tensor | None) -> Tensor:
        """Probabilities, from the scores of the network and of any bank."""
        return (_blended(self.blend, network, bank) + torch.from_numpy(self.prior)).softmax(dim=-1)

    def graph_outputs(self, finished: Tensor) -> dict[str, Tensor]:
        """The outputs of the ONNX graph."""
        return {"probabilities": finished}

    def predictions(self, finished: np.ndarray) -> np.ndarray:
        return self.names[finished.argmax(axis=-1, keepdims=True)][..., 0]

    def columns(self, finished: np.ndarray) -> dict[str, np.ndarray]:
        return {"prediction": self.predictions(finished)} | {
            f"p_{name}": finished[:, i] for i, name in enumerate(self.names)
        }


@stored("responses")
@dataclass(frozen=True)
class Responses:
    """Scores are in standard deviations from the mean. `flat` is whether `y` had no axis of responses."""

    mean: np.ndarray
    deviation: np.ndarray
    flat: bool
    blend: tuple[float, float] = (1.0, 0.0)

    @classmethod
    def fit(cls, y: np.ndarray) -> Self:
        values = _numbers(y)
        if np.isnan(values).all(axis=0).any():
            raise InputError("y has a response with no values.")
        return cls(np.nanmean(values, axis=0), np.nanstd(values, axis=0), y.ndim == 1)

    @property
    def outputs(self) -> int:
        return len(self.mean)

    def encode(self, y: np.ndarray) -> np.ndarray:
        """`(rows, outputs)`, NaN where there is no value."""
        if (values := _numbers(y)).shape[1] != self.outputs:
            raise InputError(f"y has {values.shape[1]} responses, but the model was fitted with {self.outputs}.")
        return ((values - self.mean) / np.where(self.deviation > 0, self.deviation, 1)).astype(np.float32)

    def weights(self, y: np.ndarray, setting: Any) -> np.ndarray:
        return np.ones(len(y))

    def loss(self, scores: Tensor, y: Tensor) -> Tensor:
        """For each of `(..., members)`: the squared error, but linear far out."""
        errors = (scores - y[..., None, :]).where(~y[..., None, :].isnan(), 0)
        return F.huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=3).mean(dim=-1)

    def linear(self, y: np.ndarray) -> np.ndarray:
        return np.nan_to_num(y).astype(float)

    def calibrated(self, experts: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Self:
        """Least squares, shrunk toward the mean as far as the gain over it could be chance."""
        root = np.sqrt(weights[:, None] * ~np.isnan(y) / self.outputs)
        x, wanted = (experts * root).reshape(2, -1).T, (self.linear(y) * root).ravel()
        even = 0.5 * (np.abs(x).sum(axis=0) > 0).all() * np.array([[1, -1]])  # the two are alike until seen to differ
        blend = optimize.nnls(np.r_[x, even], np.r_[wanted, 0])[0]
        left = ((wanted - x @ blend) ** 2).sum()
        blend *= max(0, 1 - 2 * left / max(weights.sum(), 1e-9) / max(wanted @ wanted - left, 1e-12))
        return replace(self, blend=tuple(map(float, blend / max(1, blend.sum() / 1.1))))  # type: ignore[arg-type]

    def finish(self, network: Tensor, bank: Tensor | None) -> Tensor:
        """Values in the data's units, from the scores of the network and of any bank."""
        return _blended(self.blend, network, bank) * torch.from_numpy(self.deviation) + torch.from_numpy(self.mean)

    def graph_outputs(self, finished: Tensor) -> dict[str, Tensor]:
        """The outputs of the ONNX graph."""
        return {"prediction": finished}

    def predictions(self, finished: np.ndarray) -> np.ndarray:
        return finished[..., 0] if self.flat else finished

    def columns(self, finished: np.ndarray) -> dict[str, np.ndarray]:
        return {"prediction" + f"_{i + 1}" * (self.outputs > 1): finished[:, i] for i in range(self.outputs)}


def _blended(blend: tuple[float, float], network: Tensor, bank: Tensor | None) -> Tensor:
    return blend[0] * network if bank is None else blend[0] * network + blend[1] * bank


def _numbers(y: np.ndarray) -> np.ndarray:
    try:
        values = np.where(pd.isna(y), np.nan, y).astype(float).reshape(len(y), -1)
    except (ValueError, TypeError) as error:
        raise InputError(f"y must be numbers ({error}). For labels, use SequenceClassifier.") from None
    if (np.abs(values) > 1e100).any():
        raise InputError(f"y has {values[np.abs(values) > 1e100][0]}. Write NaN for a missing value.")
    return values


Targets = Classes | Responses
