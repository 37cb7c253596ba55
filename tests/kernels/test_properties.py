"""Every build of the kernel against the plain form in float64, over shapes, strides and options."""

import copy

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from layer_checks import FUSED, assert_close, kernel, random_state, values_and_gradients
from torch.utils._pytree import tree_leaves

from recurra import nn
from recurra.nn._options import Options

pytestmark = pytest.mark.parametrize("variant", FUSED)


@st.composite
def layers(draw):
    name = draw(st.sampled_from(["RNN", "LSTM", "GRU"]))
    hidden = draw(st.sampled_from([1, 3, 5, 8, 15, 16, 17, 31, 47, 64, 67]))
    options = {
        "num_layers": draw(st.integers(1, 2)),
        "activation": draw(st.sampled_from(["tanh", "relu", "softsign"])),
        "recurrent_dropout": draw(st.sampled_from([0.0, 0.3])),
        "layer_norm": hidden > 3 and draw(st.booleans()),  # over fewer units float32 itself is too coarse
    }
    for flag in ("bias", "recurrent_bias", "batch_first", "bidirectional", "learn_initial_state"):
        options[flag] = draw(st.booleans())
    if name != "RNN":
        options["gate_activation"] = draw(st.sampled_from(["sigmoid", "hard_sigmoid"]))
    if name == "GRU":
        options["reset_after"] = draw(st.booleans())
    if name == "LSTM" and draw(st.booleans()):
        options["proj_size"] = draw(st.integers(0, hidden - 1))
    torch.manual_seed(draw(st.integers(0, 1000)))
    layer = getattr(nn, name)(draw(st.sampled_from([1, 2, 7, 16, 21])), hidden, **options)
    with torch.no_grad():
        for key, parameter in layer.named_parameters():
            if "_ln" in key or "initial" in key:
                parameter += 0.3 * torch.randn_like(parameter)
    return layer


STRIDES = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    "channels first": lambda x: x.mT.contiguous().mT,
    "sliced": lambda x: torch.cat([x, x, x], dim=2)[..., 1 : 1 + x.shape[2]],
    "every other": lambda x: x.repeat_interleave(2, dim=2)[..., ::2],
    "expanded": lambda x: x[:1].expand_as(x),
}


@pytest.fixture(autouse=True)
def _same_masks_in_any_dtype(monkeypatch):
    draw = Options.draw_mask
    monkeypatch.setattr(Options, "draw_mask", lambda self, like, *size: draw(self, like.float(), *size).to(like.dtype))
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.mark.slow
@settings(max_examples=150)
@given(
    layer=layers(),
    batch=st.sampled_from([1, 2, 3, 7, 13, 50, 99]),
    steps=st.integers(1, 9),
    stride=st.sampled_from(sorted(STRIDES)),
    flags=st.tuples(st.booleans(), st.booleans()),
    threads=st.integers(1, 3),
)
def test_fused_equals_plain(variant, layer, batch, steps, stride, flags, threads):
    torch.set_num_threads(threads)
    x = torch.randn(*((batch, steps) if layer.batch_first else (steps, batch)), layer.input_size)
    lengths = torch.randint(0, steps + 1, (batch,)) if flags[0] else None
    state = random_state(layer, batch) if flags[1] and not layer.learn_initial_state else None

    def run(name, layer, outputs_only=False):
        def call(x, state):
            torch.manual_seed(5)
            return layer(STRIDES[stride](x), state, lengths)

        with kernel(name), torch.set_grad_enabled(not outputs_only):
            return tree_leaves(call(x, state)) if outputs_only else values_and_gradients(layer, x, state, call)

    expected = run("reference", copy.deepcopy(layer).double())
    # A value that rounds to the other side of a kink has another slope in any float32 code.
    plain = run("reference", layer)
    assume(
        all((p - e).abs().max() <= 2e-5 * e.abs().max().clamp(min=1e-2) for p, e in zip(plain, expected, strict=True))
    )
    assert_close(run(variant, layer), expected)
    inferred = run(variant, layer, outputs_only=True)
    assert_close(inferred, expected[: len(inferred)])


