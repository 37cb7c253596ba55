"""The general exporter, against the same functions run in PyTorch."""

import json
import math
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx_runs import Runner
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

from recurra import InputError, nn
from recurra.runtime.onnx_model import Input, chunk_model, stepwise_model

LAYERS = [
    ("LSTM", {}),
    ("LSTM", {"layer_norm": True, "num_layers": 2}),
    ("LSTM", {"proj_size": 3, "learn_initial_state": True}),
    ("GRU", {"num_layers": 2}),
    ("GRU", {"reset_after": False, "gate_activation": "hard_sigmoid", "activation": "softsign"}),
    ("RNN", {"nonlinearity": "relu"}),
]


def run(model, **inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {name: x.numpy() for name, x in inputs.items()})


def whole_sequence_model(inputs, function, stepwise=()):
    return chunk_model(inputs, {}, lambda state, given: (state, function(given)), stepwise)


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


@pytest.mark.parametrize(("kind", "options"), LAYERS, ids=str)
def test_a_layer_reads_whole_sequences_of_any_size(kind, options):
    layer = getattr(nn, kind)(2, 5, batch_first=True, bidirectional=True, **options).eval()
    model = whole_sequence_model({"x": Input(torch.float32, (2,))}, lambda given: {"y": layer(given["x"])[0]}, ["y"])
    for x in (torch.randn(1, 1, 2), torch.randn(4, 37, 2)):
        np.testing.assert_allclose(run(model, x=x)[0], layer(x)[0].detach(), atol=1e-5)


@pytest.mark.parametrize(
    "build",
    [
        partial(nn.WaveNet, 4, 4, gated=True),
        partial(nn.Conv1d, 4, 3, 3, 2, "same"),
        partial(nn.MaxPool1d, 3, 2),
        partial(nn.AvgPool1d, 4),
        partial(torch.nn.TransformerEncoderLayer, 4, 2, 8, batch_first=True),
    ],
    ids=lambda build: build.func.__name__,
)
def test_other_modules_read_whole_sequences_of_any_size(build):
    module = build()

    def function(given):
        return {"y": tree_leaves(module.eval()(torch.cat([given["x"], 1 - given["x"].abs()], axis=2)))[0]}

    model = whole_sequence_model({"x": Input(torch.float32, (2,))}, function, ["y"])
    for x in (torch.randn(1, 1, 2), torch.randn(4, 30, 2)):
        np.testing.assert_allclose(run(model, x=x)[0], function({"x": x})["y"].detach(), atol=1e-5, strict=True)


@pytest.mark.parametrize("layer_norm", [False, True])
def test_a_state_is_carried_through_any_chunks_and_then_read_by_the_head(layer_norm):
    layer, embedding = nn.GRU(4, 40, batch_first=True, layer_norm=layer_norm), torch.nn.Embedding(3, 2)

    def features(y, price, shop):
        return torch.cat([y[..., None], price[..., None], embedding(shop)[:, None].expand(-1, y.shape[1], -1)], 2)

    def step(state, now):
        y, h = layer(features(now["y"], now["price"], now["shop"]).float(), state["h"][None])
        recent = torch.cat([state["recent"], state["nothing"], now["y"]], dim=1)[:, 1:]
        return state | {"h": h[0], "recent": recent, "seen": state["seen"] | (now["y"][:, 0] > 0)}, {"hidden": y}

    def head(state, ahead):
        x = features(state["recent"], ahead["price"], ahead["shop"])
        return {"forecast": layer(x.float(), state["h"][None])[0]}

    inputs = {"y": Input(), "price": Input(time="ahead"), "shop": Input(torch.int64, (), "none", ["a", "é"])}
    blank = {"h": torch.zeros(40), "recent": torch.zeros(3).double(), "seen": torch.tensor(False)}
    model = stepwise_model(inputs, blank | {"nothing": torch.zeros(0)}, step, head, 3, {"horizon": 3})
    onnx.checker.check_model(model, full_check=True)
    names = [node.name for node in nodes_of(model.graph)]
    assert all(names) and len(set(names)) == len(names)
    assert sum(math.prod(each.dims) == layer.weight_hh_l0.numel() for each in model.graph.initializer) <= 1
    assert {each.key: json.loads(each.value) for each in model.metadata_props} == {"horizon": 3}

    y, price, shop = torch.randn(5, 9).double(), torch.randn(5, 12).double(), torch.tensor([2, 0, 1, 1, 2])
    with torch.no_grad():
        hidden, h = layer(features(y, price[:, :9], shop).float())
        forecast = head({"h": h[0], "recent": y[:, -3:]}, {"price": price[:, 9:], "shop": shop})["forecast"]
    runner, labels = Runner(model.SerializeToString(), 5), np.array(["é", "new", "a", "a", "é"], object)
    for start, end in ((0, 1), (1, 7), (7, 9)):
        found = runner({"y": y[:, start:end].numpy(), "price": price[:, start : end + 3].numpy(), "shop": labels})
        np.testing.assert_allclose(found["hidden"], hidden[:, start:end], atol=1e-5)
    np.testing.assert_allclose(found["forecast"], forecast, atol=1e-5)
    assert list(runner.state) == ["state.h", "state.recent", "state.seen"]


