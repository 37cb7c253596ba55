"""Trains the corrector's two parts on past errors."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from recurra.forecasting.predictors.corrector.covariates import Covariates
from recurra.forecasting.predictors.corrector.errors import PastErrors
from recurra.forecasting.predictors.corrector.linear import linear_terms
from recurra.forecasting.predictors.corrector.network import CorrectorNetwork, Sizes, bounded
from recurra.training.loop import Check, device_of, moved, train
from recurra.training.run import Run
from recurra.training.settings import Training

_BATCH, _MEMBERS, _RATE, _WEIGHT_DECAY = 512, 2, 0.007, 1.0
_PASSES, _FEWEST_STEPS, _MOST_STEPS = 5, 60, 300
_PENALTY = 0.03  # on the square of the shift; overlapping origins would otherwise be learned by heart
_SAMPLE = 3000  # rows that the inputs are standardised by, and that each check during training reads
_DRAWS = 50  # batches between two chances to save a checkpoint

# Of the linear part.
_RIDGES = (400.0, 150.0, 150.0)  # on the coefficients of the shift and of each stretch, if no outcome is in two rows
_CURVATURES = (0.5, 0.25, 0.25)  # of the loss in the shift and in each stretch; high enough that no step overshoots
_ITERATIONS = 8
_MOST_ROWS = 20_000


def linear_coefficients(errors: PastErrors, rows: np.ndarray) -> Tensor:
    """Those of the linear part, fitted to these rows by Newton's method with a fixed curvature."""
    errors = errors.select(rows[:: 1 + len(rows) * errors.actual.shape[1] // _MOST_ROWS])
    terms, weights = linear_terms(errors.inputs), errors.weights
    flat = terms.flatten(0, 1)
    outcomes = len(np.unique(errors.series + (errors.origins + errors.steps) * (errors.series.max() + 1)))
    penalties = len(errors.series) / outcomes * (flat.square().mean(dim=0) + 1e-4)[:, None] * torch.tensor(_RIDGES)
    curvatures = torch.tensor(_CURVATURES)
    products = (flat * weights.flatten(0, 1)).T @ flat
    inverse = (products.double() + (penalties / curvatures).amax(dim=1).diag()).inverse().float()
    coefficients = torch.zeros(flat.shape[1], 3)
    for _ in range(_ITERATIONS):
        with torch.enable_grad():
            outputs = (terms @ coefficients).requires_grad_()
            [gradient] = torch.autograd.grad(errors.pinball(bounded(outputs)).mean(dim=2).sum(), outputs)
        coefficients = (
            coefficients - inverse @ (flat.T @ gradient.flatten(0, 1) + penalties * coefficients) / curvatures
        )
    return coefficients


def untrained(errors: PastErrors, covariates: Covariates, training: Training) -> CorrectorNetwork:
    """A new network, whose inputs are standardised by those of these errors."""
    labels = tuple(map(len, covariates.vocabularies.values()))
    inputs = tuple(x.shape[2] for x in errors.inputs[:5])
    network = CorrectorNetwork(Sizes(training.members or _MEMBERS, errors.actual.shape[1], inputs, labels))
    sample = _sample_of(errors).inputs
    network.own.adapt(sample.own())
    network.shared.adapt(sample.common())
    return network


def _sample_of(errors: PastErrors) -> PastErrors:
    return errors.select(np.arange(0, len(errors.series), 1 + len(errors.series) // _SAMPLE))


def teach(
    network: CorrectorNetwork,
    errors: PastErrors,
    rows: np.ndarray,
    validation: PastErrors | None,
    training: Training,
    run: Run,
) -> list[Check]:
    """Train the network on these rows, and leave it with the weights that did best on the `validation`."""
    members, targets = network.sizes.members, network.sizes.targets
    steps = int(np.clip(_PASSES * len(rows) * targets / _BATCH, _FEWEST_STEPS, _MOST_STEPS))
    defaults = {"batch_size": max(16, _BATCH // targets), "learning_rate": _RATE, "weight_decay": _WEIGHT_DECAY}
    training = training.with_defaults(steps=steps, **defaults)
    assert training.batch_size
    shape = members, training.batch_size

    def draw(memory: dict) -> Iterator[tuple[Tensor, float]]:
        for _ in range(_DRAWS):
            drawn = rows[run.generator.integers(len(rows), size=shape)]
            own = np.array_split(drawn, run.ranks.count, axis=1)[run.ranks.rank]
            batch = moved(errors.select(own), device_of(network))
            correction = network(batch.inputs)
            yield batch.losses(correction).mean() + _PENALTY * correction[..., 0].square().mean(), own.size / drawn.size

    if validation is None:
        return train(network, draw, None, training, run)
    some = _sample_of(validation)

    def validate() -> float:
        """The loss with half of the correction, since a correction is seldom trusted whole."""
        return some.losses(corrections(network, some) / 2).mean().item()

    return train(network, draw, validate, training, run)


@torch.no_grad()
def corrections(network: CorrectorNetwork, errors: PastErrors) -> Tensor:
    """What the network makes of each row."""
    parts = zip(*(x.split(max(1, 2048 // errors.actual.shape[1])) for x in errors.inputs), strict=True)
    return torch.cat([network.averaged(type(errors.inputs)(*part)) for part in parts])
