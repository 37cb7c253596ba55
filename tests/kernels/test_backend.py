import sys

import pytest
import torch
from layer_checks import FUSED, assert_close, kernel, values_and_gradients

from recurra import kernels, nn
from recurra.kernels import _backend


def test_the_kernel_is_built_and_is_the_default():
    with kernel(""):
        assert kernels.info() == {"backend": "fused", "instruction_set": FUSED[0], "note": None}
        assert "Recurrence" in nn.LSTM(2, 3)(torch.randn(4, 1, 2))[0].grad_fn.name()
    assert FUSED[-1] == "baseline"


def test_a_back_end_can_be_forced():
    with kernel("baseline"):
        assert kernels.info()["instruction_set"] == "baseline"
    with kernel("reference"):
        assert kernels.info()["backend"] == "reference"
        assert "Recurrence" not in nn.LSTM(2, 3)(torch.randn(4, 1, 2))[0].grad_fn.name()


def test_one_that_cannot_run_is_refused():
    with kernel("avx9000"), pytest.raises(ValueError, match=r"avx9000.*baseline, reference"):
        nn.GRU(2, 3)(torch.randn(4, 1, 2))


def test_threads_may_change_between_forward_and_backward():
    layer, x, threads = nn.LSTM(8, 40), torch.randn(30, 21, 8), torch.get_num_threads()

    def call(x, _):
        torch.set_num_threads(3)
        result = layer(x)
        torch.set_num_threads(1)
        return result

    try:
        assert_close(values_and_gradients(layer, x, call=call), values_and_gradients(layer, x), 1e-5)
    finally:
        torch.set_num_threads(threads)


def test_a_pytorch_without_its_parallel_loop_leaves_one_thread_and_a_note(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")  # so it looks for a library that is not here
    assert _backend._parallel_for() == 0
    assert "one thread" in kernels.info()["note"]
