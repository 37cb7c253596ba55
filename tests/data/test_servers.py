"""PostgreSQL and SeaweedFS's S3 server, each started here on loopback."""

import glob
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import joblib
import numpy as np
import pandas as pd
import pytest

import recurra as rc
from recurra.io.files import read_table
from recurra.io.sql import SqlTable
from recurra.io.table import Reading
from recurra.io.writing import write_table

pytestmark = pytest.mark.slow

PASSWORD = "open@sesame/42"
HOURS = pd.date_range("2024-10-26 12:00", periods=30, freq="h", tz="UTC", unit="us")
HOSTILE = "x'); drop table sales; --"
SALES = pd.DataFrame({"unique_id": ["a"] * 30 + [HOSTILE] * 30, "ds": HOURS.append(HOURS), "y": range(1, 61)})


def program(name, *folders):
    if not (found := shutil.which(name, path=os.pathsep.join([*folders, os.environ["PATH"]]))):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def serving(command, answers, stop, **options):
    """Run a server until the end of the block, which starts once `answers` stops raising."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as server:
        try:
            deadline = time.monotonic() + 180
            while True:
                try:
                    answers()
                    break
                except Exception:
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise
                    time.sleep(0.5)
            yield
        finally:
            server.send_signal(stop)


@pytest.fixture(scope="module")
def postgres():
    """The URL of a database that has the table `sales`, and an engine for it."""
    import sqlalchemy

    programs = Path(program("initdb", *glob.glob("/usr/lib/postgresql/*/bin"))).resolve().parent  # noqa: PTH207
    user, (port,) = "nobody" if os.geteuid() == 0 else None, free_ports(1)  # it refuses to run as root
    url = f"postgresql://me:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text(PASSWORD)
        options = {"cwd": folder, "user": user}
        setup = ["-D", "data", "-U", "me", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        subprocess.run([programs / "initdb", *setup], check=True, capture_output=True, **options)
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        with serving(command, lambda: SALES.to_sql("sales", engine, index=False), signal.SIGINT, **options):
            yield url, engine


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """The URL of an empty bucket, with the environment that leads to its server."""
    import pyarrow.fs

    folder, ports = tmp_path_factory.mktemp("s3"), free_ports(8)
    keys = [{"accessKey": "me", "secretKey": PASSWORD}]
    identities = [{"name": "me", "credentials": keys, "actions": ["Admin", "Read", "List", "Write"]}]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [f"-{part}.port{kind}" for kind in ("", ".grpc") for part in ("s3", "master", "volume", "filer")]
    command = [program("weed"), "server", "-s3", "-s3.config=s3.json", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-s3.ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0", "-volume.preStopSeconds=0"]
    command += ["-master.volumeSizeLimitMB=8", *map("{}={}".format, names, ports)]
    settings = {"ENDPOINT_URL": f"http://127.0.0.1:{ports[0]}", "ACCESS_KEY_ID": "me", "SECRET_ACCESS_KEY": PASSWORD}
    settings |= {"REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}

    def answers():
        socket.create_connection(("127.0.0.1", ports[0])).close()
        client = pyarrow.fs.S3FileSystem(endpoint_override=settings["ENDPOINT_URL"], allow_bucket_creation=True)
        client.create_dir("shop")

    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(f"AWS_{name}", value)
        with serving(command, answers, signal.SIGKILL, cwd=folder):
            yield "s3://shop"


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs a command line whose words may hold spaces, and returns its code and all that it printed."""
    from recurra.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["recurra", *words])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, "".join(capsys.readouterr())

    return run


def test_a_query_keeps_its_types(postgres):
    query = "select unique_id, ds, y::numeric / 1000 as y from sales where unique_id not like '%:z'"
    for database in postgres:
        found = rc.Panel(database, query=query).to_frame()
        assert (list(found.ds), list(found.y)) == (list(SALES.ds), list(SALES.y / 1000))
    daily = rc.Panel(postgres[0], query="select ds::date as day, sum(y) as y from sales group by 1")
    assert (str(daily.axis), daily.y.sum()) == ("every day", SALES.y.sum())


