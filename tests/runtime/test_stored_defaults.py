"""Released files that hold every part of the default forecaster between them keep their numbers."""

import json

import pandas as pd
import pytest
import stored_defaults
import stored_models

import recurra as rc

FOLDERS = sorted(stored_models.FOLDER.glob("*/defaults"))
pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.parent.name)


def expected(folder, name):
    return json.loads((folder / "outputs.json").read_text())[name]


def assert_kept(found, stored, name):
    """A table may have gained columns since."""
    stored = pd.DataFrame(stored)
    pd.testing.assert_frame_equal(pd.DataFrame(found)[stored.columns], stored, rtol=1e-4, atol=1e-4, obj=name)


@pytest.mark.parametrize("saved_again", [False, True], ids=["as stored", "saved again"])
@pytest.mark.parametrize("name", stored_defaults.CASES)
def test_a_stored_model_and_its_stream_keep_their_numbers(folder, name, saved_again, tmp_path):
    model = rc.load(folder / f"{name}.recurra")
    if saved_again:
        model.save(tmp_path / "again")
        model = rc.load(tmp_path / "again")
    found = stored_defaults.outputs(stored_defaults.CASES[name](), model, folder / f"{name}.stream")
    for table, stored in expected(folder, name).items():
        if table == "totals":
            stored = {"forecast": stored["forecast"]}  # the bounds come from paths, which each call estimates anew
        assert_kept(found[table], stored, table)


def test_a_stored_anomaly_stream_goes_on_and_finds_the_same_spike(folder):
    """Version 0.2 scored in another way, so its streams start again from the values that they hold."""
    found = pd.DataFrame(stored_defaults.scores(folder / "anomalies.stream"))
    stored = pd.DataFrame(expected(folder, "anomalies"))
    assert_kept(found, stored[["actual"]], "scores")
    assert found.score.idxmax() == stored.score.idxmax()
    assert found.score.max() > rc.AnomalyDetector().threshold_
    history, later = stored_defaults.readings()
    assert_kept(found, stored_defaults.numbers(rc.anomaly_stream(history.tail(724)).update(later)), "restarted")
