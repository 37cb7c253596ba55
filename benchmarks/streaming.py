"""The cost of one step, against ONNX Runtime and neuralforecast, and the monitor's false alarms.

python benchmarks/streaming.py [step] [update] [many] [lines] [monitor] [--series 200]
"""

import argparse
import io
import logging
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import torch
from common import CTA, in_turns, table

import recurra as rc
from recurra.runtime.serving import serve


def sales(ids: int, times: pd.DatetimeIndex) -> pd.DataFrame:
    """Counts with a weekly and a yearly season."""
    rows = pd.MultiIndex.from_product([times, [f"s{i}" for i in range(ids)]], names=["ds", "unique_id"])
    rows = rows.to_frame(index=False)
    rates = (40 + 3 * rows.ds.dt.day_of_week) * (1 + 0.3 * np.sin(2 * np.pi * rows.ds.dt.day_of_year / 365))
    return rows.assign(y=np.random.default_rng(0).poisson(rates))


def step() -> Iterator[list[str]]:
    """One bare LSTM step from NumPy: 2 inputs, 64 units, batch 1, with the state carried"""
    theirs, file = torch.nn.LSTM(2, 64), io.BytesIO()
    x, zeros = np.ones((1, 2), np.float32), torch.zeros(1, 1, 64)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            theirs, (torch.ones(1, 1, 2), (zeros, zeros)), file, input_names=["x", "h", "c"], dynamo=False
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    ours = rc.nn.Stepper(rc.nn.convert(theirs))
    state, feed = ours.start(), {"x": x[None], "h": zeros.numpy(), "c": zeros.numpy()}

    def our_steps() -> None:
        for _ in range(100):
            ours.step(x, state)

    def their_steps() -> None:
        for _ in range(100):
            _, feed["h"], feed["c"] = session.run(None, feed)

    times = in_turns({"Recurra": our_steps, "ONNX Runtime": their_steps})
    np.testing.assert_allclose(state[0], feed["h"][0], atol=1e-5)
    for name, seconds in times.items():
        yield [name, f"{seconds * 1e4:.1f} µs", f"{seconds / times['Recurra']:.1f}"]


def update() -> Iterator[list[str]]:
    """One new observation of rail boardings, to a forecast of 14 days; ours with intervals"""
    from neuralforecast import NeuralForecast, models

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    data = rc.Panel(CTA, target="rail_boardings").since("2016").until("2018")
    frame = data.to_frame().set_axis(["ds", "y"], axis=1).assign(unique_id="rail")
    model = rc.Forecaster(14).fit(frame)
    peer = NeuralForecast(
        [models.LSTM(14, 56, max_steps=1, enable_progress_bar=False, enable_model_summary=False, logger=False)], "D"
    )
    peer.fit(frame)
    young, old, rows, window = model.stream(), model.stream(), model.stream(), frame.tail(56)
    old.update(
        pd.DataFrame(
            {"unique_id": "rail", "ds": pd.date_range("2019", periods=100_000), "y": np.resize(frame.y[-700:], 100_000)}
        )
    )
    days = iter(pd.date_range("2019", periods=100_000))
    lstm = rc.Forecaster(14, rc.Recurrent("lstm"), rc.Training(steps=5), fallback=False).fit(frame).stream()
    jobs = {
        "`step`": lambda: young.step(600_000.0),
        "`step`, after 100,000 more": lambda: old.step(600_000.0),
        "`update`, from a dict to a table": lambda: rows.update({"unique_id": "rail", "ds": next(days), "y": 6e5}),
        "`step` of an LSTM alone": lambda: lstm.step(600_000.0),
    }
    times = in_turns(jobs | {"neuralforecast's `predict`": lambda: peer.predict(window)}, seconds=0.3)
    for name, seconds in times.items():
        yield [name, f"{seconds * 1000:.2f} ms", f"{seconds / times['`step`']:.1f}"]


