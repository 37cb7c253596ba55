"""`fill` beside two simple rules on gaps made in real data, and the anomaly detectors on labelled and generated data.

Usage: python benchmarks/gaps_and_incidents.py [gaps] [incidents] [sensors] [false-alarms]
"""

import sys
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
from common import CTA, DATA, table
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score

import recurra as rc

DRAWS = 3
ALARMS = (3, 5, 10, 20, 50)  # for each series
RATES = (0.01, 0.001, 0.0001)
NORMAL_STEPS = (400, 2000)  # that a detector is fitted on


def hidden(steps: int, length: int, count: int, week: int, seed: int) -> np.ndarray:
    """Gaps at random, each far enough from the others and the ends for both its neighbouring weeks to be whole."""
    random, mask = np.random.default_rng(seed), np.zeros(steps, bool)
    while mask.sum() < count * length:
        first = random.integers(week, steps - week - length)
        if not any(mask[first + shift - (shift == 0) : first + shift + length + 1].any() for shift in (-week, 0, week)):
            mask[first : first + length] = True
    return mask


def gap_rows() -> Iterator[list[object]]:
    electricity = pd.read_csv(DATA / "vic_elec" / "vic_elec.csv", parse_dates=["Time"])
    electricity = electricity.rename(columns={"Time": "ds", "Demand": "y"})
    rail = rc.Panel(CTA, time="service_date", target="rail_boardings").to_frame().set_axis(["ds", "y"], axis=1)
    jobs = [
        ("`vic_elec`", electricity, (), 336, {"500 points": 1, "50 days": 48, "15 weeks": 336}),
        ("`vic_elec` with temperature", electricity, "Temperature", 336, {"50 days": 48, "15 weeks": 336}),
        ("`cta`", rail, (), 7, {"300 days": 1, "60 weeks": 7}),
    ]
    for name, data, past, week, kinds in jobs:
        for kind, length in kinds.items():
            draws, start = [], time.process_time()
            for seed in range(DRAWS):
                mask = hidden(len(data), length, int(kind.split()[0]), week, 100 + seed)
                y = data.y.mask(mask)
                found = rc.fill(rc.Panel(data.assign(y=y), time="ds", target="y", past=past))
                estimates = found.value, y.interpolate(), (y.shift(week) + y.shift(-week)) / 2
                covered = (data.y.between(found[f"lo_{level}"], found[f"hi_{level}"]) for level in (80, 95))
                draws.append([each[mask].mean() for each in (*((own - data.y).abs() for own in estimates), *covered)])
            *errors, narrow, wide = np.mean(draws, axis=0)
            each = ", ".join(f"{1 - own[0] / min(own[1:3]):.0%}" for own in draws)
            gain, seconds = f"{1 - errors[0] / min(errors[1:]):.0%} ({each})", (time.process_time() - start) / DRAWS
            yield [name, kind, *(f"{e:,.0f}" for e in errors), gain, f"{narrow:.0%}, {wide:.0%}", f"{seconds:.1f}"]


def detectors(rows: pd.DataFrame) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each detector's score for each reading, and which readings are unusual."""
    step = rows.ds.diff().median()
    found = rc.anomalies(rc.Panel(rows[["ds", "y"]], freq=step, aggregate="mean")).set_index("time")
    found = found.loc[rows.ds.dt.floor(step)]  # some series have irregular times
    scores = {"Recurra": found.score.fillna(0).to_numpy()}
    for window in (48, 288, 1000):
        before = rows.y.shift().rolling(window, min_periods=48)
        scores[f"Rolling z-score, {window:,} steps"] = ((rows.y - before.mean()).abs() / before.std()).fillna(0).values
    for width in (1, 12):
        x = sliding_window_view(np.pad(rows.y, (width - 1, 0), "edge"), width)
        name = f"Isolation forest, {'single values' if width == 1 else f'windows of {width}'}"
        scores[name] = -IsolationForest(random_state=0).fit(x).score_samples(x)
    return scores, found.unusual.to_numpy()


def incidents() -> None:
    found, total, alarms, inside = dict[str, np.ndarray](), 0, 0, 0
    for _, rows in pd.read_parquet(DATA.parent / "cases" / "nab.parquet").groupby("unique_id"):
        numbers = (rows.anomaly.diff().eq(1).cumsum() * rows.anomaly).to_numpy()  # 0 outside the incidents
        scores, unusual = detectors(rows)
        for name, own in scores.items():
            ranked = numbers[np.argsort(-own, kind="stable")]
            found[name] = found.get(name, 0) + np.array([len({*ranked[:n]} - {0}) for n in (*ALARMS, unusual.sum())])
        total, alarms, inside = total + numbers.max(), alarms + unusual.sum(), inside + (numbers[unusual] > 0).sum()
    header = [f"Incidents found, of {total}", *(f"{count} alarms" for count in ALARMS), "As many as are `unusual`"]
    table(header, ([name, *counts] for name, counts in found.items()))
    print(f"\n{alarms} readings are unusual, and {inside} of them lie within an incident.")


