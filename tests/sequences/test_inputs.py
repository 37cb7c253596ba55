"""Every form of the same cases gives the same model, and a wrong one a message that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import long_table, waves
from sequence_models import BRIEF, assert_same

import recurra as rc
from recurra.data.batches import like_lengths

X, Y = waves(12)


def model(**settings):
    return rc.SequenceClassifier(rc.Recurrent(hidden=4), BRIEF, **settings)


class Lazy(torch.utils.data.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, i):
        return torch.from_numpy(X[i]), Y[i]


def padded(left):
    return np.stack([np.pad(x, ((40 - len(x), 0)[:: 1 if left else -1], (0, 0)), constant_values=np.nan) for x in X])


def folder(path):
    for i, (x, label) in enumerate(zip(X, Y, strict=True)):
        (path / label).mkdir(exist_ok=True)
        np.save(path / label / f"{i:02}.npy", x)
    return path


def test_all_forms_give_one_model(tmp_path):
    table, expected = long_table(X, Y), model().fit(X, Y).predict_proba(X)
    table.to_csv(tmp_path / "a.csv")
    backwards = table.sort_values(["id", "time"], ascending=[True, False]).rename(
        columns={"id": "who", "label": "what"}
    )
    forms = [
        (padded(left=False), Y),
        (torch.from_numpy(padded(left=True)), list(Y)),
        (pd.Series(X, index=range(5, 17)), pd.Series(Y, dtype="category")),
        ([x.tolist() for x in X], Y[:, None]),
        (Lazy(), None),
        (table, None),
        (pl.from_pandas(table), "label"),
        (tmp_path / "a.csv", None),
        (rc.Sequences(backwards, id="who", label="what"), None),
    ]
    for cases, labels in forms:
        fitted = model().fit(cases, labels)
        assert_same(fitted.predict_proba(cases), expected)
        assert fitted.score(cases, labels) == np.mean(fitted.classes_[expected.argmax(axis=1)] == Y)
    assert_same(model().fit(table).predict_proba(table[["b", "time", "id", "a"]]), expected)


def test_a_folder_is_read_as_it_is_needed(tmp_path):
    order = np.argsort(Y, kind="stable")
    cases, labels = rc.read_sequences(folder(tmp_path))
    assert list(labels) == list(Y[order])
    assert_same(
        model().fit(tmp_path).predict_proba(cases), model().fit([X[i] for i in order], labels).predict_proba(cases)
    )


def test_a_gap_in_a_regular_table_is_missing_steps_and_labels_may_be_per_step():
    table = pd.DataFrame(
        {"time": [0, 0.5, 1, 1.5, 3, 3.5], "a": np.arange(6), "label": ["x", "x", None, "y", "y", "y"]}
    )
    cases, labels = rc.read_sequences(table)
    np.testing.assert_array_equal(cases[0][:, 0], [0, 1, 2, 3, np.nan, np.nan, 4, 5])
    assert list(labels[0]) == ["x", "x", None, "y", None, None, "y", "y"]
    assert list(model(output="step").fit(table).predict_table(table).time) == list(table.time)


@pytest.mark.parametrize(
    ("cases", "labels", "message"),
    [
        ([x.T for x in X], Y, "look transposed"),
        (
            np.stack([np.cumsum(np.random.default_rng(i).normal(size=(3, 80)), axis=1) for i in range(12)]),
            Y,
            "channels=80",
        ),
        ([*X[:-1], X[-1][:, :1]], Y, "Sequence 11 .* 1 channels, but the first has 2"),
        ([*X[:-1], X[-1][:0]], Y, "Sequence 11 .* at least one step"),
        ([*X[:-1], X[-1] * np.inf], Y, "Sequence 11 has inf at step 0"),
        ([*X[:-1], "text"], Y, "mix text and numbers"),
        (X[0][:, 0], Y, "put a lone one in a list"),
        ([], [], "no sequences"),
        (X, Y[:5], "12 sequences, but y has 5"),
        (X, None, "y must have a value for each"),
        (X, [x[:, 0] > 0 for x in X], "output='step'"),
        (X, np.linspace(0, 1, 12), "SequenceRegressor"),
        (long_table(X, Y).assign(time=1), None, "row 1: this time is also in row 0"),
        (long_table(X, Y).assign(label=lambda table: table.time % 2), None, "changes within case 'c00'"),
        (long_table(X, Y).drop(columns="label"), None, "label="),
    ],
)
def test_bad_data(cases, labels, message):
    with pytest.raises(rc.InputError, match=message):
        model().fit(cases, labels)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"output": "steps"}, "Did you mean 'step'"),
        ({"readout": "first"}, "readout must be"),
        ({"normalization": "minmax"}, "normalization must be"),
        ({"class_weight": {"other": 2}}, "class 'other'"),
        ({"batching": rc.Batching(5), "network": rc.Recurrent(bidirectional=True)}, "bidirectional"),
        ({"output": "step"}, "sequence 0 has .* steps"),
        ({"batching": rc.Batching(value=-1)}, "no effect, since padding is always masked"),
        ({"threshold": "recall=90"}, "threshold must be"),
        ({"channels": 3}, "channels= has 3"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(rc.InputError, match=message):
        model().set_params(**settings).fit(X, Y)


@pytest.mark.parametrize("wild", [[2147483647], [-9999] * 12, [1e3, 1e5, 1e7, 1e30]])
def test_wild_training_readings_leave_the_scaling_and_the_accuracy_as_they_were(wild):
    (cases, labels), test, training = waves(30), waves(30, seed=1), rc.Training(steps=15, members=1)
    clean = np.vstack(cases)
    for case, value in zip(cases, wild, strict=False):
        case[5, 0] = value
    fitted = rc.SequenceClassifier(training=training).fit(cases, labels)
    np.testing.assert_allclose(
        [fitted.encoding_.mean, 1 / fitted.encoding_.factor], [clean.mean(0), clean.std(0)], 0.01
    )
    assert fitted.score(*test) == 1
    assert f"{len(wild)} reading" in fitted.notes_[0]


def test_spikes_that_tell_the_classes_apart_are_not_cut_off():
    rng, labels = np.random.default_rng(0), np.arange(40) % 2
    cases = rng.normal(size=(40, 50, 1))
    cases[np.arange(40), rng.integers(50, size=40), 0] = 300 * 4**labels
    fitted = rc.SequenceClassifier(rc.Linear(), rc.Training(steps=1), readout="max").fit(cases, labels)
    peaks = np.array([each["input"][:, 0].max() for each in fitted.activations(cases)])
    assert peaks[labels == 1].min() > peaks[labels == 0].max() + 1


def test_a_wild_response_is_not_learned_from():
    values = np.array([2147483647, *map(len, waves(30)[0][1:])])
    fitted = rc.SequenceRegressor(rc.Linear(), BRIEF).fit(waves(30)[0], values)
    assert 20 < fitted.predict(X).min() <= fitted.predict(X).max() < 40
    assert "2.14748e+09" in fitted.notes_[0]


@pytest.mark.parametrize(
    ("taught", "given"),
    [
        (["1", "2"], [1, 2]),
        ([1, 2], ["1", "2.0"]),
        ([1.0, 2.0], ["1", "2"]),
        (["Yes", "no"], ["yes", "No"]),
        ([0, 1], ["False", "True"]),
    ],
)
def test_labels_match_however_a_file_spells_them(taught, given):
    fitted = model().fit(X, taught * 6)
    assert fitted.score(X, given * 6) == fitted.score(X, taught * 6) > 0
    assert list(fitted.train_further(X, given * 6, steps=1).classes_) == taught
    assert fitted.score(X, [given[0], "new"] * 6) == fitted.score(X[::2], [taught[0]] * 6) / 2
    with pytest.raises(rc.InputError, match=r"None of the labels \('a', 'b'\)"):
        fitted.score(X, ["a", "b"] * 6)


def test_new_cases_must_be_like_the_old():
    fitted = model().fit(X, Y)
    for cases, message in (
        ([X[0].T], "look transposed"),
        ([np.ones((5, 3))], "3 channels.* has 2"),
        (["a"], "is text"),
    ):
        with pytest.raises(rc.InputError, match=message):
            fitted.predict(cases)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.sampled_from(["longest", "shortest"]), st.booleans())
def test_padding_equals_pytorchs(lengths, length, left):
    rows, side = [torch.randn(n, 2) for n in lengths], "left" if left else "right"
    batch, found = rc.Batching(length, side, -7).pad([row.numpy() for row in rows])
    kept = [(row[-min(lengths) :] if left else row[: min(lengths)]) if length == "shortest" else row for row in rows]
    assert torch.equal(batch, torch.nn.utils.rnn.pad_sequence(kept, True, -7, side))
    assert found.tolist() == list(map(len, kept))


def test_batches_are_grouped_by_length():
    lengths = np.tile([10, 1000], 64)
    batches = like_lengths(lengths, 16, np.random.default_rng(0), 8)
    assert sorted(batches.ravel()) == list(range(128))
    assert not np.ptp(lengths[batches], axis=1).any()


def test_a_table_of_text(tmp_path):
    rows = pd.DataFrame(
        {
            "id": range(8),
            "review": ["it was good, really", "it was bad at best"] * 4,
            "stars": 3,
            "label": ["y", "n"] * 4,
        }
    )
    rows.to_csv(tmp_path / "a.csv", index=False)
    fitted = model().fit(tmp_path / "a.csv")
    assert_same(fitted.predict_proba(rows[["review"]]), model().fit(rows.review, rows.label).predict_proba(rows.review))


def test_labels_indexed_by_id_are_matched_and_a_total_is_no_case():
    table = long_table(X, Y)[::-1]
    labels, total = table.groupby("id").label.first(), pd.DataFrame({"id": ["Total"], "time": 99, "a": 1, "b": 1})
    found = model().fit(pd.concat([table.drop(columns="label"), total]), labels)
    assert_same(found.predict_proba(X), model().fit(X[::-1], Y[::-1]).predict_proba(X))
