"""What a table may mean without saying so: absent zeros, a mistyped year, an unfinished period, an unused column."""

import re
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from recurra.data.axis import Axis
from recurra.data.calendar import step_span
from recurra.data.clock import DAY, JITTER, WEEK
from recurra.data.frequency import frequency_name
from recurra.data.grid import Grid, SortedRows
from recurra.data.roles import Roles
from recurra.errors import DataWarning, InputError, counted, listing
from recurra.io.table import as_text

AMOUNT = r"sales|sold|demand|units|qty|quantity|amount|revenue|orders|count|cnt|total|visits|visitors"
LEFT_OUT = "Left out the columns"
_FEWEST_GAPS = 10  # fewer are outages, and no way of keeping records
_MOST_STRAYS = 3  # rows; more are no slip of the hand
_COMPARED = 24  # earlier steps that show how far a total may fall


def require_absence_is_clear(rows: SortedRows, axis: Axis) -> None:
    """Raise if the steps without a row may well be zeros, as in a table of sales. Taken as unknown, they inflate it.

    That is so if no value is 0, although 0 is an ordinary step away from the low values; or if an amount lacks so
    many rows that the answer decides the forecast.
    """
    name, within = rows.roles.targets[0], np.diff(rows.series) == 0
    steps = np.where(within, np.diff(axis.units(rows.times)) / axis.step, 1)
    if (np.abs(steps - steps.round()) > 2 * JITTER).any():
        return  # irregular times get an error of their own
    absent = (steps.round() - 1).clip(min=0)
    share, y = absent.sum() / (absent.sum() + len(rows.series)), rows.values[name]
    if np.count_nonzero(absent) < _FEWEST_GAPS or share < 0.05 or (y == 0).any() or (y < 0).mean() > 0.1:
        return
    changes = pd.Series(np.abs(np.diff(y))).where(lambda change: within & (change > 0))
    usual = changes.groupby(rows.series[1:]).median()
    low = pd.Series(y).groupby(rows.series).quantile(0.1)[usual.index]
    weights = pd.Series(absent).groupby(rows.series[1:]).sum()
    near = weights[low <= usual].sum() > weights[low > usual].sum()
    at = int(absent.argmax())
    freq = frequency_name(axis, axis.units(rows.times[[at]])[0])
    if freq and (near or (share > 0.25 and re.search(rf"(?i)(?<![a-z])(?:{AMOUNT})(?![a-z])", name))):
        raise AbsentRows(
            f"In {rows.table.source}, {counted(absent.sum(), 'step')} ({share:.0%}) have no row, and '{name}' is never "
            f"0. Does an absent row mean 0, as on a day without a sale? Then give freq='{freq}', aggregate='sum' "
            f"(--freq {freq} --aggregate sum). If those values are missing, give aggregate='mean' in its place.",
            freq,
        )


class AbsentRows(InputError):
    """Steps without a row that may be zeros. Sums at the frequency `freq` make them so."""

    def __init__(self, message: str, freq: str) -> None:
        super().__init__(message, freq)
        self.freq = freq

    def __str__(self) -> str:
        return self.args[0]


def require_no_strays(rows: SortedRows, axis: Axis, summed: bool) -> None:
    """Raise if a few rows lie a month or more beyond all the others, and far further than any others lie apart.

    Every series would be 0 up to there, if rows are summed, or else seem to have ended.
    """
    observed = np.flatnonzero(rows.observed())
    if axis.kind == "integer" or len(observed) < 8 * _MOST_STRAYS or not (summed or len(rows.ids) > 1):
        return
    times = rows.times.asi8[observed]
    ends = np.argpartition(times, [*range(_MOST_STRAYS + 1), *range(-_MOST_STRAYS - 1, 0)])
    middle = np.sort(pd.unique(times[ends[_MOST_STRAYS:-_MOST_STRAYS]]))
    longest = max(4 * WEEK, 3 * step_span(axis), 8 * np.diff(middle).max(initial=0))
    for side, outer in (("after", ends[-_MOST_STRAYS - 1 :]), ("before", ends[_MOST_STRAYS::-1]))[: 1 + summed]:
        pauses = np.abs(np.diff(times[outer]))
        at = observed[outer[pauses.argmax() + 1]]
        # A series that has no other rows has a span of its own.
        if pauses.max() > longest and (summed or np.count_nonzero(rows.series == rows.series[at]) > _MOST_STRAYS):
            raise rows.error(
                at,
                f"is {counted(pauses.max() // DAY, 'day')} {side} the rest of the table. Correct it or, if it is "
                f"right, add some rows {'of 0 ' * summed}for the time between.",
            )


def notes_on_unused_columns(rows: SortedRows) -> Iterator[str]:
    """Name the columns without a role that seem meant to have one."""
    table, roles = rows.table, rows.roles
    used = {roles.time, roles.id, *roles.keys, *roles.targets, *roles.covariates}
    used |= {name for written in ("parts", "clock") for name in table.settled.get(written, "").split(",")}
    unused = table.cells.loc[:, [name not in used for name in table.cells]]
    if not unused.shape[1]:
        return
    latest = np.full(len(rows.ids), np.iinfo(np.int64).min)
    clock = rows.times.asi8 if isinstance(rows.times, pd.DatetimeIndex) else rows.times.to_numpy()
    np.maximum.at(latest, rows.series[rows.observed()], clock[rows.observed()])
    later = unused[unused.index.isin(rows.rows[clock > latest[rows.series]])]
    if ahead := [name for name, column in later.items() if (as_text(column) != "").any()]:
        yield (
            f"{LEFT_OUT} {listing(ahead)}, which have values past the last target. To use them, name them with "
            "future= (--future)."
        )
    if (roles.time, roles.targets) == ("ds", ("y",)) and (others := [name for name in unused if name not in ahead]):
        yield (
            f"{LEFT_OUT} {listing(others)}. To use them, name them with past=, future= or static= (--past, --future, "
            "--static)."
        )


def warn_if_unfinished(grid: Grid, roles: Roles, lengths: np.ndarray) -> None:
    """Warn if the last day, week or month has fallen far more than any recent one, as it does while it is under way."""
    axis = grid.axis
    ends = grid.starts + (lengths - 1) * axis.step
    season = min(axis.seasons, default=1)
    season = season if np.median(lengths) > season + _COMPARED / 2 else 1
    steps = int(min(np.median(lengths), season + _COMPARED + 1))
    series = np.flatnonzero((ends == ends.max()) & (lengths >= steps))
    if step_span(axis) < DAY or steps < _COMPARED / 2 or not len(series):
        return
    series = series[:: 1 + len(series) // 10_000]  # enough for a total, and light on memory
    rows = (grid.offsets[series] + lengths[series])[:, None] + np.arange(-steps, 0)
    if roles.censored and (grid.values[roles.censored][rows[:, -1]] > 0).any():
        return
    for name in roles.targets:
        totals = np.nansum(grid.values[name][rows], axis=0)
        if (totals[:-1] <= 0).any() or not 0 <= totals[-1] < totals[-1 - season]:
            continue
        growth = totals[season:] / totals[:-season]
        usual, lowest = np.median(growth[:-1]), growth[:-1].min()
        if growth[-1] < lowest * min(0.8, lowest / usual):
            warnings.warn(
                f"The last period, {axis.label(ends.max())}, looks unfinished: '{name}' is only "
                f"{growth[-1] / usual:.0%} of what is usual. If it is not over yet, remove it, or flag it with "
                "censored= (--censored). Otherwise the forecast follows it down.",
                DataWarning,
                stacklevel=4,
            )