@pytest.mark.parametrize(("kind", "options"), LAYERS[3:], ids=str)
def test_a_chunk_may_have_rows_of_any_lengths(kind, options):
    layer = getattr(nn, kind)(2, 5, batch_first=True, **options)

    def function(state, given):
        y, h = layer(given["x"], state["h"].transpose(0, 1), given["n"])
        return {"h": h.transpose(0, 1)}, {"y": y}

    inputs = {"x": Input(torch.float32, (2,)), "n": Input(torch.int64, time="none")}
    model = chunk_model(inputs, {"h": torch.zeros(layer.num_layers, 5)}, function, ["y"])
    x, n, h = torch.randn(4, 6, 2), torch.tensor([6, 0, 3, 1]), torch.randn(4, layer.num_layers, 5)
    state, outputs = function({"h": h}, {"x": x, "n": n})
    for found, expected in zip(run(model, x=x, n=n, **{"state.h": h}), (outputs["y"], state["h"]), strict=True):
        np.testing.assert_allclose(found, expected.detach(), atol=1e-5)


FUNCTIONS = {
    "asinh": torch.asinh,
    "sinh": lambda x: x.clamp(-50, 50).sinh(),
    "log1p": lambda x: x.abs().log1p(),
    "expm1": lambda x: x.clamp(max=50.1).expm1(),
    "cos": lambda x: (x.clamp(-9, 9) * math.tau).cos() + 2,
    "softplus": lambda x: F.softplus(x.clamp(min=-50)),
    "hardsigmoid": F.hardsigmoid,
    "sort": lambda x: x.sort(dim=1).values,
    "descending": lambda x: x.argsort(dim=1, descending=True, stable=True),
    "nan_to_num": lambda x: x.nan_to_num(0.1),
    "isfinite": lambda x: x.isfinite().where(x > 0, x.isinf()),
    "where": lambda x: torch.where(x > 0, 0.1, x).masked_fill(x < -1, 0.3),
    "maximum": lambda x: torch.maximum(x, x.flip(1)),
    "fmax": lambda x: torch.fmax(x, x.flip(1)),
    "counts": lambda x: x.isnan().cumsum(1) + (x > 0).sum(1, keepdim=True) + (x > 1).any(1, keepdim=True),
    "nansum": lambda x: x.clamp(-9, 9).nansum(1),
    "unfold": lambda x: x[..., None].unfold(1, 3, 2).flatten(2),
    "diff": lambda x: x.diff(dim=1),
    "take_along_dim": lambda x: x[..., None].expand(-1, -1, 2).mT.take_along_dim((x > 0).long()[:, None], dim=2),
    "empty": lambda x: x[:, :0].reshape(x.shape[0], 2, 0) @ torch.ones(0, 3).double() + x[:, :1, None],
    "remainder": lambda x: x.clamp(-9, 9) % 0.7 + x.clamp(-9, 9) // 0.7,
    "scalars": lambda x: x * 0.1 + 1 / 3 - 1e-60 / x,
}


@pytest.fixture(scope="module")
def float64_results():
    rows = [[0, 1e-20, -1e-9, 0.3, math.nan, -2.5, math.inf], [7e200, -math.inf, 3, 3, -1e9, 1e-5, 40]]
    x = torch.tensor(rows, dtype=torch.float64)
    model = whole_sequence_model(
        {"x": Input(shape=(7,), time="none")}, lambda given: {name: f(given["x"]) for name, f in FUNCTIONS.items()}
    )
    return x, dict(zip(FUNCTIONS, run(model, x=x), strict=True))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float64_keeps_its_precision_and_its_special_values(name, float64_results):
    x, found = float64_results
    np.testing.assert_allclose(found[name].astype(float), FUNCTIONS[name](x).double(), rtol=1e-12)


def test_times_are_divided_exactly_on_both_sides_of_1970():
    day = 86_400_000_000

    def parts(given):
        t = given["t"]
        return {"days": t // day, "rest": t % day, "thirds": torch.div(t, 3, rounding_mode="floor")}

    t = torch.tensor([[-day - 1, -day, -1, 0, 20_000 * day - 1, 2**62 + 1]])
    found = run(whole_sequence_model({"t": Input(torch.int64)}, parts, ["days", "rest", "thirds"]), t=t)
    np.testing.assert_array_equal(found, [*np.divmod(t.numpy(), day), t.numpy() // 3])


@pytest.mark.parametrize("function", [lambda x: sum(x.unbind(1)), lambda x: x.sum(1) / len(x), torch.special.i0])
def test_a_function_that_would_be_exported_wrongly_is_refused(function, capfd):
    with pytest.raises(InputError, match="ONNX"):
        whole_sequence_model({"x": Input()}, lambda given: {"y": function(given["x"])})
    assert capfd.readouterr() == ("", "")
