"""The filter bank's counts, on every build and in plain PyTorch, against SciPy's filters."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_checks import FUSED, assert_close, kernel, threads
from scipy.signal import lfilter

from recurra import kernels
from recurra.kernels._filters import RIVALS, TAPS, FilterWeights, memory_of


def random_weights(dilations, inputs, groups):
    shapes = (2 * inputs, groups), (TAPS, RIVALS, groups), (RIVALS, groups)
    return FilterWeights(dilations, *(torch.randn(len(dilations), *shape) / 2 for shape in shapes))


def expected_counts(weights, x):
    """Those of one row without padding."""
    found, memory = np.zeros((3, *weights.thresholds.mT.shape)), memory_of(weights.dilations)
    for level, group in np.ndindex(found.shape[1:3]):
        dilation, (mixes, taps, thresholds) = weights.dilations[level], (w[level, ..., group] for w in weights[1:])
        read = np.c_[lfilter(np.ones(dilation + 1), dilation + 1, x, axis=0), x] @ mixes.numpy()
        spread = np.zeros(((TAPS - 1) * dilation + 1, RIVALS))
        spread[::-dilation] = taps
        y = np.array([lfilter(each, 1, read) for each in spread.T])[:, memory:]
        passes, wins = (y - thresholds[:, None].numpy()).clip(0, 1), (y - y.max(axis=0) + 1).clip(min=0)
        found[:, level, group] = passes.sum(axis=1), passes @ np.arange(y.shape[1]), wins.sum(axis=1)
    return found


@pytest.mark.parametrize("variant", kernels.available())
@settings(max_examples=20)
@given(
    sizes=st.tuples(st.integers(1, 3), st.sampled_from([1, 5, 128, 301]), st.integers(1, 3), st.sampled_from([4, 20])),
    dilations=st.sampled_from([[1], [1, 2, 11]]),
    padded=st.booleans(),
    count=st.integers(1, 2),
)
def test_counts(variant, sizes, dilations, padded, count):
    (batch, steps, inputs, groups), memory = sizes, memory_of(dilations)
    torch.manual_seed(0)
    x, weights = torch.randn(batch, memory + steps, inputs), random_weights(dilations, inputs, groups)
    lengths = torch.randint(steps + 1, (batch,)) if padded else torch.full((batch,), steps)
    expected = [expected_counts(weights, row[: memory + n].double().numpy()) for row, n in zip(x, lengths, strict=True)]
    x[torch.arange(-memory, steps) >= lengths[:, None]] = torch.nan
    with kernel(variant), threads(count):
        found = weights.counts(x, lengths if padded else None)
    assert_close(found.unbind(1), torch.from_numpy(np.array(expected)).unbind(1), 1e-5)


@pytest.mark.parametrize("variant", FUSED)
@pytest.mark.parametrize(
    ("dilations", "inputs", "length"),
    [([1], 5, 2), ([2], 4, 0), ([0], 4, 0), ([2, 1], 4, 0), ([1], 4, 3), ([1], 4, -1)],
)
def test_the_kernel_refuses_to_read_out_of_bounds(variant, dilations, inputs, length):
    with kernel(variant), pytest.raises(ValueError, match="Expected"):
        random_weights(dilations, inputs, 4).counts(torch.ones(1, 12, 4), torch.tensor([length]))
