"""Our layers against `torch.nn`'s in float64."""

import copy

import pytest
import torch
from layer_checks import assert_close, kernel, random_state, values_and_gradients
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from recurra import kernels, nn

KINDS = [("RNN", {}), ("RNN", {"nonlinearity": "relu"}), ("LSTM", {}), ("LSTM", {"proj_size": 5}), ("GRU", {})]
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


@pytest.fixture(params=kernels.available(), autouse=True)
def backend(request):
    with kernel(request.param):
        yield


def pair(name, *args, **kwargs):
    ours, theirs = getattr(nn, name)(*args, **kwargs), getattr(torch.nn, name)(*args, **kwargs).double()
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


@pytest.mark.parametrize(("name", "extra"), KINDS)
@pytest.mark.parametrize(
    ("batch", "steps", "inputs", "hidden", "options"),
    [
        (1, 1, 1, 7, {}),
        (7, 13, 3, 19, {"batch_first": True, "bias": False}),
        (5, 9, 17, 33, {"num_layers": 3, "bidirectional": True}),
        (101, 6, 5, 70, {"num_layers": 2}),
        (1, 5, 37, 263, {}),
    ],
)
def test_outputs_states_and_all_gradients(name, extra, batch, steps, inputs, hidden, options):
    ours, theirs = pair(name, inputs, hidden, **extra, **options)
    x = torch.randn(batch, steps, inputs) if ours.batch_first else torch.randn(steps, batch, inputs)
    for state in (None, random_state(ours, batch)):
        expected = values_and_gradients(theirs, x, state)
        assert_close(values_and_gradients(ours, x, state), expected)
        with torch.no_grad():
            inferred = torch.utils._pytree.tree_leaves(ours(x, state))
        assert_close(inferred, expected[: len(inferred)])


@pytest.mark.parametrize(("name", "extra"), KINDS)
@pytest.mark.parametrize("batch_first", [False, True])
def test_unbatched_input(name, extra, batch_first):
    ours, theirs = pair(name, 3, 9, num_layers=2, bidirectional=True, batch_first=batch_first, **extra)
    x, state = torch.randn(6, 3), random_state(ours)
    assert_close(values_and_gradients(ours, x, state), values_and_gradients(theirs, x, state))


@pytest.mark.parametrize(("name", "extra"), KINDS)
@pytest.mark.parametrize("lengths", [[6, 5, 3], [2, 6, 1, 6, 4]])
def test_packed_input_and_lengths_match_packing(name, extra, lengths):
    ours, theirs = pair(name, 3, 9, num_layers=2, bidirectional=True, **extra)
    x, state = torch.randn(6, len(lengths), 3), random_state(ours, len(lengths))

    def packed(layer):
        def call(x, state):
            ordered = lengths == sorted(lengths, reverse=True)
            y, state = layer(pack_padded_sequence(x, lengths, enforce_sorted=ordered), hx=state)
            return pad_packed_sequence(y)[0], state

        return values_and_gradients(layer, x, state, call)

    expected = packed(theirs)
    assert_close(packed(ours), expected)
    assert_close(values_and_gradients(ours, x, state, lambda x, state: ours(x, state, lengths)), expected)


@pytest.mark.parametrize(("name", "extra"), [kind for kind in KINDS if "proj_size" not in kind[1]])
@pytest.mark.parametrize("batch", [(), (5,)])
def test_cells(name, extra, batch):
    ours, theirs = pair(f"{name}Cell", 3, 11, **extra)
    x, h = torch.randn(*batch, 3), torch.randn(*batch, 11)
    for state in (None, (h, h.flip(-1)) if name == "LSTM" else h):
        assert_close(values_and_gradients(ours, x, state), values_and_gradients(theirs, x, state))


@pytest.mark.parametrize("name", ["RNN", "LSTM", "GRU", "RNNCell", "LSTMCell", "GRUCell"])
def test_a_seed_gives_torchs_state_dict(name):
    options = {} if "Cell" in name else {"num_layers": 2, "bidirectional": True}
    dicts = []
    for library in (nn, torch.nn):
        torch.manual_seed(3)
        dicts.append(getattr(library, name)(3, 5, **options).state_dict())
    assert list(dicts[0]) == list(dicts[1])
    torch.testing.assert_close(*dicts)


def test_dropout_acts_between_layers_and_only_in_training():
    ours, theirs = pair("LSTM", 3, 9, num_layers=2, dropout=1.0)
    x = torch.randn(6, 4, 3)
    assert_close(ours(x), theirs(x.double()))
    assert_close(ours.eval()(x), theirs.eval()(x.double()))


def test_an_empty_batch():
    y, h = nn.GRU(3, 5)(torch.randn(4, 0, 3))
    assert (y.shape, h.shape) == ((4, 0, 5), (1, 0, 5))


def test_the_output_may_be_changed_in_place():
    ours, theirs = pair("GRU", 3, 9)
    x = torch.randn(6, 4, 3)
    assert_close(*(values_and_gradients(m, x, call=lambda x, _, m=m: m(x)[0].relu_()) for m in (ours, theirs)))


def test_convert_keeps_parameters_hooks_and_results():
    class Custom(torch.nn.GRU):
        pass

    model = torch.nn.ModuleDict(
        {
            "deep": torch.nn.Sequential(torch.nn.LSTM(3, 8, 2, bidirectional=True, proj_size=4)),
            "relu": torch.nn.RNN(3, 8, nonlinearity="relu", bias=False),
            "cell": torch.nn.GRUCell(3, 8),
            "custom": Custom(3, 8),
        }
    )
    before, parameters, calls = copy.deepcopy(model), list(model.parameters()), []
    model["relu"].register_forward_hook(lambda *_: calls.append(1))

    assert nn.convert(model) is model
    assert [type(m) for m in (model["deep"][0], *list(model.values())[1:])] == [nn.LSTM, nn.RNN, nn.GRUCell, Custom]
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    x = torch.randn(5, 3)
    for name in model:
        assert_close(model[name](x), before[name](x))
    assert calls == [1]
