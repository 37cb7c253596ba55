import io
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import frame, seasonal, shop

import recurra as rc
from recurra.cli.options import MODELS, NETWORKS
from recurra.io import writing

COMMAND = [sys.executable, "-m", "recurra"]


@pytest.fixture(autouse=True)
def _files(tmp_path):
    shop(60, ahead=3).rename(columns={"unique_id": "shop", "ds": "day", "y": "sales"}).to_csv(
        tmp_path / "shops.csv", index=False
    )
    pd.DataFrame({"day": pd.date_range("2020", periods=70), "sales": seasonal(70)}).to_csv(
        tmp_path / "one.csv", index=False
    )


def test_help_does_not_import_pytorch():
    for words in (["--help"], ["backtest", "--help"], ["--version"]):
        result = subprocess.run(
            [sys.executable, "-X", "importtime", *COMMAND[1:], *words], capture_output=True, text=True, check=True
        )
        assert "recurra" in result.stdout
        assert not {"torch", "pandas"} & {line.split("|")[-1].strip() for line in result.stderr.splitlines()}


@pytest.mark.slow
def test_demo(run):
    result = run("demo")
    assert result.code == 0
    assert "auto beats seasonal naive" in result.out
    assert "2002-12-01" in result.out


def test_forecast_gives_what_the_library_does(run):
    result = run(
        "forecast shops.csv --horizon 3 --id shop --target sales --past visits --future promo --static kind "
        "--steps 0 --seed 4 --level 50"
    )
    data = rc.Panel("shops.csv", None, "sales", "shop", "visits", "promo", "kind")
    expected = rc.Forecaster(3, training=rc.Training(steps=0), seed=4, levels=[50]).fit(data).predict()
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(result.out), parse_dates=["time"]), expected, check_dtype=False
    )
    assert "Took 'day' as the time" in result.err


@pytest.mark.parametrize("model", MODELS)
def test_a_backtest_always_has_seasonal_naive_beside_the_model(run, model):
    extra = {
        "auto": "--steps 0 --season 7 --season 14",
        "sarima": "--order 1,0,0 --seasonal-order 0,1,0,7",
        "gru": "--steps 3 --conv 4,4,2 --hidden 4 --hidden 3 --layer-norm",
    }
    options = extra.get(model, "--steps 3" * (model in NETWORKS))
    result = run(f"backtest one.csv --horizon 2 --model {model} --out rows.csv {options}")
    assert result.code == 0
    assert set(pd.read_csv("rows.csv").model) == {model, "seasonal-naive"}
    assert ("naive loses to seasonal naive" in result.out) == (model == "naive") or model in ("ets", "sarima")


def test_a_network_option_alone_chooses_the_lstm_which_gets_no_credit_untrained(run):
    result = run("backtest one.csv --horizon 2 --hidden 4 --steps 2 --json")
    assert [row["model"] for row in json.loads(result.out)] == ["lstm", "seasonal-naive"]
    assert "simple rules" in next(line for line in result.err.splitlines() if "quantile loss" in line)


def test_since_until_and_standard_input(tmp_path):
    words = "forecast - --horizon 1 --model naive --since 2020-01-05 --until 2020-01-31"
    result = subprocess.run(
        [*COMMAND, *words.split()], input=(tmp_path / "one.csv").read_text(), capture_output=True, text=True
    )
    assert "from 2020-01-05 to 2020-01-31" in result.stderr
    assert f"sales,2020-02-01,sales,{seasonal(70)[30]}" in result.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("on.csv --horizon 3", "on.csv does not exist. Did you mean 'one.csv'?"),
        ("one.csv --horizon 3 --target sale", "Did you mean 'sales'?"),
        ("shops.csv --horizon 3 --id shop", "could be 'sales', 'visits', 'price'"),
        ("shops.csv --horizon 3 --id shop --target kind", "column 'kind', row 2: 'x' is not a number"),
        ("one.csv --horizon 90 --model lstm", "too little data"),
        ("one.csv --horizon 3 --model auto --hidden 8", "--hidden does not apply to auto"),
        (
            "shops.csv --horizon 4 --id shop --target sales --future promo",
            "future column 'promo' has no value for 2020-03-04",
        ),
        ("one.csv --horizon 0", "horizon must be"),
        ("one.csv --horizon 3 --model lstn", "Did you mean 'lstm'?"),
        ("one.csv --horizon 3 --model naive --hidden 8", "--hidden does not apply to naive"),
        ("one.csv --horizon 3 --model sarima --order 1,x", "whole numbers"),
        ("one.csv --horizon 3 --out nowhere/f.csv", "the folder nowhere does not exist"),
        ("one.csv --horizon 3 --out ./one.csv", "which is an input"),
    ],
)
def test_bad_input_exits_2_and_leaves_the_output_alone(run, words, message):
    Path("out.csv").write_text("earlier")
    result = run(f"forecast --out out.csv {words}")
    assert (result.code, result.out) == (2, "")
    assert message in result.err
    assert Path("out.csv").read_text() == "earlier"


def test_a_full_disk_leaves_the_earlier_file_whole(run, monkeypatch):
    def fill(table, file, *_):
        file.write("half")
        raise OSError(28, "No space left on device")

    Path("out.csv").write_text("earlier")
    monkeypatch.setattr(writing, "write_csv", fill)
    result = run("forecast one.csv --horizon 3 --model naive --out out.csv")
    assert (result.code, Path("out.csv").read_text()) == (2, "earlier")
    assert "No space left" in result.err
    assert sorted(path.name for path in Path().iterdir()) == ["one.csv", "out.csv", "shops.csv"]


def test_names_stay_text_in_a_spreadsheet(run):
    pd.concat(frame(-np.arange(9), name) for name in ("=1+1", "007")).to_csv("names.csv", index=False)
    lines = run("forecast names.csv --horizon 1 --model naive").out.splitlines()
    assert [line.split(",")[:4] for line in lines[1:]] == [["007", "10", "y", "-8.0"], ["'=1+1", "10", "y", "-8.0"]]
    run("forecast names.csv --horizon 1 --model naive --out f.parquet")
    assert list(pd.read_parquet("f.parquet").series) == ["007", "=1+1"]


def test_a_terminal_shows_progress_and_ctrl_c_ends_cleanly(tmp_path):
    ours, theirs = pty.openpty()
    words = "forecast one.csv --horizon 3 --model lstm --steps 1000000 --out f.csv"
    process = subprocess.Popen(
        [*COMMAND, *words.split()],
        cwd=tmp_path,
        stderr=theirs,
        env={**os.environ, "TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job would ignore it
    )
    os.close(theirs)
    shown = b""
    try:
        while b"Training" not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        while b"Interrupted." not in shown:
            shown += os.read(ours, 4096)
        assert process.wait(60) == 130
    finally:
        process.kill()
        os.close(ours)
    assert b"Traceback" not in shown
    assert not (tmp_path / "f.csv").exists()
