"""The layers under the rest of PyTorch: each feature works, or fails aloud."""

import copy
import io
import pickle

import onnxruntime
import pytest
import torch
from layer_checks import assert_close, kernel, values_and_gradients
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

from recurra import nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(
    params=[("LSTM", {}), ("GRU", {"num_layers": 2, "bidirectional": True}), ("LSTM", {"layer_norm": True})], ids=str
)
def layer(request):
    return getattr(nn, request.param[0])(3, 6, **request.param[1])


@pytest.fixture
def x():
    return torch.randn(4, 2, 3)


def exact(function, layer, x):
    """`function` on the plain form in float64."""
    with kernel("reference"):
        return function(copy.deepcopy(layer).double(), x.double())


def test_float64_passes_gradcheck(layer, x):
    layer.double()
    assert torch.autograd.gradcheck(lambda x: layer(x, lengths=[4, 2])[0], x.double().requires_grad_())
    assert_close(layer(x.double()), exact(lambda m, x: m(x), layer, x), 1e-12)


def test_second_derivatives(layer, x):
    def penalty(layer, x):
        x = x.clone().requires_grad_()
        _, state = layer(x)  # so that one of the next call's inputs depends on the others
        (slope,) = torch.autograd.grad(layer(x, state, [4, 3])[0].square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *layer.parameters()])

    assert_close(penalty(layer, x), exact(penalty, layer, x))


def test_function_transforms_and_forward_mode(layer, x):
    def jacobian(layer, x):
        return torch.autograd.functional.jacobian(lambda x: layer(x)[0], x)

    expected = exact(jacobian, layer, x)
    assert_close(torch.func.jacrev(lambda x: layer(x)[0])(x), expected)
    assert_close(torch.autograd.functional.jacobian(lambda x: layer(x)[0], x, vectorize=True), expected)
    assert_close(torch.vmap(lambda x: layer(x)[0], in_dims=1, out_dims=1)(x), layer(x)[0])
    with torch.no_grad(), forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(layer(forward_ad.make_dual(x, torch.ones_like(x)))[0]).tangent
    assert_close(tangent, expected.sum(dim=(3, 4, 5)))


@pytest.mark.parametrize("lengths", [None, [4, 2]])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_autocast_runs_the_kernel_in_float32(layer, x, lengths, dtype):
    x = x.to(dtype)
    with torch.autocast("cpu", torch.float16 if dtype is torch.float16 else torch.bfloat16):
        with torch.profiler.profile() as profile:
            y, state = layer(x, lengths=lengths)
        later, _ = layer(x, state)
        found = torch.autograd.grad(y.sum(), list(layer.parameters()))
    assert any("Recurrence" in event.name for event in profile.events())
    assert y.dtype == later.dtype == dtype
    expected, state = layer(x.float(), lengths=lengths)
    assert torch.equal(y, expected.to(dtype))
    assert_close(later, layer(x.float(), state)[0], 0.01)
    assert_close(found, torch.autograd.grad(expected.sum(), list(layer.parameters())), 0)


@pytest.mark.parametrize("lengths", [None, [4, 2]])
def test_another_device(layer, x, lengths):
    y, _ = copy.deepcopy(layer).to("meta")(x.to("meta"), lengths=lengths)
    assert (y.device.type, y.shape) == ("meta", layer(x)[0].shape)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
@torch._dynamo.config.patch(allow_rnn=True)
def test_compile_keeps_the_kernel_in_one_graph(backend, x):
    torch._dynamo.reset()
    layer = nn.LSTM(3, 6, bidirectional=backend == "aot_eager", layer_norm=True)
    compiled = torch.compile(layer, fullgraph=True, backend=backend)
    for x, lengths in ((torch.randn(4, 2, 3), torch.tensor([4, 2])), (torch.randn(7, 3, 3), torch.tensor([1, 7, 5]))):
        with torch.profiler.profile() as profile:
            found = values_and_gradients(layer, x, call=lambda x, _, n=lengths: compiled(x, lengths=n))
        assert {"recurra::_forward", "recurra::_backward"} <= {event.name for event in profile.events()}
        assert_close(found, values_and_gradients(layer, x, call=lambda x, _, n=lengths: layer(x, lengths=n)))
    with pytest.raises(RuntimeError, match="lengths from 0"):
        compiled(x.requires_grad_(), lengths=torch.tensor([1, 8, 5]))
    with torch.no_grad():
        assert_close(compiled(x), layer(x))


