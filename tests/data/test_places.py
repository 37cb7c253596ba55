"""Globs, URLs, buffers, SQLite and Prometheus' answers. `test_servers.py` has PostgreSQL and an object store."""

import functools
import http.server
import io
import json
import sqlite3
import threading
import traceback
import uuid
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import fsspec
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recurra as rc
from recurra.errors import shown_url
from recurra.io.sql import SqlTable
from recurra.io.writing import write_table

DAYS = pd.date_range("2024", periods=20, unit="us")
SALES = pd.DataFrame({"unique_id": ["a"] * 20 + ["b"] * 20, "ds": DAYS.append(DAYS), "y": range(1, 41)})
NAIVE = "--horizon 2 --model naive"


def assert_sales(panel):
    pd.testing.assert_frame_equal(panel.to_frame(), SALES, check_dtype=False)


@pytest.fixture(params=["local", "memory"])
def folder(request, tmp_path):
    return str(tmp_path) if request.param == "local" else f"memory://{uuid.uuid4().hex}"


def put(url, table):
    with fsspec.open(url, "wb", auto_mkdir=True) as file:
        table.to_parquet(file) if url.endswith("parquet") else table.to_csv(file, index=False)


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_glob_is_one_table(folder, suffix, mapped):
    for week, rows in SALES.groupby(SALES.ds.dt.day // 7):
        put(f"{folder}/week{week}.{suffix}", rows)
    put(f"{folder}/other.{suffix}", SALES.assign(y=0))
    assert_sales(rc.Panel(f"{folder}/week*.{suffix}", mapped=mapped))
    with pytest.raises(rc.InputError, match="No file matches"):
        rc.Panel(f"{folder}/day*.{suffix}", mapped=mapped)


def test_folders_name_columns_and_a_delta_table_is_refused(folder):
    for name, rows in SALES.groupby("unique_id"):
        put(f"{folder}/unique_id={name}/part.parquet", rows[["ds", "y"]])
    for place in (folder, f"{folder}/**/*.parquet"):
        assert_sales(rc.Panel(place))
    put(f"{folder}/_delta_log/0.json", SALES)
    for place in (folder, f"{folder}/*/*.parquet"):
        with pytest.raises(rc.InputError, match=f"{folder}.* is a Delta table"):
            rc.Panel(place)


@pytest.mark.parametrize("mapped", [False, True])
def test_an_error_names_the_file_of_a_glob_and_its_own_row(folder, mapped):
    put(f"{folder}/a.csv", SALES[:20])
    put(f"{folder}/b.csv", SALES[20:].astype(str).replace("22", "many"))
    with pytest.raises(rc.InputError, match=r"In b.csv of .*, column 'y', row 3: 'many'"):
        rc.Panel(f"{folder}/*.csv", mapped=mapped)
    put(f"{folder}/b.csv", SALES[20:].rename(columns={"y": "z"}))
    with pytest.raises(rc.InputError, match=r"b\.csv has other columns"):
        rc.Panel(f"{folder}/*.csv", mapped=mapped)


def test_a_file_whose_name_is_like_a_glob(tmp_path):
    SALES.to_csv(tmp_path / "sales [1].csv", index=False)
    assert_sales(rc.Panel(str(tmp_path / "sales [1].csv")))
    assert_sales(rc.Panel((tmp_path / "sales [1].csv").as_uri()))


def test_every_file_of_a_command_may_be_at_a_url(run):
    at = f"memory://{uuid.uuid4().hex}"
    put(f"{at}/in/sales.csv", SALES.assign(price=2.0))
    put(f"{at}/plan.csv", pd.DataFrame({"ds": ["2024-01-21", "2024-01-22"], "price": 3.0}))
    outputs = f"--out {at}/out.csv.gz --save {at}/m --report {at}/report.html"
    assert run(f"forecast {at}/in/*.csv {NAIVE} --future price --plan {at}/plan.csv {outputs}").code == 0
    assert pd.read_csv(f"{at}/out.csv.gz").forecast.tolist() == [20, 20, 40, 40]
    assert fsspec.filesystem("memory").cat(f"{at}/report.html").lower().startswith(b"<!doctype")
    assert pd.read_csv(io.StringIO(run(f"predict {at}/m").out)).forecast.tolist() == [20, 20, 40, 40]
    assert not any(Path().iterdir())


def test_no_output_goes_where_the_input_would_find_it(run, folder):
    put(f"{folder}/sales.csv", SALES)
    for source, out in (("sales.csv", "sales.csv"), ("*.csv", "forecast.csv")):
        assert "Will not write" in run(f"forecast {folder}/{source} {NAIVE} --out {folder}/{out}").err
    assert_sales(rc.Panel(f"{folder}/*.csv"))


def test_a_model_goes_through_a_buffer():
    (model := rc.Naive(2).fit(SALES)).save(buffer := io.BytesIO())
    with pytest.raises(rc.InputError, match=r"seek\(0\)"):
        rc.load(buffer)
    pd.testing.assert_frame_equal(rc.load(io.BytesIO(buffer.getvalue())).predict(), model.predict())
    with pytest.raises(rc.InputError, match="the buffer is not a Recurra model file, or it is damaged"):
        rc.load(io.BytesIO(buffer.getvalue()[:-9]))
    with pytest.raises(rc.InputError, match="binary buffer"):
        model.save(io.StringIO())


def range_answer():
    values = [[1_700_000_040 + 60 * i, text] for i, text in enumerate(["1.5", "NaN", "+Inf", "4"])]
    result = [{"metric": {"__name__": "load", "job": "web", "instance": host}, "values": values} for host in "ab"]
    return {"status": "success", "data": {"resultType": "matrix", "result": result}}


def test_prometheus_answers_a_range_query_over_http(tmp_path):
    pytest.importorskip("aiohttp")
    (tmp_path / "query_range").write_text(json.dumps(range_answer()))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://me:hunter2@127.0.0.1:{server.server_port}"
        data = rc.Panel(f"{address}/query_range?query=rate(load[5m])&step=60&token=hunter2")
        with pytest.raises(rc.InputError, match="no such file") as error:
            rc.Panel(f"{address}/other.csv?token=hunter2")
        server.shutdown()
    assert "hunter2" not in data.source + "".join(traceback.format_exception(error.value)[-1:])
    assert list(data.ids) == ['load{instance="a",job="web"}', 'load{instance="b",job="web"}']
    assert data.describe().endswith("every minute from 2023-11-14 22:14:00+00:00 to 2023-11-14 22:17:00+00:00")
    assert pd.Series(data.history(1)[:, 0]).fillna(0).tolist() == [1.5, 0, 0, 4]
    assert list(rc.Panel(tmp_path / "query_range", id="instance").ids) == ["a", "b"]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"status": "error", "errorType": "bad_data", "error": "parse error"}, "an error of Prometheus: parse error"),
        ({"data": {"resultType": "matrix", "result": []}}, "no rows of data"),
        ({"data": {"resultType": "vector", "result": [{"metric": {}, "value": [1, "1"]}]}}, "range query"),
    ],
)
def test_other_answers_of_prometheus(answer, message, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(answer))
    with pytest.raises(rc.InputError, match=message):
        rc.Panel(tmp_path / "a.json")


