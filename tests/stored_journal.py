"""Writes a stream's state and journal as a kill leaves them, with a last row whose year is mistyped.

python tests/stored_journal.py tests/stored/VERSION/journal
"""

import sys
from pathlib import Path

import pandas as pd

import recurra as rc
from recurra.store.journal import Journal

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    rows = pd.DataFrame({"unique_id": "a", "ds": pd.date_range("2021-01-01", periods=5), "y": [1, 2, 3, 4, 5]})
    model = rc.Naive(1).fit(rows)
    model.save(folder / "naive.recurra")
    stream = model.stream()
    journal = Journal(folder / "naive.stream", stream.save)
    for day, y in (("2021-01-06", 6), ("2021-01-07", 7), ("2022-01-08", 99)):
        stream.feed({"unique_id": "a", "ds": day, "y": y})
        journal.record(stream.changes())