@torch._dynamo.config.patch(allow_rnn=True)
def test_compile_keeps_a_stack_with_dropout_in_one_graph(x):
    torch._dynamo.reset()
    layer = nn.GRU(3, 6, 2, dropout=0.5, bidirectional=True)

    def seeded(module):
        torch.manual_seed(0)
        return values_and_gradients(layer, x, call=lambda x, _: module(x))

    assert_close(seeded(torch.compile(layer, fullgraph=True, backend="aot_eager")), seeded(layer), 0)


def test_compile_with_its_own_defaults_gives_the_same_numbers(x):
    torch._dynamo.reset()
    layer = nn.LSTM(3, 6, layer_norm=True)
    compiled = torch.compile(lambda x, _: layer(x), backend="aot_eager")
    assert_close(values_and_gradients(layer, x, call=compiled), values_and_gradients(layer, x))


@torch._dynamo.config.patch(allow_rnn=True)
def test_compile_takes_the_kernel_where_the_compiler_says_that_it_exports(x, monkeypatch):
    """As PyTorch 2.10's does."""
    from torch._dynamo.variables import torch as functions

    constants = functions.tracing_state_functions() | {torch.compiler.is_exporting: True}
    monkeypatch.setattr(functions, "tracing_state_functions", lambda: constants)
    torch._dynamo.reset()
    graphs = []
    torch.compile(nn.GRU(3, 6), fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)(x)
    assert "recurra" in graphs[0].print_readable(print_output=False)


@pytest.mark.parametrize("name", ["RNN", "LSTM", "GRU", "RNNCell", "LSTMCell", "GRUCell"])
def test_each_is_an_instance_of_pytorchs_class_and_no_tool_drops_its_options(name, x):
    layer = getattr(nn, name)(3, 6, layer_norm=True, activation="softsign").eval()
    assert isinstance(layer, getattr(torch.nn, name))
    x = x[0] if "Cell" in name else x
    expected = layer(x)
    quantized = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(layer))
    assert_close(quantized(x), expected, 0)
    with pytest.raises(RuntimeError, match="cannot compile"):
        torch.jit.script(layer)
    fresh = torch.nn.utils.skip_init(type(layer), 3, 6, layer_norm=True, activation="softsign")
    fresh.load_state_dict(layer.state_dict())
    if "Cell" not in name:
        fresh.flatten_parameters()
    assert_close(fresh(x), expected, 0)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_quantizable_copy_of_a_plain_layer_is_the_same(x):
    convert, config = torch.ao.nn.quantizable.LSTM.from_float, torch.ao.quantization.default_qconfig
    plain = nn.LSTM(3, 6, forget_bias=1.0).eval()
    assert_close(convert(plain, config)(x), plain(x))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::UserWarning")
def test_pytorchs_onnx_exporter_takes_a_layer_itself(layer, x):
    file = io.BytesIO()
    torch.onnx.export(layer, (x,), file, input_names=["x"], dynamo=False)
    y = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})[0]
    assert_close(torch.from_numpy(y), layer(x)[0])


@pytest.mark.parametrize("negated", [torch._neg_view, lambda t: torch.complex(t, t).conj().imag], ids=["dense", "imag"])
@pytest.mark.parametrize("inputs", [1, 3])
def test_a_tensor_with_the_negative_bit_is_read_with_its_sign(negated, inputs):
    layer, dy = nn.LSTM(inputs, 6, layer_norm=True), torch.randn(4, 2, 6)
    given = [torch.randn(4, 2, inputs), torch.randn(1, 2, 6), torch.randn(1, 2, 6), *layer.state_dict().values()]

    def results(negate):
        x, h, c, *weights = leaves = [negate(t).requires_grad_() for t in given]
        parameters = dict(zip(layer.state_dict(), weights, strict=True))
        y, _ = torch.func.functional_call(layer, parameters, (x, (h, c), torch._neg_view(torch.tensor([-4, -3]))))
        with torch.no_grad():
            inferred = torch.func.functional_call(layer, parameters, (x, (h, c)))
        return y, inferred, torch.autograd.grad(y, leaves, negate(dy))

    assert_close(results(negated), results(torch.neg), 0)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("lengths", [None, torch.tensor([4, 2])])
