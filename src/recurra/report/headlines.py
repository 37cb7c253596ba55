"""The first screen of a forecast's or a backtest's page, in a manager's words.

Series may be in different units, so each is measured in per cent of itself, and the typical one is the median.
"""

import numpy as np
import pandas as pd

from recurra.data.panel import Panel
from recurra.errors import counted
from recurra.report import verdicts
from recurra.report.text import decimals, joined, number, spelled, spelled_span

_PLAINLY = {
    "auto": "Recurra's default model",
    "seasonal-naive": "repeating the last season",
    "naive": "repeating the last value",
    "mean": "the average so far",
    "croston": "Croston's method",
    "ets": "exponential smoothing",
    "sarima": "seasonal ARIMA",
}
_SAME = 0.005  # a change that would be printed as 0%


def levels_of(rows: pd.DataFrame) -> list[str]:
    """Those of a table's intervals, as its columns spell them."""
    return [name[3:] for name in rows if name.startswith("lo_")]


def outlook(panel: Panel, forecasts: pd.DataFrame, means: pd.DataFrame, horizon: int) -> list[str]:
    """The forecast in words: a sentence for each target, then what stands out in the first.

    Args:
        means: For each `series` and `target`, the mean of the forecast `ahead` and of as many values `before`.
    """
    first, last, length = forecasts.time.min(), forecasts.time.max(), panel.axis.duration(horizon)
    period = f"From {spelled_span(first, last, panel.axis.kind)}" if first < last else f"For {_when(panel, first)}"
    if forecasts.time.nunique() > horizon:
        period = f"For {length} after each series' end, up to {_when(panel, last)}"
    earlier = f"the {length.removeprefix('a ').removeprefix('an ')} before"
    sentences = []
    for target, own in means.groupby("target", sort=False):
        if len(own) > 1:
            sentences.append(f"{period}, '{target}' is forecast {_directions(own, earlier)}.")
        else:
            before = number(own.before.iloc[0])
            said = f"{'to average' if horizon > 1 else 'at'} {number(own.ahead.iloc[0])}"
            sentences.append(
                f"{period}, '{target}' is forecast {said}{f', against {before} in {earlier}' * bool(before)}."
            )
    own = means[means.target == means.target.iloc[0]]
    of = f" of '{own.target.iloc[0]}'" * (len(sentences) > 1)
    if len(own) > 1:
        return sentences + _largest_changes(own, of)
    return [*sentences, _first_and_extremes(panel, forecasts[forecasts.target == own.target.iloc[0]], of)]


def _when(panel: Panel, time: pd.Timestamp | int) -> str:
    return spelled(time, panel.axis.kind)


def _changes(means: pd.DataFrame) -> pd.Series:
    """Each series' change as a share of the larger of its two means, so that one from 0 has a size too."""
    return ((means.ahead - means.before) / np.maximum(means.ahead.abs(), means.before.abs())).fillna(0)


def _directions(means: pd.DataFrame, earlier: str) -> str:
    changes, known = _changes(means), means.before.notna()
    counts = {"to rise": changes >= _SAME, "to fall": changes <= -_SAME, "to hold": known & (changes.abs() < _SAME)}
    parts = [(verb, int(rows.sum())) for verb, rows in counts.items() if rows.any()]
    if not parts:
        return f"for {counted(len(means), 'series')}"
    (verb, count), *others = parts
    said = [f"{verb} in {'all' if count == len(means) else f'{count:,} of'} {counted(len(means), 'series')}"]
    return f"{joined([*said, *(f'{verb} in {count:,}' for verb, count in others)])}, against {earlier}"


def _largest_changes(means: pd.DataFrame, of: str) -> list[str]:
    changes, sentences = _changes(means), []
    for word, sign in (("rise", 1), ("fall", -1)):
        if (sign * changes).max() >= _SAME:
            row = means.iloc[(sign * changes).argmax()]
            share = f" ({row.ahead / row.before - 1:+.0%})" if row.before > 0 else ""
            sentences.append(
                f"The steepest {word}{of} is in '{row.series}', from an average of {number(row.before)} to "
                f"{number(row.ahead)}{share}."
            )
    return [" ".join(sentences)] if sentences else []


def _first_and_extremes(panel: Panel, rows: pd.DataFrame, of: str) -> str:
    places = decimals(rows.filter(regex="^(forecast|lo_|hi_)"))

    def value(row: pd.Series) -> str:
        return f"{number(row.forecast, places)} for {_when(panel, row.time)}"

    start, low, high = (rows.iloc[i] for i in (0, rows.forecast.argmin(), rows.forecast.argmax()))
    likely = "".join(
        f", with a chance of {level}% that the value lies between {number(start[f'lo_{level}'], places)} and "
        f"{number(start[f'hi_{level}'], places)}"
        for level in levels_of(rows)[:1]
    )
    sentence = f"The {'first ' * (len(rows) > 1)}forecast{of} is {value(start)}{likely}."
    if number(low.forecast, places) != number(high.forecast, places):
        sentence += f" The highest is {value(high)}, and the lowest {value(low)}."
    return sentence


def accuracy(scores: pd.DataFrame, by_series: pd.DataFrame, ranked: list[str], subject: str | None) -> list[str]:
    """How far a model missed beside its best rival, then its bias and its intervals.

    Args:
        scores, by_series: By model, and by model, series and target.
        ranked: The models, from the best.
        subject: The model that made the page's forecast. On a backtest's page it is None, and the best is described.
    """
    if not scores.n.any():
        return [verdicts.NOTHING_SCORED]
    model, misses = subject or ranked[0], by_series.groupby("model").wape.median()
    own = by_series[by_series.model == model]
    name, rivals = "this forecast" if subject else _plainly(model), [each for each in ranked if each != model]
    typical = f"for the typical one of the {counted(len(own), 'series')}" * (len(own) > 1)
    size = f"missed by {_per_cent(misses[model])} on average {typical}".strip()
    sentences = [f"{name} {size}." if np.isfinite(misses[model]) else f"{name} was tested on values that were all 0."]
    if rivals:
        rival, won = rivals[0], ranked.index(model) < ranked.index(rivals[0])
        if np.isfinite(misses[model]):
            sentences[0] = f"{name} {size}, against {_per_cent(misses[rival])} for {_plainly(rival)}."
        if not won:
            sentences.append(f"With the intervals counted too, {_plainly(rival)} did better, so consider using that.")
        elif not misses[model] < misses[rival]:
            sentences.append(f"With the intervals counted too, {name} did no worse.")
    if np.isfinite(bias := own.relative_bias.median()):
        said = f"{abs(bias):.1%} too {'high' if bias > 0 else 'low'}" if abs(bias) >= _SAME / 10 else "right"
        sentences.append(f"Added up over the test, it was {said}{' for the typical series' * (len(own) > 1)}.")
    return sentences + verdicts.coverage(scores.set_index("model").loc[model], "")


def _plainly(model: str) -> str:
    return _PLAINLY.get(model, f"the {model} model")


def _per_cent(size: float) -> str:
    return f"{size:,.{0 if size >= 10 else 1 if size >= 0.1 else 2}f}%"
