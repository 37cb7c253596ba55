"""Scores a classifier or regressor on cases that it has not seen, beside a trivial baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.long_table import Sequences
from recurra.data.sequence_files import open_sequences
from recurra.errors import InputError, counted
from recurra.sequences.cases import Cases
from recurra.sequences.estimators import SequenceClassifier, SequenceModel
from recurra.sequences.tables import prediction_table
from recurra.sequences.targets import flattened

_HELD_OUT = 0.25


def confusion_matrix(actual: Sequence[Any], predicted: Sequence[Any], most: int) -> pd.DataFrame:
    """Counts with a row for each actual class and a column for each predicted one, for the `most` commonest."""
    truth, ours = (
        pd.Series(np.concatenate([np.ravel(each) for each in labels]), dtype=object) for labels in (actual, predicted)
    )
    truth, ours = (labels[truth.notna()].astype(str) for labels in (truth, ours))
    names = sorted(
        pd.concat([truth, ours]).value_counts().index[:most], key=lambda name: (len(name) * name.isdecimal(), name)
    )
    return (
        pd.crosstab(truth, ours)
        .reindex(index=names, columns=names, fill_value=0)
        .rename_axis(index="actual", columns=None)
    )


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found.

    Attributes:
        cases: The training cases.
        actual, predicted: For each labelled test case, or step of one.
        table: The predictions, with `actual`.
    """

    model: SequenceModel
    cases: Any
    actual: Any
    predicted: Any
    table: pd.DataFrame
    scores: pd.DataFrame
    confusion: pd.DataFrame | None
    findings: list[str]
    notes: list[str]


class _Part:
    """Some of the cases, which stay unread until they are needed."""

    def __init__(self, cases: Any, rows: np.ndarray) -> None:
        self.cases, self.rows, self.ids = cases, rows, getattr(cases, "ids", np.arange(len(cases)))[rows]
        if isinstance(cases, Sequences):
            self.times, self.positions = [cases.times[row] for row in rows], [cases.positions[row] for row in rows]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Any:
        return self.cases[self.rows[index]]


def read_labelled(model: SequenceModel, file: str, output: str | None = None, **columns: Any) -> tuple[Any, Any]:
    """A file's cases and labels. The model's `output` is set to that given or, by default, to what the labels are."""
    X, y = open_sequences(file, **columns)
    if isinstance(X, Sequences):
        y = X.labels(not isinstance(model, SequenceClassifier), output)
    elif y is None:
        raise InputError(f"{file} has no labels to learn from.")
    model.set_params(output=output or ("step" if isinstance(y, list) else "sequence"))
    return X, y


def _held_out(model: SequenceModel, X: Any, y: Any) -> tuple[Any, Any, Any, Any, bool]:
    """Training cases and labels, test cases and labels, and whether the cases were cut in time."""
    if model.output == "step" and len(X) < 8:
        cuts = [round(len(labels) * (1 - _HELD_OUT)) or 1 for labels in y]
        tests = [
            np.where((np.arange(len(own)) < cut).reshape(-1, *[1] * (own.ndim - 1)), None, own)
            for own, cut in zip(y, cuts, strict=True)
        ]
        return (
            [x[:cut] for x, cut in zip(X, cuts, strict=True)],
            [own[:cut] for own, cut in zip(y, cuts, strict=True)],
            X,
            tests,
            True,
        )
    if len(X) < 4:
        raise InputError(
            f"There are only {counted(len(X), 'sequence')}, too few to hold some out. If the table has "
            "several, name their column with --id."
        )
    order = np.random.default_rng(model.seed).permutation(len(X))
    if model.output == "sequence":
        order = order[np.argsort(pd.factorize(np.reshape(y, (len(y), -1))[order, 0], sort=True)[0], kind="stable")]
    held = np.arange(len(X)) % round(1 / _HELD_OUT) == 2
    train, test = np.sort(order[~held]), np.sort(order[held])
    return _Part(X, train), [y[i] for i in train], _Part(X, test), [y[i] for i in test], False


