"""Cell arrays in MATLAB's files, which SciPy writes here."""

import numpy as np
import pytest
from samples import waves
from scipy.io import savemat
from sequence_models import assert_same

import recurra as rc

X, Y = waves(6)


def cells(items):
    found = np.empty((len(items), 1), object)
    for i, item in enumerate(items):
        found[i, 0] = item
    return found


@pytest.fixture
def read(tmp_path):
    def read(variables, **options):
        savemat(tmp_path / "a.mat", variables, do_compression=True)
        return rc.read_sequences(tmp_path / "a.mat", **options)

    return read


@pytest.mark.parametrize("cases", [X, [x[:20] for x in X], [x[:, :1] for x in X]])
@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_either_layout(read, cases, turn):
    found, labels = read({"data": turn(cells(list(map(turn, cases)))), "rate": 50})
    assert_same(found, cases, 0)
    assert labels is None


@pytest.mark.parametrize(
    ("saved", "wanted"),
    [
        (cells(Y), Y),
        (Y, Y),
        (np.arange(6.0), np.arange(6)),
        (np.arange(6)[:, None] / 4, np.arange(6) / 4),
        (np.eye(6)[:, :2], np.eye(6)[:, :2]),
        (cells([x[:, 0] for x in X]), [x[:, 0] for x in X]),
        (cells([cells(["on"] * len(x)) for x in X]), [["on"] * len(x) for x in X]),
    ],
)
def test_labels(read, saved, wanted):
    labels = read({"XTrain": cells([x.T for x in X]), "TTrain": saved, "subject": np.ones(6)})[1]
    assert [np.asarray(each).tolist() for each in labels] == [np.asarray(each).tolist() for each in wanted]


def test_variables_can_be_named_and_a_doubt_is_an_error(read):
    variables = {"XTrain": cells(X), "XTest": cells(X[:3]), "YTrain": cells(Y), "YTest": cells(Y[:3])}
    assert read(variables, channels="XTest")[1].tolist() == Y[:3].tolist()
    for options, message in (
        ({}, "'XTrain', 'XTest'. Name one"),
        ({"channels": "XTst"}, "Did you mean 'XTest'"),
        ({"channels": "YTest"}, "'YTest' is not a cell array"),
        ({"channels": "XTest", "label": "YTrain"}, "each of the 3 sequences"),
    ):
        with pytest.raises(rc.InputError, match=message):
            read(variables, **options)
    with pytest.raises(rc.InputError, match="same channels"):
        read({"X": cells([np.ones((2, 5)), np.ones((3, 6))])})


def test_a_file_that_is_cut_short_or_too_new(read, tmp_path):
    read({"X": cells(X)})
    whole = (tmp_path / "a.mat").read_bytes()
    for content, message in (
        (whole[:124] + b"\0\2IM", "-v7"),
        (whole[:200], "a.mat"),
        (whole[:50], "a.mat"),
        (b"", "a.mat"),
    ):
        (tmp_path / "a.mat").write_bytes(content)
        with pytest.raises(rc.InputError, match=message):
            rc.read_sequences(tmp_path / "a.mat")
