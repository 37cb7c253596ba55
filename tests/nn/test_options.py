"""The options that `torch.nn` lacks, against their equations written out in NumPy."""

import numpy as np
import pytest
import torch
from layer_checks import assert_close, kernel, values_and_gradients
from scipy.special import expit

from recurra import kernels, nn

STATE = {"tanh": np.tanh, "relu": lambda a: np.maximum(a, 0), "softsign": lambda a: a / (1 + np.abs(a))}
GATE = {"sigmoid": expit, "hard_sigmoid": lambda a: np.clip(a / 6 + 0.5, 0, 1)}


def by_the_book(layer, x, mask=1.0):
    """One unbatched sequence through one layer."""
    options, size = layer.options, layer.hidden_size
    w = {
        name[:-3]: value.double().numpy().reshape(-1, size, *value.shape[1:])
        for name, value in layer.state_dict().items()
    }
    f, sigma = STATE[options.activation], GATE[options.gate_activation]

    def norm(a, k):
        return (
            (a - a.mean()) / np.sqrt(a.var() + 1e-5) * w["weight_ln"][k] + w["bias_ln"][k] if options.layer_norm else a
        )

    def argument(k, x, h, reset=1.0):
        return norm(w["weight_ih"][k] @ x + w["bias_ih"][k] + reset * (w["weight_hh"][k] @ h + w["bias_hh"][k]), k)

    h, c, outputs = np.zeros(size), np.zeros(size), []
    for step in x.double().numpy():
        seen = h * mask
        if options.cell == "rnn":
            h = f(argument(0, step, seen))
        elif options.cell == "lstm":
            c = sigma(argument(1, step, seen)) * c + sigma(argument(0, step, seen)) * f(argument(2, step, seen))
            h = sigma(argument(3, step, seen)) * f(c)
        else:
            r, z = sigma(argument(0, step, seen)), sigma(argument(1, step, seen))
            h = z * h + (1 - z) * f(argument(2, step, seen, r) if options.reset_after else argument(2, step, r * seen))
        outputs.append(h)
    return torch.tensor(np.array(outputs))


GATED = [("LSTM", {}), ("GRU", {}), ("GRU", {"reset_after": False})]
KINDS = [("RNN", {}), *GATED, *((name, {**extra, "gate_activation": "hard_sigmoid"}) for name, extra in GATED)]


@pytest.mark.parametrize("backend", kernels.available())
@pytest.mark.parametrize(("name", "extra"), KINDS)
@pytest.mark.parametrize("activation", STATE)
@pytest.mark.parametrize("layer_norm", [False, True])
def test_equations_with_one_dropout_mask_per_sequence(backend, name, extra, activation, layer_norm):
    layer = getattr(nn, name)(3, 11, activation=activation, layer_norm=layer_norm, recurrent_dropout=0.25, **extra)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    x = 3 * torch.randn(7, 2, 3)
    torch.manual_seed(1)
    masks = torch.empty(2, 11).bernoulli_(0.75).numpy() / 0.75
    with kernel(backend):
        torch.manual_seed(1)
        dropped, kept = layer(x)[0], layer.eval()(x)[0]
    for row in range(2):
        assert_close(dropped[:, row], by_the_book(layer, x[:, row], masks[row]))
        assert_close(kept[:, row], by_the_book(layer, x[:, row]))


@pytest.mark.parametrize(("name", "extra"), KINDS)
@pytest.mark.parametrize("hidden", [9, 200])  # on the kernel, and too large for it
@pytest.mark.parametrize("lengths", [None, [6, 2, 4]])
def test_an_unrolled_cell_equals_the_layer(name, extra, hidden, lengths):
    options = {"layer_norm": True, "recurrent_dropout": 0.3, **extra}
    layer, cell = (
        getattr(nn, name)(3, hidden, batch_first=True, **options),
        getattr(nn, f"{name}Cell")(3, hidden, **options),
    )
    cell.load_state_dict({key[:-3]: value for key, value in layer.state_dict().items()})
    x = torch.randn(3, 6, 3)

    def run(module):
        torch.manual_seed(2)
        return values_and_gradients(module, x, call=lambda x, _: module(x, lengths=lengths)[0])

    assert_close(run(nn.Unroll(cell)), run(layer))


