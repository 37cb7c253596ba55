"""The default forecaster and classifier, from the data to the predictions, beside an earlier commit of this repository.

    python benchmarks/whole_jobs.py [forecaster] [classifier] [--commit b38dfdc]

That commit is built into a temporary folder. The two take turns at each job, each time in a new process, which does a
tiny job of the same kind before it is timed. Times are on the wall clock, so the machine should be idle.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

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


def forecaster(name: str) -> float:
    tasks = suite.load(FOLDER)
    suite.forecast(tasks["single_yearly"], steps=1)
    start = time.perf_counter()
    suite.forecast(tasks[name])
    return time.perf_counter() - start


def classifier(name: str) -> float:
    X, y, tests, _ = data.archive(name)
    rc.SequenceClassifier(training=rc.Training(steps=1)).fit(X, y).predict(tests[:1])
    start = time.perf_counter()
    rc.SequenceClassifier().fit(X, y).predict(tests)
    return time.perf_counter() - start


def seconds(kind: str, name: str, threads: int, build: str | None = None) -> float:
    code = f"{EARLIER if build else ''}import whole_jobs; print(whole_jobs.{kind}({name!r}))"
    limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    environment = os.environ | limits | {"PYTHONPATH": build or "", "PYTHONWARNINGS": "ignore"}
    return float(subprocess.check_output([sys.executable, "-c", code], cwd=HERE, env=environment))


def rows(kind: str, names: list[str], build: str) -> Iterator[list[str]]:
    def row(name: str, earlier: float, one: float, two: float) -> list[str]:
        return [name, f"{earlier:.1f}", f"{one:.1f}", f"{earlier / one:.2f}", f"{two:.1f}", f"{one / two:.2f}"]

    found = []
    for name in names:
        found.append([seconds(kind, name, 1, build), seconds(kind, name, 1), seconds(kind, name, 2)])
        yield row(name, *found[-1])
    yield row("All", *map(sum, zip(*found, strict=True)))


def main() -> None:
    names = {"forecaster": list(suite.load(FOLDER)), "classifier": list(data.ARCHIVE)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(names))
    parser.add_argument("--commit", default="b38dfdc")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as build:
        source = f"git+{HERE.resolve().parent.as_uri()}@{args.commit}"
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", build, source], check=True
        )
        for kind in args.kinds:
            header = [kind.title(), f"{args.commit}, s", "Now, s", "Gain", "Two threads, s", "Further gain"]
            table(header, rows(kind, names[kind], build))


if __name__ == "__main__":
    main()
