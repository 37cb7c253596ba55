"""`recurra serve` with an anomaly detector."""

import pytest
from served import assert_answers, body, hosts, refused

import recurra as rc

ROWS = hosts(2, 330)
ROWS.loc[650, "y"] += 60
RECENT = ROWS[400:]


@pytest.fixture(scope="module")
def detector():
    return rc.AnomalyDetector().fit(rc.Panel(ROWS[:400]))


def test_it_scores_a_history_and_new_rows_and_goes_on_after_a_restart(detector, client_of, tmp_path):
    client, expected = client_of(detector, tmp_path / "state"), detector.stream().update(RECENT)
    assert_answers(client.post("/predict", json=body(RECENT)), detector.predict(RECENT))
    for rows in (RECENT[:-14], RECENT[-14:-10]):
        client.post("/observations", json=body(rows))
    restarted, new = client_of(detector, tmp_path / "state"), body(RECENT[-10:])
    new["rows"].insert(3, new["rows"][0] | {"y": "many", "ds": "2022-01-01"})
    response = restarted.post("/observations", json=new)
    assert_answers(response, expected[expected.time >= RECENT.ds.iloc[-10]])
    assert (refused(response), response.json()["rows"][0]["unusual"]) == ([3], True)
    assert_answers(restarted.post("/observations", json=new), expected[expected.time >= RECENT.ds.iloc[-10]])


def test_a_corrected_value_is_scored_again_with_those_after_it(detector, client_of):
    client, corrected = client_of(detector), RECENT.assign(y=RECENT.y.mask(RECENT.index == 650, 50))
    client.post("/observations", json=body(RECENT))
    expected = detector.stream().update(corrected).query("series == 'h0'")[-5:]
    assert_answers(client.post("/observations", json=body(corrected.loc[[650]], revise=True)), expected)


def test_it_has_no_forecast_and_none_of_a_forecasters_options(detector, client_of):
    client = client_of(detector)
    assert client.post("/predict", json=body(RECENT, horizon=1)).status_code == 422
    assert [client.get(path).status_code for path in ("/forecast", "/forecast?series=h0")] == [409, 409]
