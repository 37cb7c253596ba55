"""Trains the pretrained network's head further on a user's data.

The LSTM stays as it is, so one reading of some windows serves many steps.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from recurra.data.panel import Panel
from recurra.forecasting.predictors.pretrained.network import FURTHEST_STEP
from recurra.forecasting.predictors.pretrained.objective import Reading, Windows
from recurra.forecasting.predictors.pretrained.predictor import Pretrained
from recurra.training.loop import Check, train
from recurra.training.run import Run
from recurra.training.settings import Training

RATE = 1.2e-3
_POSITIONS, _LONGEST_READ = 12_288, 96  # steps that the LSTM reads at a time, and of one series
_MOST_VALUES = 160_000  # in the histories of one reading, whose statistics take about 2 KB for each
_BATCHES, _ORIGINS = 60, 340  # drawn from each reading, and in each batch
_AT_ONCE = 10  # batches that are prepared together, which spreads each operator's cost
_SETTLED = 500  # steps of history, after which the running statistics no longer depend on where a series starts


def tuned(
    start: Pretrained, panel: Panel, limits: np.ndarray, training: Training, run: Run
) -> tuple[Pretrained, list[Check]]:
    """A copy that has been trained on the first `limits` steps of each series, and its losses."""
    network = copy.deepcopy(start.network)
    for layer in (network.embedding, network.lstm, network.growing):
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
        reading, each = Reading.of(network, Windows(y, history, read, start.cycles)), -(-_ORIGINS // run.ranks.count)
        for chosen in own.integers(len(y), size=(_BATCHES // _AT_ONCE, _AT_ONCE * each)):
            examples = reading.draw(network, chosen, own)
            for at in range(0, len(chosen), each):
                batch = tree_map(itemgetter((slice(None), slice(at, at + each))), examples)
                yield batch.loss(network, start.season), 1

    settings = replace(training, optimizer="adamw", weight_decay=0.0, device="cpu")
    return replace(start, network=network), train(network, draw, None, settings, run)


def between(start: Pretrained, end: Pretrained, share: float) -> Pretrained:
    """The predictor whose weights lie this share of the way. It forecasts much like a blend of the two."""
    network, last = copy.deepcopy(start.network), end.network.state_dict()
    network.load_state_dict({name: weight.lerp(last[name], share) for name, weight in network.state_dict().items()})
    return replace(start, network=network)
