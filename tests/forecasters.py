"""A small forecaster of every kind."""

import torch
from samples import SHOP_ROLES, quick

import recurra as rc

H = 6


def own_module(width):
    return torch.nn.Sequential(torch.nn.Linear(width, 5), torch.nn.Tanh())


MODELS = {
    "naive": rc.Naive(H),
    "seasonal naive": rc.SeasonalNaive(H),
    "mean": rc.Mean(H),
    "croston": rc.Croston(H),
    "sarima": rc.Sarima(H, (1, 0, 0), (0, 1, 0, 7), jobs=1),
    "ets": rc.Ets(H, trend="none", jobs=1),
    "lstm": quick(H),
    "lstm with fallback": quick(H, fallback=True),
    "stacked gru": quick(
        H, rc.Recurrent("gru", (8, 5), layer_norm=True, dropout=0.2, recurrent_dropout=0.1), loss="huber"
    ),
    "rnn": quick(H, rc.Recurrent("rnn", 8), strategy="direct", loss="mse", calendar=False),
    "bidirectional": quick(H, rc.Recurrent(hidden=4, bidirectional=True)),
    "convolution": quick(H, rc.Recurrent("gru", 8, conv=rc.Conv(4, 4, 2)), difference=1),
    "wavenet": quick(H, rc.WaveNet((1, 2), 8, gated=True), loss="quantile"),
    "dense": quick(H, rc.Dense((8, 8)), intervals="dropout"),
    "linear": quick(H, rc.Linear(), transform="log"),
    "recursive": quick(H, strategy="recursive", block=4),
    "encoder-decoder": quick(H, strategy="encoder-decoder"),
    "pooled": quick(H, rc.Recurrent(hidden=8, layer_norm=True, conv=rc.Conv(4, 3, 2, 3, (1, 2))), difference=7),
    "own module": quick(H, own_module),
}


def panel(model, rows):
    roles = (
        {**SHOP_ROLES, "past": [], "target": ["y", "visits"]}
        if getattr(model, "strategy", "") == "recursive"
        else SHOP_ROLES
    )
    return rc.Panel(rows, **roles, holidays="US")
