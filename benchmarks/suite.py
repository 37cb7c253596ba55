"""The default forecaster beside Chronos-2 and statsforecast, on the tasks of a suite.

    python benchmarks/suite.py [TASK ...] [--suite suite-wide] [--models default no-steps chronos-2 statsforecast]

The suite's own script, in the folder `suite` beside the data, makes our forecasts and scores all of them. The models
run one after another on one thread. Times are CPU seconds, and include reading the frame but not loading a model.
"""

import argparse
import importlib.util
import time
import warnings
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pandas as pd
import torch
from common import DATA, table

FOLDER = DATA.parent / "suite"
spec = importlib.util.spec_from_file_location("shared_suite", FOLDER / "suite.py")
spec.loader.exec_module(suite := importlib.util.module_from_spec(spec))


@cache
def chronos_pipeline() -> object:
    from chronos import Chronos2Pipeline

    return Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")


def chronos(task: dict) -> np.ndarray:
    """Each series on its own, with the covariates, from as many steps as its suite's stored scores had."""
    inputs = []
    for case in suite.origins(task):
        for (_, past), (_, ahead) in zip(*(part.groupby("unique_id") for part in case), strict=True):
            past = past.tail(2048 if task["folder"] == FOLDER else 8192)
            before, after = (
                {name: rows[name].to_numpy(np.float32) for name in task["future"]} for rows in (past, ahead)
            )
            inputs.append(
                {"target": past.y.to_numpy(np.float32), "past_covariates": before, "future_covariates": after}
            )
    quantiles, _ = chronos_pipeline().predict_quantiles(inputs, task["horizon"], suite.DECILES.tolist(), batch_size=64)
    return np.stack([each[0].numpy().T for each in quantiles])


def statsforecast(task: dict) -> np.ndarray:
    """AutoETS or, for hourly data, MSTL. Neither takes covariates, and gaps are interpolated for them."""
    from statsforecast.models import MSTL, AutoETS

    model, found = MSTL([24, 168]) if task["season"] == 24 else AutoETS(task["season"]), []
    names = ["mean" if name == "median" else name.replace("_", "-") for name in suite.COLUMNS]
    for y in (y for case in suite.origins(task) for y in suite.series(case.history)):
        filled = pd.Series(y[-2048:]).interpolate(limit_direction="both").to_numpy()
        result = model.forecast(filled, task["horizon"], level=[20, 40, 60, 80])
        found.append(np.stack([result[name] for name in names]))
    return np.array(found)


MODELS: dict[str, Callable[[dict], np.ndarray]] = {
    "default": suite.forecast,
    "no-steps": partial(suite.forecast, steps=0),
    "chronos-2": chronos,
    "statsforecast": statsforecast,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--models", nargs="*", default=list(MODELS), choices=MODELS)
    parser.add_argument("--suite", default="suite", choices=["suite", "suite-wide", "suite-fev"])
    args, rows = parser.parse_args(), []
    tasks = suite.load(FOLDER.parent / args.suite)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for model in args.models:
        MODELS[model](suite.load(FOLDER)["single_yearly"])  # which imports and loads it
        for name in args.tasks or tasks:
            began = time.process_time()
            deciles = MODELS[model](tasks[name])
            rows.append({"task": name, "model": model, "seconds": time.process_time() - began})
            print(rows[-1].update(suite.score(tasks[name], deciles)) or rows[-1], flush=True)
    found = pd.DataFrame(rows).set_index(["task", "model"])
    stored = pd.read_csv(FOLDER.parent / args.suite / "peers.csv").set_index(["task", "model"])
    peer = (found if "chronos-2" in args.models else stored).sql.xs("chronos-2", level="model")
    ratios = found.sql.unstack().div(peer, axis=0).loc[args.tasks or list(tasks), args.models]
    ratios = ratios.mask(ratios > 100)  # intervals that blew up would decide the mean alone
    by_model = found.groupby("model", sort=False)
    totals = {
        "Geometric mean": np.exp(np.log(ratios).mean()).map("{:.3f}".format),
        "Distance of the 80% coverage from 80": by_model.coverage_80.agg(
            lambda x: f"{100 * (x - 0.8).abs().mean():.1f}"
        ),
        "CPU seconds": by_model.seconds.sum().map("{:.1f}".format),
    }
    lines = [[name, *row.map("{:.3f}".format)] for name, row in ratios.iterrows()]
    table(
        ["Quantile loss over Chronos-2's", *ratios],
        lines + [[name, *row[ratios.columns]] for name, row in totals.items()],
    )


if __name__ == "__main__":
    main()
