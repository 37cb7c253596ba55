"""`Batches`: results that come a part at a time, each of which can be worked on further where it is made."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from recurra.io.workers import Needs, T, Workers, nothing

U = TypeVar("U")


class Job(NamedTuple):
    """A call of `Workers.map` that has yet to be made."""

    workers: Workers
    function: Callable[[Any], Any]
    parts: Sequence[Any]
    needs: Needs = nothing

    def results(self) -> Iterator[Any]:
        return self.workers.map(self.function, self.parts, self.needs)

    def then(self, further: Callable[[Any], Any]) -> "Job":
        """The same job, with a further step for each result."""
        function = self.function
        return self._replace(function=lambda part: further(function(part)))


class Batches(Iterator[T]):
    """The results of some jobs, one after another. Nothing is done until the first is asked for."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self.jobs = jobs
        self.results: Iterator[T] | None = None

    def __next__(self) -> T:
        if self.results is None:
            self.results = chain.from_iterable(job.results() for job in self.jobs)
        return next(self.results)


def then(batches: Iterable[T], function: Callable[[T], U]) -> Iterator[U]:
    """`map`, but on a cluster the function runs on the worker that made each batch, and only its result is sent."""
    if isinstance(batches, Batches) and batches.results is None:
        return Batches(job.then(function) for job in batches.jobs)
    return map(function, batches)
