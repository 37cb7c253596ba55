"""A regressor's targets: from values to standard units, and from scores to predictions and intervals."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from scipy import optimize
from torch import Tensor
from torch.nn import functional as F

from recurra.errors import InputError
from recurra.sequences.held_out import HeldOutScores, blended
from recurra.sequences.intervals import LOG_SCALES, ErrorScales
from recurra.sequences.survey import typical_range
from recurra.store.records import stored

LEVELS = (80, 95)  # of the intervals in tables and ONNX graphs, as for forecasters
_HUBER = 3  # standard deviations, past which an error's loss grows linearly
_SCALE_WEIGHT = 0.3  # of the scales' loss: enough to learn them, and too little to cost the predictions anything
# A label that stands still, as one at a cap does, is easy to predict. At full weight, such steps would take up the
# intervals' coverage, and leave too little for those at which something happens.
_REPEAT_WEIGHT = 0.25
_WILD = 1000  # times as far from the median as 49 values in 50 lie: beyond any heavy tail


@stored("responses")
@dataclass(frozen=True)
class Responses:
    """Scores are in standard deviations from the mean.

    The network gives three for each response: its value, and the logs of the scales of errors below and above it.

    Attributes:
        flat: Whether `y` had no axis of responses.
        blend: The weights of the network's and the expert's values.
        intervals: For each response, or None if there are none.
    """

    mean: np.ndarray
    deviation: np.ndarray
    flat: bool
    blend: tuple[float, float] = (1.0, 0.0)
    intervals: list[ErrorScales] | None = None

    @classmethod
    def fit(cls, y: np.ndarray) -> Self:
        values = as_numbers(y)
        if np.isnan(values).all(axis=0).any():
            raise InputError("y has a response with no values.")
        return cls(np.nanmean(values, axis=0), np.nanstd(values, axis=0), y.ndim == 1)

    @property
    def outputs(self) -> int:
        return len(self.mean)

    @property
    def head_size(self) -> int:
        return 3 * self.outputs

    def matched(self, y: np.ndarray) -> np.ndarray:
        """Values to score by, in the shape of the predictions."""
        if (values := as_numbers(y)).shape[1] != self.outputs:
            raise InputError(f"y has {values.shape[1]} responses, but the model was fitted with {self.outputs}.")
        return self.predictions(values)

    def encode(self, y: np.ndarray) -> np.ndarray:
        """`(rows, outputs)`, NaN where there is no value."""
        values = self.matched(y).reshape(len(y), -1)
        return ((values - self.mean) / np.where(self.deviation > 0, self.deviation, 1)).astype(np.float32)

    def loss(self, scores: Tensor, y: Tensor) -> Tensor:
        """For each of `(..., members)`: the squared error, but linear far out, and the loss of any scales."""
        values, *logs = scores.split(self.outputs, dim=-1)
        known = ~y[..., None, :].isnan()
        errors = (y[..., None, :] - values).where(known, 0)
        losses = F.huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=_HUBER)
        if logs:
            # This is the asymmetric Laplace distribution's loss. Weighted by the scale, as Seitzer et al. (2022)
            # propose, its gradient shrinks with the errors, as that of the squared error does.
            errors = errors.detach().clamp(-_HUBER, _HUBER)
            below, above = (each.clamp(*LOG_SCALES).exp() for each in logs)
            surprise = (below + above).log() + errors.abs() / above.where(errors > 0, below)
            losses = losses + _SCALE_WEIGHT * known * (below + above).detach() * (surprise - surprise.detach())
        return losses.mean(dim=-1)

    def linear(self, y: np.ndarray) -> np.ndarray:
        """What a linear readout should give."""
        return np.nan_to_num(y).astype(float)

    def residuals(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loss's downward slope in each score, and its curvature."""
        return np.nan_to_num(y - scores), 1.0 * ~np.isnan(y)

    def calibrated(self, held: HeldOutScores) -> Self:
        """With the blend and the intervals that suit the held-out rows."""
        blend = self._least_squares(held)
        network, expert = held.scores()
        values, intervals = blended(blend, network[:, : self.outputs], expert).numpy(), []
        for i, known in enumerate(~np.isnan(held.y.T)):
            if not known.any():
                return replace(self, blend=blend)
            logs, errors = held.network[known, self.outputs + i :: self.outputs], (held.y - values)[known, i]
            repeats = held.per_step & (np.diff(held.y[known, i], prepend=np.nan) == 0)
            weights = held.weights[known] * np.where(repeats, _REPEAT_WEIGHT, 1)
            intervals.append(ErrorScales.fit(values[known, i], logs, errors, weights))
        return replace(self, blend=blend, intervals=intervals)

    def _least_squares(self, held: HeldOutScores) -> tuple[float, float]:
        """The best blend, shrunk toward the mean as far as its gain over the mean could be chance."""
        root, values = (
            np.sqrt(held.weights[:, None] * ~np.isnan(held.y) / self.outputs),
            held.network[:, : self.outputs],
        )
        x = (np.stack([values, 0 * values if held.expert is None else held.expert]) * root).reshape(2, -1).T
        wanted = (self.linear(held.y) * root).ravel()
        even = 0.5 * (np.abs(x).sum(axis=0) > 0).all() * np.array([[1, -1]])  # the two are alike until seen to differ
        blend = optimize.nnls(np.r_[x, even], np.r_[wanted, 0])[0]
        left = ((wanted - x @ blend) ** 2).sum()
        blend *= max(0, 1 - 2 * left / max(held.weights.sum(), 1e-9) / max(wanted @ wanted - left, 1e-12))
        network, expert = (blend / max(1, blend.sum() / 1.1)).tolist()  # the final fit needs less stretching
        return network, expert

    def uncalibrated(self) -> Self:
        """With an even blend for a bank, if too few rows were held out to fit one."""
        return replace(self, blend=(0.5, 0.5))

    def finish(self, network: Tensor, expert: Tensor | None) -> Tensor:
        """Values in the data's units, and then any log scales from the network, along the last axis."""
        values = blended(self.blend, network[..., : self.outputs], expert)
        values = values * torch.from_numpy(self.deviation) + torch.from_numpy(self.mean)
        return torch.cat([values, network[..., self.outputs :]], dim=-1) if self.intervals else values

    def require_level(self, level: float) -> list[ErrorScales]:
        """The `intervals`, if they can be given at this level."""
        if isinstance(level, bool) or not isinstance(level, int | float | np.number) or not 1 <= level < 100:
            raise InputError(f"level must be a percentage from 1 to below 100, such as 80, not {level!r}.")
        if self.intervals is None:
            raise InputError(
                "This model has no intervals: it held out too few cases to calibrate them on, or an earlier release "
                "fitted it. Fit it again, on ten cases or more."
            )
        return self.intervals

    def bounds(self, finished: Tensor, level: float) -> tuple[Tensor, Tensor]:
        """The ends of the interval, as `(..., outputs)`."""
        ends = []
        for i, each in enumerate(self.require_level(level)):
            values, mean, deviation = finished[..., i], float(self.mean[i]), float(self.deviation[i])
            scales = each.scales((values - mean) / (deviation or 1), finished[..., self.outputs + i :: self.outputs])
            ends.append(values[..., None] + scales * torch.from_numpy(np.multiply(each.reach(level), deviation)))
        low, high = torch.stack(ends, dim=-1).unbind(-2)
        return low, high

    def graph_outputs(self, finished: Tensor) -> dict[str, Tensor]:
        """The outputs of the ONNX graph."""
        outputs = {"prediction": finished[..., : self.outputs]}
        for level in LEVELS if self.intervals else ():
            outputs[f"lo_{level}"], outputs[f"hi_{level}"] = self.bounds(finished, level)
        return outputs

    def predictions(self, finished: np.ndarray) -> np.ndarray:
        return finished[..., 0] if self.flat else finished[..., : self.outputs]

    def interval(self, finished: np.ndarray, level: float) -> list[np.ndarray]:
        """The low and the high end, each in the shape of the predictions."""
        return [self.predictions(end.numpy()) for end in self.bounds(torch.from_numpy(finished), level)]

    def columns(self, finished: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of a table of predictions. With several responses, their names are numbered."""
        return {
            name + f"_{i + 1}" * (self.outputs > 1): column
            for name, values in self.graph_outputs(torch.from_numpy(finished)).items()
            for i, column in enumerate(values.numpy().T)
        }


def without_wild_values(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`y` with NaN for values that can only be slips or codes, such as 2147483647, and those values."""
    values = as_numbers(y)
    median, reach = typical_range(values, 0.98)
    wild = (np.abs(values - median) > _WILD * reach) & ((np.abs(values - median) > 0).sum(axis=0) >= 10)
    return np.where(wild, np.nan, values).reshape(y.shape), values[wild]


def as_numbers(y: np.ndarray) -> np.ndarray:
    """`(rows, responses)`, with NaN where there is no value."""
    try:
        values = np.where(pd.isna(y), np.nan, y).astype(float).reshape(len(y), -1)
    except (ValueError, TypeError) as error:
        raise InputError(f"y must be numbers ({error}). For labels, use SequenceClassifier.") from None
    if (np.abs(values) > 1e100).any():
        raise InputError(f"y has {values[np.abs(values) > 1e100][0]}. Write NaN for a missing value.")
    return values
