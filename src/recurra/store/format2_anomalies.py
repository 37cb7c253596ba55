"""Reads the latest values out of an anomaly stream's state of version 0.2, which scored by a network's forecasts."""

from collections.abc import Hashable, Iterable

import numpy as np

from recurra.errors import InputError


def is_anomaly_state(content: dict) -> bool:
    """Whether a stream's file holds such a state."""
    contents = content.get("contents")
    return isinstance(contents, dict) and "nearer_scores" in contents.get("state", ())


def latest_values(entries: Iterable[dict], targets: int) -> dict[Hashable, tuple[int, np.ndarray]]:
    """By series: the unit of its next step, and its latest `(steps, targets)` values, whose gaps had been filled."""
    found = {}
    for contents in entries:
        state = contents["state"]
        if state["values"].shape[2] != targets:
            raise InputError("it is the state of another model. Start this one's stream from the data.")
        steps = state["values"].shape[1]
        started = np.arange(steps)[:, None] >= steps - state["count"]
        values = np.where(started, state["values"] + state["first"], np.nan)
        for i, name in enumerate(contents["series"]):
            found[name] = int(state["stream.next"][i]), values[i, -min(steps, int(state["stream.count"][i])) :]
    return found
