"""Writes default forecasters that have every part between them, with their streams and outputs, to a folder.

It also writes `Croston`, `Mean` and the state of an anomaly stream. It uses the public interface alone, and makes its
data without random numbers, which a later NumPy may change.

python tests/stored_defaults.py tests/stored/VERSION/defaults
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import recurra as rc


class Case(NamedTuple):
    """A model and its data. It is fitted up to one time, and its stream is saved at a later one."""

    model: object
    rows: pd.DataFrame
    roles: dict
    fitted: pd.Timestamp
    streamed: pd.Timestamp

    def panel(self):
        return rc.Panel(self.rows, **self.roles)


def noise(t, seed):
    """Values from -1 to 1 that follow no pattern."""
    return np.sin((t + 50 * seed + 100) ** 1.7)


def case(model, parts, roles, since_fit, since_stream):
    """A case whose last rows are the horizon. The other arguments count observed steps back from there."""
    rows = pd.concat(parts, ignore_index=True)
    times = rows.ds.drop_duplicates().sort_values().iloc[: -model.horizon]
    rows.loc[rows.ds > times.iloc[-1], roles.get("target", "y")] = np.nan
    return Case(model, rows, roles, times.iloc[-1 - since_fit], times.iloc[-1 - since_stream])


def daily():
    """Shops with a long season, a further cycle, yearly waves, special days, closures and delayed effects."""
    days = pd.date_range("2018-09-01", "2022-01-03")
    t = np.arange(len(days))
    cycles = sum(0.2 * np.sin(2 * np.pi * t / period) for period in (7, 10, 365.2425))
    parts = []
    for i, name in enumerate(["a", "b", "c"]):
        sale = noise(t, 10 + i) > 0.9
        shut = (t + 11 * i) % 53 == 1
        price = 5 + noise(t, 20 + i)
        y = 100 * (1 + i) * np.exp(cycles + 0.03 * noise(t, i))
        y *= (price / 5) ** (-0.5 * (1 + i)) * (np.roll(price, 2) / 5) ** 0.3
        y *= np.where(sale, 1.5, 1) * np.where(np.roll(sale, 1), 0.75, 1)
        y *= np.where(days.day == 1, 1.6, 1) * np.where((days.month == 7) & (days.day == 4), 0.5, 1)
        y *= np.where((days.month == 12) & (days.day >= 5), 1.7, 1)
        y[shut | ((days.month == 12) & (days.day == 25))] = 0
        y[len(t) - 375] *= 6
        columns = {"y": y, "promo": np.where(sale, "sale", "none"), "price": price, "shut": shut.astype(float)}
        parts.append(pd.DataFrame({"unique_id": name, "ds": days, **columns}))
    model = rc.Forecaster(14, training=rc.Training(steps=0), season=[7, 10, 364])
    roles = {"future": ["promo", "price", "shut"], "holidays": "US"}
    return case(model, parts, roles, since_fit=6, since_stream=3)


def hours():
    """Load by the local clock, which goes back an hour in its last day. The day after is a holiday in Saxony."""
    times = pd.date_range(end="2022-10-31 08:00", periods=5300, freq="h", tz="Europe/Berlin")
    t = np.arange(len(times))
    temperature = 12 + 6 * np.sin(t / 41) + 3 * noise(t, 1)
    holidays = ["04-15", "04-18", "05-01", "05-26", "06-06", "10-03", "10-31"]
    working = (times.day_of_week < 5) & ~times.strftime("%m-%d").isin(holidays)
    daytime = (times.hour >= 7) & (times.hour < 18)
    visits = 10 * noise(t, 2)
    y = 100 + 40 * (working & daytime) + 0.3 * (temperature - 12) ** 2
    y += np.roll(visits, 1) * np.where(daytime, 2, 0.3) + noise(t, 3)
    return pd.DataFrame({"unique_id": "grid", "ds": times, "y": y, "temperature": temperature, "visits": visits})


def hourly():
    """A tuned head, a second network that reads the series as it is, effects and widths by hour, and a zone."""
    model = rc.Forecaster(12, training=rc.Training(steps=150, members=1))
    roles = {"future": ["temperature"], "past": ["visits"], "holidays": "DE-SN"}
    return case(model, [hours()], roles, since_fit=30, since_stream=21)


def monthly():
    """Two targets, trading days, a young series, and a second network that reads the series without their effects."""
    months = pd.date_range("2010-01-01", "2021-12-01", freq="MS")
    t = np.arange(len(months))
    saturdays = np.array([(pd.date_range(each, periods=each.days_in_month).day_of_week == 5).sum() for each in months])
    parts = []
    for i, first in enumerate([0, 0, 0, 12, 126]):
        orders = noise(t, 30 + i)
        y = 200 * (1 + i) * np.exp(0.3 * np.sin(2 * np.pi * t / 12) + 0.1 * saturdays + 0.02 * np.roll(orders, 1))
        y *= np.exp(t / 40 + 0.01 * noise(t, i))
        margin = 4 * saturdays - 18 + 5 * np.roll(orders, 1) + noise(t, 40 + i)
        columns = {"y": y, "margin": margin, "orders": orders}
        parts.append(pd.DataFrame({"unique_id": f"s{i}", "ds": months, **columns})[first:])
    model = rc.Forecaster(3, training=rc.Training(steps=150, members=1))
    return case(model, parts, {"target": ["y", "margin"], "past": ["orders"]}, since_fit=4, since_stream=2)


def hierarchy():
    """A hierarchy with no regression: goods that come back into season, a slow seller, and last year's spike."""
    days = pd.date_range("2018-03-01", "2021-04-06")
    t = np.arange(len(days))
    values = {
        "barbecues": np.where((days.month >= 4) & (days.month <= 8), 40 + 8 * noise(t, 1), 0),
        "slow": np.where(noise(t, 2) > 0.97, 2.0, 0),
        "spiked": (60 + 9 * np.sin(2 * np.pi * t / 7) + 3 * noise(t, 3)) * np.where(t == len(t) - 370, 9, 1),
    }
    parts = [pd.DataFrame({"unique_id": name, "ds": days, "y": y, "aisle": name[0]}) for name, y in values.items()]
    model = rc.Forecaster(14, training=rc.Training(steps=0), calendar=False, hierarchy=[["aisle"], []])
    return case(model, parts, {"static": ["aisle"]}, since_fit=6, since_stream=3)


