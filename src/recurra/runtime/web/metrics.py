"""What the server counts for Prometheus."""

import time
from collections.abc import Collection

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Meters:
    """The metrics of one server."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "recurra_requests", "Requests that were answered.", ["path", "status"], registry=registry
        )
        self.seconds = Histogram(
            "recurra_request_seconds", "The time to answer a request.", ["path"], registry=registry
        )
        self.rows = Counter("recurra_observations", "Rows that were used or refused.", ["outcome"], registry=registry)
        self.batches = Counter("recurra_batches", "Batches of requests that were fed to the stream.", registry=registry)
        self.series = Gauge("recurra_series", "The series that the stream holds.", registry=registry)


class Metering:
    """ASGI middleware that counts and times the requests. Any path but the known `paths` counts as "other"."""

    def __init__(self, app: ASGIApp, meters: Meters, paths: Collection[str]) -> None:
        self._app = app
        self._meters = meters
        self._paths = paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        path = scope["path"] if scope["path"] in self._paths else "other"
        start = time.perf_counter()
        status = 500

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, watched)
        finally:
            self._meters.requests.labels(path, status).inc()
            self._meters.seconds.labels(path).observe(time.perf_counter() - start)
