"""`recurra forecast` from a million rows up, beside neuralforecast at the sizes that it is given.

    python benchmarks/scale.py [--millions 1 10 100] [--peer-millions 1 10] [--threads 1] [--daily 4000]

The files have series of 1,000 steps, with the rows in order of time, so that every series is spread all
through. Each run is a process of its own. Ours has its memory that is not file-backed capped at 2 GB.
`--daily` first times the fit and the forecast of so many daily series of two years, with `steps=0`.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from common import table

import recurra as rc

STEPS, HORIZON, CAP = 1000, 14, 2 * 10**9
PEER = f"""
import sys, pandas as pd
from neuralforecast import NeuralForecast, models
model = models.LSTM({HORIZON}, 56, enable_progress_bar=False, enable_model_summary=False, logger=False)
peer = NeuralForecast([model], 1)
peer.fit(pd.read_parquet(sys.argv[1]))
peer.predict().to_parquet(sys.argv[2])
"""


def generate(path: Path, count: int) -> None:
    """A weekly cycle around each series' own level, with persistent noise."""
    rng = np.random.default_rng(0)
    ids, level, phase, noise = np.arange(count), rng.uniform(20, 200, count), rng.integers(7, size=count), 0
    with pq.ParquetWriter(path, pa.schema({"unique_id": pa.int64(), "ds": pa.int64(), "y": pa.float64()})) as file:
        for step in range(STEPS):
            noise = 0.8 * noise + rng.normal(0, 0.05, count)
            y = level * (1 + 0.3 * np.sin(2 * np.pi * (step + phase) / 7) + noise)
            file.write_table(pa.table({"unique_id": ids, "ds": np.full(count, step), "y": y}))


def daily_series(count: int) -> pd.DataFrame:
    """Two years of a weekly cycle with noise."""
    rng, days = np.random.default_rng(0), pd.date_range("2023-01-01", periods=730)
    cycle = np.sin(2 * np.pi * (np.arange(len(days)) + rng.integers(7, size=(count, 1))) / 7)
    y = rng.uniform(20, 200, (count, 1)) * (1 + 0.3 * cycle + rng.normal(0, 0.08, cycle.shape))
    return pd.DataFrame({"unique_id": np.arange(count).repeat(len(days)), "ds": np.tile(days, count), "y": y.ravel()})


def daily(count: int) -> list[str]:
    """CPU seconds in this process, after a small job of the same kind."""
    frame = daily_series(count)
    model = rc.Forecaster(HORIZON, training=rc.Training(steps=0))
    model.fit(daily_series(1)).predict()
    start = time.process_time()
    model.fit(frame)
    fitted = time.process_time()
    model.predict()
    return [f"{count:,}", f"{fitted - start:.1f}", f"{time.process_time() - fitted:.1f}"]


def measured(words: list[object], threads: int, cap: int | None) -> tuple[float, float, float]:
    """Seconds, and the peaks in GB of all resident memory and of the part that no file backs."""
    limit = None if cap is None else lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    environment, start, peaks = os.environ | {"OMP_NUM_THREADS": str(threads)}, time.perf_counter(), {}
    with subprocess.Popen([sys.executable, *map(str, words)], env=environment, preexec_fn=limit) as process:
        while process.poll() is None:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if (name := line.split(":")[0]) in ("VmHWM", "RssAnon"):
                    peaks[name] = max(peaks.get(name, 0), int(line.split()[1]) * 1024 / 1e9)
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"The run failed with code {process.returncode}.")
    return time.perf_counter() - start, peaks["VmHWM"], peaks["RssAnon"]


def rows(args: argparse.Namespace) -> Iterator[list[str]]:
    before = None
    for millions in args.millions:
        with tempfile.TemporaryDirectory() as folder:
            data, out = Path(folder, "data.parquet"), Path(folder, "forecast.parquet")
            generate(data, count := millions * 1_000_000 // STEPS)
            ours = ["-m", "recurra", "forecast", data, "--horizon", HORIZON, "--out", out]
            seconds, *peaks = measured(ours, args.threads, CAP)
            assert pq.read_metadata(out).num_rows == count * HORIZON
            growth, before = f"{seconds / before:.1f}" if before else "", seconds
            yield [f"{millions}M", "Recurra", f"{seconds:.0f}", growth, *(f"{peak:.2f}" for peak in peaks)]
            if millions in args.peer_millions:
                seconds, *peaks = measured(["-c", PEER, data, out], args.threads, None)
                yield ["", "neuralforecast LSTM", f"{seconds:.0f}", "", *(f"{peak:.2f}" for peak in peaks)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", nargs="*", type=int, default=[1, 10, 100])
    parser.add_argument("--peer-millions", nargs="*", type=int, default=[1, 10])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--daily", type=int)
    args = parser.parse_args()
    if args.daily:
        table(["Daily series", "Fit, s", "Predict, s"], [daily(args.daily)])
    table(
        ["Rows", "Model", "Seconds", "Over the size before", "Peak memory, GB", "Not file-backed, GB"],
        rows(args),
    )
