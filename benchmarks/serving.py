"""`recurra serve` under load, on loopback: the default forecaster, 14 days ahead, with 1,000 series and a state.

python benchmarks/serving.py [single] [batches] [memory] [kills] [--seconds 20] [--minutes 10] [--kills 20]
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
from common import table
from prometheus_client.parser import text_string_to_metric_families

import recurra as rc

SERIES, CLIENTS, FITTED = 1000, 32, 120
DAYS = pd.date_range("2020", periods=20_000).strftime("%Y-%m-%d").tolist()  # which bounds the rows that are sent


def row(series: int, day: int) -> dict[str, object]:
    return {"unique_id": f"s{series}", "ds": DAYS[day], "y": 40 + 3 * (day % 7) + (series * 31 + day * day) % 11}


def history(days: list[int]) -> pd.DataFrame:
    """The first so many rows of each series."""
    return pd.DataFrame([row(series, day) for series, count in enumerate(days) for day in range(count)])


class Server:
    """A running server."""

    def __init__(self, process: subprocess.Popen, port: int) -> None:
        self.process = process
        self.port = port

    def get(self, path: str) -> httpx.Response:
        return httpx.get(f"http://127.0.0.1:{self.port}{path}", timeout=120, trust_env=False).raise_for_status()

    def metric(self, name: str) -> float:
        families = text_string_to_metric_families(self.get("/metrics").text)
        return next(sample.value for family in families for sample in family.samples if sample.name == name)


@contextmanager
def serving(model: Path, state: Path) -> Iterator[Server]:
    command = [sys.executable, "-m", "recurra", "serve", model, "--state", state, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = (re.search(r"127\.0\.0\.1:(\d+)", line) for line in process.stderr)
            yield Server(process, int(next(filter(None, found))[1]))
        finally:
            process.kill()


class Clients:
    """Each client has series of its own, and sends its next request as soon as the last is answered.

    Attributes:
        due: The next day of each series, which moves on when a row is answered.
    """

    def __init__(self) -> None:
        self.due = [FITTED] * SERIES

    def run(self, server: Server, rows: int, seconds: float, kill: bool = False) -> tuple[np.ndarray, int]:
        """Send so many rows in each request. Returns the time that each took, and how many rows were answered."""

        async def together() -> list[list[float]]:
            if kill:
                asyncio.get_running_loop().call_later(seconds, server.process.kill)
            end = time.perf_counter() + seconds + kill
            return await asyncio.gather(*(self._client(server, i, rows, end, kill) for i in range(CLIENTS)))

        before = sum(self.due)
        return np.concatenate(asyncio.run(together())), sum(self.due) - before

    async def _client(self, server: Server, number: int, rows: int, end: float, killed: bool) -> list[float]:
        """It speaks HTTP by itself, since a client library would take more of the processor than the server does."""
        own, times = range(number, SERIES, CLIENTS), []
        with suppress(*(ConnectionError, asyncio.IncompleteReadError) if killed else ()):
            reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
            while time.perf_counter() < end and self.due[own[0]] < len(DAYS) - 1:
                series = sorted(own, key=self.due.__getitem__)[:rows]
                body = json.dumps({"rows": [row(each, self.due[each]) for each in series]})
                start = time.perf_counter()
                writer.write(
                    "POST /observations HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
                    f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
                )
                head = await reader.readuntil(b"\r\n\r\n")
                answer = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
                times.append(time.perf_counter() - start)
                assert head.startswith(b"HTTP/1.1 200") and b'"errors":[]' in answer[-200:], answer[-300:]
                for each in series:
                    self.due[each] += 1
            writer.close()
        return times


def load(model: Path, state: Path, rows: int, seconds: float) -> Iterator[list[str]]:
    with serving(model, state) as server:
        clients = Clients()
        clients.run(server, rows, 1)
        processor, start = server.metric("process_cpu_seconds_total"), time.perf_counter()
        times, answered = clients.run(server, rows, seconds)
        yield ["Rows a second", f"{answered / (time.perf_counter() - start):,.0f}"]
        processor = server.metric("process_cpu_seconds_total") - processor
        yield ["Rows for each second of the server's processor time", f"{answered / processor:,.0f}"]
        yield ["Median time", f"{1000 * np.median(times):.0f} ms"]
        yield ["99% of the times are under", f"{1000 * np.quantile(times, 0.99):.0f} ms"]


def single(model: Path, state: Path, options: argparse.Namespace) -> Iterator[list[str]]:
    """32 clients, with one row in each request"""
    return load(model, state, 1, options.seconds)


def batches(model: Path, state: Path, options: argparse.Namespace) -> Iterator[list[str]]:
    """32 clients, with a row for each of their 31 or 32 series in each request"""
    return load(model, state, SERIES, options.seconds)


def memory(model: Path, state: Path, options: argparse.Namespace) -> Iterator[list[str]]:
    """The server's resident memory under single rows"""
    with serving(model, state) as server:
        clients = Clients()
        for tenth in range(1, 11):
            clients.run(server, 1, 6 * options.minutes)
            size = server.metric("process_resident_memory_bytes") / 1e6
            rows = sum(clients.due) - SERIES * FITTED
            yield [f"After {tenth * options.minutes / 10:g} minutes and {rows:,} rows", f"{size:,.0f} MB"]


def kills(model: Path, state: Path, options: argparse.Namespace) -> Iterator[list[str]]:
    """The server is killed under load, and started again from its state"""
    clients, lost = Clients(), 0
    loaded = rc.load(model)
    for seconds in np.random.default_rng(0).uniform(0.3, 3, options.kills):
        with serving(model, state) as server:
            clients.run(server, 4, seconds, kill=True)
        resumed = loaded.stream(resume=state).predict()
        firsts = resumed.groupby("series").time.min()
        held = [(firsts[f"s{series}"] - pd.Timestamp(DAYS[0])).days for series in range(SERIES)]
        lost += np.subtract(clients.due, held).clip(min=0).sum()
    yield [f"Rows answered over {options.kills} kills", f"{sum(clients.due) - SERIES * FITTED:,}"]
    yield ["Answered rows that were lost", f"{lost:,}"]
    expected = loaded.predict(history(held))
    yield [
        "Largest difference from `predict` on the rows sent",
        f"{abs(resumed.forecast - expected.forecast).max():.1g}",
    ]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (single, batches, memory, kills)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--kills", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rc.Forecaster(14).fit(history([FITTED] * SERIES)).save(Path(folder, "model"))
        for name in options.parts:
            print(f"\n{parts[name].__doc__}.")
            table(["Measure", "Result"], parts[name](Path(folder, "model"), Path(folder, name), options))
