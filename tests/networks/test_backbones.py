"""A backbone gives the same outputs however a sequence is cut into chunks."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

import recurra as rc

POOLED = rc.Conv(3, 3, stride=2, pool=3, dilations=(1, 2))
NETWORKS = [
    rc.Recurrent(hidden=(5, 4)),
    rc.Recurrent("gru", 4, conv=POOLED),
    rc.Recurrent("lstm", 4, layer_norm=True, conv=rc.Conv(3, 2, stride=3)),
    rc.WaveNet((1, 2), 4, gated=True),
    rc.Dense((2, 3)),
]


@pytest.mark.parametrize("network", NETWORKS, ids=repr)
@given(st.lists(st.integers(1, 8), min_size=1, max_size=4), st.integers(1, 7))
@torch.no_grad()
def test_rows_at_different_points_in_any_chunks_equal_one_call(network, sizes, ahead):
    backbone, x = network.build(4, 0, 2).eval(), torch.randn(2, ahead + sum(sizes), 2)
    whole = backbone(x)[0].repeat_interleave(backbone.stride, dim=1)
    _, early = backbone.each_step(x[1:, :ahead], {}, None)
    state = {key: torch.cat([torch.zeros_like(rows), rows]) for key, rows in early.items()}
    count = torch.tensor([0, ahead])
    for size in sizes:
        chunk, expected = (torch.stack([each[i, at : at + size] for i, at in enumerate(count)]) for each in (x, whole))
        y, state = backbone.each_step(chunk, state, count)
        torch.testing.assert_close(y, expected, atol=1e-5, rtol=1e-4)
        count = count + size


@torch.no_grad()
def test_pooled_convolutions_equal_pytorchs():
    front, x = POOLED.build(2), torch.randn(2, 20, 2)
    parts = [
        F.conv1d(F.pad(x.mT, (each.memory, 0)), each.weight, each.bias, dilation=each.dilation)
        for each in front.convolutions
    ]
    expected = F.max_pool1d(F.pad(torch.cat(parts, dim=1).relu(), (4, 0)), 3, 6, dilation=2)
    torch.testing.assert_close(front(x, None, 0)[0], expected.mT)
