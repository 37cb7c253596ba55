"""The dropout between layers, which the kernel draws itself."""

import pytest
import torch
from layer_checks import FUSED, assert_close, kernel, threads, values_and_gradients
from torch.utils.checkpoint import checkpoint

from recurra import nn


def mask(shape, share, seed, layers=2, batch_first=False):
    """What dropout multiplies by, shown by layers that pass their input on."""
    layer = nn.RNN(shape[2], shape[2], layers, "relu", bias=False, dropout=share, batch_first=batch_first)
    with torch.no_grad():
        for name, weight in layer.named_parameters():
            weight.copy_(torch.eye(shape[2]) * ("ih" in name))
        torch.manual_seed(seed)
        return layer(torch.ones(shape))[0]


@pytest.mark.parametrize("share", [0.01, 0.3, 0.9])
def test_values_are_dropped_independently_at_the_given_rate(share):
    shape = 128, 64, 32
    found, other = mask(shape, share, 0), mask(shape, share, 1)
    assert found.unique().tolist() == pytest.approx([0, 1 / (1 - share)], rel=1e-5)
    error = found.numel() ** -0.5
    assert (found == 0).double().mean() == pytest.approx(share, abs=4 * error * (share * (1 - share)) ** 0.5)
    neighbours = [found.roll(1, axis) for axis in range(3)]
    correlations = torch.stack([found, other, found.roll(32, 0), *neighbours]).flatten(1).corrcoef()[0, 1:]
    assert correlations.abs().max() < 4 * error
    after_two = (mask(shape, share, 0, layers=3) > 0).double().mean()
    assert after_two == pytest.approx((1 - share) ** 2, abs=2 * error)


@pytest.mark.parametrize("variant", FUSED)
def test_a_seed_gives_one_mask_on_any_build_and_threads(variant):
    expected = mask((101, 67, 21), 0.4, 7)
    with kernel(variant), threads(3):
        assert torch.equal(mask((101, 67, 21), 0.4, 7), expected)


def test_each_call_draws_anew_and_evaluation_draws_nothing():
    layer, x = nn.GRU(3, 8, 2, dropout=0.5), torch.randn(5, 2, 3)
    assert not torch.equal(layer(x)[0], layer(x)[0])
    before = torch.get_rng_state()
    layer.eval()(x)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("variant", FUSED)
@pytest.mark.parametrize("name", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize("batch_first", [False, True])
def test_values_and_gradients_are_those_of_pytorchs_layers_with_that_mask(variant, name, batch_first):
    options = {"bidirectional": True, "batch_first": batch_first}
    layer, x = getattr(nn, name)(3, 7, 2, dropout=0.3, **options), torch.randn(5, 3, 3)
    theirs = torch.nn.ModuleList(getattr(torch.nn, name)(inputs, 7, **options) for inputs in (3, 14))
    torch.nn.utils.vector_to_parameters(torch.nn.utils.parameters_to_vector(layer.parameters()), theirs.parameters())
    factors = mask((5, 3, 14), 0.3, 4, batch_first=batch_first)
    expected = values_and_gradients(theirs, x, call=lambda x, _: theirs[1](theirs[0](x)[0] * factors)[0])
    torch.manual_seed(4)
    with kernel(variant):
        assert_close(values_and_gradients(layer, x, call=lambda x, _: layer(x)[0]), expected)


def test_second_derivatives_and_checkpoints_see_the_same_masks():
    layer = nn.LSTM(3, 7, 3, dropout=0.3, recurrent_dropout=0.2, bidirectional=True)
    x = torch.randn(5, 3, 3, requires_grad=True)

    def gradients(run, create_graph=False):
        torch.manual_seed(0)
        return torch.autograd.grad(run(x)[0].square().sum(), [x, *layer.parameters()], create_graph=create_graph)

    assert_close(gradients(layer, create_graph=True), gradients(layer))
    assert_close(gradients(lambda x: checkpoint(layer, x, use_reentrant=False)), gradients(layer), 0)
