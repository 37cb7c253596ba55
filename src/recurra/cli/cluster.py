"""Gives a command the option --scheduler, under which it runs on a Dask cluster."""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from recurra.cli.options import option, with_options
from recurra.cli.output import note
from recurra.errors import ClusterError, InputError, counted, secrets_of
from recurra.io.places import folder_if_plain

_SCHEDULER = option("Split the series over the workers of this Dask scheduler, such as tcp://host:8786.", "ADDRESS")


def with_scheduler(command: Callable[..., None]) -> Callable[..., None]:
    """The command with that option, under which an --out without an ending is a folder."""

    @functools.wraps(command)
    def run(scheduler: str | None, **options: Any) -> None:
        if scheduler is None:
            return command(**options)
        if type(options["out"]) is str:  # and not a table of a database
            options["out"] = folder_if_plain(options["out"])
        with _connected(scheduler):
            command(**options)

    return with_options(run, command, {"scheduler": _SCHEDULER})


@contextmanager
def _connected(address: str) -> Iterator[None]:
    if secrets_of(address):
        raise InputError("A scheduler's address takes no password. Use a tls:// address, with Dask's own settings.")
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask. Install Recurra with its extra: pip install '.[dask]'") from None
    import joblib

    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # what concerns the user is raised too
    try:
        client = distributed.Client(address)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(f"Cannot reach the Dask scheduler at {address}: {str(error).rstrip('.')}.") from None
    with client, joblib.parallel_config(backend="dask"):
        workers = len(client.nthreads())
        note(f"Working on {counted(workers, 'worker')}." if workers else "Waiting for the scheduler to have a worker.")
        yield
