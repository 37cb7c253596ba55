"""Every build's dense layer against NumPy's `einsum` and PyTorch's autograd in float64."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_checks import FUSED, assert_close, kernel, threads

from recurra.kernels._dense import dense, plain_dense
from recurra.kernels._spec import ShapeError

pytestmark = pytest.mark.parametrize("variant", FUSED)
WIDTHS = st.sampled_from([1, 3, 16, 17, 65, 150, 340])


@settings(max_examples=60)
@given(
    members=st.integers(0, 3),
    sizes=st.tuples(st.sampled_from([3, 4, 41]), st.sampled_from([6, 7]), WIDTHS, WIDTHS),
    flags=st.tuples(*[st.booleans()] * 5),
    count=st.integers(1, 3),
)
def test_outputs_and_gradients(variant, members, sizes, flags, count):
    """No members stands for the layout of `torch.nn.Linear`."""
    (batch, steps, inputs, outputs), (biased, relu, masked, sliced, input_gradient) = sizes, flags
    torch.manual_seed(0)
    batch *= members or 1
    x = torch.randn(batch, steps, inputs + 3 * sliced)[..., :inputs].requires_grad_(input_gradient)
    weight = torch.randn((members, inputs, outputs) if members else (outputs, inputs), requires_grad=True)
    bias = torch.randn((members, 1, outputs) if members else outputs, requires_grad=True) if biased else None
    mask = torch.randint(3, (batch, 1, outputs)).float() if masked else None
    leaves, dy = [t for t in (x, weight, bias) if t is not None and t.requires_grad], torch.randn(batch, steps, outputs)
    with kernel(variant), threads(count):
        y = dense(x, weight, bias, relu, mask)
        found = torch.autograd.grad(y, leaves, dy)
    assert "_DenseBackward" in str(y.grad_fn.next_functions)

    matrices = (weight if members else weight.T[None]).detach().double().numpy()
    expected = np.einsum("mri,mio->mro", x.detach().numpy().reshape(len(matrices), -1, inputs), matrices)
    expected = (expected + (bias.detach().numpy() if biased else 0)).reshape(y.shape)
    assert_close(y, torch.from_numpy(expected.clip(min=0 if relu else None) * (mask.numpy() if masked else 1)))
    # Rounding could put a value on the other side of the ReLU's kink, so the kernel's own side is taken.
    linear = plain_dense(x.double(), weight.double(), bias.double() if biased else None, False, mask)
    assert_close(found, torch.autograd.grad(linear, leaves, dy.double() * ((y > 0) if relu else 1)))


def test_a_nan_stays_in_its_row(variant):
    x = torch.randn(40, 5)
    x[7, 2] = torch.nan
    with kernel(variant):
        y = dense(x, torch.randn(9, 5), None, relu=True)
    assert y.isnan().nonzero()[:, 0].tolist() == [7] * 9


@pytest.mark.parametrize(
    ("weight", "bias", "mask"),
    [
        (torch.ones(9, 4), None, None),
        (torch.ones(3, 5, 9), None, None),
        (torch.ones(9, 5).double(), None, None),
        (torch.ones(9, 5), torch.ones(8), None),
        (torch.ones(9, 5), None, torch.ones(9).double()),
    ],
)
def test_parts_that_do_not_fit_are_refused(variant, weight, bias, mask):
    with kernel(variant), pytest.raises(ShapeError, match="does not fit"):
        dense(torch.ones(10, 10, 5), weight, bias, mask=mask)
