"""Keeps NumPy's and SciPy's linear algebra to one thread, for work that is made of many small steps."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_LOCK = threading.RLock()  # the limit is the whole process's, so one thread at a time may set and restore it


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """NumPy, SciPy and PyTorch each have threads that spin between calls, and so take the cores from each other."""
    with _LOCK, _controller().limit(limits=1, user_api="blas"):
        yield


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 (it loads SciPy's own BLAS, which the controller must find)

    return ThreadpoolController()
