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


def random_weights(dilations, strides, inputs, groups):
    shapes = (2 * inputs, groups), (TAPS, RIVALS, groups), (RIVALS, groups)
    return FilterWeights(dilations, strides, *(torch.randn(len(dilations), *shape) / 2 for shape in shapes))


def expected_counts(weights, x, before):
    """Those of one row without padding."""
    found, memory = np.zeros((3, *weights.thresholds.mT.shape)), memory_of(weights.dilations)
    for level, group in np.ndindex(found.shape[1:3]):
        dilation, stride = weights.dilations[level], weights.strides[level]
        mixes, taps, thresholds = (w[level, ..., group] for w in weights[2:])
        read = np.hstack([lfilter(np.ones(n), n, x, axis=0) for n in (dilation + 1, stride)]) @ mixes.numpy()
        spread = np.zeros(((TAPS - 1) * dilation + 1, RIVALS))
        spread[::-dilation] = taps
        times = np.arange(-before % stride, len(x) - memory, stride)
        y = np.array([lfilter(each, 1, read) for each in spread.T])[:, memory + times]
        passes, wins = (y - thresholds[:, None].numpy()).clip(0, 1), (y - y.max(axis=0) + 1).clip(min=0)
        found[:, level, group] = passes.sum(axis=1), passes @ times, wins.sum(axis=1)
    return found


@pytest.mark.parametrize("variant", kernels.available())
@settings(max_examples=20)
@given(
    sizes=st.tuples(st.integers(1, 3), st.sampled_from([1, 5, 128, 301]), st.integers(1, 3), st.sampled_from([4, 20])),
    levels=st.sampled_from([([1], [1]), ([1, 2, 11], [1, 1, 1]), ([2, 5, 11], [2, 3, 11])]),
    padded=st.booleans(),
    resumed=st.booleans(),
    count=st.integers(1, 2),
)
def test_counts(variant, sizes, levels, padded, resumed, count):
    (batch, steps, inputs, groups), memory = sizes, memory_of(levels[0])
    torch.manual_seed(0)
    x, weights = torch.randn(batch, memory + steps, inputs), random_weights(*levels, inputs, groups)
    before = torch.randint(100, (batch,)) * resumed
    lengths = torch.randint(steps + 1, (batch,)) if padded else torch.full((batch,), steps)
    expected = [
        expected_counts(weights, x[i, : memory + n].double().numpy(), int(before[i])) for i, n in enumerate(lengths)
    ]
    x[torch.arange(-memory, steps) >= lengths[:, None]] = torch.nan
    with kernel(variant), threads(count):
        found = weights.counts(x, before if resumed else None, lengths if padded else None)
    assert_close(found.unbind(1), torch.from_numpy(np.array(expected)).unbind(1), 1e-5)


@pytest.mark.parametrize("variant", FUSED)
@pytest.mark.parametrize(
    "change",
    [
        {"inputs": 5},
        {"dilations": [2]},
        {"dilations": [0]},
        {"dilations": [2, 1], "strides": [1, 1]},
        {"strides": [0]},
        {"strides": [2]},
        {"strides": []},
        {"before": [0, 0]},
        {"lengths": [3]},
        {"lengths": [-1]},
    ],
)
def test_the_kernel_refuses_to_read_out_of_bounds(variant, change):
    def counts(dilations=(1,), strides=(1,), inputs=4, before=(0,), lengths=(2,)):
        weights = random_weights(dilations, strides, inputs, 4)
        return weights.counts(torch.ones(1, 12, 4), torch.tensor(before), torch.tensor(lengths))

    with kernel(variant):
        assert counts().isfinite().all()
        with pytest.raises(ValueError, match="Expected"):
            counts(**change)
