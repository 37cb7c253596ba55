"""The peers of planning.py. They need an older pandas, so this runs in an environment of its own.

python planning_peers.py JOB HISTORY.parquet FORECASTS.parquet
"""

import sys

import pandas as pd
from hierarchicalforecast.core import HierarchicalReconciliation
from hierarchicalforecast.methods import MinTrace
from hierarchicalforecast.utils import aggregate
from statsforecast import StatsForecast
from statsforecast.models import ADIDA, IMAPA, AutoETS


def intermittent(history: pd.DataFrame) -> pd.DataFrame:
    return StatsForecast([ADIDA(), IMAPA()], "MS").forecast(df=history, h=12)


def reconciled(history: pd.DataFrame) -> pd.DataFrame:
    """The forecasts of the single series, whose sums are those of the other levels."""
    levels = [[], ["State"], ["Purpose"], ["State", "Region"], ["State", "Purpose"], ["State", "Region", "Purpose"]]
    sums, matrix, tags = aggregate(history.drop(columns="unique_id").assign(All="All"), [["All", *by] for by in levels])
    model = StatsForecast([AutoETS(season_length=4)], "QS")
    base = model.forecast(df=sums, h=8, fitted=True)
    methods = HierarchicalReconciliation([MinTrace("mint_shrink"), MinTrace("ols")])
    rows = methods.reconcile(Y_hat_df=base, Y_df=model.forecast_fitted_values(), S_df=matrix, tags=tags)
    rows = rows[rows.unique_id.isin(tags["All/State/Region/Purpose"])].drop(columns="AutoETS")
    rows.columns = ["unique_id", "ds", "MinT (shrunk)", "MinT (OLS)"]
    return rows.assign(unique_id=rows.unique_id.str.removeprefix("All/"))


if __name__ == "__main__":
    job, source, out = sys.argv[1:]
    {"intermittent": intermittent, "reconciled": reconciled}[job](pd.read_parquet(source)).to_parquet(out)
