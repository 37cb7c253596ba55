import copy
import itertools

import numpy as np
import pytest
import torch

import recurra as rc
from recurra.networks.members import MemberLinear
from recurra.training import loop
from recurra.training.optimizers import Parameters, make_optimizer
from recurra.training.run import Run
from recurra.training.settings import OPTIMIZERS


def train(module, losses, validate, training):
    return loop.train(
        module, lambda _: ((loss, 1) for loss in losses), validate, training, Run(np.random.default_rng(0))
    )


@pytest.fixture
def problem():
    module, x = torch.nn.Linear(3, 1), torch.randn(64, 3)
    return module, lambda: (module(x) - x.sum(dim=1, keepdim=True)).square().mean()


@pytest.mark.parametrize("optimizer", [*OPTIMIZERS, torch.optim.NAdam])
def test_every_optimiser_solves_a_regression(problem, optimizer):
    module, loss = problem
    train(module, iter(loss, None), None, rc.Training(steps=150, learning_rate=0.05, optimizer=optimizer))
    torch.testing.assert_close(module.weight, torch.ones(1, 3), atol=0.02, rtol=0)
    assert not module.training


def test_our_adamw_equals_pytorchs():
    ours = torch.nn.Linear(3, 2)
    theirs = copy.deepcopy(ours)
    reference = torch.optim.AdamW(theirs.parameters(), 0.01, (0.9, 0.99), weight_decay=0.3)
    with Parameters(ours) as parameters:
        step = make_optimizer(parameters, rc.Training(weight_decay=0.3))
        for x in torch.randn(20, 5, 3):
            step(parameters.gradient(ours(x).square().sum()), 0.01)
            reference.zero_grad()
            theirs(x).square().sum().backward()
            reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_best_weights_are_kept(problem):
    (module, loss), seen, scores = problem, [], iter([5, 4, 1, 3, float("nan"), 2, 6, 7])

    def validate():
        seen.append(module.weight.clone())
        return next(scores)

    checks = train(module, iter(loss, None), validate, rc.Training(steps=16))
    assert [check.step for check in checks] == list(range(2, 17, 2))
    assert torch.equal(module.weight, seen[2])


def test_gradients_are_clipped(problem):
    module, loss = problem
    before = torch.cat([p.detach().flatten() for p in module.parameters()])
    train(
        module,
        iter(lambda: 1e9 * loss(), None),
        None,
        rc.Training(steps=1, optimizer="sgd", learning_rate=1, clip=0.25),
    )
    assert torch.dist(torch.cat([p.flatten() for p in module.parameters()]), before).item() == pytest.approx(0.25)


def test_bad_steps_are_skipped_until_they_persist(problem):
    module, loss = problem
    settings = rc.Training(steps=200, learning_rate=0.05)
    train(module, (loss() * factor for factor in itertools.cycle([1, torch.nan, 1, torch.inf])), None, settings)
    assert loss() < 0.01
    with pytest.raises(rc.TrainingError, match=r"diverged.*learning_rate"):
        train(module, iter(lambda: loss() * torch.nan, None), None, settings)


def test_members_side_by_side_are_separate_layers():
    layer, x = MemberLinear(3, 4, 2), torch.randn(6, 5, 4)
    torch.testing.assert_close(
        layer(x), torch.cat([x[2 * i : 2 * i + 2] @ layer.weight[i] + layer.bias[i] for i in range(3)])
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: rc.Training(steps=-1),
        lambda: rc.Training(optimizer="lion"),
        lambda: rc.Training(validation=0.9),
        lambda: rc.Training(learning_rate=-1),
        lambda: rc.Recurrent("lstn"),
        lambda: rc.Recurrent(hidden=(8, 8), layers=3),
        lambda: rc.Dense(hidden=()),
        lambda: rc.WaveNet(dilations=(1, 0)),
        lambda: rc.Recurrent(dropout=1),
    ],
)
def test_bad_settings_are_refused_at_once(make):
    with pytest.raises(rc.InputError):
        make()
