"""Two Dask workers beside one process, from a folder of Parquet to another; and the same with one worker killed.

    python benchmarks/cluster.py [predict] [backtest] [anomalies] [fill] [--size 1]

Every series is spread over all the files. The default model is fitted beforehand. Each process has one thread, and each
job is timed on its second run. Times are on the wall clock, so two cores should be idle. The CPU times show the gain
that the work allows: all of it is spread over two cores at best, and the caller's own may have to be waited for.
"""

import os

os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))

import argparse
import signal
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from common import table
from distributed import Client, LocalCluster

import recurra as rc
from recurra.io.batches import then

STEPS, HORIZON = 500, 14
SERIES = {"predict": 36_000, "backtest": 4000, "anomalies": 2000, "fill": 4000}  # five to fifteen seconds each
Job = Callable[[Path], Iterator[pd.DataFrame]]


def generate(folder: Path, count: int) -> Path:
    """Daily series with a weekly cycle, persistent noise and a few gaps, in a partition for each quarter."""
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(0, 0.15, (STEPS, count))).ewm(alpha=0.2).mean().to_numpy()
    cycle = np.sin(2 * np.pi * (np.arange(STEPS)[:, None] + rng.integers(7, size=count)) / 7)
    y = rng.uniform(20, 200, count) * (1 + 0.3 * cycle + noise)
    y[1:-1][rng.random((STEPS - 2, count)) < 0.002] = np.nan
    days = pd.date_range("2023-01-01", periods=STEPS).repeat(count)
    rows = pd.DataFrame({"unique_id": np.tile(np.arange(count), STEPS), "ds": days, "y": y.ravel()})
    folder.mkdir()
    for quarter, own in rows.groupby(days.year * 10 + days.quarter):
        own.to_parquet(folder / f"{quarter}.parquet", index=False, row_group_size=100_000)
    return folder


def timed(job: Job, data: Path, out: Path) -> tuple[float, float]:
    """Seconds on the clock, and those of this process's CPU."""
    start, cpu = time.perf_counter(), time.process_time()
    rc.write(job(data), out)
    return time.perf_counter() - start, time.process_time() - cpu


def difference(found: Path, expected: Path) -> str:
    """The largest, over the size of its column. The other columns must be equal."""
    one, other = pd.read_parquet(found), pd.read_parquet(expected)
    numbers = one.select_dtypes(float).columns
    pd.testing.assert_frame_equal(one.drop(columns=numbers), other.drop(columns=numbers))
    return f"{((one[numbers] - other[numbers]).abs().max() / other[numbers].abs().max()).max():.0e}"


def killing(job: Job, flag: Path, after: int) -> Job:
    """The job, in which the first worker to get past this series dies."""

    def dying(batch: pd.DataFrame) -> pd.DataFrame:
        if batch.series.max() > after and not flag.exists():
            flag.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return batch

    return lambda data: then(job(data), dying)


def rows(names: list[str], size: float, folder: Path, client: Client) -> Iterator[list[str]]:
    model = rc.Forecaster(HORIZON).fit(generate(folder / "small", 24))
    jobs: dict[str, Job] = {
        "predict": model.predict_batches,
        "backtest": lambda data: rc.backtest_batches(model, data, windows=10),
        "anomalies": rc.anomaly_batches,
        "fill": rc.fill_batches,
    }
    for name in names:
        count = round(SERIES[name] * size)
        job, data, alone, out = jobs[name], generate(folder / name, count), folder / "alone", folder / "out"
        timed(job, data, alone)
        one, one_cpu = timed(job, data, alone)
        with joblib.parallel_config(backend="dask"):
            timed(job, data, out)
            before = sum(client.run(time.process_time).values())
            two, caller = timed(job, data, out)
            workers = sum(client.run(time.process_time).values()) - before
            allowed = f"{one_cpu / (caller + workers / 2):.2f} to {2 * one_cpu / (caller + workers):.2f}"
            clock = [f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}"]
            cpu = [f"{each:.1f}" for each in (one_cpu, caller, workers)]
            yield [name, f"{count * STEPS:,}", *clock, difference(out, alone), *cpu, allowed]
            if name == names[-1]:
                seconds, _ = timed(killing(job, folder / "killed", count // 2), data, out)
                assert (folder / "killed").exists()
                yield [f"{name}, one worker killed", "", "", f"{seconds:.1f}", "", difference(out, alone)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=["anomalies", "backtest", "predict"])
    parser.add_argument("--size", type=float, default=1, help="a factor for the number of series")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    header = ["Job", "Rows", "One process, s", "Two workers, s", "Gain", "Largest difference", "CPU of one process"]
    header += ["CPU of caller and scheduler", "CPU of workers", "Gain that these allow"]
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **loopback) as cluster,
        Client(cluster) as client,
    ):
        table(header, rows(args.jobs, args.size, Path(folder), client))


if __name__ == "__main__":
    main()
