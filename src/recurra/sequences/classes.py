"""A classifier's targets: from labels to codes, and from scores to calibrated probabilities and decisions."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd
import torch
from scipy import optimize, special
from torch import Tensor

from recurra.errors import InputError, listing
from recurra.io.numbers import label_key
from recurra.sequences.held_out import HeldOutScores, blended
from recurra.store.records import stored

ClassWeight = str | Mapping[Hashable, float] | None
Threshold = str | float | None

MOST_CLASSES = 10_000
_SMOOTHING = 0.1  # the share of each label that is spread over all classes, so that a network cannot grow too sure
# What scores are multiplied by to give logits, until held-out rows say otherwise. Smoothing leaves a network's a
# little flat, and those of the bank lie between 0 and 1.
_NETWORK_FACTOR, _BANK_FACTOR = 1.3, 10.0
_BANK_ODDS = 4  # on held-out cases it beats the network in most data sets, and a few dozen cases cannot tell which
_LEAST_ERROR = 0.03  # of the bank's scores; smaller ones say nothing about a case
_USUAL = 0.975  # the upper end of the usual 95% range


@stored("classes")
@dataclass(frozen=True)
class Classes:
    """The logits are the network's and the expert's scores, weighed by `blend`, plus `prior`.

    Attributes:
        shares: Of each class in the training weights.
        normal: The position of the class that is no event: 0 or False beside 1 or True, and otherwise the commonest.
        threshold: If set, the likeliest other class is predicted once their probabilities add up to this.
        span: With a class at each step, that of the moving average of the probabilities.
        usual_error: How far the bank's scores for nearly all held-out cases lie from those of a sure class. A case
            that lies further is unlike them, so its scores are shrunk in proportion.
    """

    names: np.ndarray
    prior: np.ndarray
    blend: tuple[float, float] = (1.0, 0.0)
    shares: np.ndarray | None = None
    normal: int = 0
    threshold: float | None = None
    span: int = 1
    usual_error: float | None = None

    @classmethod
    def fit(cls, y: np.ndarray) -> Self:
        y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
        if y.ndim > 1:
            raise InputError("y has several values for each sequence. For a label at each step, use output='step'.")
        try:
            names, counts = np.unique(y[~pd.isna(y)], return_counts=True)
        except TypeError:
            raise InputError("y mixes text and numbers. Give all labels one type.") from None
        if (names.dtype.kind == "f" and (names % 1 != 0).any()) or len(names) > MOST_CLASSES:
            raise InputError(
                f"y has values such as {listing(names[-3:])}, which do not look like classes. Use "
                "SequenceRegressor, or give labels as text."
            )
        if len(names) < 2:
            raise InputError(f"y must have at least two classes, but has {listing(names) or 'none'}.")
        normal = 0 if list(map(_key, names)) == ["0", "1"] else int(counts.argmax())
        return cls(np.array(names.tolist()) if names.dtype == object else names, np.zeros(len(names)), normal=normal)

    @property
    def outputs(self) -> int:
        return len(self.names)

    @property
    def head_size(self) -> int:
        return len(self.names)

    def positions(self, y: np.ndarray) -> np.ndarray:
        """Each label's position among the classes, or -1. Failing an equal one, "1" is 1 and "Yes" is "yes"."""
        exact = {name: i for i, name in enumerate(self.names.tolist())}
        keys = pd.Series(range(self.outputs), list(map(_key, self.names)))
        alike = keys[~keys.index.duplicated(keep=False)].to_dict()
        codes, labels = pd.factorize(y.ravel())
        return np.array([*(exact.get(label, alike.get(_key(label), -1)) for label in labels.tolist()), -1])[codes]

    def matched(self, y: np.ndarray) -> np.ndarray:
        """Labels to score by, spelled as the classes are. Some may be new, but not all."""
        positions, y = self.positions(y), y.ravel()
        if (positions < 0).all() and len(labels := pd.unique(y[~pd.isna(y)])):
            raise InputError(
                f"None of the labels ({listing(labels, 5)}) is one of the model's classes ({listing(self.names, 5)}). "
                "Give the labels that it was fitted with."
            )
        return np.where(positions < 0, y.astype(object), self.names.astype(object)[positions])

    def encode(self, y: np.ndarray) -> np.ndarray:
        """`(rows, 1)` codes, NaN where there is no label."""
        codes = self.positions(y := y.ravel())
        if (unknown := (codes < 0) & ~pd.isna(y)).any():
            raise InputError(f"The model was not fitted with the class '{y[unknown][0]}'. Fit a new one.")
        return np.where(codes < 0, np.nan, codes)[:, None].astype(np.float32)

    def weights(self, y: np.ndarray, setting: ClassWeight) -> np.ndarray:
        """Each row's weight by its class."""
        codes, each = np.nan_to_num(y[:, 0]).astype(int), np.ones(self.outputs)
        if isinstance(setting, Mapping):
            each[self.encode(np.array(list(setting), object))[:, 0].astype(int)] = list(setting.values())
        elif setting == "balanced":
            each = 1 / np.bincount(codes[~np.isnan(y[:, 0])], minlength=self.outputs).clip(min=1)
        elif setting is not None:
            raise InputError(f"class_weight must be 'balanced' or a dict by label, not {setting!r}.")
        return each[codes]

    def with_shares(self, y: np.ndarray, weights: np.ndarray) -> Self:
        """These classes, with their shares of these weights. None is 0, since each gets one more row."""
        totals = (
            np.bincount(np.nan_to_num(y[:, 0]).astype(int), weights / weights[weights > 0].mean(), self.outputs) + 1
        )
        return replace(self, shares=totals / totals.sum())

    def loss(self, scores: Tensor, y: Tensor) -> Tensor:
        """The cross entropy for each of `(..., members)`. Class 0 stands in for a missing label.

        Labels are smoothed toward the classes' shares. Even shares would swamp the probability of a rare class.
        """
        logs = scores.log_softmax(dim=-1)
        own = logs.take_along_dim(y.nan_to_num(0).long()[..., None], dim=-1)[..., 0]
        return -torch.lerp(own, (logs * logs.new_tensor(self.shares)).sum(dim=-1), _SMOOTHING)

    def linear(self, y: np.ndarray) -> np.ndarray:
        """What a linear readout should give."""
        return (y == np.arange(self.outputs)) - 1 / self.outputs

    def residuals(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loss's downward slope in each score, and its curvature."""
        chances = special.softmax(scores, axis=1)
        return (y == np.arange(self.outputs)) - chances, chances * (1 - chances)

    def calibrated(self, held: HeldOutScores) -> Self:
        """With the blend and the bias that suit the held-out rows.

        The network and the expert each get a factor of their own, and then a share that falls with their loss. Few
        rows can tell no more than that. With more, a last fit of both factors together corrects it.
        """
        banked = held.expert is not None and not held.per_step
        if banked:
            self = replace(self, usual_error=float(np.quantile(self._errors(torch.tensor(held.expert)), _USUAL)))
        assert self.shares is not None
        base, codes = np.log(self.shares * self.outputs), held.y[:, 0].astype(int)
        # The evidence is how far scores are from those of a model that knows nothing. Trees give logits, as the
        # network does, and the bank gives scores near 0 and 1.
        scores, centres, starts = [held.network], [base], [_NETWORK_FACTOR]
        if held.expert is not None:
            scores.append(self._tempered(torch.from_numpy(held.expert)).numpy())
            centres.append(base if held.per_step else self.shares - 1 / self.outputs)
            starts.append(1 if held.per_step else _BANK_FACTOR)
        evidence = np.array(scores) - np.array(centres)[:, None]
        alone = [
            _fit_logits(own[None], np.array([start]), base, codes, held.weights)
            for own, start in zip(evidence, starts, strict=True)
        ]
        # Losses far below that of knowing nothing differ by a case or two, so a floor keeps them from deciding.
        floor = 0.03 * special.entr(self.shares).sum() / np.log(self.outputs)
        parts = np.array([loss + floor for *_, loss in alone]) ** -3
        parts[-1] *= _BANK_ODDS if banked else 1
        shared = parts / parts.sum() * [factors[0] for factors, *_ in alone]
        factors, bias, _ = _fit_logits(evidence, shared, base, codes, held.weights)
        network, expert = np.r_[factors, 0][:2].tolist()
        return replace(self, prior=bias - factors @ np.array(centres), blend=(network, expert))

    def uncalibrated(self) -> Self:
        """With the bank alone, if too few rows were held out to fit a blend. A network learns little from so few."""
        return replace(self, blend=(0.0, _BANK_FACTOR))

    def with_threshold(self, setting: Threshold, chances: np.ndarray, y: np.ndarray) -> Self:
        """With the threshold that was given, or that has the best held-out F1 among those with the recall asked for."""
        if (recall := wanted_recall(setting)) is None:
            return replace(self, threshold=None if setting is None else float(setting))
        events = y[:, 0] != self.normal
        if events.all() or not events.any():
            raise InputError(
                f"threshold={setting!r} is chosen on held-out data, which has too few cases of some class. Give more "
                "of them, or a number as the threshold."
            )
        levels, codes = np.unique(1 - chances[:, self.normal], return_inverse=True)
        raised, found = (np.bincount(codes, counted)[::-1].cumsum()[::-1] for counted in (None, events))
        # A new event ranks among n held-out ones as one of n + 1, so the recall is sure to be reached on average.
        enough = found >= min(recall * (found[0] + 1), found[0])
        best = np.where(enough, found / (raised + found[0]), -1).argmax()
        return replace(self, threshold=float(levels[best] + (levels[best - 1] if best else 0)) / 2)

    def _errors(self, scores: Tensor) -> Tensor:
        """The distance of the bank's scores from what it should give for the likeliest class."""
        chances = scores + 1 / self.outputs
        squares = (chances * chances).sum(dim=-1, keepdim=True) - 2 * chances.amax(dim=-1, keepdim=True) + 1
        return (squares + _LEAST_ERROR**2).sqrt()

    def _tempered(self, scores: Tensor) -> Tensor:
        return scores if self.usual_error is None else scores / (self._errors(scores) / self.usual_error).clamp(min=1)

    def finish(self, network: Tensor, expert: Tensor | None) -> Tensor:
        """Probabilities, from the scores of the network and of any expert."""
        expert = None if expert is None else self._tempered(expert)
        return (blended(self.blend, network, expert) + torch.from_numpy(self.prior)).softmax(dim=-1)

    def decisions(self, finished: Tensor) -> Tensor:
        """The position of the predicted class, by the threshold."""
        assert self.threshold is not None
        likeliest = (finished - 2 * (torch.arange(self.outputs) == self.normal)).argmax(dim=-1)
        return likeliest.where(1 - finished[..., self.normal] >= self.threshold, self.normal)

    def graph_outputs(self, finished: Tensor) -> dict[str, Tensor]:
        """The outputs of the ONNX graph."""
        return {"probabilities": finished} | ({} if self.threshold is None else {"class": self.decisions(finished)})

    def codes(self, finished: np.ndarray) -> np.ndarray:
        """The position of each predicted class."""
        return (
            finished.argmax(axis=-1) if self.threshold is None else self.decisions(torch.from_numpy(finished)).numpy()
        )

    def predictions(self, finished: np.ndarray) -> np.ndarray:
        return self.names[self.codes(finished)[..., None]][..., 0]

    def columns(self, finished: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of a table of predictions."""
        chances = {f"p_{name}": finished[:, i] for i, name in enumerate(self.names)}
        return {"prediction": self.predictions(finished)} | chances


def _fit_logits(
    evidence: np.ndarray, start: np.ndarray, base: np.ndarray, codes: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The most probable factors for `(models, rows, classes)` evidence, the bias to add, and their mean loss.

    The prior has a standard deviation of a half: for each factor's log around that of `start`, and for the bias as a
    multiple of `base`, around 1.
    """
    rows = np.arange(len(codes))

    def loss(at: np.ndarray, precision: float) -> tuple[float, np.ndarray]:
        terms = (start * np.exp(at[1:]))[:, None, None] * evidence
        logs = special.log_softmax(terms.sum(axis=0) + (1 + at[0]) * base, axis=1)
        slopes = np.exp(logs)
        slopes[rows, codes] -= 1
        gradient = np.r_[weights @ slopes @ base, np.einsum("r,rc,mrc->m", weights, slopes, terms)]
        return precision / 2 * at @ at - weights @ logs[rows, codes], precision * at + gradient

    best = optimize.minimize(
        loss, np.zeros(1 + len(start)), (4,), jac=True, bounds=[(-2, 2)] + [(-8, 3)] * len(start)
    ).x
    return start * np.exp(best[1:]), (1 + best[0]) * base, loss(best, 0)[0] / weights.sum()


def wanted_recall(setting: Threshold) -> float | None:
    """The recall that a threshold is to be chosen for, which is 0 for "f1", or None if none is to be chosen."""
    if setting is None or (isinstance(setting, Real) and 0 < float(setting) < 1):
        return None
    if not (asked := re.fullmatch(r"f1|recall\s*=\s*(0?\.\d+|1\.?0*)", str(setting).lower())):
        raise InputError(f"threshold must be 'f1', such as 'recall=0.9', or a number between 0 and 1, not {setting!r}.")
    return float(asked[1] or 0)


def _key(label: object) -> str:
    key = label_key(str(label))
    return {"false": "0", "true": "1"}.get(key, key)
