"""Looks for absurd forecasts: every real series that we have, from many origins, with a new fit at each.

    python benchmarks/sweep.py [DATA ...] [--origins 6] [--steps 0] [--pictures FILE.html]

It counts the forecasts that are over ten times anything in their history, and the 95% intervals of no width that miss.
A step whose actual value was as far off is left out: over ten times the history too, or the first change of a series.
The pictures are of the fifty forecasts whose largest error is greatest, in ranges of their history.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import DATA, table
from plotly.subplots import make_subplots
from suite import suite

import recurra as rc

WORST, SHOWN_HORIZONS = 50, 8


def data_sets() -> Iterator[tuple[str, pd.DataFrame, dict]]:
    """Those of the three suites, and Chicago's boardings through 2020."""
    for folder in ("suite", "suite-wide", "suite-fev"):
        for name, task in suite.load(DATA.parent / folder).items():
            yield f"{folder}/{name}", pd.read_parquet(task["folder"] / "data" / f"{name}.parquet"), task
    rides = pd.read_csv(next((DATA / "cta").glob("*.csv")), parse_dates=["service_date"]).drop_duplicates()
    rides = rides.rename(columns={"service_date": "ds"}).query("ds < '2021'").sort_values("ds")
    rides = rides.melt("ds", ["bus", "rail_boardings"], "unique_id", "y")
    yield "cta", rides, {"horizon": 14, "season": 7, "future": [], "cuts": range(14, 366, 14)}


def forecasts(rows: pd.DataFrame, task: dict, origins: int, steps: int | None) -> Iterator[pd.DataFrame]:
    """From each origin, the forecast beside the actual values and the range of the history."""
    horizon, future = task["horizon"], task["future"]
    rows = rows.assign(**{name: rows.groupby("unique_id")[name].ffill().bfill() for name in future})
    from_end = rows.groupby("unique_id").cumcount(ascending=False)
    spaced = np.linspace(horizon, max(horizon, 0.7 * rows.groupby("unique_id").size().median()), origins).astype(int)
    for cut in task.get("cuts", np.unique(spaced)):
        history = rows[from_end >= cut]
        past = history.groupby("unique_id").y.agg(["min", "max"]).dropna()
        known = rows[(from_end >= cut - horizon * bool(future)) & rows.unique_id.isin(past.index)]
        known = known.assign(y=known.y.where(from_end >= cut))
        data = rc.Panel(known, time="ds", target="y", id="unique_id", future=future)
        season = None if rows.ds.dtype.kind == "M" else task["season"]
        found = rc.Forecaster(horizon, season=season, training=rc.Training(steps=steps)).fit(data).predict()
        found = found.merge(rows, left_on=["series", "time"], right_on=["unique_id", "ds"]).join(past, on="series")
        yield found[["series", "time", "forecast", "lo_95", "hi_95", "y", "min", "max"]].assign(cut=cut)


def faults(found: pd.DataFrame) -> tuple[int, int, int]:
    """The absurd forecasts, the intervals of no width, and those of them that miss."""
    largest = 10 * np.maximum(found["min"].abs(), found["max"].abs())
    absurd = (found.forecast.abs() > largest) & ~(found.y.abs() > largest)
    missed = (found.y < found.lo_95) | (found.y > found.hi_95)
    empty = (found.lo_95 == found.hi_95) & (found["min"] < found["max"])
    return absurd.sum(), empty.sum(), (empty & missed).sum()


def worst(name: str, rows: pd.DataFrame, found: pd.DataFrame) -> Iterator[tuple]:
    """The size of the error, a title, the history and the forecast. No actual value counts as outside the range."""
    errors = (found.forecast - found.y.clip(found["min"], found["max"])).abs() / (found["max"] - found["min"])
    sizes = errors.replace(np.inf, np.nan).groupby([found.series, found.cut]).max()
    for (series, cut), size in sizes.nlargest(WORST).items():
        own = found[(found.series == series) & (found.cut == cut)]
        shown = rows[(rows.unique_id == series) & (rows.ds <= own.time.max())].tail(SHOWN_HORIZONS * len(own))
        yield size, f"{name}: {series}", shown, own


def draw(cases: list[tuple], file: Path) -> None:
    figure = make_subplots(rows=10, cols=5, subplot_titles=[title for _, title, _, _ in cases])
    for number, (_, _, shown, own) in enumerate(cases):
        place = {"row": number // 5 + 1, "col": number % 5 + 1}
        figure.add_scatter(x=shown.ds, y=shown.y, mode="lines", line={"color": "black", "width": 1}, **place)
        for column, colour in (("forecast", "red"), ("lo_95", "pink"), ("hi_95", "pink")):
            figure.add_scatter(x=own.time, y=own[column], mode="lines", line={"color": colour}, **place)
    figure.update_annotations(font_size=11).update_layout(height=2000, showlegend=False).write_html(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--origins", type=int, default=6)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--pictures", type=Path)
    args, lines, cases = parser.parse_args(), [], []
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for name, rows, task in data_sets():
        if not args.names or name in args.names:
            found = pd.concat(forecasts(rows, task, args.origins, args.steps), ignore_index=True)
            lines.append([name, len(found), *faults(found)])
            cases = sorted([*cases, *worst(name, rows, found)], key=lambda case: -case[0])[:WORST]
    lines.append(["All", *np.sum([line[1:] for line in lines], axis=0)])
    header = ["Data", "Steps forecast", "Over ten times the history", "Intervals of no width", "Of those, missed"]
    table(header, ([name, *(f"{count:,}" for count in counts)] for name, *counts in lines))
    if args.pictures:
        draw(cases, args.pictures)


if __name__ == "__main__":
    main()
