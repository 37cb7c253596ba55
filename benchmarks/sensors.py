"""The default classifier on 22 sensor sets, and in the field: other people, long recordings, faults and export.

    python benchmarks/sensors.py [sets] [field]

It reads the folder `sensors` beside the data folder, which has the peers' accuracies too.
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import torch
from common import DATA, in_turns, table

import recurra as rc

FOLDER = DATA.parent / "sensors"


def fitted(name: str) -> tuple[rc.SequenceClassifier, dict[str, np.ndarray]]:
    data = dict(np.load(FOLDER / "data" / f"{name}.npz"))
    return rc.SequenceClassifier().fit(data["X"], data["y"], groups=data.get("groups")), data


def accuracy_and_confidence(model: rc.SequenceClassifier, chances: np.ndarray, y: np.ndarray) -> list[float]:
    return [np.mean(model.classes_[chances.argmax(axis=1)] == y), chances.max(axis=1).mean()]


def sets() -> None:
    peers = pd.read_csv(FOLDER / "classification.csv").pivot(index="task", columns="model", values="accuracy")
    found = pd.DataFrame(np.nan, peers.index, ["Accuracy", "Mean confidence", "CPU s"])
    for name in peers.index:
        start = time.process_time()
        model, data = fitted(name)
        scores = accuracy_and_confidence(model, model.predict_proba(data["X_test"]), data["y_test"])
        found.loc[name] = [*scores, time.process_time() - start]
    found = found.assign(**{"MiniRocket": peers["minirocket"], "HIVE-COTE 2": peers["hive-cote-2"]})
    means = {"All": found.mean(skipna=False), "Those with published results": found.dropna().mean()}
    table(["Set", *found], pd.concat([found, pd.DataFrame(means).T]).round(3).fillna("").itertuples())


def in_the_field(model: rc.SequenceClassifier, X: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """The probabilities for the test windows, in several ways of meeting them."""
    yield "Windows of other people", model.predict_proba(X)
    for name, window in (("Streamed as one recording", None), ('The same with `window="all"`', "all")):
        stream = model.stream(window=window)
        yield name, np.array([stream.update(x, proba=True) for x in X])
    for name, factor in (("missing", np.nan), ("all 0", 0), ("times 9.81", 9.81), ("times 1,000", 1000)):
        with warnings.catch_warnings(action="ignore", category=rc.DataWarning):
            chances = model.predict_proba(X * np.r_[factor, np.ones(X.shape[2] - 1)])
        yield f"The first channel {name}", chances


def field() -> None:
    model, data = fitted("HAPT")
    X, y = data["X_test"][::3], data["y_test"][::3]
    rows = ([name, *np.round(accuracy_and_confidence(model, p, y), 3)] for name, p in in_the_field(model, X))
    table(["HAPT", "Accuracy", "Mean confidence"], rows)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        rc.export_onnx(model, Path(folder) / "model.onnx", state=False)
        session = onnxruntime.InferenceSession(Path(folder) / "model.onnx", options)
    rows = []
    for batch in (1, 32):
        jobs = {"predict": partial(model.predict, X[:batch]), "onnx": partial(session.run, None, {"x": X[:batch]})}
        rows.append([batch, *(f"{1000 * each:.1f}" for each in in_turns(jobs, clock=time.process_time).values())])
    table(["Windows", "`predict`, ms", "ONNX without a state, ms"], rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for part in sys.argv[1:] or ["sets", "field"]:
        {"sets": sets, "field": field}[part]()
