"""A replay gives what PyTorch gives, and a function that cannot be replayed is simply called."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import recurra as rc
from recurra.replay import replayed
from recurra.replay.replayed import Replayed

WEIGHT, TABLE = torch.linspace(-1, 1, 20).view(5, 4), torch.arange(12.0).view(6, 2)
FUNCTIONS = {
    "arithmetic": lambda x, n: (2 - x) * x[..., :1] / (x.abs() + 1).sqrt() + (-x).exp().log1p() ** 0.25 - x.square(),
    "types": lambda x, n: [n / 2, n * 0.1, x + n, x.double() * x, (x > 0) / x, x * torch.tensor(0.1).double(), n > 0.5],
    "whole numbers": lambda x, n: [(n - 3) // 2, (n - 3) % 4, 7 % (n + 1), x % 2, x.nan_to_num(0, 9, -9).long()],
    "keywords": lambda x, n: [x.add(n, alpha=3), torch.div(n - 3, 2, rounding_mode="trunc"), torch.rsub(x, 1, alpha=2)],
    "masks": lambda x, n: [~x.isnan() & (x <= 0) | (n == 1), x.masked_fill(n[:, :1] != 2, 7), x.sign(), x.relu()],
    "choices": lambda x, n: [torch.where(x > 0, n, x), torch.where(n[..., :1] > 2, 0.0, -torch.inf), x.where(x < 1, 2)],
    "bounds": lambda x, n: [x.clamp(-1, 1), x.clamp(max=0), n.clamp(min=0.5), x.maximum(n), x.fmax(x.flip(2))],
    "joins": lambda x, n: [torch.cat([x, n, torch.zeros_like(x), x[:, :0]], 1), torch.stack([x.mT, 2 * x.mT], -1)],
    "padding": lambda x, n: [F.pad(x, (1, 2)), F.pad(x, (1, 0), value=3), F.pad(x, (-1, 1)), F.pad(x, (0, 1, 1, 0))],
    "moves": lambda x, n: [
        x.mT.flatten(),
        x[..., 1:][..., [2, -1, 0]],
        x.unfold(2, 2, 1).reshape(-1),
        x.repeat(1, 2, 1),
    ],
    "look-ups": lambda x, n: [
        TABLE[n - 3],
        F.embedding(n, TABLE),
        x.gather(2, n % 4),
        x[0, :1].gather(1, n[0, :1] % 4),
    ],
    "sums": lambda x, n: [x.sum(1), x.mT.mean(1, keepdim=True), n.sum(2), x.mean(), x[0, 0].sum(0), x.sum((0, 2))],
    "running sums": lambda x, n: [x.cumsum(1), (x[:, :1] > 0).cumsum(1)],
    "products": lambda x, n: [F.linear(x, WEIGHT, WEIGHT[:, 0]), x @ WEIGHT[0], torch.baddbmm(x[..., :1], x, x.mT)],
    "varying weights": lambda x, n: [F.linear(x, x[0]), torch.addcmul(x, n, x[:, :1]), F.linear(x, WEIGHT[0])],
    "left to PyTorch": lambda x, n: [x.softmax(2), x.sort(2).values, x.amax(1), F.softplus(x), x.tan()],
    "views and constants": lambda x, n: [x[:, 1], x.split(2, 2)[1], TABLE + 1, x.new_ones(2), WEIGHT[0].expand_as(x)],
}
UNSAFE = {
    "item": lambda x, n: x * (n.sum().item() >= 0),
    "branch": lambda x, n: -x if (n > 100).any() else x,
    "numpy": lambda x, n: x + torch.from_numpy(n.numpy() // 100),
    "array": lambda x, n: x + float(np.asarray(n).max() > 100),
    "list": lambda x, n: x + (n.flatten().tolist()[0] > 100),
    "new tensor": lambda x, n: x + torch.tensor([n.max() // 100]),
    "in place": lambda x, n: torch.ones(4).add_(x[0, 0]),
    "selection": lambda x, n: x[n < 100],
    "moving view": lambda x, n: x.narrow(2, n.max() // 100, 2),
    "random": lambda x, n: x + (torch.rand(1) > 2),
    "no type in NumPy": lambda x, n: (x.bfloat16() * 2).float(),
}


@pytest.fixture(autouse=True)
def _soon(monkeypatch):
    monkeypatch.setattr(replayed, "CALLS_BEFORE_RECORDING", 1)


def on_dicts(function):
    def wrapped(inputs):
        found = function(**inputs)
        return {str(i): each for i, each in enumerate(found if isinstance(found, list) else [found])}

    return wrapped


def inputs(seed, batch=2, odd=True):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(batch, 3, 4)).astype(np.float32)
    x.flat[rng.integers(x.size, size=4 * odd)] = [np.nan, np.inf, -np.inf, 0][: 4 * odd]
    return {"x": x, "n": rng.integers(6, size=x.shape)}


def assert_replays(run, batch, odd=True):
    given = [inputs(seed, batch, odd and seed > 2) for seed in range(8)]
    for each, found in [(each, run(each)) for each in given]:  # no later call may overwrite a result
        for name, expected in run.plainly(each).items():
            np.testing.assert_allclose(found[name], expected, 1e-5, 1e-5, strict=True, err_msg=name)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_operators_equal_pytorchs_at_each_size(name):
    run = Replayed(on_dicts(FUNCTIONS[name]))
    for batch in (1, 2):
        assert_replays(run, batch)
    assert len(run.programs) == 2 and all(run.programs.values())


@pytest.mark.parametrize("kernel", rc.kernels.available())
@pytest.mark.parametrize(
    "settings", [{}, {"layer_norm": True, "num_layers": 2}, {"bidirectional": True}, {"proj_size": 3}], ids=str
)
def test_recurrent_layers(settings, kernel, monkeypatch):
    monkeypatch.setenv("RECURRA_KERNEL", kernel)
    lstm, gru = rc.nn.LSTM(4, 6, batch_first=True, **settings).eval(), rc.nn.GRU(4, 4, batch_first=True)

    def layers(x, n):
        y, state = lstm(x)
        return [y, *lstm(x.flip(1), state)[1], *gru(x, x[None, :, 0])]

    assert_replays(run := Replayed(on_dicts(layers)), 2, odd=False)
    assert kernel == "reference" or all(run.programs.values())


@pytest.mark.parametrize("name", UNSAFE)
def test_what_could_go_stale_is_not_replayed_even_if_it_has_not_varied_yet(name):
    assert_replays(run := Replayed(on_dicts(UNSAFE[name])), 2)
    assert list(run.programs.values()) == [None]


def test_a_program_that_differs_from_the_function_is_dropped():
    calls = []
    run = Replayed(lambda given: calls.append(1) or {"y": given["x"] + len(calls)})
    assert [run({"x": np.zeros(1)})["y"][0] for _ in range(9)][-1] == len(calls)
    assert list(run.programs.values()) == [None]


def doubled(given):
    return {"y": 2 * given["x"][:, 1:]}


def test_a_copy_has_buffers_of_its_own():
    assert_replays(run := Replayed(doubled), 2)
    for other in (copy.deepcopy(run), pickle.loads(pickle.dumps(run))):
        assert_replays(other, 2)


def test_a_float64_mean_is_rounded_as_pytorch_rounds_it():
    run = Replayed(lambda given: {"y": given["x"].unfold(1, 8, 1).mean(2)})
    for x in np.random.default_rng(0).normal(size=(8, 2, 30)):
        np.testing.assert_array_equal(run({"x": x})["y"], run.plainly({"x": x})["y"])
    assert all(run.programs.values())
