"""Whole jobs, from the data to the predictions, beside an earlier commit of this repository and with two threads.

    python benchmarks/whole_jobs.py [JOB ...] [--commit b38dfdc | --build FOLDER] [--runs earlier one two]

That commit is built into a temporary folder. The runs take turns at each job, each time in a new process, which does a
tiny job before it is timed. Times are on the wall clock, so the machine should be idle.
"""

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import scale
import sequence_data as data
from common import table
from suite import FOLDER, suite

import recurra as rc

HERE = Path(__file__).parent
# An editable install puts a finder in front that would lead back to the checkout.
EARLIER = """
import sys
sys.meta_path[:] = [finder for finder in sys.meta_path if "recurra" not in type(finder).__module__]
"""
Timed = Callable[[], object]  # each job prepares its data, and returns what is to be timed


def suites(*names: str, steps: int | None = None) -> Timed:
    tasks = [task for name in names for task in suite.load(FOLDER.parent / name).values()]
    return lambda: [suite.forecast(task, steps) for task in tasks]


def command(millions: int) -> Timed:
    folder = tempfile.TemporaryDirectory()
    scale.generate(Path(folder.name, "data.parquet"), millions * 1_000_000 // scale.STEPS)

    def run() -> None:
        with folder as name:
            sys.argv[1:] = ["forecast", f"{name}/data.parquet", "--horizon", "14", "--out", f"{name}/out.parquet"]
            with suppress(SystemExit):
                runpy.run_module("recurra", run_name="__main__")
            assert Path(name, "out.parquet").exists()

    return run


def daily() -> Timed:
    frame = scale.daily_series(4000)
    return lambda: rc.Forecaster(14, training=rc.Training(steps=0)).fit(frame).predict()


def stream() -> Timed:
    """Twenty steps of 2,000 series."""
    frame = scale.daily_series(2000)
    running = rc.Forecaster(14, training=rc.Training(steps=0)).fit(frame).stream(frame)
    return lambda: [running.step(np.full(2000, 100.0)) for _ in range(20)]


def classifier() -> Timed:
    sets = [data.archive(name) for name in data.ARCHIVE]
    X, y, tests, _ = sets[0]
    rc.SequenceClassifier(training=rc.Training(steps=1)).fit(X, y).predict(tests[:1])
    return lambda: [rc.SequenceClassifier().fit(X, y).predict(tests) for X, y, tests, _ in sets]


JOBS: dict[str, Callable[[], Timed]] = {
    "fev": partial(suites, "suite-fev"),
    "suites": partial(suites, "suite", "suite-wide"),
    "suites-no-steps": partial(suites, "suite", "suite-wide", steps=0),
    "1M-rows": partial(command, 1),
    "10M-rows": partial(command, 10),
    "daily": daily,
    "stream": stream,
    "classifier": classifier,
}


def timed(name: str) -> float:
    suite.forecast(suite.load(FOLDER)["single_yearly"], steps=1)
    job = JOBS[name]()
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def seconds(name: str, threads: int, build: str | None = None) -> float:
    code = f"{EARLIER if build else ''}import whole_jobs; print(whole_jobs.timed({name!r}))"
    limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    environment = os.environ | limits | {"PYTHONPATH": build or "", "PYTHONWARNINGS": "ignore"}
    return float(subprocess.check_output([sys.executable, "-c", code], cwd=HERE, env=environment).split()[-1])


def rows(names: list[str], runs: list[str], build: str) -> Iterator[list[str]]:
    ways = {"earlier": (1, build), "one": (1, None), "two": (2, None)}
    for name in names:
        earlier, one, two = (seconds(name, *way) if run in runs else np.nan for run, way in ways.items())
        cells = f"{earlier:.1f}", f"{one:.1f}", f"{earlier / one:.2f}", f"{two:.1f}", f"{one / two:.2f}"
        yield [name, *(cell.replace("nan", "") for cell in cells)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--commit", default="b38dfdc")
    parser.add_argument("--build", help="a folder that holds that commit's package, already built")
    parser.add_argument("--runs", nargs="*", default=["earlier", "one", "two"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if "earlier" in args.runs and not args.build:
            source = f"git+{HERE.resolve().parent.as_uri()}@{args.commit}"
            install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, source]
            subprocess.run(install, check=True)
        header = ["Job", f"{args.commit}, s", "Now, s", "Gain", "Two threads, s", "Further gain"]
        table(header, rows(args.jobs, args.runs, args.build or folder))


if __name__ == "__main__":
    main()