@given(layer=layers(), padding=st.sampled_from([0.0, 1e6, float("nan")]))
def test_a_row_is_the_same_alone_and_in_any_batch(variant, layer, padding):
    layer.eval().batch_first = True
    x = torch.randn(2, 50, layer.input_size)
    x[0, 3:] = padding

    def beside(x, _):
        y, state = layer(x, lengths=[3, 50])
        assert not y[0, 3:].any()
        return y[:1, :3], [part[:, :1] for part in tree_leaves(state)]

    with kernel(variant):
        together = values_and_gradients(layer, x, call=beside)
        assume(all(t.abs().max() < 1e6 or t.isnan().any() for t in layer(x[1:])[0]))
        assert_close(together, values_and_gradients(layer, x, call=lambda x, _: layer(x[:1, :3])), 1e-5)


@given(layer=layers(), cut=st.integers(1, 11))
def test_any_chunking_equals_one_pass(variant, layer, cut):
    assume(not layer.bidirectional)
    layer.eval().batch_first = True
    x = torch.randn(3, 12, layer.input_size)
    with kernel(variant):
        first, state = layer(x[:, :cut])
        second, state = layer(x[:, cut:], state)
        assert_close((torch.cat([first, second], dim=1), state), layer(x), 1e-6)


@given(layer=layers())
def test_nan_in_gives_nan_out_in_that_row_alone(variant, layer):
    layer.eval().batch_first = True
    x = torch.randn(3, 5, layer.input_size)
    x[1, 2, 0] = float("nan")
    with kernel(variant):
        y, _ = layer(x)
    forward = y[..., : layer.proj_size or layer.hidden_size]
    assert forward[1, 2:].isnan().all()
    assert y[[0, 2]].isfinite().all()
    assert layer.bidirectional or y[1, :2].isfinite().all()


@pytest.mark.parametrize("projection", [0, 3])
def test_a_deep_stack_equals_plain(variant, projection):
    layer = nn.LSTM(2, 9, 4, bidirectional=True, proj_size=projection, recurrent_dropout=0.3)
    x, state = torch.randn(6, 3, 2), random_state(layer, 3)

    def call(x, state):
        torch.manual_seed(5)
        return layer(x, state, [6, 0, 4])

    with kernel("reference"):
        expected = values_and_gradients(layer, x, state, call)
    with kernel(variant):
        assert_close(values_and_gradients(layer, x, state, call), expected)
        with torch.no_grad():
            assert_close(call(x, state), expected[:3])


@pytest.mark.parametrize("name", ["RNN", "LSTM", "GRU"])
@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("size", [1e4, 1e18, 1e30])
def test_huge_inputs_saturate(variant, name, layer_norm, size):
    layer = getattr(nn, name)(3, 11, layer_norm=layer_norm)
    x = torch.randn(6, 4, 3) * size
    with kernel(variant):
        found = values_and_gradients(layer, x)
    assert found[0].abs().max() <= 1
    assert all(t.isfinite().all() for t in found)
    assert_close(found[0], layer.double()(x.double())[0], 1e-3)


def test_tanh_is_accurate_and_bounded_everywhere(variant):
    layer = nn.RNN(1, 1, bias=False).requires_grad_(False)
    layer.weight_ih_l0.fill_(1), layer.weight_hh_l0.zero_()
    x = torch.cat([torch.linspace(-12, 12, 200_001), torch.logspace(-30, 38, 1000), torch.tensor([torch.inf])])
    with kernel(variant):
        y = layer(x.view(1, -1, 1))[0].flatten()
    assert y.abs().max() == 1
    torch.testing.assert_close(y.double(), x.double().tanh(), rtol=6e-7, atol=0)


def test_denormals_are_flushed_inside_and_kept_outside(variant):
    layer = nn.RNN(1, 1, nonlinearity="relu", bias=False).requires_grad_(False)
    layer.weight_ih_l0.fill_(1), layer.weight_hh_l0.fill_(0.5)
    spike = torch.zeros(140, 1)
    spike[0] = 1
    with kernel(variant):
        y = layer(spike)[0].flatten()
    assert y[126] == 2.0**-126
    assert not y[127:].any()
    assert torch.tensor(1e-39) * 0.5 > 0


@given(layer=layers(), batch=st.integers(1, 3))
def test_single_steps_follow_weights_that_change_behind_autograd(variant, layer, batch):
    layer.eval().batch_first = True
    x, state = torch.randn(batch, 1, layer.input_size), random_state(layer, batch)
    for _ in range(2):
        with kernel("reference"):
            expected = layer(x, state)
        with kernel(variant), torch.inference_mode():
            assert_close(layer(x, state), expected)
        for parameter in layer.parameters():
            parameter.data.numpy()[...] *= -0.9
