"""What the benchmarks share: the data folder, timing in turns, and Markdown tables."""

import os
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

DATA = Path(os.environ.get("RECURRA_DATA", Path(__file__).parents[2] / "shared" / "data"))
CTA = DATA / "cta" / "CTA_-_Ridership_-_Daily_Boarding_Totals.csv"


def in_turns(
    jobs: dict[str, Callable[[], object]],
    rounds: int = 5,
    seconds: float = 0.08,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Each job's median time per call. Jobs take turns, so a noisy moment falls on all of them."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            time.sleep(0.02)  # lets the last job's threads stop spinning
            job()
            turn: list[float] = []
            while sum(turn) < seconds:
                start = clock()
                job()
                turn.append(clock() - start)
            times[name].append(statistics.median(turn))
    return {name: statistics.median(values) for name, values in times.items()}


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is known."""
    print("\n| " + " | ".join(map(str, header)) + " |\n|" + " --- |" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
