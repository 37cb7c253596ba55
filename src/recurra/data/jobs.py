"""Work on a panel that is done some series at a time, and on a cluster if there is one."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from recurra.data.held import blocks_with, workers_with
from recurra.data.mapped import blocks_of
from recurra.data.panel import Panel
from recurra.io.batches import Job
from recurra.io.current import current_workers
from recurra.io.workers import HERE, Workers

_PARTS_PER_THREAD = 4  # with fewer, workers would be idle for long while another ends its last


def workers_for(panel: Panel) -> Workers:
    """Those that hold it. A panel in memory can be sent to the current ones, and one in scratch files stays here."""
    if panel.mapped:
        return workers_with(panel.grid)
    return current_workers() if len(panel) > 1 else HERE


def job_for(
    panel: Panel,
    function: Callable[[np.ndarray], Any],
    parts: Iterable[np.ndarray],
    series: Callable[[np.ndarray], np.ndarray] = np.asarray,
    *,
    divisible: bool = True,
) -> Job:
    """Call `function` for each of some runs of numbers.

    Args:
        series: Gives the numbers of the panel's series that the call for a part reads.
        divisible: Whether smaller parts would give the same results.
    """
    workers, parts = workers_for(panel), list(parts)
    if workers.remote and divisible:
        threads = workers.threads()
        count = min(threads, -(-_PARTS_PER_THREAD * threads // len(parts)))
        parts = [piece for part in parts for piece in np.array_split(part, min(count, len(part)))]
    return Job(workers, function, parts, lambda part: blocks_with(panel.grid, series(part)))


def job_for_blocks(panel: Panel, function: Callable[[Panel], Any], *, divisible: bool = True) -> Job:
    """Call `function` for some series at a time, which it is given as a panel in memory."""
    return job_for(panel, lambda series: function(panel.select(series)), blocks_of(panel.grid), divisible=divisible)
