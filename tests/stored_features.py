"""Writes what format 3 added to a folder: default forecasters, anomaly detectors, and streams with their journals.

It uses the public interface alone, but for the journal, and makes its data without random numbers.

python tests/stored_features.py tests/stored/VERSION/features
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import stored_defaults
from stored_defaults import case, noise, numbers

import recurra as rc
from recurra.store.journal import Journal


def shops():
    """The regression's terms, with events, two sets of holidays, stock-outs, and a cap for each shop."""
    daily = stored_defaults.daily()
    rows = daily.rows[daily.rows.unique_id < "c"]
    events = pd.DataFrame({"name": "fair", "start": pd.date_range("2018-10-03", "2022-01-31", freq="79D")})
    sold_out = noise(np.arange(len(rows)), 7) > 0.99
    y = rows.y * np.where(rows.ds.isin(events.start), 2, 1) * np.where(sold_out, 0.5, 1)
    y *= np.where((rows.ds - rows.ds.min()).dt.days % 45 == 3, 2, 1)  # too sharp a peak for waves
    rows = rows.assign(y=y, sold_out=sold_out, cap=np.where(rows.unique_id == "a", 150.0, np.nan))
    roles = daily.roles | {"events": events, "holidays": ["US", "CA"], "censored": "sold_out", "static": ["cap"]}
    return daily._replace(
        model=daily.model.set_params(bounds=(0, "cap"), season=[7, 10, 45, 364]), rows=rows, roles=roles
    )


def small_network(**settings):
    return rc.Forecaster(3, rc.Recurrent(hidden=3), rc.Training(steps=8, members=1), window=10, **settings)


def counts(times, names="ab"):
    t = np.arange(len(times))
    return [
        pd.DataFrame({"unique_id": name, "ds": times, "y": np.round(20 + 5 * (t % 7) + 4 * noise(t, i))})
        for i, name in enumerate(names)
    ]


def hierarchy():
    parts = counts(pd.date_range("2021", periods=120), ["a1", "a2", "b1"])
    parts = [part.assign(aisle=part.unique_id.str[0]) for part in parts]
    return case(small_network(hierarchy=[["aisle"], []]), parts, {"static": ["aisle"]}, since_fit=6, since_stream=3)


def running_totals():
    parts = [part.assign(y=part.y.cumsum()) for part in counts(pd.date_range("2021", periods=120))]
    return case(small_network(cumulative=True), parts, {}, since_fit=6, since_stream=3)


FORECASTERS = {
    "shops": shops,
    "load": stored_defaults.hourly,  # its `past` column calls for a corrector
    "hierarchy": hierarchy,
    "running_totals": running_totals,
    "croston": stored_defaults.CASES["croston"],
    "mean": stored_defaults.CASES["mean"],
}


def recording():
    """Normal readings of two channels, and later ones with a spike."""
    t = np.arange(500)
    x = np.stack([np.sin(t / 5) + 0.1 * noise(t, 1), 3 + noise(t, 2)], axis=1)
    x[470, 0] += 4
    return x[:400], x[400:]


def detector_outputs(folder):
    """The scores of each kind of detector, and those of its saved stream."""
    history, later = stored_defaults.readings()
    arrays, table = (rc.load(folder / f"{name}.recurra") for name in ("array_detector", "table_detector"))
    new = recording()[1]
    found = {
        "array": pd.DataFrame({"score": arrays.score_samples(new)}),
        "array resumed": pd.DataFrame({"score": arrays.stream(resume=folder / "array.stream").update(new[50:])}),
        "table": table.predict(later),
        "table resumed": table.stream(resume=folder / "table.stream").update(later),
        "own past resumed": rc.anomaly_stream(history, resume=folder / "own_past.stream").update(later),
    }
    return {name: numbers(table.astype({"score": float})) for name, table in found.items()}


def write_detectors(folder):
    normal, new = recording()
    history = stored_defaults.readings()[0].tail(400)
    arrays, table = rc.AnomalyDetector().fit(normal), rc.AnomalyDetector().fit(history)
    arrays.save(folder / "array_detector.recurra")
    table.save(folder / "table_detector.recurra")
    stream = arrays.stream()
    stream.update(new[:50])
    stream.save(folder / "array.stream")
    table.stream(history).save(folder / "table.stream")
    rc.anomaly_stream(stored_defaults.readings()[0]).save(folder / "own_past.stream")


def sent(name, first, last):
    """Some days of a series, from 0."""
    return counts(pd.date_range("2021", periods=201), name)[0][first : last + 1]


def write_journal(folder):
    """As a kill leaves it: with new rows that move a checkpoint, a correction, and two rows with a wrong month."""
    model = rc.Mean(2).fit(pd.concat(sent(name, 0, 139) for name in "abc"))
    model.save(folder / "killed.recurra")
    stream = model.stream()
    journal = Journal(folder / "killed.stream", stream.save)
    journal.record(stream.changes())
    mistyped = sent("c", 198, 199)
    for rows in (
        pd.concat(sent(name, 140, 197) for name in "abc"),
        sent("b", 150, 150).assign(y=99),
        mistyped.assign(ds=mistyped.ds + pd.DateOffset(months=1)),
        sent("a", 198, 199),
    ):
        stream.feed(rows, revise=True)
        journal.record(stream.changes())


def journal_outputs(folder):
    """The forecasts as things stood, after a correction, and after the good row that undoes the wrong ones."""
    stream = rc.load(folder / "killed.recurra").stream(resume=folder / "killed.stream")
    found = {"resumed": stream.predict()}
    found["corrected"] = stream.update(sent("a", 110, 110).assign(y=0), revise=True)
    with warnings.catch_warnings(action="ignore", category=rc.DataWarning):
        found["undone"] = stream.update(sent("c", 200, 200))
    return {name: numbers(table) for name, table in found.items()}


def outputs(folder, name):
    """By name, the tables that the files in a folder give."""
    if name in FORECASTERS:
        file = folder / f"{name}.recurra"
        return stored_defaults.outputs(FORECASTERS[name](), rc.load(file), file.with_suffix(".stream"))
    return {"detectors": detector_outputs, "journal": journal_outputs}[name](folder)


NAMES = [*FORECASTERS, "detectors", "journal"]


def write(folder):
    folder.mkdir(parents=True)
    for name, make in FORECASTERS.items():
        stored_defaults.write_case(make(), folder / f"{name}.recurra")
    write_detectors(folder)
    write_journal(folder)
    (folder / "outputs.json").write_text(json.dumps({name: outputs(folder, name) for name in NAMES}))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
