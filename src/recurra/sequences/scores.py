"""Scores of a classifier's and a regressor's predictions, and the sentences that sum them up."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from recurra.errors import counted

_RARE = 0.5  # a class with under this share of an even split gets a sentence of its own
_MOST_SENTENCES = 3


def confusion_matrix(actual: Sequence[ArrayLike], predicted: Sequence[ArrayLike], most: int) -> pd.DataFrame:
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


def scores_by_class(actual: np.ndarray, predicted: np.ndarray) -> pd.DataFrame:
    """The `class`, its number of cases `n`, and its `precision`, `recall` and `f1`. A share of nothing is NaN."""
    codes, names = pd.factorize(np.concatenate([actual.astype(object), predicted.astype(object)]), sort=True)
    truth, ours = np.split(codes, 2)
    n, called, right = (
        pd.Series(np.bincount(each, minlength=len(names))) for each in (truth, ours, ours[truth == ours])
    )
    shares = {"precision": right / called, "recall": right / n, "f1": 2 * right / (n + called)}
    return pd.DataFrame({"class": names, "n": n} | shares)


def event_scores(actual: np.ndarray, predicted: np.ndarray, lengths: np.ndarray, normal: object) -> pd.DataFrame:
    """How the events of each class but the `normal` one were found. An event is a run of steps of one class.

    Args:
        actual, predicted: The steps of one sequence after another. Those with no actual label are passed over.

    Returns:
        The `class`, its number of `events`, how many were `found` by a prediction within them, the `false_alarms`,
        which are runs of predictions that touch no event, and the `median_delay` in steps until an event was found.
    """
    steps = np.flatnonzero(~pd.isna(actual))
    truth, ours = actual[steps].astype(object), predicted[steps].astype(object)
    new_sequence = np.diff(np.cumsum(lengths).searchsorted(steps, "right"), prepend=-1) > 0
    true_runs, our_runs = (np.cumsum(new_sequence | (each != np.roll(each, 1))) for each in (truth, ours))
    rows = []
    for name in pd.factorize(np.concatenate([truth, ours]), sort=True)[1]:
        if name != normal:
            real, called = truth == name, ours == name
            starts, finds = (pd.Series(steps[these]).groupby(true_runs[these]).min() for these in (real, real & called))
            false_alarms = len(np.setdiff1d(our_runs[called], our_runs[real & called]))
            rows.append((name, len(starts), len(finds), false_alarms, (finds - starts[finds.index]).median()))
    return pd.DataFrame(rows, columns=["class", "events", "found", "false_alarms", "median_delay"])


def class_scores(actual: np.ndarray, predictions: dict[str, np.ndarray], normal: object) -> pd.DataFrame:
    """A row for each model. Its `f1` is that of the class beside the `normal` one, or the mean over more classes."""
    rows = []
    for model, predicted in predictions.items():
        each = scores_by_class(actual, predicted)
        f1 = each.f1[each["class"] != normal].mean() if len(each) <= 2 else each.f1.mean()
        rows.append((model, len(actual), np.mean(actual == predicted), each.recall.mean(), f1))
    return pd.DataFrame(rows, columns=["model", "n", "accuracy", "balanced_accuracy", "f1"])


def class_findings(
    scores: pd.DataFrame,
    by_class: pd.DataFrame,
    events: pd.DataFrame | None,
    commonest: object,
    normal: object,
    unit: str,
) -> list[str]:
    """The verdict. Accuracy alone can hide that a rare class is missed, so such classes are named."""
    ours, baseline = scores.iloc[0], scores.iloc[1]
    said = [
        f"The model gets {ours.accuracy:.1%} of {counted(ours.n, f'unseen {unit}')} right, against "
        f"{baseline.accuracy:.1%} for always saying '{commonest}'.",
        f"Its balanced accuracy is {ours.balanced_accuracy:.1%}"
        + f", and its F1 {ours.f1:.2f}" * pd.notna(ours.f1)
        + ".",
    ]
    seen = by_class[(by_class.n > 0) & (by_class["class"] != normal)]
    named = seen if len(by_class) == 2 else seen[seen.n < _RARE * by_class.n.mean()]
    for _, row in named.nsmallest(_MOST_SENTENCES, "f1").iterrows():
        said.append(
            f"It finds {row.recall:.1%} of the {counted(row.n, unit)} of class '{row['class']}' (recall), and "
            + (
                "never predicts it."
                if pd.isna(row.precision)
                else f"{row.precision:.1%} of those that it calls so are (precision)."
            )
        )
    if events is not None and len(events):
        delays = events.median_delay.dropna()
        delay = f", after a median of {counted(round(delays.item()), 'step')}" if len(delays) == 1 else ""
        said.append(
            f"It finds {events.found.sum():,} of {counted(events.events.sum(), 'event')}{delay}, and raises "
            f"{counted(events.false_alarms.sum(), 'false alarm')}."
        )
    return said


def number_scores(actual: np.ndarray, predictions: dict[str, np.ndarray]) -> pd.DataFrame:
    """A row for each model."""
    variance, rows = ((actual - actual.mean(axis=0)) ** 2).mean() or np.nan, []
    for model, predicted in predictions.items():
        square = ((actual - predicted) ** 2).mean()
        rows.append((model, len(actual), np.sqrt(square), np.abs(actual - predicted).mean(), 1 - square / variance))
    return pd.DataFrame(rows, columns=["model", "n", "rmse", "mae", "r2"])


def number_findings(scores: pd.DataFrame, unit: str) -> list[str]:
    """The verdict on the first model, beside the training mean."""
    ours, baseline = scores.iloc[0], scores.iloc[1]
    change = ours.rmse / baseline.rmse - 1 if baseline.rmse else 0
    tested, side = counted(ours.n, f"unseen {unit}"), "higher" if change > 0 else "lower"
    said = [f"On {tested}, the model's RMSE is {abs(change):.1%} {side} than the training mean's."]
    return said + ([f"Its 80% intervals hold {ours.coverage_80:.1%} of the values."] if "coverage_80" in ours else [])
