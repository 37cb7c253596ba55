"""`Forecaster(horizon, season)` with its defaults against neuralforecast's, on public data.

    python benchmarks/forecasting.py [JOB ...] [--peers LSTM NHITS] [--seeds 3] [--threads 1]

All models run one after another in this process, on the same threads. On `cta` the forecaster is
also run on plain PyTorch.
"""

import argparse
import os
import time
from collections.abc import Iterator
from unittest import mock

import numpy as np
import pandas as pd
import torch
from common import table
from forecast_data import JOBS, Job
from forecast_peers import neuralforecast

import recurra as rc


def scored(job: Job, rows: pd.DataFrame) -> pd.Series:
    """The job's scores, the same way for every model."""
    if job.scored_from is not None:
        rows = rows[rows.time >= job.scored_from]
    if getattr(rows.time.dtype, "tz", None):  # the day ahead, from each local midnight
        rows = rows[(rows.origin + pd.Timedelta(hours=1)).dt.hour == 0]
    scales = job.train.groupby("unique_id").y.apply(lambda y: y.diff(job.season).abs().mean())
    scores = rc.score(rows.assign(mase_scale=rows.series.map(scales)), by=[]).iloc[0]
    if job.freq == "h" and "lo_80" in rows:
        by_hour = rows.actual.between(rows.lo_80, rows.hi_80).groupby(rows.time.dt.hour).mean()
        scores["worst_hour"], scores["best_hour"] = by_hour.min(), by_hour.max()
    return scores


def ours(job: Job, seed: int) -> tuple[float, pd.DataFrame]:
    """Seconds to fit, and the rows of forecasts."""
    model = rc.Forecaster(job.horizon, season=job.season, seed=seed, loss=job.loss)
    fit, seconds = rc.Forecaster.fit, []

    def timed_fit(model: rc.Forecaster, data: object) -> rc.Forecaster:
        start = time.perf_counter()
        fit(model, data)
        seconds.append(time.perf_counter() - start)
        return model

    with mock.patch.object(rc.Forecaster, "fit", timed_fit):
        if job.every is None:
            rows = model.fit(job.train).predict()
            return seconds[0], rows.merge(job.test.set_axis(["series", "time", "actual"], axis=1))
        data = rc.Panel(pd.concat([job.train, job.test]), past=job.past, future=job.future)
        rows = rc.backtest(model, data, start=job.test.ds.min(), every=job.every)
        return seconds[0], rows


def rows(name: str, args: argparse.Namespace) -> Iterator[list[str]]:
    job = JOBS[name]()
    form = ",.0f" if name == "cta" else ".4g"
    runs = {f"neuralforecast {peer}": neuralforecast(peer, job) for peer in args.peers}
    peers = {peer: (seconds, scored(job, found)) for peer, (seconds, found) in runs.items()}
    if name == "cta":
        with mock.patch.dict(os.environ, RECURRA_KERNEL="reference"):
            seconds, found = ours(job, 0)
        peers["Recurra on plain PyTorch"] = seconds, scored(job, found)
    times, scores = zip(
        *((s, scored(job, found)) for s, found in (ours(job, seed) for seed in range(args.seeds))), strict=True
    )
    mean, each = pd.DataFrame(scores).mean(), ", ".join(format(score[job.metric], form) for score in scores)
    error, coverage = (
        f"{job.metric.upper()} **{mean[job.metric]:{form}}** ({each})",
        f"{mean.coverage_80:.1%}, {mean.coverage_95:.1%}",
    )
    if "worst_hour" in mean:
        coverage += f"; by hour {', '.join(f'{each.worst_hour:.1%} to {each.best_hour:.1%}' for each in scores)}"
    yield [name, "Recurra", error, coverage, f"{np.mean(times):.1f}", ""]
    for peer, (seconds, score) in peers.items():
        yield ["", peer, format(score[job.metric], form), "", f"{seconds:.1f}", f"{seconds / np.mean(times):.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--peers", nargs="*", default=["LSTM", "NHITS"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    header = ["Data", "Model", "Error (each seed)", "80% and 95% coverage", "Fit, s", "Over ours"]
    table(header, (row for name in args.jobs for row in rows(name, args)))


if __name__ == "__main__":
    main()
