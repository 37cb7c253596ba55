import io
import json

import numpy as np
import pandas as pd
import pytest
from samples import long_table, waves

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


def test_regress_finds_that_the_labels_are_per_step(run):
    result = run("regress train.csv --label b --channel a --model gru --hidden 8 --steps 20 --json --out o.csv")
    scores, rows = pd.DataFrame(json.loads(result.out)), pd.read_csv("o.csv").merge(pd.read_csv("train.csv"))
    assert "a label for each step" in result.err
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
        ("classify train.ts --out x --save x", "both named x"),
    ],
)
def test_bad_input(run, command, message):
    result = run(command)
    assert (result.code, message in result.err) == (2, True), result.err
