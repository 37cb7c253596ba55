"""The training loss: the point forecast's error, and a term that teaches the widths."""

import torch
from torch import Tensor
from torch.nn import functional as F

LOSSES = ("mae", "mse", "huber", "quantile")
WIDEST = 6.0  # the logarithm of how far a width can be from the rules' own
_FURTHEST = 50.0  # running scales; an error beyond pulls no harder
_WIDTH_WEIGHT = 0.1  # low, so that learning the widths takes little of the shared layers from the forecast


def forecast_loss(
    kind: str, error: Tensor, log_width: Tensor, weight: Tensor, share: Tensor, base: Tensor, probabilities: Tensor
) -> tuple[Tensor, Tensor]:
    """The loss to train on, and the part of it that scores the forecast.

    The point's error is taken in running scales, which change slowly, so that the loss follows
    the same error in the data's own units.

    Args:
        error: Actual less forecast, in scales, as `(batch, targets, origins, steps)`.
        log_width: From the network.
        weight: Of each error; 0 where there is nothing to learn from.
        share: Each origin's scale over its running scale.
        base: `(steps, widths)`, the widths at which `log_width` is 0.
        probabilities: Of the bounds, for the quantile loss.
    """
    log_width = log_width.clamp(-WIDEST, WIDEST)
    size = error.abs()
    if kind in ("mse", "huber"):
        each = F.huber_loss(
            error * share, torch.zeros_like(error), reduction="none", delta=_FURTHEST if kind == "mse" else 1.0
        )
        score = (each * weight).sum()
    else:
        score = (size * (share * weight)).sum()
    if kind == "quantile":
        miss = error[..., None] - log_width.exp() * base * (probabilities - 0.5).sign()
        pinball = torch.maximum(probabilities * miss, (probabilities - 1) * miss).sum(dim=-1)
        score = score + 2 * (pinball * (share * weight)).sum()
        return score, score
    # The likelihood of a Laplace distribution, which leaves the point forecast alone.
    log_width = log_width.squeeze(-1)
    surprise = torch.addcmul(log_width, (size.detach() / base[:, 0]).clamp_(max=20), (-log_width).exp())
    return score.add((surprise * weight).sum(), alpha=_WIDTH_WEIGHT), score
