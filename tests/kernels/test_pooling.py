"""Every build's pooled convolutions against PyTorch's `conv1d` and `max_pool1d` in float64."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_checks import FUSED, assert_close, kernel, threads
from torch.nn import functional as F

import recurra as rc

pytestmark = pytest.mark.parametrize("variant", FUSED)


@settings(max_examples=40)
@given(
    sizes=st.tuples(st.integers(1, 5), st.sampled_from([1, 2, 9, 450]), st.sampled_from([1, 2, 5, 19])),
    conv=st.builds(
        rc.Conv,
        channels=st.sampled_from([3, 16, 37]),
        kernel_size=st.sampled_from([1, 2, 5]),
        stride=st.just(1),
        pool=st.sampled_from([1, 2, 7, 200]),
        dilations=st.sampled_from([(1,), (1, 3, 40)]),
    ),
    from_end=st.booleans(),
    count=st.integers(1, 3),
)
def test_outputs_gradients_and_state(variant, sizes, conv, from_end, count):
    torch.manual_seed(0)
    x, layer = torch.randn(sizes), conv.build(sizes[2])
    for each in (x, *layer.parameters()):  # sums of these are exact, so that rounding cannot pick another maximum
        each.data = (each.data * 256).round() / 256
    first = (sizes[1] - 1) % conv.pool * from_end
    with kernel(variant), threads(count):
        y, state = layer(x, None, first)
        found = torch.autograd.grad(y, list(layer.parameters()), dy := torch.randn_like(y))
    assert y.grad_fn.name() == "_PoolingBackward"
    with kernel("reference"):
        *pasts, recent = layer(x, None, first)[1]
        assert_close(state, [*pasts, recent.relu()])

    parts = [
        F.conv1d(F.pad(x.double().mT, (each.memory, 0)), each.weight, each.bias, dilation=each.dilation)
        for each in layer.double().convolutions
    ]
    expected = F.max_pool1d(F.pad(torch.cat(parts, dim=1), (conv.pool - 1, 0))[..., first:], conv.pool).relu().mT
    assert_close([y, *found], [expected, *torch.autograd.grad(expected, list(layer.parameters()), dy.double())])


def test_an_input_that_needs_a_gradient_gets_one(variant):
    layer, x = rc.Conv(4, 3, 1, 2).build(2), torch.randn(2, 8, 2, requires_grad=True)
    with kernel(variant):
        layer(x, None, 0)[0].sum().backward()
    assert x.grad.any()
