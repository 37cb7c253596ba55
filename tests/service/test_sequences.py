"""`recurra serve` with a classifier or a regressor."""

import numpy as np
import pandas as pd
import pytest
from samples import long_table, waves
from served import assert_answers, body, records, refused, steps_of

import recurra as rc

X, Y = waves(9)
TABLE = long_table(X, Y).drop(columns="label")
SETTINGS = {"network": rc.Recurrent(hidden=4), "training": rc.Training(steps=3, members=1)}


@pytest.fixture(scope="module")
def of_table():
    return rc.SequenceClassifier(**SETTINGS).fit(long_table(X, Y))


@pytest.fixture(scope="module")
def of_arrays():
    return rc.SequenceRegressor(**SETTINGS).fit(X, np.arange(9.0))


def test_a_model_of_a_table_predicts_and_streams_and_keeps_its_answers(of_table, client_of, tmp_path):
    client, expected = client_of(of_table, tmp_path / "state"), of_table.predict_table(TABLE)
    assert_answers(client.post("/predict", json=body(TABLE)), expected)
    client.post("/observations", json=body(TABLE[TABLE.time < 10]))
    later = [*records(TABLE[TABLE.time >= 10]), {"id": "c01", "time": None, "a": 1, "b": 1}]
    response = client.post("/observations", json={"rows": later})
    assert refused(response) == [len(later) - 1]
    assert_answers(response, expected)
    restarted = client_of(of_table, tmp_path / "state")
    assert_answers(restarted.get("/forecast?series=c02"), expected[2:3])
    assert_answers(restarted.post("/observations", json=body(TABLE[-3:])), expected[-1:])
    assert refused(restarted.post("/observations", json=body(TABLE[-1:].assign(a=0)))) == [0]
    assert restarted.get("/forecast?series=c99").status_code == 404


def test_a_model_of_arrays_takes_the_channels_in_order_or_a_list(of_arrays, client_of):
    client, expected = client_of(of_arrays), of_arrays.predict_table(X[:2]).assign(id=["p", "q"])
    rows = pd.concat([steps_of(X[0], id="p"), steps_of(X[1], id="q")])
    lists = {"rows": [{"id": name, "x": case.tolist()} for name, case in zip("pq", X, strict=False)]}
    assert_answers(client.post("/predict", json=body(rows)), expected)
    assert_answers(client.post("/predict", json=lists), expected)
    assert_answers(client_of(of_arrays).post("/observations", json=lists), expected)
    for _ in range(2):
        found = pd.DataFrame(client.post("/observations", json=body(rows)).json()["rows"])
        np.testing.assert_allclose(found.sort_values("id").prediction, expected.prediction, atol=1e-4)


def test_a_prediction_for_each_step_is_given_for_each_row(client_of):
    rows = long_table(X, Y).assign(label=lambda rows: rows.a > 100)
    model = rc.SequenceClassifier(output="step", **SETTINGS).fit(rows)
    assert_answers(client_of(model).post("/observations", json=body(TABLE[:50])), model.predict_table(TABLE[:50]))


@pytest.mark.parametrize("named", [False, True])
def test_text_is_text_even_if_it_names_a_file(named, client_of, tmp_path):
    texts = ["a good warm day", "a bad cold day", "very good indeed", "very bad indeed"] * 2
    data = pd.DataFrame({"text": texts, "label": [1, 0] * 4})
    model = rc.SequenceClassifier(**SETTINGS).fit(*([data] if named else [texts, data.label]))
    data.to_csv(tmp_path / "texts.csv")
    sent = [str(tmp_path / "texts.csv"), "a good day"]
    response = client_of(model).post("/predict", json={"rows": [{"text": text} for text in sent]})
    assert_answers(response, model.predict_table(sent))


@pytest.mark.parametrize(
    ("path", "sent"),
    [
        ("/predict", {"rows": [{"u": 1, "v": 2}], "horizon": 1}),
        ("/predict", {"rows": [{"u": 1}]}),
        ("/predict", {"rows": [{"id": 1}]}),
        ("/predict", {"rows": [{"x": [[1, 2], [3]]}]}),
        ("/predict", {"rows": [{"x": [[1, 2]]}, {"x": "cases.csv"}]}),
        ("/predict", {"rows": [{"x": ["cases.csv"]}]}),
        ("/predict", {"rows": [{"x": "cases.csv"}]}),
        ("/observations", {"rows": [{"u": 1, "v": 2}], "revise": True}),
        ("/observations", {"rows": [{"id": 1}]}),
        ("/observations", {"rows": [{"x": [{"a": 1}]}]}),
        ("/observations", {"rows": [{"x": []}]}),
        ("/observations", {"rows": [{"time": None, "u": 1, "v": 2}]}),
        ("/observations", {"rows": [{"time": 1e30, "u": 1, "v": 2}]}),
        ("/observations", {"rows": [{"u": [1], "v": 2}]}),
    ],
    ids=str,
)
def test_what_a_model_of_arrays_cannot_use_is_refused(of_arrays, client_of, path, sent):
    assert client_of(of_arrays).post(path, json=sent).status_code == 422