@given(password=st.text("xyz@/:?#&=% '", min_size=1), escaped=st.booleans())
def test_no_part_of_a_password_is_shown(password, escaped):
    written = quote(password, safe="") if escaped else password
    assert shown_url(f"mysql://me:{written}@host:1/db").startswith("mysql://***")
    assert not set("xz") & set(shown_url(f"mysql://me:{written}@host:1/db"))
    assert shown_url(f"https://host/a.csv?step=5&sig={quote(password, safe='')}") == "https://host/a.csv?step=5&sig=***"


class TestSqlite:
    @pytest.fixture(autouse=True)
    def database(self, run):
        pytest.importorskip("sqlalchemy")
        with closing(sqlite3.connect("a.db")) as connection:
            SALES.to_sql("sales", connection, index=False)

    def rows(self, query):
        with closing(sqlite3.connect("a.db")) as connection:
            return connection.execute(query).fetchall()

    def test_a_query_is_run_as_it_is_written_and_changes_nothing(self):
        with pytest.raises(rc.InputError):
            rc.Panel("sqlite:///a.db", query="drop table sales")
        assert_sales(rc.Panel("sqlite:///a.db", query="select * from sales where ds like '%00:00'"))

    @pytest.mark.parametrize(
        ("url", "query", "message"),
        [
            ("sqlite:///a.db", None, r"is a database.*query= \(--query\)"),
            ("sqlite:///a.db", "select * from sale", "no such table: sale"),
            ("sqlite:///a.db", "select * from sales where y < 0", "no rows of data in the query"),
            ("sqlite:///b.db", "select 1", "b.db does not exist"),
            ("a.db", "select 1", "needs a database's URL"),
        ],
    )
    def test_what_cannot_be_read(self, url, query, message):
        with pytest.raises(rc.InputError, match=message):
            rc.Panel(url, query=query)

    def test_a_table_is_never_replaced_unasked(self, run):
        command = f"forecast sqlite:///a.db --query select*from[sales] {NAIVE} --out sqlite:///a.db"
        assert "Name the table" in run(command).err
        assert "has a table 'SALES' already" in run(f"{command} --table SALES").err
        for option, count in (("", 4), ("--if-exists append", 8), ("--if-exists replace", 4)):
            assert run(f"{command} --table next {option}").code == 0
            assert self.rows("select count(*), max(forecast) from next") == [(count, 40)]
        assert "Will not write over" in run(f"{command} --table later --save a.db").err

    def test_a_classifier_reads_a_query(self, run):
        cases = pd.DataFrame(
            {"case": [i // 4 for i in range(48)], "x": range(48), "kind": ["low"] * 24 + ["high"] * 24}
        )
        with closing(sqlite3.connect("a.db")) as connection:
            cases.to_sql("cases", connection, index=False)
        options = "--id case --label kind --model linear --steps 1 --save m"
        assert run(f"classify sqlite:///a.db --query select*from[cases] {options}").code == 0
        assert list(rc.load("m").classes_) == ["high", "low"]

    def test_a_write_that_fails_leaves_the_old_table(self):
        def batches():
            yield SALES[:5]
            raise rc.InputError("stopped")

        with pytest.raises(rc.InputError, match="stopped"):
            write_table(batches(), SqlTable("sqlite:///a.db", "sales", if_exists="replace"))
        assert self.rows("select count(*) from sales") == [(40,)]