def sensor_rows() -> Iterator[list[object]]:
    """Average precision after each recording's normal start, and the speed of `anomalies` on the whole of it."""
    folder, rows = DATA.parent / "sensors", {}
    peers = pd.read_csv(folder / "anomalies.csv").pivot(index="task", columns="model", values="average_precision")
    for name in peers.index:
        with np.load(folder / "data" / f"{name}.npz") as stored:
            x, labels, normal = stored["x"], stored["anomaly"], int(stored["normal"])
        detector = rc.AnomalyDetector().fit(x[:normal])
        scores = detector.score_samples(x), detector.stream().update(x)
        channels = pd.DataFrame(x).add_prefix("channel_")
        panel = rc.Panel(channels.reset_index(names="step"), time="step", target=list(channels))
        start = time.process_time()
        rc.anomalies(panel)
        seconds = time.process_time() - start
        precisions = [average_precision_score(labels[normal:], each[normal:]) for each in scores]
        rows[f"`{name}`"] = [*precisions, *peers.loc[name, ["matrix-profile", "pca-windows"]], x.size, seconds]
    rows["Mean"] = np.mean(list(rows.values()), axis=0).tolist()
    for name, (*precisions, values, seconds) in rows.items():
        yield [name, *(f"{each:.2f}" for each in precisions), f"{values / seconds:,.0f}"]


def normal_series(seed: int, steps: int) -> dict[str, np.ndarray]:
    """`(steps, channels)` data of several kinds, without any anomaly."""
    random, t = np.random.default_rng(seed), np.arange(steps)
    noise = random.normal(size=steps)
    loads = lfilter([1], [1, -0.9], random.normal(size=(steps, 2)), axis=0)
    kinds = {
        "White noise": noise,
        "Persistent noise": lfilter([1], [1, -0.95], noise),
        "A cycle with gaps": np.where(random.random(steps) < 0.1, np.nan, 10 * np.sin(t / 5) + noise),
        "A square wave": 30 * (t % 222 < 70) + noise,
        "A trend": t / 100 + noise,
        "A random walk": noise.cumsum(),
        "Counts": random.poisson(3, steps),
        "Student's t, 3 degrees": random.standard_t(3, steps),
        "Log-normal": random.lognormal(size=steps),
        "Rare counts": random.poisson(0.05, steps),
        "Changing volatility": noise * np.exp(lfilter([0.1], [1, -0.98], random.normal(size=steps))),
        "Exponential growth": np.exp(t / 500 + 0.05 * noise),
        "On and off at random": 20 * ((random.random(steps) < 0.01).cumsum() % 2) + noise,
        "Lumps at 5% of steps": (random.random(steps) < 0.05) * random.gamma(1, 5, steps),
        "Lumps at 1% of steps": (random.random(steps) < 0.01) * random.gamma(3, 5, steps),
        "A share price": np.exp(0.01 * random.standard_t(4, steps).cumsum()),
        "Counts with a cycle": random.negative_binomial(4, 4 / (4 + np.exp(2 + np.sin(t / 15)))),
        "A tank that is refilled": -(random.exponential(size=steps).cumsum() % 130) + 0.2 * noise,
        "A coarse thermometer": np.round(lfilter([0.1], [1, -0.98], noise) + 2 * np.sin(t / 46)),
        "Eight unrelated channels": np.c_[random.laplace(size=(steps, 6)), random.normal(size=(steps, 2)).cumsum(0)],
        "Five related channels": loads @ random.normal(size=(2, 5)) + random.normal(0, 0.3, (steps, 5)),
        "A set point": noise[(random.random(steps) < 0.02).cumsum()],
        "Spikes at 1% of steps, on noise": noise + (random.random(steps) < 0.01) * random.gamma(3, 5, steps),
    }
    return {name: x.reshape(steps, -1) for name, x in kinds.items()}


def false_alarm_rows(draws: int = 40, steps: int = 5000) -> Iterator[list[object]]:
    """The share of unusual steps, as a multiple of each rate. A detector's batch has no more than its stream."""
    data = [normal_series(seed, steps) for seed in range(700, 700 + draws)]
    for name in data[0]:
        recordings, ratios = [draw[name] for draw in data], []
        for normal in NORMAL_STEPS:
            shares = np.zeros(len(RATES))
            for x in recordings:
                detector = rc.AnomalyDetector().fit(x[:normal])
                for i, rate in enumerate(RATES):
                    scores = detector.set_params(false_alarm_rate=rate).stream().update(x[normal : normal + 3000])
                    shares[i] += np.mean(scores > detector.threshold_) / draws
            ratios.append(shares / RATES)
        tables = [pd.DataFrame(x).add_prefix("channel_") for x in recordings]
        rows = pd.concat(tables, keys=range(draws), names=["draw", "step"]).reset_index()
        panel = rc.Panel(rows, id="draw", time="step", target=list(tables[0]))
        found = [rc.anomalies(panel, false_alarm_rate=rate) for rate in RATES]
        ratios.append(np.array([each.groupby(["series", "time"]).unusual.any().mean() for each in found]) / RATES)
        yield [name, *(" / ".join(f"{ratio:.1f}" for ratio in own) for own in ratios)]


if __name__ == "__main__":
    parts = sys.argv[1:] or ["gaps", "incidents", "sensors", "false-alarms"]
    if "gaps" in parts:
        errors = ["MAE of `fill`", "Linear", "Neighbouring weeks"]
        table(["Data", "Hidden", *errors, "Below the better (each draw)", "80% and 95% coverage", "CPU, s"], gap_rows())
    if "incidents" in parts:
        incidents()
    if "sensors" in parts:
        precisions = ["`score_samples`", "Streamed", "Matrix profile", "PCA of windows"]
        table(["Recording", *precisions, "`anomalies`, values a second"], sensor_rows())
    if "false-alarms" in parts:
        fitted = [f"Fitted on {steps:,} steps" for steps in NORMAL_STEPS]
        table(["Normal data", *fitted, "`anomalies`"], false_alarm_rows())
