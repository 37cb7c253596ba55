"""Writes a small forecaster of every kind, its stream and their outputs to a folder, with the public interface alone.

python tests/stored_forecasters.py tests/stored/VERSION/forecasters
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import recurra as rc

HORIZON, FITTED, STREAMED, DAYS = 4, "2021-05-10", "2021-05-14", 140
COLUMNS = ["forecast", "lo_80", "hi_80", "lo_95", "hi_95"]


def rows():
    """Three shops, one of which opens late. They are made without random numbers, which a later NumPy may change."""
    t, parts = np.arange(DAYS + HORIZON), []
    for i, (name, first) in enumerate((("a", 0), ("b", 9), ("young", 127))):
        sale, price = (t * t + i) % 7 < 2 - t % 3, np.sin(t**1.3 + i)
        y = (1 + i) * (50 + 9 * np.sin(t * 2 * np.pi / 7) + 12 * sale - 3 * price + 4 * np.sin(t**1.7 + i) + t / 20)
        y = np.where((t < DAYS) & ~np.isin(t, (20, 21, 126, 131)), y, np.nan)
        visits = np.where(t % 43 == 0, np.nan, 2 * y + np.cos(t**1.5))
        columns = {"y": y, "visits": visits, "promo": np.where(sale, "sale", "none"), "price": price}
        columns |= {"sky": np.array(["sun", "rain", "snow"])[t * t % 11 % 3], "kind": "xyx"[i], "area": 10.0 + i}
        days = pd.date_range("2021-01-01", periods=len(t))
        parts.append(pd.DataFrame({"unique_id": name, "ds": days, **columns})[first:])
    return pd.concat(parts, ignore_index=True)


def own_module(width):
    return torch.nn.Sequential(torch.nn.Linear(width, 3), torch.nn.Tanh())


def models():
    """By name, a model and the roles of its columns."""
    ahead = {"future": ["promo", "price"], "static": ["kind", "area"], "holidays": "US"}
    every, both = ahead | {"past": ["visits", "sky"]}, ahead | {"target": ["y", "visits"]}

    def net(network=None, steps=8, members=1, **settings):
        training = rc.Training(steps=steps, members=members, batch_size=8)
        settings = {"fallback": False, "window": 10} | settings
        return rc.Forecaster(HORIZON, network or rc.Recurrent(hidden=3), training, **settings)

    pooled = rc.Recurrent(hidden=3, layer_norm=True, conv=rc.Conv(2, 3, 2, 2, (1, 2)))
    return {
        "blend": (net(steps=30, members=2, fallback=True), every),
        "blend_of_logs": (net(steps=30, fallback=True, transform="log", loss="quantile"), both),
        "rules": (net(steps=1, fallback=True, difference=7), every),
        "plain": (net(rc.Recurrent("gru", (3, 2), layer_norm=True), members=2), {"target": ["y", "visits"]}),
        "convolution": (net(rc.Recurrent("gru", 3, conv=rc.Conv(2, 3, 2)), difference=1), every),
        "pooled": (net(pooled, difference=7), every),
        "direct": (net(rc.Recurrent("rnn", 3), strategy="direct", loss="mse", calendar=False), {}),
        "recursive": (net(strategy="recursive", block=3), both),
        "encoder_decoder": (net(strategy="encoder-decoder"), every),
        "bidirectional": (net(rc.Recurrent(hidden=2, bidirectional=True)), {}),
        "wavenet": (net(rc.WaveNet((1, 2), 3, gated=True), loss="quantile"), {}),
        "dense": (net(rc.Dense((3, 3)), loss="huber"), {}),
        "dropout": (net(intervals="dropout"), {}),
        "linear": (net(rc.Linear(), transform="log"), ahead),
        "own_module": (net(own_module), {}),
        "default": (rc.Forecaster(HORIZON, training=rc.Training(steps=60, members=1)), every),
        "naive": (rc.Naive(HORIZON), both),
        "seasonal_naive": (rc.SeasonalNaive(HORIZON), both),
        "ets": (rc.Ets(HORIZON, trend="damped", seasonal="additive", jobs=1), both),
        "multiplicative_ets": (rc.Ets(HORIZON, trend="none", seasonal="multiplicative", jobs=1), {}),
        "sarima": (rc.Sarima(HORIZON, (1, 0, 0), (0, 1, 0, 7), jobs=1), ahead),
    }


def outputs(model, state):
    """Forecasts from new data, from the recent values and, if there is a saved `state`, from two streams."""
    table = rows()
    found = {"predict": model.predict(table), "recent": model.predict()}
    if state.exists():
        found["resumed"] = (stream := model.stream(resume=state)).predict()
        for day in ("2021-05-15", "2021-05-16"):  # their future values are waiting in the state
            found[day] = stream.update(table[table.ds == day].assign(promo=None, price=np.nan))
        found["streamed"] = model.stream().update(table[table.ds > FITTED])
    return {name: each[COLUMNS].to_numpy().round(7).tolist() for name, each in found.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore", rc.FallbackWarning)
    (folder := Path(sys.argv[1])).mkdir(parents=True)
    expected = {}
    for name, (model, roles) in models().items():
        data = rc.Panel(rows(), **roles)
        model.fit(data.until(FITTED)).save(folder / f"{name}.recurra")
        if name not in ("bidirectional", "dropout"):
            model.stream(data.until(STREAMED)).save(folder / f"{name}.stream")
        loaded = rc.load(folder / f"{name}.recurra", own_module if name == "own_module" else None)
        expected[name] = outputs(loaded, folder / f"{name}.stream")
    (folder / "outputs.json").write_text(json.dumps(expected))
