"""Writes classifiers and regressors, their streams and their outputs to `stored/VERSION/sequences`.

Run it once for each new format version: python tests/stored_sequences.py VERSION
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import recurra as rc

FOLDER = Path(__file__).parent / "stored"
STOPS = (6, 11)  # where the stored streams stand, which is in the middle of a stride


def arrays():
    """Made without random numbers, whose streams a later NumPy may change."""
    cases = [np.sin(np.arange(2 * (90 + i)).reshape(-1, 2) * (0.3 + i % 2)) + np.r_[i % 3, 5] for i in range(12)]
    cases[1][4:7, 0] = np.nan
    return cases


def table():
    parts = [pd.DataFrame(x, columns=["a", "b"]).assign(id=f"run{i}") for i, x in enumerate(arrays())]
    rows = pd.concat(parts).reset_index(names="time")
    return rows.assign(time=pd.to_datetime(rows.time, unit="h"), label=np.where(rows.b > 5, "high", "low"))


def cases(name):
    words = [("a good film , " if i % 2 else "a very bad one ") * (4 + i) for i in range(12)]
    return table() if name == "table" else [each.split() for each in words] if name == "text" else arrays()


def outputs(name, model):
    """For the first two cases."""
    found = getattr(model, "predict_proba", model.predict)(cases(name))[:2]
    return [np.asarray(each[-20:] if model.output == "step" else each).tolist() for each in found]


def beginnings(name):
    if name == "table":
        return table().groupby("id").head(STOPS[0])
    return [case[:stop] for case, stop in zip(cases(name), STOPS, strict=False)]


def models():
    one, two = rc.Training(steps=40, members=1), rc.Training(steps=40, members=2)
    X, labels = arrays(), ["even", "odd"] * 6
    pooled = rc.Conv(3, 3, stride=2, pool=2, dilations=(1, 2))
    classifier, regressor = rc.SequenceClassifier, rc.SequenceRegressor
    return {
        "default": classifier(training=one).fit(X, labels),
        "step": classifier(training=one, output="step").fit(X, [x[:, 1] > 5 for x in X]),
        "regressor": regressor(rc.Dense((9, 8)), rc.Training(150, members=5)).fit(X, [[i % 3] * 2 for i in range(12)]),
        "wavenet": classifier(rc.WaveNet((1, 2), 4, gated=True), two).fit(X, labels),
        "strided": classifier(rc.Recurrent(hidden=(5, 4), layer_norm=True, conv=pooled), two).fit(X, labels),
        "strided_step": regressor(rc.Recurrent("gru", 4, conv=pooled), two, "step").fit(X, [x[:, 0] for x in X]),
        "bidirectional": classifier(rc.Recurrent(hidden=4, bidirectional=True, conv=pooled), two).fit(X, labels),
        "text": classifier(rc.Recurrent("rnn", 4), two, text=rc.Text(size=4)).fit(cases("text"), labels),
        "table": classifier(rc.Recurrent(hidden=4), two, "step", batching=rc.Batching(30, "left")).fit(table()),
    }


if __name__ == "__main__":
    (folder := FOLDER / sys.argv[1] / "sequences").mkdir(parents=True)
    fitted = models()
    for name, model in fitted.items():
        model.save(folder / f"{name}.recurra")
        if name != "bidirectional":
            model.stream(beginnings(name)).save(folder / f"{name}.stream")
    (folder / "outputs.json").write_text(json.dumps({name: outputs(name, model) for name, model in fitted.items()}))
