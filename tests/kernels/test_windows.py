"""Look-ups at lags, on the kernel and in plain PyTorch, against slices in NumPy."""

import numpy as np
import pytest
import torch
from layer_checks import FUSED, kernel
from torch.nn import functional as F

from recurra.kernels._windows import values_at, window_means

COUNT = torch.tensor([[12], [1], [5]])


@pytest.mark.parametrize("variant", [FUSED[0], "reference"])
@pytest.mark.parametrize(
    ("lag_shape", "width_shape"),
    [((3, 7), (3, 1)), ((3, 4, 1), (3, 1, 5)), ((5,), (3, 1)), ((3, 2, 4, 5), (4, 1)), ((1, 6), ()), ((3, 0), (3, 1))],
)
def test_values_and_means(variant, lag_shape, width_shape):
    values, widths = torch.randn(12, 3).T, torch.randint(1, 16, width_shape)
    lags = torch.randint(-3, 16, (*lag_shape, 2))[..., 0]
    with kernel(variant):
        means = window_means(F.pad(values.cumsum(dim=1), (1, 0)), COUNT, lags, widths)
        lags, widths = lags.clamp(min=0).expand_as(means), widths.expand_as(means)
        found = values_at(values, COUNT, lags)
    assert means.shape == (3, *np.broadcast_shapes(lag_shape, width_shape)[1:])
    for index in np.ndindex(means.shape):
        row, lag, width = values[index[0], : COUNT[index[0]]].numpy(), int(lags[index]), int(widths[index])
        assert found[index] == row[: lag + 1][-1]
        assert means[index] == pytest.approx(row[: lag + width][-width:].mean(), abs=1e-5)


def test_the_kernel_reads_nothing_out_of_bounds():
    values, wild = torch.arange(4.0)[None], torch.tensor([[-(2**63), 2**63 - 1]])
    with kernel(FUSED[0]):
        assert values_at(values, torch.tensor([[99]]), wild).tolist() == [[0, 3]]
        assert window_means(values, torch.tensor([[99]]), wild, wild[:, 1:]).tolist() == [[1, 1]]
        for count, lags in ((COUNT, wild), (COUNT[:1], COUNT), (COUNT[:1], wild[None, None, None])):
            with pytest.raises(ValueError, match="Expected"):
                values_at(values, count, lags)
