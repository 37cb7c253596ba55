"""Trains the corrector's network on past errors."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from recurra.forecasting.predictors.corrector.covariates import Covariates
from recurra.forecasting.predictors.corrector.errors import PastErrors
from recurra.forecasting.predictors.corrector.network import CorrectorNetwork, Sizes
from recurra.training.loop import Check, device_of, moved, train
from recurra.training.run import Run
from recurra.training.settings import Training

_BATCH, _MEMBERS, _RATE, _WEIGHT_DECAY = 256, 2, 0.004, 1.0
_PASSES, _FEWEST_STEPS, _MOST_STEPS = 2, 100, 500
_PENALTY = 0.03  # on the square of the shift; overlapping origins would otherwise be learned by heart
_SAMPLE = 3000  # rows that the inputs are standardised by, and that each check during training reads
_DRAWS = 50  # batches between two chances to save a checkpoint


def trained(
    errors: PastErrors,
    rows: np.ndarray,
    validation: PastErrors | None,
    covariates: Covariates,
    training: Training,
    run: Run,
) -> tuple[CorrectorNetwork, list[Check]]:
    """A new network that has learned from these rows, with the weights that did best on the `validation`."""
    targets = errors.actual.shape[1]
    steps = int(np.clip(_PASSES * len(rows) * targets / _BATCH, _FEWEST_STEPS, _MOST_STEPS))
    defaults = {"batch_size": max(16, _BATCH // targets), "learning_rate": _RATE, "weight_decay": _WEIGHT_DECAY}
    training = training.with_defaults(steps=steps, members=_MEMBERS, **defaults)
    assert training.members and training.batch_size
    labels = tuple(map(len, covariates.vocabularies.values()))
    network = CorrectorNetwork(Sizes(training.members, targets, tuple(x.shape[2] for x in errors.inputs[:3]), labels))
    sample = errors.select(rows[:: 1 + len(rows) // _SAMPLE]).inputs
    network.own.adapt(sample.own)
    network.shared.adapt(sample.shared)
    shape = training.members, training.batch_size

    def draw(memory: dict) -> Iterator[tuple[Tensor, float]]:
        for _ in range(_DRAWS):
            drawn = rows[run.generator.integers(len(rows), size=shape)]
            own = np.array_split(drawn, run.ranks.count, axis=1)[run.ranks.rank]
            batch = moved(errors.select(own), device_of(network))
            correction = network(batch.inputs)
            yield batch.losses(correction).mean() + _PENALTY * correction[..., 0].square().mean(), own.size / drawn.size

    if validation is None:
        return network, train(network, draw, None, training, run)
    some = validation.select(np.arange(0, len(validation.series), 1 + len(validation.series) // _SAMPLE))

    def validate() -> float:
        """The loss with half of the correction, since a correction is seldom trusted whole."""
        return some.losses(corrections(network, some) / 2).mean().item()

    return network, train(network, draw, validate, training, run)


@torch.no_grad()
def corrections(network: CorrectorNetwork, errors: PastErrors) -> Tensor:
    """What the network makes of each row."""
    parts = zip(*(x.split(max(1, 2048 // errors.actual.shape[1])) for x in errors.inputs), strict=True)
    return torch.cat([network.averaged(type(errors.inputs)(*part)) for part in parts])