def many() -> Iterator[list[str]]:
    """`Stream.step` of the default forecaster, 14 days ahead, on series with three years of daily sales, in CPU time"""
    days = pd.date_range("2020", periods=1100)
    model = rc.Forecaster(14, training=rc.Training(steps=0)).fit(sales(3, days))

    def seconds(series: int, steps: int, **options: bool) -> float:
        stream, values = model.stream(sales(series, days)), np.full(series, 40.0)
        stream.step(values)
        start = time.process_time()
        for _ in range(steps):
            stream.step(values, **options)
        return (time.process_time() - start) / steps

    yield ["One series", f"{1000 * seconds(1, 200):.2f} ms", ""]
    yield ["2,000 series", f"{2000 / seconds(2000, 5):,.0f} updates a second", ""]
    yield [
        "2,000 series, with `forecast=False`",
        f"{2000 / seconds(2000, 500, forecast=False):,.0f} updates a second",
        "",
    ]


class _Arriving(io.BufferedIOBase):
    """Gives a block of bytes at each read, as a pipe does, and notes the time of each."""

    def __init__(self, blocks: list[bytes]) -> None:
        self.blocks, self.times = iter(blocks), list[float]()

    def read1(self, size: int = -1) -> bytes:
        self.times.append(time.process_time())
        return next(self.blocks, b"")


def lines() -> Iterator[list[str]]:
    """`recurra stream` with the default forecaster, 14 days ahead, in CPU time from the second read on"""
    days = pd.date_range("2020", periods=400)

    def seconds(blocks: list[bytes], state: Path | None) -> np.ndarray:
        serve(model, source := _Arriving(blocks), len, print, state, history)
        return np.diff(source.times)[1:]

    model = rc.Forecaster(14).fit(sales(20, days[:100]))
    with tempfile.TemporaryDirectory() as folder:
        history = f"{folder}/history.parquet"
        sales(1000, days[70:100]).to_parquet(history)
        rows = sales(1000, days[100:120])
        texts = {
            "CSV": rows.to_csv(index=False),
            "JSON": rows.astype({"ds": str}).to_json(orient="records", lines=True),
        }
        for form, state in (("CSV", None), ("JSON", None), ("CSV", Path(folder, "piped"))):
            data = texts[form].encode()
            taken = seconds([data[at : at + 65_536] for at in range(0, len(data), 65_536)], state).sum()
            rate = data[65_536:].count(b"\n") / taken
            yield [f"Piped {form} over 1,000 ids{', with `--state`' * bool(state)}", f"{rate:,.0f} lines a second", ""]
        lone = [b"unique_id,ds,y\n" * (i == 0) + f"s{i},{days[100].date()},40\n".encode() for i in range(200)]
        for ids, kept in ((200, False), (200, True), (20_000, True)):
            sales(ids, days[85:100]).to_parquet(history)
            taken = seconds(lone, Path(folder, f"state{ids}") if kept else None).mean()
            yield [f"A lone line among {ids:,} ids{', with `--state`' * kept}", f"{1000 * taken:.1f} ms", ""]


def monitor(count: int) -> Iterator[list[str]]:
    """Alarms raised on series that never change their ways, each trained on 700 steps and watched for 2,000"""
    rng = np.random.default_rng(0)
    shape, cycle = (count, 2700), 50 + 10 * np.sin(2 * np.pi * np.arange(2700) / 7)
    noises = {"Normal noise": rng.normal(size=shape), "Student's t, 3 degrees": rng.standard_t(3, shape)}
    kinds = {name: cycle + pd.DataFrame(noise.T).ewm(alpha=0.4).mean().T.to_numpy() for name, noise in noises.items()}
    kinds["Poisson counts, mean 2"] = rng.poisson(2, shape)
    kinds["A random walk"] = 1000 + rng.normal(size=shape).cumsum(axis=1)
    for name, y in kinds.items():
        series, steps = np.indices(shape).reshape(2, -1)
        data = rc.Panel(pd.DataFrame({"unique_id": series, "ds": steps, "y": y.ravel()}))
        model = rc.Forecaster(1, training=rc.Training(steps=300, validation=0.2)).fit(data.until(699))
        found = rc.monitor(model, data)
        alarms, timeline = len(found.alarms), found.timeline
        yield [name, f"{alarms} alarms in {len(timeline):,} steps", f"{timeline.unusual.mean():.2%} marked unusual"]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (step, update, many, lines, monitor)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--series", type=int, default=200, help="how many of each kind the monitor watches")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.parts:
        print(f"\n{parts[name].__doc__}.")
        rows = monitor(options.series) if name == "monitor" else parts[name]()
        table(["Case", "Result", "Over ours" * (name in ("step", "update"))], rows)
