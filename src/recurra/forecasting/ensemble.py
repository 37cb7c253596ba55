"""Runs a trained network from chosen origins, a bounded number of positions at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recurra.forecasting.features import VALUES_AT_ONCE, Features, Window
from recurra.forecasting.lags import Lags, inputs_of, lags_of
from recurra.forecasting.losses import WIDEST
from recurra.forecasting.model import Origins
from recurra.forecasting.network import ForecastNetwork, Pick, last_position
from recurra.networks.backbones import SequenceDropout
from recurra.store.records import stored
from recurra.training.run import seeded

_DROPOUT_SAMPLES = 30
Piece = tuple[np.ndarray, Tensor, Tensor]  # which origins, their forecasts, and their log widths


@stored("Ensemble")
@dataclass
class Ensemble:
    """The mean forecast of a network's members.

    Attributes:
        window: Steps to read afresh for each origin. If None, each series is read once from its
            start, carrying the state.
        dropout_seed: If set, the widths come from Monte Carlo dropout and not from the network's head.
    """

    network: ForecastNetwork
    horizon: int
    window: int | None
    dropout_seed: int | None = None

    def run(self, features: Features, origins: Origins) -> tuple[np.ndarray, np.ndarray]:
        """The forecast `(origins, targets, horizon)`, and the log of its relative widths, on a further axis."""
        point, log_width = self._mean(features, origins)
        if self.dropout_seed is not None:
            log_width = self._dropout_widths(features, origins, point, self.dropout_seed)
        return features.undifferenced(origins, point), log_width

    def _dropout_widths(self, features: Features, origins: Origins, point: np.ndarray, seed: int) -> np.ndarray:
        with seeded(seed):
            try:
                for module in self.network.modules():
                    module.training = isinstance(module, SequenceDropout | torch.nn.Dropout | torch.nn.RNNBase)
                squares = sum((self._mean(features, origins)[0] - point) ** 2 for _ in range(_DROPOUT_SAMPLES))
            finally:
                self.network.eval()
        spread = lags_of(features.window(origins.series, origins.places, 1), features.encoding).spread.numpy()
        deviation = np.sqrt(squares / _DROPOUT_SAMPLES) / np.where(spread > 0, spread, 1)[:, :, 0]
        return np.log(deviation.clip(min=np.exp(-WIDEST)))[..., None]

    def _mean(self, features: Features, origins: Origins) -> tuple[np.ndarray, np.ndarray]:
        point = np.empty((len(origins.series), features.encoding.targets, self.horizon))
        log_width = np.empty((*point.shape, self.network.widths))
        pieces = self._in_one_pass if self.window is None else self._by_windows
        with torch.no_grad():
            for which, forecast, widths in pieces(features, origins, max(1, VALUES_AT_ONCE // features.width)):
                point[which], log_width[which] = forecast.numpy(), widths.numpy()
        return point, log_width

    def _in_one_pass(self, features: Features, origins: Origins, positions: int) -> Iterator[Piece]:
        groups = sorted(
            origins.by_series(), key=lambda group: origins.places[group[1]].max()
        )  # like lengths go together
        size = int(np.clip(positions // 64, 1, 64))
        for at in range(0, len(groups), size):
            series, slices = zip(*groups[at : at + size], strict=True)
            which = np.concatenate([np.arange(these.start, these.stop) for these in slices])
            rows = np.repeat(np.arange(len(series)), [these.stop - these.start for these in slices])
            places, state = origins.places[which], None
            steps = max(1, positions // len(series))
            for first in range(0, places.max() + 1, steps):
                here = (places >= first) & (places < first + steps)
                window = features.window(
                    np.array(series), np.full(len(series), first), min(steps, places.max() + 1 - first)
                )
                forecast, log_width, state = self.forecast(
                    window, state, _positions(rows[here], places[here] - first, len(series))
                )
                yield which[here], forecast, log_width

    def _by_windows(self, features: Features, origins: Origins, positions: int) -> Iterator[Piece]:
        """Past the steps that it was trained for, the network reads its own forecasts as data."""
        assert self.window is not None
        size = max(1, positions // self.window)
        for at in range(0, len(origins.series), size):
            which = np.arange(at, min(at + size, len(origins.series)))
            window = features.window(origins.series[which], origins.places[which] - self.window + 1, self.window)
            forecast, log_width, _ = self.forecast(window, None, last_position)
            blocks = [forecast]
            while len(blocks) * self.network.steps < self.horizon:
                window = window.advanced(blocks[-1])
                blocks.append(self.forecast(window, None, last_position)[0])
            yield (
                which,
                torch.cat(blocks, dim=2)[:, :, : self.horizon],
                log_width.repeat(1, 1, len(blocks), 1)[:, :, : self.horizon],
            )

    def forecast(self, window: Window, state: Any, pick: Pick) -> tuple[Tensor, Tensor, Any]:
        """The forecast and log widths from the positions that `pick` gives one row each, and the state."""
        network, encoding = self.network, self.network.encoding
        lags = lags_of(window, encoding)
        correction, log_width, state = network(inputs_of(window, lags, encoding).repeated(network.members), state, pick)
        lags = Lags(*map(pick, lags))
        members = network.members, len(lags.level)
        point = lags.anchor(network.anchor, encoding.season) + correction.unflatten(0, members).mean(dim=0)
        log_width = log_width.clamp(-WIDEST, WIDEST).unflatten(0, members).mean(dim=0)
        return (lags.level + lags.spread * point)[:, :, 0], log_width[:, :, 0], state


def _positions(rows: np.ndarray, steps: np.ndarray, batch: int) -> Pick:
    """Picks these positions of a batch, or of each member's copy of it."""
    index = slice(None), torch.from_numpy(rows), torch.from_numpy(steps)
    return lambda x: x.transpose(1, 2).unflatten(0, (-1, batch))[index].flatten(0, 1).unsqueeze(2)