def test_export_keeps_values_and_gradients(layer, x, strict, lengths):
    program = torch.export.export(layer, (x, None, lengths), strict=strict)
    assert "recurra" not in str(program.graph)
    other, lengths = torch.randn_like(x), lengths if lengths is None else torch.tensor([1, 3])
    found, expected = (
        values_and_gradients(m, other, call=lambda x, _, m=m: m(x, None, lengths)) for m in (program.module(), layer)
    )
    outputs = len(expected) - len(list(layer.parameters()))
    assert_close(found[:outputs], expected[:outputs])


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_tracing_sees_the_layer(layer, x):
    other = torch.randn_like(x)
    with torch.no_grad():
        assert_close(torch.jit.trace(layer, x)(other), layer(other))
        assert_close(torch.fx.experimental.proxy_tensor.make_fx(layer)(x)(other), layer(other))


def test_deepcopy_and_pickle(layer, x):
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_close(other(x), layer(x), 0)
        assert other.weight_hh_l0.data_ptr() != layer.weight_hh_l0.data_ptr()


def test_checkpointing_and_a_retained_graph(layer, x):
    expected = values_and_gradients(layer, x)
    assert_close(
        values_and_gradients(layer, x, call=lambda x, _: checkpoint(layer, x, use_reentrant=False)), expected, 0
    )
    loss = layer(x)[0].sum()
    assert_close(*(torch.autograd.grad(loss, layer.weight_hh_l0, retain_graph=True) for _ in range(2)), 0)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: prune.l1_unstructured(m, "weight_hh_l0", 0.5),
        lambda m: parametrizations.weight_norm(m, "weight_hh_l0"),
    ],
)
def test_pruned_and_parametrised_weights(change, x):
    ours, theirs = nn.GRU(3, 6), torch.nn.GRU(3, 6)
    theirs.load_state_dict(ours.state_dict())
    assert_close(*(values_and_gradients(change(layer), x) for layer in (ours, theirs)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input": torch.zeros(4, 2, 5)}, r"\(time, batch, 3\).*\(4, 2, 5\)"),
        ({"input": torch.zeros(1, 4, 2, 3)}, r"\(1, 4, 2, 3\)"),
        ({"input": torch.zeros(0, 2, 3)}, "at least one step"),
        ({"input": torch.zeros(4, 2, 3).double()}, "float32.*float64"),
        ({"input": torch.zeros(4, 2, 3).long()}, "float32.*int64"),
        ({"input": [[1.0, 2.0, 3.0]]}, "got list"),
        ({"state": torch.zeros(1, 2, 6)}, r"pair \(h, c\)"),
        ({"state": (torch.zeros(1, 3, 6), torch.zeros(1, 2, 6))}, r"\(1, 2, 6\).* got \(1, 3, 6\)"),
        ({"state": (torch.zeros(1, 2, 6), None)}, "state c.*NoneType"),
        ({"state": (torch.zeros(1, 2, 6), torch.zeros(1, 2, 6).double())}, "state c.*float64"),
        ({"state": (torch.zeros(1, 2, 6), torch.zeros(1, 2, 6, device="meta"))}, "(?i)state c.*cpu.*meta"),
        ({"lengths": [4]}, r"\(2,\), got \(1,\)"),
        ({"lengths": [4, 5]}, "0 to 4.*5 in row 1"),
        ({"lengths": [-1, 2]}, "-1 in row 0"),
        ({"lengths": [1.5, 2]}, "integers"),
    ],
)
@pytest.mark.parametrize("gradients", [False, True])
def test_bad_arguments_raise_in_python(arguments, message, x, gradients):
    with pytest.raises(nn.ShapeError, match=message), torch.set_grad_enabled(gradients):
        nn.LSTM(3, 6)(**{"input": x, **arguments})


def test_a_swapped_weight_is_checked_too(x):
    layer = nn.LSTM(3, 6)
    layer.weight_hh_l0.data = torch.zeros(24, 2)
    with pytest.raises(nn.ShapeError, match=r"hh of shape \(24, 6\).*\(24, 2\)"):
        layer(x)