def evaluate(model: SequenceModel, X: Any, y: Any, test: str | None, refit: bool) -> Evaluation:
    """Fit `model` and score it on the file `test` or else on a quarter of the cases, held out.

    Args:
        refit: Whether to fit again on all the cases, after scoring on some of them.
    """
    classes, stepwise = isinstance(model, SequenceClassifier), model.output == "step"
    notes = [f"Read {counted(len(X), 'sequence')}, with a label for each {model.output}.", *getattr(X, "notes", ())]
    if test is None:
        train, labels, cases, truths, by_time = _held_out(model, X, y)
        notes.append(
            "Held out "
            f"{'the last quarter of each sequence' if by_time else 'a quarter of the sequences, at random,'} "
            "to score on."
        )
    else:
        found = Cases(test, X.columns if isinstance(X, Sequences) else None)
        train, labels, cases = X, y, found.data
        truths = (
            found.labels
            if found.table is None
            else found.table.labels(not classes, model.output)
            if found.table.columns.labels
            else None
        )
        if truths is None:
            raise InputError(
                f"{test} has no labels to score by. To predict it, save the model and use `recurra predict`."
            )
    model.set_params(
        channels=X[0].shape[-1] if isinstance(X[0], np.ndarray) and X[0].ndim > 1 and not hasattr(X, "folder") else None
    )
    finished = model.fit(train, labels)._finished(model._cases(cases))
    lengths = np.array([len(each) if stepwise else 1 for each in finished])
    actual, predicted = (
        flattened(each, lengths, stepwise) for each in (truths, model._each(finished, model.targets_.predictions))
    )
    table = prediction_table(model.targets_, cases, finished, stepwise)
    rows = (
        np.concatenate([start + own for start, own in zip(np.cumsum(lengths) - lengths, cases.positions, strict=True)])
        if stepwise and hasattr(cases, "positions")
        else slice(None)
    )
    for i, column in enumerate(responses := actual.reshape(len(actual), -1)[rows].T):
        table["actual" + f"_{i + 1}" * (len(responses) > 1)] = column
    known = ~pd.isna(actual).reshape(len(actual), -1).any(axis=1)
    actual, predicted, table = actual[known], predicted[known], table[known[rows]]
    if not len(actual):
        raise InputError("None of the test cases has a label to score by.")
    taught = flattened(labels, np.array([np.size(each, 0) if stepwise else 1 for each in labels]), stepwise)
    scores, findings = (_class_scores if classes else _number_scores)(
        actual, predicted, taught, "step" if stepwise else "sequence"
    )
    if test is None and refit:
        model.fit(X, y)
        notes.append("Then fitted again on all the data.")
    confusion = confusion_matrix([actual], [predicted], 20) if classes else None
    return Evaluation(model, X, actual, predicted, table, scores, confusion, findings, notes + model.notes_)


def _class_scores(
    actual: np.ndarray, predicted: np.ndarray, taught: np.ndarray, unit: str
) -> tuple[pd.DataFrame, list[str]]:
    truth, commonest = pd.Series(actual).astype(str), str(pd.Series(taught).mode()[0])
    hits = {"recurra": truth == pd.Series(predicted).astype(str), "commonest class": truth == commonest}
    rows = [(name, len(truth), own.mean(), own.groupby(truth).mean().mean()) for name, own in hits.items()]
    ours, baseline = rows[0][2], rows[1][2]
    tested = counted(len(truth), f"unseen {unit}")
    said = f"The model gets {ours:.1%} of {tested} right, against {baseline:.1%} for always saying '{commonest}'."
    return pd.DataFrame(rows, columns=["model", "n", "accuracy", "balanced_accuracy"]), [said]


def _number_scores(
    actual: np.ndarray, predicted: np.ndarray, taught: np.ndarray, unit: str
) -> tuple[pd.DataFrame, list[str]]:
    truth = actual.astype(float)
    errors = {"recurra": truth - predicted, "training mean": truth - np.nanmean(taught.astype(float), axis=0)}
    spread = ((truth - truth.mean(axis=0)) ** 2).mean() or np.nan
    rows = [
        (name, len(truth), np.sqrt((own**2).mean()), np.abs(own).mean(), 1 - (own**2).mean() / spread)
        for name, own in errors.items()
    ]
    change = rows[0][2] / rows[1][2] - 1 if rows[1][2] else 0
    tested, side = counted(len(truth), f"unseen {unit}"), "higher" if change > 0 else "lower"
    said = f"On {tested}, the model's RMSE is {abs(change):.1%} {side} than the training mean's."
    return pd.DataFrame(rows, columns=["model", "n", "rmse", "mae", "r2"]), [said]
