"""The models of chapter 13 of Aurélien Géron's *Hands-On Machine Learning with Scikit-Learn and PyTorch*.

    python examples/textbook.py CTA_-_Ridership_-_Daily_Boarding_Totals.csv [STEPS]

The file is the Chicago Transit Authority's daily boardings. The networks have 32 units, learn from
2016 to 2018, and are scored on the days of January to May 2019 that have a whole window before them
in that period, as in the book. STEPS cuts the training short, for a quick look.
"""

import sys

import pandas as pd

import recurra as rc

FILE = sys.argv[1]
TRAINING = rc.Training(members=6, steps=int(sys.argv[2]) if len(sys.argv) > 2 else None)
RAIL, BUS = "rail_boardings", "bus"


def load(**roles: object) -> rc.Panel:
    return rc.Panel(FILE, time="service_date", **roles).since("2016-01-01").until("2019-05-31")


def show(name: str, book: str, rows: pd.DataFrame, by: str = "target") -> None:
    """One row of the table, with seasonal naive on the same days."""
    ours, naive = (
        "; ".join(f"{mae:,.0f}" for mae in rc.score(rows[rows.model == m], by).mae) for m in ("ours", "naive")
    )
    print(f"| {name} | {book} | {ours} | {naive} |", flush=True)


def network(
    name: str, book: str, data: rc.Panel, net: object, horizon: int = 1, window: int = 56, **settings: object
) -> None:
    # Without the fallback, the figure is the network's own.
    model = rc.Forecaster(horizon, net, TRAINING, window=window, fallback=False, **{"lags": 7, **settings})
    rows = rc.backtest({"ours": model, "naive": rc.SeasonalNaive(horizon)}, data, start="2019-01-01", every=1)
    rows = rows[(rows.origin >= pd.Timestamp("2018-12-31") + pd.Timedelta(days=window)) & rows.step.isin([1, horizon])]
    show(name, book, rows, "step" if horizon > 1 else "target")


rail, both = load(target=RAIL), load(target=[RAIL, BUS], future="day_type")
multivariate = load(target=RAIL, past=BUS, future="day_type")

print("| Model | Book's MAE | Ours | Seasonal naive |\n| --- | --- | --- | --- |")
naive = rc.SeasonalNaive(1)
show(
    "Seasonal naive (rail; bus)",
    "42,143; 43,916",
    rc.backtest({"ours": naive, "naive": naive}, both, start="2019-03-01"),
)
sarima, recent = rc.Sarima(1, order=(1, 0, 0), seasonal_order=(0, 1, 1, 7)), rail.since("2019-01-01")
show(
    "SARIMA, refitted daily",
    "32,041",
    rc.backtest({"ours": sarima, "naive": naive}, recent, start="2019-03-01", refit=True),
)
print(f"| SARIMA's forecast for June 1 | 427,759 | {sarima.fit(recent).predict().forecast[0]:,.0f} | |")

rnn = rc.Recurrent("rnn", 32)
network("Linear", "37,726", rail, rc.Linear(), lags=49, calendar=False)
network("RNN", "30,659", rail, rnn)
network("Three-layer RNN", "29,273", rail, rc.Recurrent("rnn", 32, layers=3))
network("Multivariate RNN", "23,227", multivariate, rnn)
network("Two targets (rail; bus)", "26,441; 26,178", both, rnn)
network("Sequence to sequence (day 1; day 14)", "23,350; 35,315", multivariate, rnn, 14, strategy="sequence")
network("Recursive (day 1; day 14)", "", load(target=RAIL, future="day_type"), rnn, 14, strategy="recursive")
network("Direct (day 1; day 14)", "", multivariate, rnn, 14, strategy="direct")
network("LSTM (day 1; day 14)", "", multivariate, rc.Recurrent("lstm", 32), 14)
network("GRU (day 1; day 14)", "", multivariate, rc.Recurrent("gru", 32), 14)
network(
    "Convolution and GRU (day 1; day 14)", "", multivariate, rc.Recurrent("gru", 32, conv=rc.Conv(32, 4, 2)), 14, 112
)
network("WaveNet (day 1; day 14)", "", multivariate, rc.WaveNet((1, 2, 4, 8) * 2, 32), 14, 112)
