"""Operations on short rows, on each build of the kernel and in plain PyTorch, against NumPy and SciPy."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_checks import FUSED, kernel
from scipy import special

from recurra.kernels import _short_rows as rows


@pytest.mark.parametrize("variant", [*FUSED, "reference"])
@settings(max_examples=40)
@given(st.integers(1, 40), st.integers(1, 90), st.integers(1, 20), st.sampled_from([0.1, 3, 100]), st.booleans())
def test_each_operation_is_that_of_numpy(variant, count, width, length, size, ties):
    random = np.random.default_rng(count * width)
    x = np.float32(size) * random.normal(size=(2, count, width + 3)).astype(np.float32)[..., 3:]  # not contiguous
    x = x.round() if ties else x
    values, vectors = (random.normal(size=shape).astype(np.float32) for shape in (x.shape, (*x.shape, length)))
    probabilities, exact = (0, 0.1, 0.5, 0.995), x.astype(float)
    weights = special.softmax(exact, axis=-1)
    with kernel(variant):
        scores, other = torch.from_numpy(x), torch.from_numpy(values)
        centred = exact - exact.mean(axis=-1, keepdims=True)
        normalized = centred / np.sqrt(exact.var(axis=-1, keepdims=True) + 1e-5)
        np.testing.assert_allclose(rows.normalized(scores), normalized, atol=1e-4)
        np.testing.assert_allclose(rows.softmax(scores), weights, rtol=2e-5, atol=1e-30)
        np.testing.assert_allclose(rows.softmax_mean(other, scores)[..., 0], (weights * values).sum(axis=-1), atol=1e-5)
        combined = np.einsum("abc,abcd->abd", values, vectors)
        np.testing.assert_allclose(rows.combination(other, torch.from_numpy(vectors)), combined, atol=1e-4)
        np.testing.assert_array_equal(rows.median(scores), np.median(x, axis=-1, keepdims=True))
        ranks = [int(each * width) for each in probabilities]
        np.testing.assert_array_equal(rows.order_statistics(scores, probabilities), np.sort(x)[..., ranks])


@pytest.mark.parametrize("variant", FUSED)
def test_a_score_of_nan_spoils_its_own_row_only_and_one_of_minus_infinity_has_no_weight(variant):
    with kernel(variant):
        found = rows.softmax(torch.tensor([[0, torch.nan, 1], [0, -torch.inf, 0]]))
    assert found[0].isnan().all()
    assert found[1].tolist() == [0.5, 0, 0.5]


def test_gradients_flow():
    scores = torch.zeros(1, 2, requires_grad=True)
    rows.softmax_mean(torch.tensor([[0.0, 4.0]]), scores).backward()
    assert scores.grad.tolist() == [[-1, 1]]


def test_the_kernel_reads_nothing_out_of_bounds():
    x = torch.zeros(3, 4)
    with kernel(FUSED[0]):
        for call in (
            lambda: rows.softmax_mean(x[:2], x),
            lambda: rows.combination(x, torch.zeros(3, 5, 2)),
            lambda: rows.order_statistics(x, [1]),
        ):
            with pytest.raises(ValueError, match="Expected"):
                call()
