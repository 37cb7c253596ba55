import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import long_table, waves
from sequence_models import faulty_runs
from sklearn import metrics

import recurra as rc


@pytest.fixture(autouse=True)
def _files(tmp_path):
    for name, (X, y) in {"train": waves(24), "test": waves(12, seed=1)}.items():
        long_table(X, y).to_csv(tmp_path / f"{name}.csv", index=False)
        lines = (
            ":".join([*(",".join(map(str, channel)) for channel in x.T), label]) for x, label in zip(X, y, strict=True)
        )
        (tmp_path / f"{name}.ts").write_text("@classLabel true fast mid slow\n@data\n" + "\n".join(lines))


@pytest.mark.parametrize("kind", ["ts", "csv"])
def test_classify_gives_what_the_library_does(run, kind):
    result = run(f"classify train.{kind} --test test.{kind} --steps 10 --out out.csv --save m")
    expected = rc.SequenceClassifier(training=rc.Training(steps=10)).fit(*waves(24)).predict_proba(waves(12, seed=1)[0])
    for table in (pd.read_csv("out.csv"), pd.read_csv(io.StringIO(run(f"predict m test.{kind}").out))):
        np.testing.assert_allclose(table.filter(like="p_"), expected, atol=1e-5)
    assert "gets 100.0% of 12 unseen sequences right, against 33.3%" in result.out
    assert [line.split() for line in result.out.splitlines()[-3:]] == [
        ["fast", "4", "0", "0"],
        ["mid", "0", "4", "0"],
        ["slow", "0", "0", "4"],
    ]


def test_without_a_test_file_only_held_out_cases_are_scored(run):
    X, _ = waves(80)
    long_table(X, np.random.default_rng(0).choice(["x", "y"], 80)).to_csv("noise.csv", index=False)
    ours, baseline = json.loads(run("classify noise.csv --steps 30 --json").out)
    assert (ours["n"], baseline["model"]) == (20, "commonest class")
    assert ours["accuracy"] < 0.8


def test_the_verdict_on_a_rare_fault_is_not_hidden_by_accuracy(run):
    for name, seed in (("a", 0), ("b", 1)):
        X, y = faulty_runs(6, seed, steps=300)
        parts = (
            pd.DataFrame(x).add_prefix("s").assign(id=i, label=own) for i, (x, own) in enumerate(zip(X, y, strict=True))
        )
        pd.concat(parts).to_csv(f"{name}.csv", index=False)
    options = "--steps 30 --members 1 --class-weight 1=3 --threshold recall=0.9 --save m --out o.csv"
    result, rows, model = run(f"classify a.csv --test b.csv {options}"), pd.read_csv("o.csv"), rc.load("m")
    assert (model.class_weight, model.threshold) == ({"1": 3}, "recall=0.9")
    assert ((rows.p_1 >= model.threshold_) == rows.prediction).all()
    for said in (
        f"balanced accuracy is {metrics.balanced_accuracy_score(rows.actual, rows.prediction):.1%}",
        f"F1 {metrics.f1_score(rows.actual, rows.prediction):.2f}",
        f"finds {metrics.recall_score(rows.actual, rows.prediction):.1%}",
        f"{metrics.precision_score(rows.actual, rows.prediction):.1%} of those",
        "6 of 6 events",
    ):
        assert said in " ".join(result.out.split())


def test_regress_finds_that_the_labels_are_per_step(run):
    result = run("regress train.csv --label b --channel a --model gru --hidden 8 --steps 20 --json --out o.csv")
    scores, rows = pd.DataFrame(json.loads(result.out)), pd.read_csv("o.csv").merge(pd.read_csv("train.csv"))
    assert "a label for each step" in result.err
    assert scores.coverage_80[0] == pytest.approx(rows.b.between(rows.lo_80, rows.hi_80).mean())
    np.testing.assert_allclose(
        [scores.rmse[0], 0], [np.sqrt(((rows.prediction - rows.b) ** 2).mean()), (rows.actual - rows.b).abs().max()]
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("classify nothing.ts", "does not exist"),
        ("regress train.ts", "For labels, use"),
        ("regress train.csv", "column 'label', row 2: 'fast' is not a number"),
        ("classify train.csv --id case", "no column 'case'"),
        ("classify train.ts --model dense --bidirectional", "--bidirectional does not apply to dense"),
        ("classify train.ts --test test.ts --out test.ts", "test.ts"),
        ("classify train.ts --class-weight fast", "such as fault=5"),
        ("classify train.ts --threshold 2", "threshold must be"),
        ("classify train.ts --out x --save x", "both named x"),
    ],
)
def test_bad_input(run, command, message):
    result = run(command)
    assert (result.code, message in result.err) == (2, True), result.err


def test_a_subject_is_no_channel_and_as_the_group_it_is_held_out_whole(run):
    rng, subjects = np.random.default_rng(0), np.arange(16).repeat(4)
    table = long_table(rng.normal(size=(16, 20, 2))[subjects] + rng.normal(0, 0.1, (64, 20, 2)), subjects % 2)
    table.assign(subject=subjects.repeat(20)).to_csv("people.csv", index=False)
    said = run("classify people.csv --steps 5").err
    assert "Read 2 channels: 'a', 'b'." in said
    assert "If 'subject' names a person or machine" in " ".join(said.split())
    result = run("classify people.csv --group subject --steps 5 --out out.csv")
    assert "Held out 4 of the 16 groups" in result.err
    assert pd.Series(subjects[pd.read_csv("out.csv").id.str[1:].astype(int)]).value_counts().tolist() == [4] * 4
    assert rc.Sequences("people.csv", channels=["a", "subject"])[4][0, 1] == 1


def test_windows_over_the_recordings_of_people_and_what_decided_them(run):
    steps, people = np.tile(np.arange(240), 4), np.arange(4).repeat(240)
    fast = steps // 60 % 2 == 0
    a = np.sin(steps * np.where(fast, 1.5, 0.4)) + np.random.default_rng(0).normal(0, 0.1, len(steps))
    pd.DataFrame({"person": people, "a": a, "label": np.where(fast, "fast", "slow")}).to_csv("long.csv", index=False)
    result = run("classify long.csv --group person --window 20 --stride 20 --steps 5 --out out.csv --report r.html")
    assert "gets 100.0% of 12 unseen windows right" in result.out
    assert pd.read_csv("out.csv").end.tolist() == list(range(20, 241, 20))
    assert "What decided" in Path("r.html").read_text()
