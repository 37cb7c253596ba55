"""Writes a model file of each kind, with its outputs, to `stored/VERSION`. Run it once for each new format version.

python tests/stored_models.py
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import recurra as rc

FOLDER = Path(__file__).parent / "stored"


def series():
    """Made without random numbers, whose streams a later NumPy may change."""
    t = np.arange(64)
    sale, days = t * t % 5 == 0, pd.date_range("2021-01-01", periods=64, tz="Europe/Berlin")
    y = np.where(t < 61, 50 + 9 * np.sin(t * 2 * np.pi / 7) + 20 * sale + np.sin(t**1.7), np.nan)
    rows = pd.DataFrame({"ds": days, "y": y, "visits": y * 2, "promo": np.where(sale, "sale", "none")})
    return pd.concat([rows.assign(unique_id="a", kind="x"), rows.assign(unique_id="b", kind="y", y=y * 3 + t)])


def cases(kind):
    arrays = [np.sin(np.arange(2 * (8 + i)).reshape(-1, 2) * (1 + i % 2)) for i in range(8)]
    words = ["a good one", "a bad one", "good", "very bad"] * 2
    clips = [np.resize(each, (3, 4, 4, 1)) for each in arrays]
    return {"text": words, "decoder": words, "video": clips, "vector": np.array([each[1] for each in arrays])}.get(
        kind, arrays
    )


def outputs(kind, model):
    if hasattr(model, "horizon"):
        return model.predict(series()).iloc[:, 3:8].to_numpy().tolist()
    found = getattr(model, "predict_proba", model.predict)(cases(kind))
    return found if kind == "decoder" else np.concatenate([np.ravel(each) for each in found]).tolist()


def models():
    brief, small = rc.Training(steps=30, members=1), rc.Recurrent(hidden=4)
    data = rc.Panel(series(), past="visits", future="promo", static="kind", holidays="DE").until("2021-02-25")
    forecasters = {
        "forecaster": rc.Forecaster(3, small, brief, fallback=False),
        "naive": rc.Naive(3),
        "seasonal_naive": rc.SeasonalNaive(3),
        "sarima": rc.Sarima(3, (1, 0, 0), (0, 1, 0, 7)),
        "ets": rc.Ets(3, trend="none"),
    }
    found, labels = {kind: model.fit(data) for kind, model in forecasters.items()}, ["even", "odd"] * 4
    found["classifier"] = rc.SequenceClassifier(rc.Recurrent("gru", 4, conv=rc.Conv(2)), brief, filters=True).fit(
        cases(""), labels
    )
    found["text"] = rc.SequenceClassifier(small, brief, text=rc.Text(size=4)).fit(cases("text"), labels)
    found["video"] = rc.SequenceClassifier(small, brief).fit(cases("video"), labels)
    found["regressor"] = rc.SequenceRegressor(rc.WaveNet((1, 2), 4), brief, "step").fit(cases(""), cases(""))
    texts = {"text": rc.Text(size=4), "output_text": rc.Text(size=4)}
    found["decoder"] = rc.EncoderDecoder(small, rc.Training(steps=150), **texts).fit(
        cases("decoder"), ["yes sir", "no"] * 4
    )
    found["vector"] = rc.VectorToSequence(small, brief).fit(cases("vector"), [np.arange(3.0 + i % 2) for i in range(8)])
    return found


if __name__ == "__main__":
    from recurra.store.storage import VERSION

    (folder := FOLDER / str(VERSION)).mkdir()
    fitted = models()
    for kind, model in fitted.items():
        model.save(folder / f"{kind}.recurra")
    fitted["forecaster"].stream().save(folder / "forecaster.stream")
    fitted["classifier"].stream([cases("")[0][:5]]).save(folder / "classifier.stream")
    (folder / "outputs.json").write_text(json.dumps({kind: outputs(kind, model) for kind, model in fitted.items()}))
