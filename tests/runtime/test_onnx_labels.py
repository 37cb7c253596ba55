"""An exported graph takes the same spellings of a label or an id as `predict` does."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx_runs import Runner
from samples import frame, quick, seasonal

import recurra as rc
from recurra.forecasting.predictors.steps import Vocabulary
from recurra.io.numbers import plain_label
from recurra.runtime.onnx_model import Input, chunk_model

LABELS = ["sale", "Sale", "big sale", "Café", "straße", "7", "-3", "07", "1.5", "a.b|c(d", "ΟΔΟΣ", "特売", "x  y"]
LABELS += [f"item {number}" for number in range(30)]
BLANKS = st.text(" \t\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\N{IDEOGRAPHIC SPACE}", max_size=2)
RESPELLINGS = [
    str,
    str.upper,
    str.swapcase,
    str.title,
    "{}.0".format,
    "{}s".format,
    lambda label: label[:-1],
    lambda label: label.replace(" ", "\N{NO-BREAK SPACE}"),
    lambda label: label.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
]


def coder(matching):
    inputs = {"text": Input(vocabulary=LABELS, matching=matching)}
    model = chunk_model(inputs, {}, lambda state, given: (state, {"code": given["text"] * 1}), ["code"])
    runner = Runner(model.SerializeToString(), 1)
    return lambda text: runner({"text": np.array([[text]], object)})["code"].item()


@pytest.fixture(scope="module")
def coders():
    return {matching: coder(matching) for matching in ("label", "id")}


@given(BLANKS, BLANKS)
def test_any_spelling_gets_the_code_that_a_table_gives_it(coders, before, after):
    for label in LABELS[:15]:
        for respelled in RESPELLINGS:
            text = before + respelled(label) + after
            plain = plain_label(text)
            np.testing.assert_equal(coders["label"](text), Vocabulary(LABELS).codes([plain])[0] if plain else np.nan)
            if label != "x  y":
                assert coders["id"](text) == (LABELS.index(plain) + 1 if plain in LABELS else 0)


@pytest.mark.parametrize("written", ["sale ", " SALE", "sa\N{ZERO WIDTH SPACE}le", "", "other"])
@pytest.mark.filterwarnings("ignore::recurra.DataWarning")
def test_a_graph_and_predict_agree_however_a_label_is_written(exported, written):
    model, rows, file = exported
    rows = rows.assign(sky=rows.sky.mask(rows.index >= 57, written))
    inputs = {"target.y": rows.y.to_numpy()[None], "past.sky": np.array([rows.sky.tolist()], object)}
    np.testing.assert_allclose(Runner(file, 1)(inputs)["forecast"].ravel(), model.predict(rows).forecast, 1e-5)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    rows = frame(seasonal(60), sky=np.resize(["sale", "none", "none"], 60))
    model = quick(2).fit(rc.Panel(rows, past="sky"))
    rc.export_onnx(model, file := tmp_path_factory.mktemp("graph") / "model.onnx")
    return model, rows, file
