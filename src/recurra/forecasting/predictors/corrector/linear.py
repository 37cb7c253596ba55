"""The corrector's linear part: a ridge regression on what the forecast rests on, and on the clock.

It has few coefficients and no random start, so it learns from data that is too short for the network.
"""

import torch
from torch import Tensor

from recurra.forecasting.predictors.corrector.network import CorrectorInputs, bounded


def linear_correction(inputs: CorrectorInputs, coefficients: Tensor) -> Tensor:
    """`(rows, targets, 3)`, as the network gives."""
    return bounded(linear_terms(inputs) @ coefficients)


def linear_terms(inputs: CorrectorInputs) -> Tensor:
    """The estimates and a constant, as they are and fading with the distance ahead; the width; the clock."""
    terms = torch.nn.functional.pad(inputs.estimates, (0, 1), value=1)
    fading = terms * (-inputs.facts[..., -1:] / 2).exp()
    return torch.cat([terms, fading, inputs.facts[..., :1], inputs.clock.expand(-1, terms.shape[1], -1)], dim=2)
