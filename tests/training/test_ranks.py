"""Several processes, for real, on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import joblib
import pandas as pd
import pytest
import torch
from distributed import Client, LocalCluster
from layer_checks import assert_close
from samples import frame, quick, seasonal, shop

import recurra as rc

pytestmark = pytest.mark.slow
SCRIPT = Path(__file__).with_name("ranked_fit.py")
PATHS = os.pathsep.join(filter(None, [str(SCRIPT.parents[1]), os.environ.get("PYTHONPATH")]))
ENVIRONMENT = os.environ | {"PYTHONPATH": PATHS, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}


def torchrun(*words, **environment):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} --monitor-interval 3"
    )
    command = [sys.executable, *launch.split(), *words]
    return subprocess.run(command, env=ENVIRONMENT | environment, capture_output=True, text=True, timeout=600)


def test_two_ranks_have_the_gradients_of_one_process(tmp_path):
    subprocess.run([sys.executable, SCRIPT, tmp_path, "gradients"], env=ENVIRONMENT, check=True)
    assert (result := torchrun(SCRIPT, tmp_path, "gradients")).returncode == 0, result.stderr
    (alone, reads), *ranks = (torch.load(tmp_path / f"gradients-{name}.pt") for name in ("1-0", "2-0", "2-1"))
    for found, own_reads in ranks:
        assert_close(found, alone, 1e-5)
        assert own_reads < 0.85 * reads


def test_a_killed_rank_ends_the_job_and_the_restart_resumes(tmp_path):
    assert torchrun(SCRIPT, tmp_path, "long").returncode == 0
    unbroken, steps = torch.load(tmp_path / "long-0.pt")
    killed = torchrun(SCRIPT, tmp_path, "long", KILL_AT="45")
    assert killed.returncode
    assert "Rank 0 of 2 lost contact with another rank" in killed.stderr
    assert torchrun(SCRIPT, tmp_path, "long").returncode == 0
    for rank in range(2):
        weights, taken = torch.load(tmp_path / f"long-{rank}.pt")
        torch.testing.assert_close(weights, unbroken, rtol=0, atol=0)
        assert taken == steps - 40
    assert not list((tmp_path / "checkpoints").iterdir())


def test_ranks_with_different_data_are_refused(tmp_path):
    assert "different data or settings" in torchrun(SCRIPT, tmp_path, "different").stderr


def test_the_command_runs_unchanged_and_one_rank_writes(tmp_path):
    frame(seasonal(100)).to_csv(tmp_path / "a.csv", index=False)
    result = torchrun(
        "-m", "recurra", "forecast", tmp_path / "a.csv", "--horizon", "3", "--steps", "20", "--save", tmp_path / "m"
    )
    assert result.returncode == 0, result.stderr
    assert (len(result.stdout.splitlines()), result.stderr.count("Saved the model")) == (4, 1)
    assert str(rc.load(tmp_path / "m").predict().forecast[0]) in result.stdout


@pytest.mark.filterwarnings("ignore::recurra.FallbackWarning")
def test_searches_refits_and_baselines_run_on_a_dask_cluster():
    rows = pd.concat([shop(50), shop(50, seed=3).assign(unique_id=lambda rows: rows.unique_id * 2)])
    jobs = (
        lambda: rc.search(quick(2), {"network.hidden": [4, 6]}, rows).table,
        lambda: rc.backtest(quick(2), rows, every=4, refit=True),
        lambda: rc.Ets(2, trend="none").fit(rows).predict(),
    )
    expected = [job() for job in jobs]
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        for job, wanted in zip(jobs, expected, strict=True):
            done = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
            pd.testing.assert_frame_equal(job(), wanted, rtol=1e-3)
            assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > done
