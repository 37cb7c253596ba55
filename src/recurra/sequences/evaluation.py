"""Scores a classifier or regressor on cases that it has not seen, beside a trivial baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recurra.data.long_table import Sequences
from recurra.data.sequence_files import Case, Files, Labels, open_sequences
from recurra.errors import InputError, counted, listing
from recurra.sequences import scores
from recurra.sequences.classes import Classes
from recurra.sequences.estimators import SequenceClassifier
from recurra.sequences.groups import dealt
from recurra.sequences.model import SequenceModel
from recurra.sequences.responses import Responses
from recurra.sequences.scores import confusion_matrix
from recurra.sequences.tables import Comparison, prediction_table, row_positions

_PARTS = 4  # one of which is held out
_FEWEST_WHOLE = 8  # with fewer sequences and a label at each step, the end of each is held out
_MOST_CLASSES_SHOWN = 20


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found.

    Attributes:
        cases, tested: The training cases, and the test cases or windows.
        actual, predicted: For each labelled test case, or step of one.
        table: The predictions, with `actual`.
        confusion, by_class: A classifier's confusion matrix, and its precision, recall and F1 for each class.
        events: With a class for each step, the events that were found, the false alarms and the delay.
    """

    model: SequenceModel
    cases: Sequence[Case]
    tested: Any
    actual: np.ndarray
    predicted: np.ndarray
    table: pd.DataFrame
    scores: pd.DataFrame
    findings: list[str]
    notes: list[str]
    confusion: pd.DataFrame | None = None
    by_class: pd.DataFrame | None = None
    events: pd.DataFrame | None = None


class _Part:
    """Some of the cases, which stay unread until they are needed."""

    def __init__(self, cases: Sequence[Case], rows: np.ndarray) -> None:
        self.cases, self.rows, self.ids = cases, rows, getattr(cases, "ids", np.arange(len(cases)))[rows]
        if isinstance(cases, Sequences):
            self.times, self.positions = ([each[row] for row in rows] for each in (cases.times, cases.positions))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Case:
        return self.cases[self.rows[index]]


class _Split(NamedTuple):
    train: object
    labels: list[np.ndarray]
    test: object
    truths: list[np.ndarray] | None
    note: str | None
    groups: np.ndarray | None = None


def read_labelled(
    model: SequenceModel, file: str, output: str | None = None, **columns: object
) -> tuple[Sequence[Case], list[np.ndarray]]:
    """A file's cases and labels. The model's `output` is set to that given or, by default, to what the labels are."""
    X, y = open_sequences(file, **columns)
    labels: Labels = X.labels(not isinstance(model, SequenceClassifier), output) if isinstance(X, Sequences) else y
    if labels is None:
        raise InputError(f"{file} has no labels to learn from.")
    model.set_params(output=output or ("step" if isinstance(labels, list) else "sequence"))
    return X, list(labels)


