"""Slow sellers whose true rate is known, which training adds in its last stages.

A few sales say too little about a forecast's mean to train it, so on these series it is scored against the rate itself.
"""

import numpy as np
from courses import life_cycle
from draws import Draws
from generator import Job, draw_signal


def draw_slow_seller(draws: Draws, job: Job) -> tuple[np.ndarray, np.ndarray]:
    """The sales at `history + horizon` steps, and their expected values."""
    length = job.history + job.horizon
    orders = draws.between(0.1 / job.history, 1) * _popularity(draws, job)
    if draws.chance(0.7):
        return draws.poisson(orders, length).astype(float), orders
    extra = draws.between(0.1, 8)  # the mean number of further pieces in an order
    placed = draws.poisson(orders, length)
    return placed + draws.poisson(placed * extra).astype(float), orders * (1 + extra)


def _popularity(draws: Draws, job: Job) -> np.ndarray:
    """Factors of about 1. Most products sell steadily, and about as many of the others grow as fade."""
    length = job.history + job.horizon
    steps, change = np.arange(length), draws.integers(length)
    course = draws.weighted({"steady": 64, "signal": 10, "wander": 10, "fade": 5, "life": 4, "launch": 4, "end": 3})
    if course == "signal":
        signal = draw_signal(draws, job)
        return (signal / (signal.mean() or 1)).clip(max=10)
    if course == "wander":
        return np.exp(draws.wander(length, draws.between(10, 200)) * draws.between(0.1, 1))
    if course == "fade":
        return np.exp(-(steps - change).clip(0) / (length * draws.between(0.1, 1)))
    if course == "life":
        return life_cycle(draws, length)
    return {"steady": steps >= 0, "launch": steps >= change, "end": steps <= change}[course].astype(float)
