"""Draws windows from series and trains one network on them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recurra.forecasting.predictors.neural.features import Features
from recurra.forecasting.predictors.neural.lags import Inputs, Lags
from recurra.forecasting.predictors.neural.losses import forecast_loss
from recurra.forecasting.predictors.neural.network import ForecastNetwork
from recurra.forecasting.predictors.neural.plan import Span
from recurra.training.loop import detached, device_of, moved
from recurra.training.run import Run

_VALUES_AT_ONCE = 1 << 20  # about how many inputs are prepared at a time, which bounds their memory
_LARGEST_RESIDUAL = 1e4  # scales; a jump after a long calm can be any number of them, and float32 must stay finite
_LARGEST_SHARE = 10.0  # so that the origins just after such a jump do not make up the whole loss


class Batch(NamedTuple):
    """Inputs, then the rules' errors in scales and their weights, as `(batch, targets, origins, steps ahead)`."""

    inputs: Inputs
    residual: Tensor
    weight: Tensor
    share: Tensor  # each origin's scale over its running scale


@dataclass
class Objective:
    """The loss of networks on windows of `steps` positions.

    Attributes:
        rule: The rule that the networks correct.
        stride: Steps between the positions that have a loss, counting back from a window's end.
        recurrent: Whether the networks will be run over whole series, carrying their state.
        base, probabilities: As for `forecast_loss`.
    """

    features: Features
    rule: Tensor
    steps: int
    stride: int
    recurrent: bool
    loss: str
    base: Tensor
    probabilities: Tensor

    def draw(
        self, network: ForecastNetwork, span: Span, run: Run, batch_size: int, memory: dict[str, object]
    ) -> Iterator[tuple[Tensor, float]]:
        """A `Draw` of fresh batches. Small ones are prepared several at a time, which spreads each operator's cost."""
        generator, each = run.generator, max(batch_size, run.ranks.count)
        count = max(1, _VALUES_AT_ONCE // (each * network.members * self.steps * self.features.width // 2))
        series, positions = span.draw(generator, count * each * network.members)
        firsts = positions - self.steps + 1
        if self.stride < self.steps:  # around the origin, but within the span
            firsts = np.minimum(
                firsts + generator.integers(self.steps, size=len(series)), span.limits[series] - 1 - self.steps
            )
            firsts = np.maximum(firsts, 0 if self.recurrent else 1 + span.firsts[series] - self.steps)
        series, firsts = (part.reshape(-1, each)[:, run.ranks.share].ravel() for part in (series, firsts))
        inputs, *rest = moved(self._batch(span, series, firsts, count), device_of(network))
        size = len(series) // count
        for at in range(0, len(series), size):
            part = itemgetter(slice(at, at + size))
            # Starting half the batches from the last one's state teaches the network to forget
            # a stale one, so that it stays sound over series far longer than a window.
            carried = memory.get("state") if self.recurrent and generator.random() < 0.5 else None
            batch = Batch(inputs.map(part), *map(part, rest))
            correction, log_width, state = network(batch.inputs, carried, every=self.stride)
            memory["state"] = detached(state) if self.recurrent else None
            weight = batch.weight.count_nonzero().item() if run.ranks.count > 1 else 1
            yield self._loss(batch, correction, log_width)[0], weight

    def validator(self, span: Span, most: int) -> Callable[[ForecastNetwork], float]:
        """A function that gives the loss of a network's mean forecast on up to `most` fixed windows."""
        series, positions = span.spaced(most)
        if self.stride < self.steps:  # windows that end half a window apart
            ends = positions + (span.limits[series] - 2 - positions) % max(1, self.steps // 2)
            series, positions = np.unique(np.stack([series, ends]), axis=1)
        parts = np.array_split(
            np.arange(len(series)),
            min(len(series), 1 + len(series) * self.steps * self.features.width // _VALUES_AT_ONCE),
        )
        batches = [self._batch(span, series[i], positions[i] - self.steps + 1, 1) for i in parts]

        def loss(network: ForecastNetwork, batch: Batch) -> float:
            batch = moved(batch, device_of(network))
            *outputs, _ = network(batch.inputs.repeated(network.members), every=self.stride)
            means = (output.unflatten(0, (network.members, -1)).mean(dim=0) for output in outputs)
            return self._loss(batch, *means)[1].item()

        return lambda network: float(np.mean([loss(network, batch) for batch in batches]))

    def _batch(self, span: Span, series: np.ndarray, firsts: np.ndarray, count: int) -> Batch:
        """`count` batches end to end. The weights of each add up to 1."""
        encoding, ahead = self.features.encoding, self.rule.shape[1]
        inputs, lags = self.features.inputs(series, firsts, self.steps)
        chosen = slice((self.steps - 1) % self.stride, None, self.stride)
        lags = Lags(*(part[:, :, chosen] for part in lags))

        positions = firsts[:, None] + np.arange(1, self.steps + ahead)
        outcomes = torch.from_numpy(self.features.outcomes(series, positions, span.limits, encoding.difference))
        early = torch.from_numpy(positions[:, : self.steps] <= span.firsts[series, None])[:, None, chosen, None]
        level = lags.level.masked_fill(early, torch.nan)
        actual = (outcomes.unfold(2, ahead, 1)[:, :, chosen] - level).float().div_(lags.scale)
        weight = (actual.abs() < torch.inf).float().contiguous()
        weight.view(count, -1).div_(weight.view(count, -1).sum(dim=1, keepdim=True).clamp_(min=1))
        residual = actual.sub_(lags.ruled(self.rule, encoding.season)).nan_to_num_(0, 0, 0)
        residual.clamp_(-_LARGEST_RESIDUAL, _LARGEST_RESIDUAL)
        return Batch(inputs, residual, weight, (1 / inputs.running[:, :, chosen]).clamp_(max=_LARGEST_SHARE))

    def _loss(self, batch: Batch, correction: Tensor, log_width: Tensor) -> tuple[Tensor, Tensor]:
        error = batch.residual - correction
        base, probabilities = self.base.to(error.device), self.probabilities.to(error.device)
        return forecast_loss(self.loss, error, log_width, batch.weight, batch.share, base, probabilities)
