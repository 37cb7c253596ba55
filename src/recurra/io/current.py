"""Which workers the user has asked for."""

import sys

from recurra.io.workers import HERE, Workers


def current_workers() -> Workers:
    """The cluster of `joblib.parallel_config(backend="dask")` if that is in force, and otherwise this process."""
    if "distributed" not in sys.modules or "joblib" not in sys.modules:  # both are slow to import
        return HERE
    from joblib.parallel import get_active_backend

    from recurra.io.cluster import Cluster, is_worker

    client = getattr(get_active_backend()[0], "client", None)
    return HERE if client is None or is_worker() else Cluster(client)
