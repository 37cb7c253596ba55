"""What the pages of series share: how the data was read, and the order in which series get a chart."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import pandas as pd

from recurra.data.panel import Panel
from recurra.errors import InputError, listing, suggestion
from recurra.report import plots
from recurra.report.charts import Chart
from recurra.report.page import Picker, View
from recurra.report.tables import Term, table
from recurra.runtime.alarms import KEYS

PICKING = "Click a name to see its chart, or a heading to sort."


def file_name(source: str) -> str:
    """A report is sent on, so it does not say where the file lay."""
    return PurePath(source).name or source


def without_folder(lines: Sequence[str], source: str) -> list[str]:
    """Messages that name the file as `file_name` does."""
    return [line.replace(source, file_name(source)) for line in lines]


def reading(panel: Panel, notes: Sequence[str] = ()) -> list[str]:
    """How the data was read, and further `notes`."""
    roles = [
        f"{role.title()} columns: {listing(names)}."
        for role in ("past", "future", "static")
        if (names := getattr(panel.roles, role))
    ]
    return without_folder([f"Read {panel.describe()}.", *roles, *panel.notes, *notes], panel.source)


def numbers_of(panel: Panel, names: Sequence[str]) -> np.ndarray:
    """The numbers of the series with these names, as a command line spells them."""
    ids = pd.Index(panel.ids).astype(str)
    for name in pd.Index(names).difference(ids):
        raise InputError(f"There is no series '{name}' to chart in {panel.source}.{suggestion(name, ids[:1000])}")
    return ids.get_indexer(names)


def in_memory(panel: Panel, wanted: Sequence[str]) -> tuple[Panel, list[str]]:
    """The panel or, if it is mapped, a sample with the `wanted` series; and a note if some are left out."""
    if not panel.mapped:
        return panel, []
    some = panel.select(np.union1d(pd.Index(panel.ids).get_indexer(panel.sample().ids), numbers_of(panel, wanted)))
    return some, [f"This report covers {len(some):,} series, taken at random."] * (len(some) < len(panel))


def points_each(count: int) -> int:
    """How many steps a chart shows: fewer when there are many series, so that more of them have one."""
    return int(np.clip(60_000 // count, 120, 1000))  # a step takes some 60 bytes, and there is room for 4 MB


def picker(
    rows: pd.DataFrame,
    draw: Callable[[object, str], View],
    wanted: Sequence[str],
    priorities: Mapping[str, pd.Series],
    terms: Mapping[str, Term] | None = None,
) -> Picker:
    """The picker of a table with a row for each series and target.

    Args:
        wanted: The series that get a chart first.
        priorities: By a word such as "largest", a number for each row. The highest of each come next, in turn.
    """
    ids, targets = rows.series.astype(str), rows.target
    turns = [each.rank(ascending=False, method="first", na_option="bottom") for each in priorities.values()]
    turn = np.min([ranks * len(turns) + i for i, ranks in enumerate(turns)], axis=0)
    order = np.lexsort((turn, ~ids.isin(wanted)))
    varying = [key for key in KEYS if rows[key].nunique() > 1] or ["series"]
    labels = ids + ": " + targets if len(varying) > 1 else rows[varying[0]].astype(str)
    shown = rows.assign(series=ids).drop(columns=[key for key in KEYS if key not in varying])
    rule = "those asked for, then " * bool(wanted) + " and ".join(f"the {word}" for word in priorities)

    def drawn(number: int) -> View:
        series, target = rows.series.iloc[number], targets.iloc[number]
        view = draw(series, target)
        if varying == ["target"] and (targets == str(series)).any():  # a lone series has its first target's name
            return view._replace(charts=[replace(chart, title=target) for chart in view.charts])
        return view

    return Picker(list(labels), table(shown, terms), order, rule, drawn)


def history_chart(panel: Panel, series: object, target: str, most: int) -> Chart:
    """The chart of a series that has no results to show."""
    past = plots.history(panel.select(pd.Index(panel.ids).get_indexer([series])), 0, target, most)
    return Chart([past], plots.title(series, target), note="This series has no values to score in the period.")
