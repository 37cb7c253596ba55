"""A layer that is exported or traced on one batch takes any other batch and length."""

import io

import onnxruntime
import pytest
import torch
from layer_checks import assert_close, random_state, values_and_gradients
from torch.utils._pytree import tree_leaves

from recurra import nn

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning", "ignore::torch.jit.TracerWarning"
)

LAYERS = [
    ("LSTM", {"layer_norm": True}),
    ("LSTM", {"proj_size": 4, "num_layers": 2, "dropout": 0.5, "batch_first": True}),
    ("LSTM", {"gate_activation": "hard_sigmoid", "bidirectional": True, "learn_initial_state": True}),
    ("GRU", {}),
    ("GRU", {"layer_norm": True, "recurrent_dropout": 0.5, "bias": False}),
    ("GRU", {"reset_after": False, "recurrent_bias": False, "bidirectional": True, "batch_first": True}),
    ("RNN", {"nonlinearity": "softsign"}),
    ("RNN", {"layer_norm": True, "nonlinearity": "relu", "num_layers": 2}),
]
OTHER_SIZES = [(1, 1), (2, 9), (5, 37)]  # batch and time


@pytest.fixture(params=LAYERS, ids=str)
def layer(request):
    return getattr(nn, request.param[0])(3, 6, **request.param[1]).eval()


def arguments(layer, batch, steps, in_full):
    """The input alone, or with a state and lengths."""
    x = torch.randn((batch, steps, 3) if layer.batch_first else (steps, batch, 3))
    return (x, random_state(layer, batch), torch.randint(steps + 1, (batch,))) if in_full else (x,)


@pytest.mark.parametrize("in_full", [False, True])
def test_onnx_with_dynamic_axes(layer, in_full):
    example, file = arguments(layer, 2, 4, in_full), io.BytesIO()
    axes = {"x": [0, 1]}
    if in_full:
        axes |= {name: [1] for name in "hc"[: len(tree_leaves(example[1]))]} | {"lengths": [0]}
    torch.onnx.export(layer, example, file, input_names=list(axes), dynamic_axes=axes, dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue())
    for size in OTHER_SIZES:
        given = arguments(layer, *size, in_full)
        found = session.run(None, {name: value.numpy() for name, value in zip(axes, tree_leaves(given), strict=True)})
        assert_close(list(map(torch.from_numpy, found)), layer(*given))


def test_a_trace_keeps_values_and_gradients_at_any_length(layer):
    traced = torch.jit.trace(layer, arguments(layer, 2, 4, True))
    for size in OTHER_SIZES:
        x, state, lengths = arguments(layer, *size, True)
        if not layer.learn_initial_state:  # a given state leaves those parameters without a gradient
            found, expected = (
                values_and_gradients(layer, x, state, lambda x, state, m=m, n=lengths: m(x, state, n))
                for m in (traced, layer)
            )
            assert_close(found, expected)
        assert_close(traced(x, state, lengths), layer(x, state, lengths))


@pytest.mark.slow
@pytest.mark.parametrize(("in_full", "strict"), [(False, False), (True, False), (True, True)])
def test_torch_export_with_dynamic_shapes(layer, in_full, strict):
    batch, time = torch.export.Dim("batch"), torch.export.Dim("time")
    shapes = [{0: batch, 1: time} if layer.batch_first else {0: time, 1: batch}]
    if in_full:
        shapes += [({1: batch}, {1: batch}) if layer.mode == "LSTM" else {1: batch}, {0: batch}]
    program = torch.export.export(layer, arguments(layer, 2, 4, in_full), dynamic_shapes=shapes, strict=strict)
    for size in OTHER_SIZES:
        given = arguments(layer, *size, in_full)
        assert_close(program.module()(*given), layer(*given))
