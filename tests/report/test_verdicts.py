"""The sentences that judge a backtest."""

import pandas as pd

import recurra as rc
from recurra.report.verdicts import verdicts


def test_verdicts():
    rows = pd.DataFrame(
        {"model": ["good", "bad", "same", "base"], "series": "a", "target": "y", "forecast": [1, 3, 2, 2], "actual": 0}
    )
    assert verdicts(rc.score(rows), "base", several=False) == [
        "good beats base: its MAE is 50.0% lower.",
        "bad loses to base: its MAE is 50.0% higher. On this evidence, use base.",
        "same ties with base: their MAE is the same.",
    ]
