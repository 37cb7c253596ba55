"""The report of a classifier or regressor."""

import numpy as np
import pandas as pd

from recurra.data.long_table import Sequences
from recurra.report import plots
from recurra.report.page import Page, Section, View
from recurra.report.pages import lengths_section
from recurra.report.series import file_name, without_folder
from recurra.report.tables import Term, table
from recurra.sequences.evaluation import Evaluation
from recurra.sequences.scores import confusion_matrix

_MOST_CLASSES = 40  # in a matrix, which must fit on paper
_MOST_PAIRS = 8
_MOST_ROWS = 5000  # of classes: about half a megabyte
_MOST_EXPLAINED = 4  # cases
_FEWEST_FOR_RELIABILITY = 200  # cases; with fewer, the chart shows little but chance
_PAIR_TERMS = {
    "actual": Term("Actual class"),
    "predicted": Term("Taken for"),
    "n": Term("Cases", "count"),
    "share": Term("Share", "0 to 1", "The share of the actual class's cases that went this way."),
}


def evaluation(found: Evaluation, source: str) -> Page:
    """The report of a classifier or regressor."""
    findings, sections = list(found.findings), [Section("Scores", table=table(found.scores))]
    if classes := found.by_class is not None:
        if len(pairs := _confused_pairs(found.actual, found.predicted)):
            worst = pairs.iloc[0]
            times = "once" if worst.n == 1 else f"{worst.n:,} times"
            findings.append(f"The commonest mistake: '{worst.actual}' was taken for '{worst.predicted}' {times}.")
            sections.append(Section("Most confused pairs", table=table(pairs[:_MOST_PAIRS], _PAIR_TERMS)))
        sections += _class_sections(found)
    else:
        chart = plots.predictions(found.actual, found.predicted, 5000)
        caption = "A perfect prediction lies on the dotted line."
        sections.append(Section("Predicted against actual", caption, view=View([chart])))
    sections += _reasons(found)
    if len(found.model.history_):
        sections.append(Section("Training", view=View([plots.training(found.model.history_)])))
    title, notes = "Classification" if classes else "Regression", without_folder(found.notes, source)
    return Page(title, file_name(source), findings, notes, sections + lengths_section(found.cases))


def _class_sections(found: Evaluation) -> list[Section]:
    assert found.by_class is not None
    matrix = confusion_matrix([found.actual], [found.predicted], _MOST_CLASSES)
    caption = "Each row counts what one class was taken for, with the columns in the same order. Blue is right."
    caption += f" These are the {_MOST_CLASSES} commonest classes." * (len(found.by_class) > _MOST_CLASSES)
    by_class = table(found.by_class.astype({"class": str}).sort_values("f1", kind="stable")[:_MOST_ROWS])
    sections = [
        Section("Confusion matrix", caption, matrix=matrix),
        Section("By class", "The worst first.", table=by_class),
    ]
    if found.events is not None and len(found.events):
        events = table(found.events.astype({"class": str})[:_MOST_ROWS])
        sections.append(Section("Events", "An event is a run of steps of one class.", table=events))
        name = found.events["class"][found.events.events.idxmax()]
        if f"p_{name}" in found.table and (ids := found.table.id[found.table.actual == name]).size:
            caption = f"The sequence with the most steps of '{name}', which are shaded in red."
            chart = plots.probability_over_time(found.table[found.table.id == ids.mode()[0]], name, 2000)
            sections.append(Section("Timeline", caption, view=View([chart])))
    if len(found.table) >= _FEWEST_FOR_RELIABILITY:
        caption = "On the dotted line, a class that is given a probability of 0.8 is right in 80 of 100 cases."
        sections.append(Section("Reliability", caption, view=View([plots.reliability(found.table)])))
    return sections


def _confused_pairs(actual: np.ndarray, predicted: np.ndarray) -> pd.DataFrame:
    """The mistakes, from the commonest."""
    cases = pd.DataFrame({"actual": actual.ravel(), "predicted": predicted.ravel()}).astype(str)
    pairs = cases[cases.actual != cases.predicted].value_counts().reset_index(name="n")
    pairs["share"] = pairs.n / pairs.actual.map(cases.actual.value_counts()).astype(float)
    return pairs.sort_values(["n", "share"], ascending=False, kind="stable")


def _reasons(found: Evaluation) -> list[Section]:
    """What decided a test case of each of a few predicted classes, or those with the lowest and highest prediction."""
    if found.model.output == "step" or found.model.encoding_.kind != "numbers":
        return []
    predicted = found.table.filter(regex="^prediction").iloc[:, 0]
    if found.by_class is None:
        shown = predicted[[predicted.idxmin(), predicted.idxmax()]].map("{:.4g}".format)
    else:
        shown = predicted.drop_duplicates()[:_MOST_EXPLAINED]
    names, charts = found.cases.columns.channels if isinstance(found.cases, Sequences) else None, []
    for row, prediction in shown.items():
        case, title = found.tested[row], f"{found.table.id[row]}: predicted {prediction}"
        charts.append(plots.reasons(case, found.model.explain([case])[0], names, title, 1000))
    caption = "The channels that counted most in some test cases and, below, how much each of their readings counted."
    return [Section("What decided", caption, view=View(charts))]
