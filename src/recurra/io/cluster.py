"""`Cluster`: the workers of a Dask client.

Every value on a worker is the result of a task, so Dask makes it again if that worker is lost.
"""

import importlib.metadata
import uuid
import warnings
import weakref
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import dask.config
import distributed

from recurra.errors import ClusterError
from recurra.io import tasks
from recurra.io.notes import merged
from recurra.io.workers import HERE, K, Kept, Needs, P, T, Workers, nothing

# For each thread of the cluster: the tasks that are sent at once, so that the next one's data is there when one ends,
# and the results that may wait for an earlier one, which bounds their memory.
_SENT, _AHEAD = 2, 8
_FUTURES = weakref.WeakValueDictionary[Hashable, distributed.Future]()
_CLOSED = "The Dask client that held this data is closed. Read the data again."


def is_worker() -> bool:
    """Whether this thread is running a task."""
    try:
        distributed.get_worker()
    except ValueError:
        return False
    return True


class Remote(Kept[K]):
    """A value on a worker. It is pickled as its key, so a task can take along an object that has many.

    A task that reads one which it was not given is started again with it.

    Attributes:
        worker: The one that it was meant to be made on.
    """

    def __init__(self, future: distributed.Future, worker: str | None) -> None:
        self.key = future.key
        self.worker = worker
        self._keeps_alive = _FUTURES[future.key] = future

    def __getstate__(self) -> dict[str, Any]:
        return {"key": self.key}

    def workers(self) -> Workers:
        return HERE if tasks.given_values() is not None else Cluster(_future_of(self.key).client)

    def __call__(self) -> K:
        if (given := tasks.given_values()) is None:
            with _explained():
                return tasks.kept_value(_future_of(self.key).result())
        if self.key not in given:
            raise tasks.Lacking(self.key)
        return given[self.key]

    def derived(self, *functions: Callable[[K], T]) -> list[Kept[T]]:
        if tasks.given_values() is not None:
            return super().derived(*functions)
        future, pickled = _future_of(self.key), list(map(cloudpickle.dumps, functions))
        made = future.client.map(tasks.applied, pickled, [future] * len(pickled), pure=False)
        return [Remote(each, self.worker) for each in made]


def _future_of(key: Hashable) -> distributed.Future:
    if (future := _FUTURES.get(key)) is None or future.client.status != "running":
        raise ClusterError(_CLOSED)
    return future


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker:
        raise ClusterError(
            "One part of the data has killed several workers in turn, most likely by filling their memory. Give each "
            "worker more memory or fewer threads."
        ) from None
    except (CancelledError, OSError) as error:
        raise ClusterError(f"The connection to the Dask scheduler was lost: {error}") from None


@dataclass(eq=False)
class _Call:
    """The call for one part. `report` is the task's own future, or one without its large value."""

    part: Any
    needs: Sequence[Any]
    lacking: tuple[Hashable, ...] = ()
    worker: str | None = None
    task: Any = None
    report: Any = None
    outcome: tasks.TaskOutcome | None = None

    def is_near(self, worker: str | None) -> bool:
        """Whether that worker has most of what it reads."""
        return 2 * sum(each.worker == worker for each in self.needs) > len(self.needs)


class Cluster(Workers):
    """Warnings of all the parts are given together, after the last result."""

    remote = True

    def __init__(self, client: distributed.Client) -> None:
        self.client = client

    def threads(self) -> int:
        with _explained():
            return max(1, sum(self.client.nthreads().values()))

    def submit(self, function: Callable[..., Any], *arguments: object, worker: str | None = None) -> Any:
        """The future of one task, which goes to another worker if this one is lost."""
        key = f"recurra-{function.__name__}-{uuid.uuid4().hex}"
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        # Dask would advise scattering a large argument, which the loss of a worker could then destroy.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return self.client.submit(function, *arguments, key=key, **place)

    def map(self, function: Callable[[P], T], parts: Iterable[P], needs: Needs = nothing) -> Iterator[T]:
        return (value for _, value in self._results(function, parts, needs, keep=False))

    def keep(
        self, function: Callable[[P], tuple[K, T]], parts: Iterable[P], needs: Needs = nothing
    ) -> Iterator[tuple[Kept[K], T]]:
        return (
            (Remote(call.task, call.worker), small) for call, small in self._results(function, parts, needs, keep=True)
        )

    def _results(self, function: Callable, parts: Iterable, needs: Needs, keep: bool) -> Iterator[tuple[_Call, Any]]:
        self._require_this_release()
        shared = self.submit(bytes, cloudpickle.dumps(function))  # so that it is sent once, and not with each part
        waiting, calls, heard = deque(parts), deque[_Call](), list[Warning]()
        ended = distributed.as_completed(loop=self.client.loop)

        def send(call: _Call) -> None:
            keys = [*(each.key for each in call.needs), *call.lacking]
            arguments, values = cloudpickle.dumps((call.part, keys)), list(map(_future_of, keys))
            call.task = self.submit(tasks.run, shared, arguments, values, worker=call.worker)
            call.report = self.submit(tasks.with_small_value, call.task) if keep else call.task
            ended.add(call.report)

        while waiting or calls:
            with _explained():
                threads = self.client.nthreads() or {None: 1}  # with no worker, Dask keeps a task until one comes
                while waiting and len(calls) < _AHEAD * sum(threads.values()):
                    part = waiting.popleft()
                    calls.append(_Call(part, needs(part)))
                for call in _placed(calls, threads):
                    send(call)
                for report in ended.next_batch():
                    call, outcome = next(call for call in calls if call.report is report), report.result()
                    if outcome.lacking:
                        call.lacking += outcome.lacking
                        send(call)
                    else:
                        call.outcome = outcome
            while calls and (first := calls[0].outcome) is not None:
                if first.error is not None:
                    raise first.error
                heard += first.warnings
                yield calls.popleft(), first.value
        _warn_once(heard)

    def _require_this_release(self) -> None:
        own = importlib.metadata.version("recurra")
        with _explained():
            found = self.client.run(importlib.metadata.version, "recurra", on_error="return")
        for worker, version in found.items():
            if isinstance(version, ImportError) or (isinstance(version, str) and version != own):
                raise ClusterError(f"The worker {worker} does not have Recurra {own}. Install it on every worker.")


def _placed(calls: Sequence[_Call], threads: Mapping[Any, int]) -> Iterator[_Call]:
    """The calls that may be sent now, each with its worker. The least busy takes the first whose data it has, if any.

    Left to itself, Dask would send all of them to the worker that has the function.
    """
    unsent = [call for call in calls if call.task is None]
    busy = Counter(call.worker for call in calls if call.task is not None and call.outcome is None)
    places = [(at / count, worker) for worker, count in threads.items() for at in range(busy[worker], _SENT * count)]
    for _, worker in sorted(places, key=lambda place: place[0])[: len(unsent)]:
        call = next((call for call in unsent if call.is_near(worker)), unsent[0])
        unsent.remove(call)
        call.worker = worker
        yield call


def _warn_once(heard: Sequence[Warning]) -> None:
    for category in dict.fromkeys(map(type, heard)):
        for note in merged(each.args[0] for each in heard if type(each) is category):
            warnings.warn(note, category, stacklevel=2)
