"""No output replaces an input, and each is what its name says or is refused before the fit."""

import csv
import errno
import gzip
import io
import json
import math
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st
from samples import frame
from torch.distributed.run import get_args_parser

import recurra as rc
from recurra.cli import app, main
from recurra.io.writing import as_json_lines, write_csv, write_table

ROWS = pd.concat([frame(range(9)), frame(range(9), "b")])
FORECAST = "forecast {} --horizon 1 --model naive"


@pytest.fixture(autouse=True)
def _files(tmp_path):
    ROWS.to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "parts").mkdir()
    ROWS[:9].to_parquet(tmp_path / "parts" / "a.parquet")
    ROWS[9:].to_parquet(tmp_path / "b.parquet")
    (tmp_path / "parts" / "b.parquet").symlink_to(tmp_path / "b.parquet")
    (tmp_path / "link").symlink_to(tmp_path / "parts")


@pytest.fixture
def no_fit(monkeypatch):
    monkeypatch.setattr(rc.Naive, "fit", lambda *_: pytest.fail("the model was fitted"))


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def exit_code(monkeypatch, command):
    monkeypatch.setattr(sys, "argv", ["recurra", *command.split()])
    with pytest.raises(SystemExit) as stop:
        main()
    return stop.value.code


@pytest.mark.parametrize("option", ["--out", "--save", "--report"])
@pytest.mark.parametrize("name", ["parts/a.parquet", "parts/new.parquet", "link/a.parquet", "b.parquet"])
def test_a_folder_that_is_read_is_not_written_to(run, no_fit, option, name):
    before, result = files(), run(f"{FORECAST.format('parts')} {option} {name}")
    assert (result.code, "which is an input" in result.err, files()) == (2, True, before)


def test_the_file_on_standard_input_is_not_written_to(run, no_fit, monkeypatch, capsys):
    before = files()
    with Path("a.csv").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert exit_code(monkeypatch, f"{FORECAST.format('-')} --out a.csv") == 2
    assert ("which is an input" in capsys.readouterr().err, files()) == (True, before)


def test_a_read_only_folder_is_refused_before_the_fit_even_if_the_file_may_be_written(run, no_fit, monkeypatch):
    def refuse(*_):  # as a folder's mode would, were the tests not run by root
        raise OSError(errno.EROFS, "Read-only file system")

    Path("out.csv").write_text("earlier")
    monkeypatch.setattr(Path, "touch", refuse)
    result = run(f"{FORECAST.format('a.csv')} --out out.csv")
    assert (result.code, result.err) == (2, "Error: Cannot write out.csv: Read-only file system.\n")
    assert "Cannot write parts/checkpoint" in run("forecast a.csv --horizon 1 --checkpoint parts").err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    "command", [FORECAST.format("a.csv"), "inspect a.csv", "backtest a.csv --horizon 1 --model naive"]
)
def test_a_full_disk_on_standard_output_gets_a_message(run, monkeypatch, capsys, command):
    with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert exit_code(patch, command) == 2
    assert capsys.readouterr().err.endswith("Error: Cannot write to standard output: No space left on device.\n")


@pytest.mark.parametrize("name", ["o.xls", "o.ODS", "o.xlsm", "o.feather", "o.csv.zip", "o.xlsx.gz", "o.parquet.gz"])
def test_a_format_that_is_not_written_is_refused_before_the_fit(run, no_fit, name):
    result = run(f"{FORECAST.format('a.csv')} --out {name}")
    assert (result.code, "not written in that format" in result.err, Path(name).exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("o.tsv", lambda path: pd.read_csv(path, sep="\t")),
        ("o.json", lambda path: pd.DataFrame(json.loads(path.read_text()))),
        ("o.json.gz", lambda path: pd.DataFrame(json.loads(gzip.decompress(path.read_bytes())))),
        ("tmp.x7Qp", pd.read_csv),
    ],
)
def test_the_name_gives_the_format(tmp_path, name, read):
    assert write_table([ROWS[:0], ROWS[:5], ROWS[5:]], tmp_path / name) == 18
    pd.testing.assert_frame_equal(read(tmp_path / name), ROWS.reset_index(drop=True))


@given(
    st.lists(st.tuples(st.text(" a,\t\"'é\r\n", min_size=1), st.floats(), st.integers(-(2**63), 2**63 - 1)), min_size=1)
)
def test_text_formats_give_back_every_value(rows):
    table = pd.DataFrame([(f"x{text}", *rest) for text, *rest in rows], columns=["a,b", "x", "n"])
    table["time"] = pd.date_range("2020-03-29", periods=len(table), freq="h", tz="Europe/Berlin")
    write_csv(table, ours := io.StringIO())
    found = list(csv.reader(io.StringIO(ours.getvalue(), newline="")))
    assert found[0] == list(table)
    for cells, line, (text, x, n, time) in zip(
        found[1:], as_json_lines(table).splitlines(), table.to_numpy(), strict=True
    ):
        assert (cells[0], repr(float(cells[1] or "nan")), cells[2:]) == (text, repr(x), [str(n), str(time)])
        assert json.loads(line) == {"a,b": text, "x": x if math.isfinite(x) else None, "n": n, "time": str(time)}


def test_what_a_spreadsheet_cannot_hold_is_written_as_text(tmp_path):
    ids, old = [1234567890123456789, 1234567890123456788], pd.to_datetime(["1850-01-01", "1950-01-01"])
    table = pd.DataFrame({"id": ids, "label": pd.Categorical(ids), "old": old, "new": old + pd.DateOffset(years=100)})
    write_table(table.assign(small=[7, 10**15 - 1]), tmp_path / "o.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "o.xlsx").active.values)[1:] == [
        (str(ids[0]), str(ids[0]), "1850-01-01", pd.Timestamp("1950"), 7),
        (str(ids[1]), str(ids[1]), "1950-01-01", pd.Timestamp("2050"), 10**15 - 1),
    ]


def test_every_option_has_a_spelling_that_torchrun_passes_on(run):
    parser = get_args_parser()
    for name, command in typer.main.get_command(app).commands.items():
        for flag in (option.opts[-1] for option in command.params):
            assert parser.parse_args(["-m", "recurra", name, flag, "X"]).training_script_args == [name, flag, "X"]
    backtest = "backtest a.csv --horizon 1 --model naive {} 7"
    assert run(backtest.format("--from")) == run(backtest.format("--start"))
