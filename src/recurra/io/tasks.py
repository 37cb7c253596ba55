"""What a worker of a cluster does with a task. The scheduler imports this too, so it imports little."""

import ctypes
import os
import pickle
import platform
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from typing import Any, NamedTuple

from recurra.errors import DataWarning, FallbackWarning, InputError

_FOR_THE_USER = (DataWarning, FallbackWarning)
_thread = threading.local()
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of glibc's malloc.h


class TaskOutcome(NamedTuple):
    """How a task ended. A user's error is no failure to Dask, which would print it on the worker as well.

    Attributes:
        lacking: The keys of the kept values that it has to be given before it can finish.
    """

    value: Any = None
    warnings: tuple[Warning, ...] = ()
    error: InputError | None = None
    lacking: tuple[Hashable, ...] = ()


class Lacking(BaseException):
    """Ends a task that reads kept values which it was not given. Its arguments are their keys."""


def given_values() -> dict[Hashable, Any] | None:
    """The kept values of the task that this thread is running, by their keys; None outside a task."""
    return getattr(_thread, "values", None)


def run(function: bytes, arguments: bytes, values: list[Any]) -> TaskOutcome:
    """Call a pickled function. `arguments` are its part and the keys of the kept `values`."""
    import joblib

    _reuse_freed_memory()
    part, keys = pickle.loads(arguments)
    _thread.values = dict(zip(keys, map(kept_value, values), strict=True))
    try:
        # The other cores have tasks of their own.
        with _LISTENER.listening() as heard, joblib.parallel_config(backend="sequential"):
            return TaskOutcome(_unpickled(function)(part), tuple(heard))
    except InputError as error:
        return TaskOutcome(error=error)
    except Lacking as lacking:
        return TaskOutcome(lacking=lacking.args)
    finally:
        _thread.values = None


@lru_cache(1)
def _unpickled(function: bytes) -> Callable[[Any], Any]:
    """All the tasks of a job have one function, which may hold a whole model."""
    return pickle.loads(function)


@cache
def _reuse_freed_memory() -> None:
    """Undo a default of Dask's, under which every large array gets new pages and a forecast takes three times as long.

    The sizes are those that glibc's own thresholds grow to. A worker whose owner chose another setting keeps it.
    """
    if os.environ.get("MALLOC_TRIM_THRESHOLD_") == "65536" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def kept_value(result: Any) -> Any:
    """What a task's result keeps. That of `Workers.keep` is an outcome, whose first value it is."""
    return result.value[0] if isinstance(result, TaskOutcome) else result


def with_small_value(outcome: TaskOutcome) -> TaskOutcome:
    """The outcome of a task of `Workers.keep`, with its second value alone."""
    return outcome._replace(value=outcome.value and outcome.value[1])


def applied(function: bytes, result: Any) -> Any:
    """Call a pickled function with a kept value."""
    return pickle.loads(function)(kept_value(result))


class _Listener:
    """Gives each thread's warnings to its own task. Python's filters are the process's, so the tasks share them."""

    def __init__(self) -> None:
        self._lock, self._stack = threading.Lock(), ExitStack()
        self._heard: dict[int, list[Warning]] = {}

    @contextmanager
    def listening(self) -> Iterator[list[Warning]]:
        thread = threading.get_ident()
        with self._lock:
            if not self._heard:
                self._start()
            self._heard[thread] = []
        try:
            yield self._heard[thread]
        finally:
            with self._lock:
                del self._heard[thread]
                if not self._heard:
                    self._stack.close()

    def _start(self) -> None:
        self._stack.enter_context(warnings.catch_warnings())
        show = warnings.showwarning

        def hear(message: Any, *details: Any, **options: Any) -> None:
            if isinstance(message, _FOR_THE_USER) and threading.get_ident() in self._heard:
                self._heard[threading.get_ident()].append(message)
            else:
                show(message, *details, **options)

        warnings.showwarning = hear
        for category in _FOR_THE_USER:
            warnings.simplefilter("always", category)


_LISTENER = _Listener()
