"""`Workers`: calls a function for each part of some data, in this process or on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

K = TypeVar("K")
P = TypeVar("P")
T = TypeVar("T")


class Kept(Generic[K]):
    """A value that stays where it was made, until it is called for."""

    def __init__(self, value: Callable[[], K]) -> None:
        self._value = value

    def __call__(self) -> K:
        return self._value()

    def workers(self) -> "Workers":
        """Those that can read it."""
        return HERE

    def derived(self, *functions: Callable[[K], T]) -> list["Kept[T]"]:
        """What each function makes of it, in the same place."""
        return [Kept(partial(self._given_to, function)) for function in functions]

    def _given_to(self, function: Callable[[K], T]) -> T:
        return function(self())


Needs = Callable[[Any], Sequence[Kept]]  # the values that the call for one part is known to read


def nothing(part: object) -> Sequence[Kept]:
    """The `Needs` of a function that reads no kept value."""
    return ()


class Workers:
    """This process alone, which does each part when its result is asked for. `Cluster` is the other kind."""

    remote = False

    def threads(self) -> int:
        """How many parts can be done at once."""
        return 1

    def map(self, function: Callable[[P], T], parts: Iterable[P], needs: Needs = nothing) -> Iterator[T]:
        """The results in order. The function must change nothing, since a cluster may call it twice for one part."""
        return map(function, parts)

    def keep(
        self, function: Callable[[P], tuple[K, T]], parts: Iterable[P], needs: Needs = nothing
    ) -> Iterator[tuple[Kept[K], T]]:
        """`map` for a function that gives a large value, which is kept where it was made, and a small one."""
        for part in parts:
            large, small = function(part)
            yield Kept(lambda value=large: value), small  # type: ignore[misc]


HERE = Workers()
