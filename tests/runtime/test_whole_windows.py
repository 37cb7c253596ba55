"""The export of a classifier or regressor without a state."""

import numpy as np
import onnxruntime
import pytest
from samples import shop
from sequence_models import MODELS, assert_same, fitted, outputs

import recurra as rc


@pytest.mark.parametrize("name", ["default", "long cases", "bilstm", "step alarms", "responses"])
def test_the_graph_takes_float32_windows_alone_at_any_size(name, run):
    model, case = fitted(name), MODELS[name][1]()[0][5].astype(np.float32)
    model.save("m")
    assert run("export m m.onnx --no-state").code == 0
    session = onnxruntime.InferenceSession("m.onnx")
    assert [(each.name, each.type) for each in session.get_inputs()] == [("x", "tensor(float)")]
    assert not [each for each in session.get_outputs() if each.name.startswith("next.")]
    for x in (case[None], np.stack([case[:11], case[3:14], case[7:18]])):
        assert_same(session.run(None, {"x": x})[0], outputs(model, x), 1e-4)


def test_a_forecaster_needs_its_state(tmp_path):
    with pytest.raises(rc.InputError, match="needs its state"):
        rc.export_onnx(rc.Naive(2).fit(shop(30)[["unique_id", "ds", "y"]]), tmp_path / "m.onnx", state=False)
