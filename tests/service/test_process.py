"""`recurra serve` as a process on loopback."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest
from served import assert_answers, body, hosts

import recurra as rc

pytestmark = pytest.mark.slow
ROWS = hosts()


@contextmanager
def server(folder, *options):
    command = [sys.executable, "-m", "recurra", "serve", "model", "--port", "0", *options]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(found[0] for line in process.stderr if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                yield process, client
        finally:
            process.kill()


def test_it_loses_nothing_to_a_kill_keeps_its_state_to_itself_and_stops_cleanly(run, tmp_path):
    model = rc.Mean(2).fit(ROWS[:90])
    model.save("model")
    with server(tmp_path, "--state", "state") as (_, client):
        for first in range(90, 105):
            assert client.post("/observations", json=body(ROWS[first : first + 1])).status_code == 200
        assert "Another stream is using state" in run("stream model --state state").err
        assert "Cannot listen on port" in run(f"serve model --port {client.base_url.port}").err
    with server(tmp_path, "--state", "state") as (process, client):
        assert_answers(client.get("/forecast"), model.predict(ROWS[:105]))
        assert_answers(client.post("/observations", json=body(ROWS[105:])), model.predict(ROWS))
        process.send_signal(signal.SIGTERM)
        assert (process.wait(60), process.stderr.read()) == (0, "")
    assert not (tmp_path / "state.journal").exists()
    assert model.stream(resume="state").predict().time[0] == model.predict(ROWS).time[0]


def test_a_model_that_cannot_stream_still_predicts(tmp_path):
    network = rc.Recurrent(hidden=4, bidirectional=True)
    model = rc.Forecaster(2, network, rc.Training(steps=3, members=1), fallback=False).fit(ROWS)
    model.save(tmp_path / "model")
    with server(tmp_path) as (_, client):
        assert_answers(client.post("/predict", json=body(ROWS)), model.predict(ROWS))
        response = client.post("/observations", json=body(ROWS[:1]))
        assert (response.status_code, "bidirectional" in response.text) == (409, True)