def slow_sellers(model):
    days = pd.date_range("2021-01-01", periods=90)
    t = np.arange(len(days))
    sales = {name: np.where(noise(t, i) > 0.6, 1.0 + t % 3, 0) for i, name in enumerate("ab")}
    parts = [pd.DataFrame({"unique_id": name, "ds": days, "y": y}) for name, y in sales.items()]
    return case(model, parts, {}, since_fit=6, since_stream=3)


CASES = {
    "daily": daily,
    "hourly": hourly,
    "monthly": monthly,
    "hierarchy": hierarchy,
    "croston": lambda: slow_sellers(rc.Croston(4)),
    "mean": lambda: slow_sellers(rc.Mean(4)),
}


def numbers(table):
    """A table's columns of floats by name, and the parts that it names if it is an explanation."""
    found = {name: column.round(6).tolist() for name, column in table.select_dtypes("float").items()}
    if "part" in table:
        found["part"] = table.part.tolist()
    return found


def outputs(case, model, state):
    """The model's tables from new data and from its recent values, and those of a new stream and a saved one."""
    rows, data = case.rows, case.panel()
    found = {
        "predict": model.predict(data),
        "recent": model.predict(),
        "explain": model.explain(data),
        "totals": model.totals(data, steps=model.horizon, n=200),
    }
    if state.exists():
        stream = model.stream(resume=state)
        found["resumed"] = stream.predict()
        found["updated"] = stream.update(rows[rows.ds > case.streamed])
        found["streamed"] = model.stream().update(rows[rows.ds > case.fitted])
    return {name: numbers(table) for name, table in found.items()}


def readings():
    """The history of an anomaly stream, and the rows that follow it. They hold a spike, and a change of the clock."""
    rows = hours()[["unique_id", "ds", "y"]].tail(1400).reset_index(drop=True)
    rows.loc[1380, "y"] += 200
    return rows[:1360], rows[1360:]


def scores(state):
    history, later = readings()
    return numbers(rc.anomaly_stream(history, resume=state).update(later))


def write_case(case, file):
    """The fitted model and, unless it is a hierarchy, its stream."""
    case.model.fit(case.panel().until(case.fitted)).save(file)
    if not case.model.hierarchy:
        case.model.stream(case.panel().until(case.streamed)).save(file.with_suffix(".stream"))


def write(folder):
    folder.mkdir(parents=True)
    expected = {}
    for name, make in CASES.items():
        case = make()
        file = folder / f"{name}.recurra"
        write_case(case, file)
        expected[name] = outputs(case, rc.load(file), file.with_suffix(".stream"))
    rc.anomaly_stream(readings()[0]).save(folder / "anomalies.stream")
    expected["anomalies"] = scores(folder / "anomalies.stream")
    (folder / "outputs.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
