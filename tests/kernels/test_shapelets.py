"""The distances to shapelets, on every build and in plain PyTorch, against SciPy's."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_checks import FUSED, kernel, threads
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import cdist

from recurra import kernels
from recurra.sequences.views import Shapelets


def expected_distances(view, case):
    found = []
    for scale, dilation in enumerate(view.dilations):
        padded = np.pad(case[:, view.channels[scale]].astype(float), ((11 * dilation - 1, 0), (0, 0)))
        stretches = sliding_window_view(padded, 11 * dilation, axis=0)[:: max(1, dilation // 2)]
        taps = stretches.reshape(*stretches.shape[:2], 11, dilation).mean(axis=3).swapaxes(0, 1)
        centred = taps - taps.mean(axis=2, keepdims=True)
        normalised = centred / np.sqrt((centred**2).sum(axis=2, keepdims=True) + view.flatness[scale])
        forms = np.concatenate([taps, centred, normalised, centred])
        found += [cdist(form, shapes).min(axis=0) for form, shapes in zip(forms, view.shapes[scale], strict=True)]
    return np.concatenate(found)


@pytest.mark.parametrize("variant", kernels.available())
@settings(max_examples=10)
@given(
    channels=st.sampled_from([1, 3, 10]),
    typical=st.sampled_from([5, 120]),
    before=st.sampled_from([0, 1, 17]),
    lengths=st.lists(st.sampled_from([1, 7, 8, 9, 300]), min_size=1, max_size=3),
    count=st.integers(1, 2),
)
def test_distances(variant, channels, typical, before, lengths, count):
    generator = np.random.default_rng(0)
    view = Shapelets.draw([generator.normal(size=(typical, channels))], typical, channels, generator)
    x = generator.normal(size=(len(lengths), before + max(lengths), channels)).astype(np.float32)
    with kernel(variant), threads(count):
        state = {}
        if before:
            _, state = view.advance(torch.from_numpy(x[:, :before]), {}, None)
            state["count"] = torch.full((len(x),), before)
        found, _ = view.advance(torch.from_numpy(x[:, before:]), state, torch.tensor(lengths))
    expected = [expected_distances(view, case[: before + length]) for case, length in zip(x, lengths, strict=True)]
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-6)


@pytest.mark.parametrize("variant", FUSED)
@pytest.mark.parametrize(
    "change",
    [
        {"dilations": [2, 1]},
        {"dilations": [0, 1]},
        {"channels": np.array([[0], [2]])},
        {"channels": np.array([[0], [-1]])},
        {"flatness": np.ones(1)},
        {"shapes": np.ones((2, 4, 3, 10))},
        {"shapes": np.ones((2, 3, 3, 11))},
    ],
)
def test_the_kernel_refuses_to_read_out_of_bounds(variant, change):
    view, x = Shapelets([1, 2], np.array([[0], [1]]), np.ones(2), np.ones((2, 4, 3, 11))), torch.ones(1, 5, 2)
    with kernel(variant):
        assert view.advance(x, {}, None)[0].isfinite().all()
        with pytest.raises(ValueError, match="Expected"):
            replace(view, **change).advance(x, {}, None)
