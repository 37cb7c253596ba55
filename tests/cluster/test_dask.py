"""Two Dask workers, in processes of their own on loopback, against one process."""

import os
import signal
import warnings
from contextlib import contextmanager

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from samples import SHOP_ROLES, shop

import recurra as rc
from recurra.data.held import HeldColumn
from recurra.io import pieces
from recurra.io.batches import then

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::recurra.DataWarning")]

H = 3


def sales():
    """Twelve shops, with gaps, repeats, one that has ended, one without history, and a label that only one has."""
    shops = (shop(90, ahead=H, seed=i).assign(unique_id=lambda rows, i=i: f"0{i}" + rows.unique_id) for i in range(4))
    rows = pd.concat(shops, ignore_index=True)
    rows = rows[(rows.ds != "2020-01-20") & ~((rows.unique_id == "03b") & (rows.ds > "2020-02-15"))]
    rows.loc[rows.unique_id == "03c", "kind"] = "late"
    rows.loc[(rows.unique_id == "02a") & (rows.ds == "2020-02-01"), "promo"] = "closing down"
    new = rows[rows.unique_id == "00a"].assign(unique_id="new", y=np.nan, visits=np.nan)
    rows = pd.concat([rows, rows[:3], rows[-20:-18], new]).sample(frac=1, random_state=0)
    return rows.assign(month=rows.ds.dt.month)


ROWS = sales()


