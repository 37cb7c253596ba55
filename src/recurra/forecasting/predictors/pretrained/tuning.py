"""Trains the pretrained network's head further on a user's data.

The LSTM stays as it is, so one reading of some windows serves many steps.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from recurra.data.panel import Panel
from recurra.forecasting.predictors.pretrained.network import FURTHEST_STEP
from recurra.forecasting.predictors.pretrained.objective import Reading, Windows
from recurra.forecasting.predictors.pretrained.predictor import Pretrained
from recurra.training.loop import Check, train
from recurra.training.run import Run
from recurra.training.settings import Training

RATE = 1.2e-3
_POSITIONS, _LONGEST_READ = 8192, 160  # steps that the LSTM reads at a time, and of one series
_MOST_VALUES = 160_000  # in the histories of one reading, whose statistics take about 2 KB for each
_BATCHES, _ORIGINS = 30, 340  # drawn from each reading, and in each batch
_SETTLED = 500  # steps of history, after which the running statistics no longer depend on where a series starts


def tuned(
    start: Pretrained, panel: Panel, limits: np.ndarray, training: Training, run: Run
) -> tuple[Pretrained, list[Check]]:
    """A copy that has been trained on the first `limits` steps of each series, and its losses."""
    network = copy.deepcopy(start.network)
    for layer in (network.embedding, network.lstm):
        layer.requires_grad_(False)
    horizon, longest = min(start.horizon, FURTHEST_STEP), int(limits.max()) - 1
    read = min(longest, _LONGEST_READ)
    history = min(longest, read + max(_SETTLED, start.cycles.reach))
    rows = max(min(_POSITIONS // read, _MOST_VALUES // history), run.ranks.count)
    chances = (limits - 1).clip(min=0) / (limits - 1).clip(min=0).sum()

    def draw(memory: dict) -> Iterator[tuple[Tensor, float]]:
        random = run.generator
        series, targets = random.choice(len(panel), rows, p=chances), random.integers(start.targets, size=rows)
        # A window's last origin lies anywhere in its series, and more often late.
        latest = limits[series] - 2
        ends = np.minimum(latest, read - 1 + (random.random(rows) ** 0.5 * (latest - read / 2).clip(min=0)).astype(int))
        positions = ends[:, None] + np.arange(1 - history, 1 + horizon)
        values = panel.take(panel.y, series[:, None], np.where(positions < limits[series, None], positions, -1))
        y = torch.from_numpy(values[np.arange(rows), :, targets][run.ranks.share])
        own = np.random.default_rng([int(random.integers(2**62)), run.ranks.rank])
        reading = Reading.of(network, Windows(y, history, read, start.cycles))
        for chosen in own.integers(len(y), size=(_BATCHES, -(-_ORIGINS // run.ranks.count))):
            yield reading.loss(network, chosen, own), 1

    settings = replace(training, optimizer="adamw", weight_decay=0.0, device="cpu")
    return replace(start, network=network), train(network, draw, None, settings, run)


def between(start: Pretrained, end: Pretrained, share: float) -> Pretrained:
    """The predictor whose weights lie this share of the way. It forecasts much like a blend of the two."""
    network, last = copy.deepcopy(start.network), end.network.state_dict()
    network.load_state_dict({name: weight.lerp(last[name], share) for name, weight in network.state_dict().items()})
    return replace(start, network=network)