def _split(model: SequenceModel, X: Sequence[Case], y: list[np.ndarray]) -> _Split:
    groups, per_step = getattr(X, "groups", None), model.output == "step"
    if groups is not None and len(pd.unique(groups)) < 2:
        raise InputError(f"All sequences are in the group '{groups[0]}', so none can be held out. Leave --group out.")
    if groups is None and per_step and len(X) < _FEWEST_WHOLE:
        cuts = [round(len(labels) * (1 - 1 / _PARTS)) or 1 for labels in y]
        train = [case[:cut] for case, cut in zip(X, cuts, strict=True)]
        labels = [own[:cut] for own, cut in zip(y, cuts, strict=True)]
        truths = [own.astype(object) for own in y]
        for own, cut in zip(truths, cuts, strict=True):
            own[:cut] = None
        return _Split(train, labels, X, truths, "Held out the last quarter of each sequence to score on.")
    if groups is None and len(X) < _PARTS:
        raise InputError(
            f"There are only {counted(len(X), 'sequence')}, too few to hold some out. If the table has "
            "several, name their column with --id."
        )
    ranks = np.zeros(len(X)) if per_step else pd.factorize(np.reshape(y, (len(y), -1))[:, 0], sort=True)[0]
    folds = dealt(np.arange(len(X)) if groups is None else groups, ranks, _PARTS, np.random.default_rng(model.seed))
    held = folds == min(_PARTS // 2, folds.max())
    kept, test = np.flatnonzero(~held), np.flatnonzero(held)
    split = _Split(_Part(X, kept), [y[i] for i in kept], _Part(X, test), [y[i] for i in test], None)
    if groups is None:
        return split._replace(note="Held out a quarter of the sequences, at random, to score on.")
    names = pd.unique(groups[test])
    note = f"Held out {len(names):,} of the {len(pd.unique(groups)):,} groups to score on: {listing(names)}."
    return split._replace(note=note, groups=groups[kept])


def _with_test_file(X: Sequence[Case], y: list[np.ndarray], test: str, encoding: str | None) -> _Split:
    """It raises before the fit, and not after it, if the test file cannot be read or scored."""
    cases, labels = (
        (Sequences.like(test, X.columns), None) if isinstance(X, Sequences) else open_sequences(test, encoding=encoding)
    )
    if not (cases.columns.labels if isinstance(cases, Sequences) else labels is not None):
        raise InputError(f"{test} has no labels to score by. To predict it, save the model and use `recurra predict`.")
    return _Split(X, y, cases, None if labels is None else list(labels), None)


def evaluate(
    model: SequenceModel,
    X: Sequence[Case],
    y: list[np.ndarray],
    test: str | None,
    refit: bool,
    window: int | None = None,
    stride: int | None = None,
    encoding: str | None = None,
) -> Evaluation:
    """Fit `model` and score it on the file `test` or else on a quarter of the cases or their groups, held out.

    Args:
        refit: Whether to fit again on all the cases, after scoring on some of them.
        window, stride: Of the windows to learn from and to score, which are cut after the split.
        encoding: That of the test file.
    """
    notes = [f"Read {counted(len(X), 'sequence')}, with a label for each {model.output}.", *getattr(X, "notes", ())]
    split = _split(model, X, y) if test is None else _with_test_file(X, y, test, encoding)
    taught = np.concatenate(split.labels) if model.output == "step" else np.array(split.labels)
    if isinstance(first := X[0], np.ndarray) and first.ndim > 1 and not isinstance(X, Files):
        model.set_params(channels=first.shape[-1])  # a file's own layout cannot be transposed
    if window is not None:
        model.set_params(output="sequence")
    model.fit(split.train, split.labels, groups=split.groups, window=window, stride=stride)
    compared = model.compare(split.test, split.truths, window=window, stride=stride)
    found = _scored(model, X, compared, taught, model.output if window is None else "window")
    notes += [split.note] if split.note else []
    if test is None and refit:
        model.fit(X, y, window=window, stride=stride)
        notes.append("Then fitted again on all the data.")
    return replace(found, notes=notes + model.notes_)


def _scored(model: SequenceModel, X: Sequence[Case], compared: Comparison, taught: np.ndarray, unit: str) -> Evaluation:
    targets, per_step, known = model.targets_, model.output == "step", compared.known
    table, rows = prediction_table(targets, compared.cases, compared.finished, per_step), np.arange(len(known))
    if per_step:  # a gap in a long table is a step with no row
        starts = np.cumsum(compared.lengths) - compared.lengths
        positions = row_positions(compared.cases, compared.finished)
        rows = np.concatenate([start + own for start, own in zip(starts, positions, strict=True)])
    for i, column in enumerate(responses := compared.actual.reshape(len(known), -1)[rows].T):
        table["actual" + f"_{i + 1}" * (len(responses) > 1)] = column
    actual, predicted, table = compared.actual[known], compared.predicted[known], table[known[rows]].infer_objects()
    if isinstance(targets, Responses):
        mean = np.nanmean(targets.matched(taught), axis=0)
        found = scores.number_scores(actual, {"recurra": predicted, "training mean": mean})
        if targets.intervals:
            low, high = targets.interval(np.vstack(compared.finished)[known], 80)
            found["coverage_80"] = [np.mean((low <= actual) & (actual <= high)), np.nan]
        return Evaluation(
            model, X, compared.cases, actual, predicted, table, found, scores.number_findings(found, unit), []
        )
    assert isinstance(targets, Classes)
    commonest, normal = pd.Series(targets.matched(taught)).mode()[0], targets.names[targets.normal]
    found = scores.class_scores(
        actual, {"recurra": predicted, "commonest class": np.full(len(actual), commonest)}, normal
    )
    by_class = scores.scores_by_class(actual, predicted)
    events = scores.event_scores(compared.actual, compared.predicted, compared.lengths, normal) if per_step else None
    findings = scores.class_findings(found, by_class, events, commonest, normal, unit)
    confusion = confusion_matrix([actual], [predicted], _MOST_CLASSES_SHOWN)
    return Evaluation(
        model, X, compared.cases, actual, predicted, table, found, findings, [], confusion, by_class, events
    )