@pytest.mark.parametrize(("name", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_parameter_counts(name, gates):
    def count(**options):
        return sum(parameter.numel() for parameter in getattr(nn, name)(12, 100, **options).parameters())

    assert count() == gates * 100 * (12 + 100 + 2)
    assert count(recurrent_bias=False) == gates * 100 * (12 + 100 + 1)
    assert count(layer_norm=True) == count() + gates * 2 * 100


@pytest.mark.parametrize("layer_norm", [False, True])
def test_forget_bias_and_orthogonal_weights(layer_norm):
    layer = nn.LSTM(3, 8, bidirectional=True, forget_bias=1.0, orthogonal=True, layer_norm=layer_norm)
    for _ in range(2):
        biases = [value[8:16] for name, value in layer.state_dict().items() if "bias" in name and "reverse" in name]
        assert torch.equal(sum(biases), torch.ones(8))
        assert not layer_norm or torch.equal(layer.bias_ln_l0[8:16], torch.ones(8))
        for block in layer.weight_hh_l0_reverse.split(8):
            torch.testing.assert_close(block @ block.T, torch.eye(8))
        layer.reset_parameters()


def test_a_learned_initial_state_is_used_and_trained():
    layer, x = nn.LSTM(3, 5, num_layers=2, learn_initial_state=True), torch.randn(4, 6, 3)
    with torch.no_grad():
        layer.initial_h.normal_(), layer.initial_c.normal_()
    state = [part.detach()[:, None].repeat(1, 6, 1).requires_grad_() for part in (layer.initial_h, layer.initial_c)]
    given, learned = layer(x, state)[0], layer(x)[0]
    assert_close(learned, given)
    (given.sum() + learned.sum()).backward()
    assert_close([layer.initial_h.grad, layer.initial_c.grad], [part.grad.sum(dim=1) for part in state])


def test_jordan_cell_feeds_back_its_output():
    cell, x = nn.JordanCell(3, 5, 2), torch.randn(2, 4, 3)
    x[1, 2:] = torch.nan
    y, state = nn.Unroll(cell)(x, lengths=[4, 2])
    last = torch.zeros(2)
    for t in range(2):
        hidden = torch.tanh(cell.input.weight @ x[1, t] + cell.input.bias + cell.feedback.weight @ last)
        last = cell.output.weight @ hidden + cell.output.bias
        torch.testing.assert_close(y[1, t], last)
    torch.testing.assert_close(state[1], last)
    assert not y[1, 2:].any()


def test_unroll_takes_torchs_cells():
    layer, cell, x = torch.nn.LSTM(3, 5, batch_first=True), torch.nn.LSTMCell(3, 5), torch.randn(2, 4, 3)
    cell.load_state_dict({key[:-3]: value for key, value in layer.state_dict().items()})
    (y, (_, c)), (expected, (_, expected_c)) = nn.Unroll(cell)(x), layer(x)
    assert_close([y, c], [expected, expected_c[0]])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("GRU", {"forget_bias": 1.0}, "for an LSTM"),
        ("GRU", {"proj_size": 2}, "for an LSTM"),
        ("LSTM", {"reset_after": False}, "for a GRU"),
        ("RNN", {"gate_activation": "hard_sigmoid"}, "no gates"),
        ("RNN", {"nonlinearity": "gelu"}, "tanh, relu, softsign"),
        ("LSTM", {"recurrent_dropout": 1.0}, "below 1"),
        ("LSTM", {"forget_bias": 1.0, "bias": False}, "needs bias"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(nn, name)(3, 5, **options)