@pytest.fixture(scope="module")
def client():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    cluster = LocalCluster(n_workers=2, threads_per_worker=2, **loopback)
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(pieces, "ROWS_AT_ONCE", 300)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each series is spread over the partitions, and each of those has several row groups."""
    path = tmp_path_factory.mktemp("data") / "sales"
    ROWS.to_parquet(path, index=False, partition_cols=["month"], row_group_size=100)
    return path


@pytest.fixture(scope="module")
def model():
    early = ROWS[ROWS.ds < "2020-03-10"]
    return rc.Forecaster(H, training=rc.Training(steps=0)).fit(rc.Panel(early, **SHOP_ROLES))


def tasks_done(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


@contextmanager
def on(client):
    """Work on the cluster, which every worker must take part in."""
    before = tasks_done(client)
    with joblib.parallel_config(backend="dask", client=client):
        yield
    assert all(count > before.get(worker, 0) for worker, count in tasks_done(client).items())


def with_warnings(job):
    with warnings.catch_warnings(record=True) as caught:
        for category in (rc.DataWarning, rc.FallbackWarning):
            warnings.simplefilter("always", category)
        return job(), sorted(str(each.message) for each in caught)


def assert_close(found, expected):
    """Networks work in single precision, and round differently when other series share a batch."""
    pd.testing.assert_frame_equal(found, expected, rtol=1e-5, atol=1e-4)


def assert_same_on(client, job):
    expected = job()
    with on(client):
        assert_close(job(), expected)


@pytest.mark.parametrize("options", [{}, {"freq": "W", "aggregate": "sum"}, {"id": ["unique_id", "kind"]}])
def test_the_workers_read_the_panel_that_one_process_does(client, folder, options):
    expected = rc.Panel(folder, **SHOP_ROLES, **options)
    with on(client):
        found = rc.Panel(folder, **SHOP_ROLES, **options)
    assert isinstance(found.y, HeldColumn)
    assert (sorted(found.notes), found.schema) == (sorted(expected.notes), expected.schema)
    for change in (lambda panel: panel, lambda panel: panel.since("2020-01-20").until("2020-02")):
        pd.testing.assert_frame_equal(change(found).to_frame(), change(expected).to_frame())


def test_frequency_and_end_are_those_of_the_whole_table(client, tmp_path):
    """Alone, the last file would be weekly, and its series would not have ended."""
    days = pd.date_range("2021-01-04", periods=200)
    for name, times in {"a": days, "b": days, "c": days, "z": days[:100:7]}.items():
        pd.DataFrame({"unique_id": name, "ds": times, "y": times.day}).to_parquet(tmp_path / f"{name}.parquet")
    with on(client), pytest.warns(rc.DataWarning, match="Left out 1 series that ended by 2021-04-12: 'z'"):
        found = rc.Naive(2).fit(rc.Panel(tmp_path / "*.parquet", mapped=True)).predict()
    assert list(found.series.unique()) == ["a", "b", "c"]
    assert set(found.time) == {pd.Timestamp("2021-07-23"), pd.Timestamp("2021-07-24")}
    assert set(found.forecast) == {22}


@pytest.mark.parametrize("asked", [{}, {"origin": "2020-03-01", "quantiles": [0.3]}])
def test_predict(client, folder, model, asked):
    expected, warned = with_warnings(lambda: model.predict(ROWS, **asked))
    with on(client):
        found, said = with_warnings(lambda: model.predict(folder, **asked))
    assert ("new" in set(found.series)) == (not asked)
    assert_close(found, expected)
    assert said == warned


def test_new_rows_are_joined_to_the_history_and_to_a_plan(client, model, tmp_path):
    rows = ROWS[ROWS.ds >= "2020-03-10"]
    rows[rows.ds <= "2020-03-30"].to_parquet(tmp_path / "new", partition_cols=["kind"], index=False)
    plan = rows[rows.ds > "2020-03-30"][["unique_id", "ds", "promo", "price"]]
    assert_same_on(client, lambda: model.predict(tmp_path / "new", future=plan))


def test_data_in_memory_is_sent_to_the_workers(client, model):
    assert_same_on(client, lambda: model.predict(ROWS))
    assert_same_on(client, lambda: rc.backtest([rc.Naive(H), rc.Mean(H)], rc.Panel(ROWS, target="y")))


@pytest.mark.filterwarnings("ignore::recurra.FallbackWarning")
@pytest.mark.parametrize("refit", [False, True])
def test_backtest(client, folder, refit):
    models = (
        [rc.SeasonalNaive(H), rc.Naive(H, bounds=(0, 70))] if refit else rc.Forecaster(H, training=rc.Training(steps=0))
    )
    assert_same_on(client, lambda: rc.backtest(models, rc.Panel(folder, **SHOP_ROLES), windows=2, refit=refit))


def test_scores_are_summed_on_the_workers(client, folder):
    assert_same_on(client, lambda: rc.score(rc.backtest_batches(rc.Naive(H), folder), ["series", "step"]))


def test_a_hierarchy_and_its_totals(client, folder):
    def job():
        model = rc.Forecaster(H, training=rc.Training(steps=0), hierarchy=[["kind"]])
        model.fit(rc.Panel(folder, static="kind"))
        return pd.concat([model.predict(), model.totals(by="kind", n=50)])

    assert_same_on(client, job)


@pytest.mark.parametrize("call", [rc.anomalies, rc.fill])
def test_anomalies_and_fill(client, folder, call):
    expected = call(rc.Panel(ROWS, target="y"))
    with on(client):
        assert_close(call(rc.Panel(folder, target="y")), expected)


def test_a_fitted_detector(client, folder):
    detector = rc.AnomalyDetector().fit(rc.Panel(ROWS, target="y").until("2020-03-01"))
    assert_same_on(client, lambda: detector.predict(folder))


def test_a_warning_names_the_series_of_all_the_parts_once(client, tmp_path):
    rows = pd.DataFrame([(f"s{i:02}", t, t % 3) for i in range(40) for t in range(0 if i % 10 else 28, 30)])
    rows.set_axis(["unique_id", "ds", "y"], axis=1).to_parquet(tmp_path / "a.parquet")
    model = rc.SeasonalNaive(2, season=7).fit(tmp_path)
    with on(client):
        _, said = with_warnings(lambda: model.predict(tmp_path))
    assert len(said) == 1
    assert "4 series" in said[0]
    assert said[0].endswith("'s00', 's10', 's20', 's30'.")


def test_an_error_names_the_row_of_the_whole_table(client, tmp_path, capfd):
    rows = ROWS.astype({"y": str}).reset_index(drop=True)
    rows.loc[900, "y"] = "lots"
    rows.to_parquet(tmp_path / "a.parquet", row_group_size=100)
    with pytest.raises(rc.InputError, match="column 'y', row 901: 'lots' is not a number"), on(client):
        rc.Panel(tmp_path)
    assert "lots" not in capfd.readouterr().err


def test_files_that_the_workers_cannot_see(client):
    import fsspec

    with fsspec.open("memory://only-here/a.parquet", "wb") as file:
        ROWS.to_parquet(file)
    with pytest.raises(rc.InputError, match="A worker cannot find the files of memory://only-here"), on(client):
        rc.Panel("memory://only-here", mapped=True)


def test_each_worker_writes_its_parts(client, folder, model, tmp_path):
    with on(client):
        batches = then(model.predict_batches(folder), lambda table: table.assign(writer=os.getpid()))
        count = rc.write(batches, tmp_path / "out")
    found = pd.read_parquet(tmp_path / "out")
    assert set(found.pop("writer")) == set(client.run(os.getpid).values())
    assert count == len(found)
    assert_close(found, model.predict(folder))


def test_a_failed_job_leaves_the_earlier_result(client, folder, model, tmp_path):
    def failing(table):
        if "03c" in set(table.series):
            raise rc.InputError("The last part fails.")
        return table

    rc.write(ROWS, tmp_path / "old")
    for name in ("old", "new", "new.csv"):
        with pytest.raises(rc.InputError, match="The last part fails"), on(client):
            rc.write(then(model.predict_batches(folder), failing), tmp_path / name)
    assert [each.name for each in tmp_path.iterdir()] == ["old"]
    assert len(pd.read_parquet(tmp_path / "old")) == len(ROWS)


@pytest.mark.parametrize(
    "command",
    [
        "predict model {}",
        "forecast {} --horizon 2 --model naive",
        "backtest {} --horizon 2 --model naive",
        "anomalies {}",
        "fill {}",
    ],
)
def test_the_commands(client, folder, run, command):
    rc.SeasonalNaive(H).fit(ROWS).save("model")
    command = command.format(folder)
    alone = run(f"{command} --out alone.parquet")
    before = tasks_done(client)
    spread = run(f"{command} --out spread --scheduler {client.scheduler.address}")
    assert tasks_done(client) != before
    assert (alone.code, spread.code, spread.out) == (0, 0, alone.out)
    said = [*alone.err.replace("alone.parquet", "spread").splitlines(), "Working on 2 workers."]
    assert sorted(spread.err.splitlines()) == sorted(said)
    assert_close(pd.read_parquet("spread"), pd.read_parquet("alone.parquet"))


def test_a_panel_outlives_its_block_but_not_its_client(client, folder):
    with Client(client.scheduler.address, set_as_default=False) as own:
        with on(own):
            model = rc.Naive(H).fit(folder)
        assert_close(model.predict(), rc.Naive(H).fit(folder).predict())
    with pytest.raises(rc.ClusterError, match="client that held this data is closed"):
        model.predict()


def test_the_job_survives_the_loss_of_a_worker(client, folder, model, tmp_path):
    """The worker dies within a task, while it holds some of the rows and has written some of the parts."""
    flag = tmp_path / "killed"

    def dying(table):
        if "02a" in set(table.series) and not flag.exists():
            flag.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return table

    with joblib.parallel_config(backend="dask", client=client):
        rc.write(then(model.predict_batches(folder), dying), tmp_path / "out")
    assert flag.exists()
    assert_close(pd.read_parquet(tmp_path / "out"), model.predict(folder))
