"""Helpers for comparing layers."""

import os
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

from recurra import kernels

FUSED = [name for name in kernels.available() if name != "reference"]


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def kernel(name):
    return mock.patch.dict(os.environ, RECURRA_KERNEL=name)


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def assert_close(actual, expected, tolerance=1e-4):
    """Each tensor's largest error is under `tolerance` times its largest value."""
    for i, (a, e) in enumerate(zip(tree_leaves(actual), tree_leaves(expected), strict=True)):
        assert a.shape == e.shape, f"tensor {i}"
        if e.numel():
            error, size = (a.cpu().double() - e.cpu().double()).abs().max().item(), e.abs().max().item()
            assert error <= tolerance * max(size, 1e-2), f"tensor {i}: error {error:.3g} on values up to {size:.3g}"


def random_state(layer, *batch):
    rows = layer.num_layers * (1 + layer.bidirectional)
    h = torch.randn(rows, *batch, layer.proj_size or layer.hidden_size)
    return (h, torch.randn(rows, *batch, layer.hidden_size)) if layer.mode == "LSTM" else h


def values_and_gradients(layer, x, state=None, call=None):
    """Outputs, final state, and the gradients of a random sum of them for input, state and parameters."""
    like = next(layer.parameters())
    inputs = tree_map(lambda t: t if t is None else t.detach().to(like).requires_grad_(), (x, state))
    outputs = tree_leaves((call or layer)(*inputs))
    generator = torch.Generator().manual_seed(1)
    loss = sum((out * torch.randn(out.shape, generator=generator).to(like)).sum() for out in outputs)
    leaves = [t for t in tree_leaves(inputs) if t is not None] + list(layer.parameters())
    return [*outputs, *torch.autograd.grad(loss, leaves)]
