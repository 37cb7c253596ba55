"""The parts of a forecast, as a chart and in a sentence."""

import numpy as np
import pandas as pd

from recurra.forecasting.planning.explanation import LEVEL, PEERS
from recurra.report.charts import COLOURS, GREY, INK, Chart, Line
from recurra.report.text import decimals, joined, number, on_the_clock

_MOST_PARTS = len(COLOURS)  # in a chart; the smaller ones are drawn as one
_NAMED_PARTS = 4  # in a sentence
_NOTABLE = 0.005  # of the forecast; a part that never reaches this is not named


def by_time(rows: pd.DataFrame) -> pd.DataFrame:
    """The effects of one series and target, with a row for each time and a column for each part, the largest first."""
    # A report calls this for each series, and pandas' pivot takes several times as long.
    steps, times = pd.factorize(rows.time, sort=True)
    parts, names = pd.factorize(rows.part, sort=True)
    effects = np.zeros((len(times), len(names)))
    effects[steps, parts] = rows.effect.fillna(0)
    order = np.argsort(-np.abs(effects).mean(axis=0), kind="stable")
    return pd.DataFrame(effects[:, order], times, [LEVEL if name == PEERS else name for name in names[order]])


def chart(parts: pd.DataFrame, title: str) -> Chart:
    """The forecast beside its level and trend, and below them the other parts of `by_time`."""
    x, others = on_the_clock(parts.index), parts.drop(columns=LEVEL)
    if others.shape[1] > _MOST_PARTS:
        others = others.iloc[:, : _MOST_PARTS - 1].assign(others=others.iloc[:, _MOST_PARTS - 1 :].sum(axis=1))
    marks = [
        Line(str(name), x, effects.to_numpy(), colour, lower=True)
        for (name, effects), colour in zip(others.items(), COLOURS, strict=False)
    ][::-1]
    marks += [Line(LEVEL, x, parts[LEVEL].to_numpy(), GREY), Line("forecast", x, parts.sum(axis=1).to_numpy(), INK)]
    return Chart(marks, title, lower_title="Effect", height=460 if others.shape[1] else 320)


def sentence(parts: pd.DataFrame, subject: str) -> str:
    """What the parts of `by_time` do. `subject` is what they are the forecast of."""
    values, said = parts.to_numpy(), []
    total = values.sum(axis=1)
    places = max(0, decimals(pd.Series(total)) - 1)
    named = (parts.columns != LEVEL) & (np.abs(values).max(axis=0) > _NOTABLE * np.abs(total).mean())
    for column in np.flatnonzero(named)[:_NAMED_PARTS]:
        name, effects = parts.columns[column], values[:, column]
        notable = _NOTABLE * np.abs(effects).max()
        moves = [f"adds up to {number(effects.max(), places)}"] * bool(effects.max() > notable)
        moves += [f"takes away up to {number(-effects.min(), places)}"] * bool(-effects.min() > notable)
        said.append(f"{f'the {name}' if 'cycle' in str(name) else repr(name)} {' or '.join(moves)}")
    start = f"The level and trend of {subject} average {number(parts[LEVEL].mean(), places)}"
    return f"{start}; in one step, {joined(said)}." if said else f"{start}, and nothing else moves the forecast."
