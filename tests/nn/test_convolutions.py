"""Convolutions, pooling and per-frame modules against `torch.nn.functional`, one row at a time."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from layer_checks import assert_close, values_and_gradients
from torch.nn import functional as F

from recurra import nn

sizes = st.integers(1, 4)
row_lengths = st.lists(st.integers(1, 14), min_size=1, max_size=4)


def padded(lengths, *shape, value=torch.nan):
    x = torch.randn(len(lengths), max(lengths), *shape)
    for row, length in enumerate(lengths):
        x[row, length:] = value
    return x


def assert_rows(y, new_lengths, x, lengths, reference):
    for row, length in enumerate(lengths):
        expected = reference(x[row, :length].T[None])[0].T
        assert new_lengths[row] == len(expected)
        assert_close(y[row, : len(expected)], expected)
        assert not y[row, len(expected) :].any()


@given(size=sizes, dilation=sizes, lengths=row_lengths)
def test_causal_convolution(size, dilation, lengths):
    layer, x = nn.CausalConv1d(3, 2, size, dilation=dilation), padded(lengths, 3)
    y, _ = layer(x, lengths=lengths)
    assert_rows(
        y,
        lengths,
        x,
        lengths,
        lambda x: F.conv1d(F.pad(x, (layer.memory, 0)), layer.weight, layer.bias, dilation=dilation),
    )


@given(size=sizes, stride=sizes, dilation=sizes, padding=st.sampled_from(["valid", "same"]), lengths=row_lengths)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_convolution(size, stride, dilation, padding, lengths):
    layer, lengths = nn.Conv1d(3, 2, size, stride, padding, dilation), [*lengths, 14]
    x = padded(lengths, 3)

    def reference(x):
        if padding == "valid" and x.shape[2] <= layer.memory:
            return torch.zeros(1, 2, 0)
        return F.conv1d(x, layer.weight, layer.bias, 1, padding, dilation)[..., ::stride]

    assert_rows(*layer(x, lengths), x, lengths, reference)
    assert_close(layer(x[-1:])[0], reference(x[-1:].mT).mT)


@given(
    size=sizes,
    stride=sizes,
    lengths=row_lengths,
    kind=st.sampled_from([(nn.MaxPool1d, F.max_pool1d), (nn.AvgPool1d, F.avg_pool1d)]),
)
def test_pooling(size, stride, lengths, kind):
    x = padded(lengths, 3) - 5
    reference = lambda x: kind[1](x, min(size, x.shape[2]), stride, ceil_mode=True)  # noqa: E731
    assert_rows(*kind[0](size, stride)(x, lengths), x, lengths, reference)


@pytest.mark.parametrize(
    ("mode", "reference"), [("mean", lambda x: x.mean(0)), ("max", lambda x: x.amax(0)), ("last", lambda x: x[-1])]
)
def test_global_pooling(mode, reference):
    x = padded([2, 5, 0], 3) - 5
    assert_close(nn.GlobalPool(mode)(x, [2, 5, 0]), torch.stack([reference(x[0, :2]), reference(x[1]), torch.zeros(3)]))
    assert_close(nn.GlobalPool(mode)(x[1:2])[0], reference(x[1]))


CAUSAL = [
    lambda: nn.CausalConv1d(3, 4, 3, dilation=2),
    lambda: nn.WaveNet(3, 4, (1, 3, 2)),
    lambda: nn.WaveNet(3, 4, (1, 2), 3, gated=True, skip_channels=5),
]


@pytest.mark.parametrize("make", CAUSAL)
@given(cuts=st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=5))
def test_rows_may_advance_at_their_own_pace(make, cuts):
    layer, x = make(), torch.randn(2, 30, 3)
    whole, state, at = layer(x)[0], None, [0, 0]
    for counts in cuts:
        y, state = layer(torch.stack([x[row, at[row] : at[row] + 5] for row in range(2)]), state, counts)
        for row, count in enumerate(counts):
            assert_close(y[row, :count], whole[row, at[row] : at[row] + count])
            at[row] += count


@pytest.mark.parametrize("gated", [False, True])
def test_wavenet_matches_its_equations_and_its_receptive_field(gated):
    layer, x = nn.WaveNet(3, 16, (1, 2, 4), gated=gated).double(), torch.randn(1, 20, 3).double().requires_grad_()
    h, skipped = layer.embedding(x) if gated else x, 0
    for i, conv in enumerate(layer.convolutions):
        a = F.conv1d(F.pad(h.mT, (2**i, 0)), conv.weight, conv.bias, dilation=2**i).mT
        if gated:
            z = a[..., :16].tanh() * a[..., 16:].sigmoid()
            skipped, h = skipped + layer.skips[i](z), h + layer.residuals[i](z) if i < 2 else None
        else:
            h = a.relu()
    y, _ = layer(x)
    assert_close(y, skipped.relu() if gated else h, 1e-12)
    (slope,) = torch.autograd.grad(y[0, 15].sum(), x)
    assert slope[0].any(dim=1).nonzero().flatten().tolist() == list(range(16 - layer.receptive_field, 16))


@pytest.mark.parametrize("value", [0.0, 1e6, torch.nan])
def test_padding_changes_no_output_or_gradient_through_a_whole_stack(value):
    parts = torch.nn.ModuleList(
        [
            nn.Conv1d(3, 4, 3, 2, "same"),
            nn.WaveNet(4, 4, gated=True),
            nn.GRU(4, 5, batch_first=True, bidirectional=True),
        ]
    )

    def run(x, lengths):
        x, lengths = parts[0](x, lengths)
        x, lengths = nn.MaxPool1d(2, 1)(parts[1](x, lengths=lengths)[0], lengths)
        x, lengths = nn.AvgPool1d(3)(parts[2](x, lengths=lengths)[0], lengths)
        return nn.GlobalPool("max")(x, lengths)[:1]

    x = padded([3, 50], 3, value=value)
    alone = values_and_gradients(parts, x, call=lambda x, _: run(x[:1, :3], None))
    assert_close(values_and_gradients(parts, x, call=lambda x, _: run(x, [3, 50])), alone)


def test_padded_frames_never_reach_batch_norm():
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3), torch.nn.BatchNorm2d(2))
    reference, x = copy.deepcopy(module), padded([2, 4], 5, 6, 3)
    y = nn.PerFrame(module)(x, [2, 4])
    expected = reference(torch.cat([x[0, :2], x[1]]).permute(0, 3, 1, 2)).flatten(1)
    assert_close([torch.cat([y[0, :2], y[1]]), module[1].running_mean], [expected, reference[1].running_mean])
    assert not y[0, 2:].any()
    assert_close(nn.PerFrame(module).eval()(x[1:]), reference.eval()(x[1].permute(0, 3, 1, 2)).flatten(1)[None])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.CausalConv1d(3, 2)(torch.zeros(2, 3, 9)), r"\(batch, time, 3\).*\(2, 3, 9\)"),
        (lambda: nn.CausalConv1d(3, 2)(torch.zeros(2, 9, 3), torch.zeros(2, 4, 3)), r"\(2, 1, 3\), got \(2, 4, 3\)"),
        (lambda: nn.Conv1d(3, 2, 5)(torch.zeros(2, 4, 3)), "at least 5 steps"),
        (lambda: nn.MaxPool1d(2)(torch.zeros(2, 4, 3), [5, 1]), "0 to 4"),
        (lambda: nn.PerFrame(torch.nn.Flatten())(torch.zeros(2, 4, 3)), "height, width"),
        (lambda: nn.WaveNet(3, 2, (1, 0)), "dilation"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
