"""Which steps and channels decide a prediction.

A part of a case counts by how much the prediction changes when it is replaced, either by missing values or by the same
part of made-up cases of each class. The search starts from whole channels, and halves only the parts that count.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recurra.sequences.classes import Classes
from recurra.sequences.examples import Examples
from recurra.sequences.predictor import SequencePredictor
from recurra.sequences.text import UNKNOWN

_REFERENCES = 4  # made-up cases; each is one more prediction for every part
_MIXED = 16  # training cases in each
_LONGEST_REFERENCE = 8192  # steps; it is repeated for a longer case
_LEAST_TO_HALVE = 0.03  # of the whole weight


class _Stretch(NamedTuple):
    start: int
    end: int
    channel: int


def made_up_cases(examples: Examples, generator: np.random.Generator) -> np.ndarray:
    """`(cases, time, channels)`, each normal with the mean and covariance of some training cases with like labels."""
    labelled = generator.permutation(np.flatnonzero(examples.weights))
    labels = examples.y[labelled, 0]
    if isinstance(examples.targets, Classes):
        kinds = [labelled[labels == label] for label in generator.permutation(np.unique(labels))]
    else:
        kinds = np.array_split(labelled[labels.argsort()], min(_REFERENCES, len(labelled)))
    steps, found = min(int(np.median(examples.lengths)), _LONGEST_REFERENCE), []
    for i in range(_REFERENCES):
        rows = generator.permutation(kinds[i % len(kinds)])[:_MIXED]
        cases = np.ma.masked_invalid([_repeated(examples.inputs.raw(row), steps) for row in rows])
        mean, signs = cases.mean(axis=0), generator.choice([-1, 1], (len(rows), 1, 1))
        found.append((mean + (signs * (cases - mean)).sum(axis=0) / len(rows) ** 0.5).filled(np.nan))
    return np.stack(found)


def _repeated(case: np.ndarray, steps: int) -> np.ndarray:
    return case[np.arange(steps) % len(case)]


def explanation(predictor: SequencePredictor, case: np.ndarray, references: np.ndarray | None) -> np.ndarray:
    """`(time, channels)` weights, which add up to 1 unless nothing counts. Text has one channel."""
    case = case.astype(float).reshape(len(case), 1) if case.ndim == 1 else case.astype(float)
    evidence = _evidence(predictor, case)
    stand_ins = [np.full_like(case, UNKNOWN if predictor.encoding.vocabulary else np.nan)]
    stand_ins += [_repeated(each, len(case)) for each in ([] if references is None else references)]
    unchanged = evidence([case])[0]

    def effects(parts: list[_Stretch]) -> np.ndarray:
        changed = (_with_part_of(case, other, part) for part in parts for other in stand_ins)
        squares = np.array([np.mean((each - unchanged) ** 2) for each in evidence(changed)]).reshape(len(parts), -1)
        return squares[:, 0] + squares[:, 1:].sum(axis=1) / _REFERENCES

    found = np.zeros((len(case), case.shape[-1]))
    parts = [_Stretch(0, len(case), channel) for channel in range(case.shape[-1])]
    weights = effects(parts)
    weights /= weights.sum() or 1
    while parts:
        halves, shared = [], []
        for part, weight in zip(parts, weights, strict=True):
            found[part.start : part.end, part.channel] = weight / (part.end - part.start)
            if weight >= _LEAST_TO_HALVE and part.end - part.start > 1:
                middle = (part.start + part.end) // 2
                halves += [part._replace(end=middle), part._replace(start=middle)]
                shared.append([weight])
        if halves:
            pairs = effects(halves).reshape(-1, 2) + 1e-30
            weights = (shared * pairs / pairs.sum(axis=1, keepdims=True)).ravel()
        parts = halves
    return found


def _with_part_of(case: np.ndarray, other: np.ndarray, part: _Stretch) -> np.ndarray:
    changed, where = case.copy(), np.s_[part.start : part.end, ..., part.channel]
    changed[where] = other[where]
    return changed


def _evidence(predictor: SequencePredictor, case: np.ndarray) -> Callable[[Iterable[np.ndarray]], list[np.ndarray]]:
    """From cases to standardised responses, or to the centred log probability of the class that `case` gets."""
    targets = predictor.targets
    if isinstance(targets, Classes):
        targets = replace(targets, usual_error=None)
    plain = replace(predictor, targets=targets, familiar=None)  # a replaced part is unfamiliar by design

    def finished(cases: Iterable[np.ndarray]) -> list[np.ndarray]:
        return plain.each(each.reshape(-1, *plain.encoding.shape) for each in cases)

    if not isinstance(targets, Classes):
        deviation = np.where(targets.deviation > 0, targets.deviation, 1)
        return lambda cases: [each[..., : len(deviation)] / deviation for each in finished(cases)]
    contrast = (targets.codes(finished([case])[0])[..., None] == np.arange(targets.outputs)) - 1 / targets.outputs
    return lambda cases: [(np.log(each + 1e-300) * contrast).sum(axis=-1) for each in finished(cases)]
