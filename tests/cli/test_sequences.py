import io
import json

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
