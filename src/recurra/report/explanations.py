"""The parts of a forecast, as a chart and in a sentence."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from recurra.forecasting.planning.explanation import LEVEL, PEERS
from recurra.report.charts import COLOURS, GREY, INK, Chart, Line
from recurra.report.text import decimals, joined, number, on_the_clock

_MOST_PARTS = len(COLOURS)  # in a chart; the smaller ones are drawn as one
_NAMED_PARTS = 4  # in a sentence
_NOTABLE = 0.005  # of the forecast; a part that never reaches this is not named


class PartsByTime(NamedTuple):
    """The parts of the forecast of one series and target, with a value for each of the `times`.

    Attributes:
        others: By name, the parts other than the `level` and trend, the largest first.
    """

    times: np.ndarray
    level: np.ndarray
    others: dict[str, np.ndarray]

    @property
    def total(self) -> np.ndarray:
        """The forecast."""
        return sum(self.others.values(), self.level)


def by_time(rows: pd.DataFrame) -> PartsByTime:
    """From the rows that `explain` gives for one series and target."""
    # A report calls this for each series, and pandas' pivot takes several times as long.
    steps, times = pd.factorize(rows.time, sort=True)
    parts, names = pd.factorize(rows.part, sort=True)
    effects = np.zeros((len(names), len(times)))
    effects[parts, steps] = rows.effect.to_numpy(float, na_value=0)
    largest_first = sorted(zip(names, effects, strict=True), key=lambda part: -np.abs(part[1]).mean())
    found = {LEVEL if name == PEERS else str(name): values for name, values in largest_first}
    return PartsByTime(on_the_clock(times), found.pop(LEVEL), found)


def chart(parts: PartsByTime, title: str) -> Chart:
    """The forecast beside its level and trend, and below them the other parts."""
    x, others = parts.times, list(parts.others.items())
    if len(others) > _MOST_PARTS:
        others[_MOST_PARTS - 1 :] = [("others", np.sum([values for _, values in others[_MOST_PARTS - 1 :]], axis=0))]
    marks = [
        Line(name, x, effects, colour, lower=True) for (name, effects), colour in zip(others, COLOURS, strict=False)
    ][::-1]
    marks += [Line(LEVEL, x, parts.level, GREY), Line("forecast", x, parts.total, INK)]
    return Chart(marks, title, lower_title="Effect", height=460 if others else 320)


def sentence(parts: PartsByTime, subject: str) -> str:
    """What the parts do. `subject` is what they are the forecast of."""
    places, least, said = max(0, decimals(parts.total) - 1), _NOTABLE * np.abs(parts.total).mean(), []
    named = [(name, effects) for name, effects in parts.others.items() if np.abs(effects).max() > least]
    for name, effects in named[:_NAMED_PARTS]:
        notable = _NOTABLE * np.abs(effects).max()
        moves = [f"adds up to {number(effects.max(), places)}"] * bool(effects.max() > notable)
        moves += [f"takes away up to {number(-effects.min(), places)}"] * bool(-effects.min() > notable)
        said.append(f"{f'the {name}' if 'cycle' in name else repr(name)} {' or '.join(moves)}")
    start = f"The level and trend of {subject} average {number(parts.level.mean(), places)}"
    return f"{start}; in one step, {joined(said)}." if said else f"{start}, and nothing else moves the forecast."
