"""The filter bank's counts, on every build and in plain PyTorch, against SciPy's filters."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_checks import FUSED, assert_close, kernel, threads
from scipy.signal import correlate

from recurra import kernels
from recurra.kernels._filters import RIVALS, TAPS, count_filters


@pytest.mark.parametrize("variant", kernels.available())
@settings(max_examples=25)
@given(
    sizes=st.tuples(st.integers(1, 3), st.sampled_from([1, 5, 128, 700]), st.sampled_from([4, 8, 20])),
    dilation=st.sampled_from([1, 2, 11]),
    padded=st.booleans(),
    count=st.integers(1, 2),
)
def test_counts(variant, sizes, dilation, padded, count):
    (batch, steps, groups), span = sizes, (TAPS - 1) * dilation
    torch.manual_seed(0)
    x, weights = torch.randn(batch, span + steps, groups), torch.randn(TAPS, RIVALS, groups) / 2
    thresholds = torch.randn(RIVALS, groups)
    lengths = torch.randint(steps + 1, (batch,)) if padded else torch.full((batch,), steps)
    spread = np.zeros((span + 1, RIVALS, groups))
    spread[::dilation] = weights
    expected = np.zeros((batch, groups, RIVALS, 3))
    for row, group in np.ndindex(batch, groups):
        y = np.array([correlate(x[row, :, group], taps, "valid") for taps in spread[..., group].T])[:, : lengths[row]]
        passes, wins = (y - thresholds[:, group, None].numpy()).clip(0, 1), (y - y.max(axis=0) + 1).clip(min=0)
        expected[row, group] = np.c_[passes.sum(axis=1), passes @ np.arange(y.shape[1]), wins.sum(axis=1)]
        x[row, span + lengths[row] :, group] = torch.nan
    with kernel(variant), threads(count):
        found = count_filters(x, weights, thresholds, dilation, lengths if padded else None)
    assert_close(found.unbind(3), torch.from_numpy(expected).unbind(3), 1e-5)


@pytest.mark.parametrize("variant", FUSED)
@pytest.mark.parametrize(("groups", "dilation", "length"), [(5, 1, 2), (4, 2, 0), (4, 1, 3), (4, 1, -1)])
def test_the_kernel_refuses_to_read_out_of_bounds(variant, groups, dilation, length):
    with kernel(variant), pytest.raises(ValueError, match="Expected"):
        count_filters(
            torch.ones(1, 10, 4), torch.ones(9, 8, groups), torch.ones(8, 4), dilation, torch.tensor([length])
        )