def test_from_a_query_to_a_table_with_no_password_anywhere(postgres, command):
    (url, engine), name = postgres, 'next "week"; drop table sales'
    source = [url, "--query", "select * from sales"]
    options = ["--horizon", "2", "--model", "naive", "--save", "m", "--report", "r.html", "--out", url, "--table", name]
    runs = [
        command("forecast", *source, *options),
        command("forecast", *source, *options),
        command("predict", "m", *source, "--out", url, "--table", name, "--if-exists", "append"),
        command("inspect", *source, "--report", "i.html"),
        command("inspect", url, "--query", "select * from nowhere"),
        command("inspect", url.replace("42@", "43@"), "--query", "select 1"),
        command("inspect", url),
    ]
    assert [code for code, _ in runs] == [0, 2, 0, 0, 2, 2, 2]
    assert "password authentication failed" in runs[5][1]
    files = [Path(file).read_bytes() for file in ("m", "r.html", "i.html")]
    assert not any(b"sesame" in each for each in (*files, str(runs).encode()))
    found = pd.read_sql_table(name, engine)
    assert (list(found.series), list(found.forecast)) == (["a", "a", HOSTILE, HOSTILE] * 2, [30, 30, 60, 60] * 2)
    assert found.time[0] == HOURS[-1] + pd.Timedelta(hours=1)


def test_a_write_is_one_transaction(postgres):
    url, engine = postgres
    with pytest.raises(rc.InputError, match="Cannot write to postgresql"):
        write_table([SALES, SALES.assign(y="many")], SqlTable(url, "sales", if_exists="replace"))
    assert len(pd.read_sql_table("sales", engine)) == 60


def test_an_object_store_holds_the_data_the_model_and_the_results(bucket, command):
    for day, rows in SALES.groupby(SALES.ds.dt.day):
        write_table(rows, f"{bucket}/sales/{day}.parquet")
    for place in (f"{bucket}/sales/*.parquet", f"{bucket}/sales"):
        for mapped in (False, True):
            assert rc.Panel(place, mapped=mapped).y.ravel().tolist() == list(SALES.y)
    outputs = ["--out", f"{bucket}/next.csv", "--save", f"{bucket}/models/m"]
    assert command("forecast", f"{bucket}/sales/*.parquet", "--horizon", "2", "--model", "naive", *outputs)[0] == 0
    assert rc.Panel(f"{bucket}/next.csv", "time", "forecast", "series").y.ravel().tolist() == [30, 30, 60, 60]
    assert rc.load(f"{bucket}/models/m").predict().forecast.tolist() == [30, 30, 60, 60]
    with pytest.raises(rc.InputError, match="there is no such file"):
        rc.Panel(f"{bucket}/absent.csv")


def test_workers_read_and_write_a_bucket_with_no_password_anywhere(bucket, capfd):
    from distributed import LocalCluster

    for day, rows in SALES.groupby(SALES.ds.dt.day):
        write_table(rows, f"{bucket}/parts/day={day}/a.parquet")
    url = bucket.replace("//", f"//me:{quote(PASSWORD, safe='')}@")
    expected = rc.Naive(2).fit(SALES).predict()
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster, cluster.get_client():
        with joblib.parallel_config(backend="dask"):
            panel = rc.Panel(f"{url}/parts", mapped=True)
            rc.write(rc.fill_batches(panel), f"{url}/forecasts")
            rc.write(rc.Naive(2).fit(panel).predict_batches(), f"{url}/forecasts")  # in place of that result
            with pytest.raises(rc.InputError, match="holds other files") as refusal:
                rc.write(rc.fill_batches(panel), f"{url}/parts")
        assert not isinstance(panel.y, np.ndarray)
    pd.testing.assert_frame_equal(read_table(f"{bucket}/forecasts", Reading()).cells.reset_index(drop=True), expected)
    assert "sesame" not in str(refusal.value) + "".join(capfd.readouterr())
