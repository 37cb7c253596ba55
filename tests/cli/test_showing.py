"""`recurra inspect`, and the forms that results take."""

import io
import json
import shlex
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from samples import frame, seasonal, shop

from recurra.report.text import chart


def test_inspect_gives_a_command_that_runs(run):
    rows = shop(60, ahead=5).rename(columns={"unique_id": "shop", "ds": "day", "y": "sales"})
    pd.concat([rows[:2], rows.drop(index=[7, 8, 9])]).to_csv("a.csv", index=False)
    out = run("inspect a.csv").out
    for fact in (
        "3 series of 'sales', every day from 2020-01-01 to 2020-02-29",
        "3 missing values",
        "2 repeated rows",
        "cycle of a week",
    ):
        assert fact in out
    assert [line.split()[2] for line in out.splitlines()[1:8]] == [
        "id",
        "time",
        "target",
        "past?",
        "future",
        "future",
        "static?",
    ]
    command = out.splitlines()[-1]
    assert (
        command
        == "recurra forecast a.csv --horizon 5 --time day --id shop --target sales --future promo --future price"
    )
    assert len(run(command.removeprefix("recurra ") + " --steps 2").out.splitlines()) == 16


def test_inspect_quotes_names_and_shows_the_columns_of_a_file_that_it_cannot_use(run):
    pd.DataFrame({"my day": pd.date_range("2020", periods=9), "$(rm x)": range(9)}).to_csv("a.csv", index=False)
    assert shlex.split(run("inspect a.csv").out.splitlines()[-1])[-4:] == ["--time", "my day", "--target", "$(rm x)"]
    frame(seasonal(20)).astype({"y": object}).replace({"y": {seasonal(20)[4]: "closed"}}).to_csv("b.csv", index=False)
    result = run("inspect b.csv")
    assert (result.code, "row 6: 'closed' is not a number" in result.out, "column 'y', row 6" in result.err) == (
        2,
        True,
        True,
    )


def test_every_shared_table_opens_as_it_is(run, shared):
    kinds = (".csv", ".txt", ".parquet", ".tsf", ".ts")
    files = [file for file in sorted(shared.glob("*/*")) if file.suffix in kinds and file.name != "readme.txt"]
    assert len(files) > 25
    for file in files:
        result = run(f"inspect {file}")
        assert (result.code, "To go on:" in result.out) == (0, True), file


@pytest.mark.parametrize("name", ["o.xlsx", "o.csv", "o.csv.gz", "o.jsonl", "o.parquet"])
def test_text_stays_text_in_every_output(run, name):
    ids = ["007", "=1+1", "@cmd", "https://example.org", "{=A1}"]
    rows = pd.concat(frame([1, 2.5], id) for id in ids).assign(
        ds=lambda rows: pd.Timestamp("2020", tz="UTC") + pd.to_timedelta(rows.ds, "h")
    )
    rows.to_parquet("a.parquet")
    assert run(f"forecast a.parquet --horizon 1 --model naive --out {name}").code == 0
    if name == "o.xlsx":
        cells = openpyxl.load_workbook(name).active["A"][1:]
        assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [(id, "s", None) for id in ids]
    elif "csv" in name:
        assert list(pd.read_csv(name).series) == ["007", "'=1+1", "'@cmd", *ids[3:]]
    else:
        assert list((pd.read_parquet(name) if "parquet" in name else pd.read_json(name, lines=True)).series) == ids


def test_scores_as_json_are_all_that_is_printed(run):
    frame(seasonal(60)).to_csv("a.csv", index=False)
    naive, _ = json.loads(run("backtest a.csv --horizon 1 --model naive --start 51 --json").out)
    assert naive["mae"] == pytest.approx(np.abs(np.diff(seasonal(60)[49:])).mean())


def test_the_chart_is_for_a_terminal_alone(run, monkeypatch):
    frame(seasonal(60)).to_csv("a.csv", index=False)
    command = "forecast a.csv --horizon 7 --model seasonal-naive"
    assert len(pd.read_csv(io.StringIO(run(command).out))) == 7
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert run(command).out.count("●") == 7
    lines = chart(np.array([0, np.nan, 1.0]), pd.DataFrame({"forecast": [3.0], "lo_80": [2.0], "hi_80": [4.0]}), 80, 5)
    assert lines == ["4.000 │   ░", "      │   ●", "      │   ░", "      │  ·", "0.000 │·"]
