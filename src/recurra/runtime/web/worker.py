"""`Worker`: the one thread that runs the model, so that the server goes on taking requests meanwhile."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from recurra.runtime.web.bodies import MOST_OBSERVATIONS, ObservationsBody
from recurra.runtime.web.replies import Replies, Reply

# A batch's fixed cost is that of dozens of rows. So under load the next batch starts this many seconds after the last,
# in which the replies go out and their clients' next requests come in. Otherwise the clients would form two groups
# that take turns.
_PAUSE = 0.001


class Worker:
    """The observations that arrive while it is busy make its next batch. A lone client is never kept waiting."""

    def __init__(self, replies: Replies) -> None:
        self._replies = replies
        self._thread = ThreadPoolExecutor(1, "recurra-model")
        self._waiting: list[tuple[ObservationsBody, asyncio.Future[Reply]]] = []
        self._feeding: asyncio.Task[None] | None = None

    async def run(self, job: Callable[..., Any], *arguments: object) -> Any:
        """Call a job on the thread, in its turn."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, job, *arguments)

    async def observe(self, request: ObservationsBody) -> Reply:
        """The reply to a request, once its batch has been fed to the stream."""
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, reply))
        if self._feeding is None or self._feeding.done():
            self._feeding = asyncio.create_task(self._feed())
        return await asyncio.shield(reply)

    def close(self) -> None:
        """Wait for the job that is under way."""
        self._thread.shutdown(cancel_futures=True)

    async def _feed(self) -> None:
        while self._waiting:
            requests, futures = zip(*self._next_batch(), strict=True)
            try:
                replies = await self.run(self._replies.observe, requests)
            except Exception as error:  # each of the batch's requests fails with it, and the server goes on
                for future in futures:
                    future.set_exception(error)
            else:
                for future, reply in zip(futures, replies, strict=True):
                    future.set_result(reply)
            if len(requests) + len(self._waiting) > 1:
                await asyncio.sleep(_PAUSE)

    def _next_batch(self) -> list[tuple[ObservationsBody, asyncio.Future[Reply]]]:
        batch = []
        rows = 0
        while self._waiting and rows < MOST_OBSERVATIONS:
            batch.append(self._waiting.pop(0))
            rows += len(batch[-1][0].rows)
        return batch
