"""Optimisers over one flat vector of parameters.

With a small network, a step of `torch.optim` takes as long as the layers do, and its first use
imports the compiler for seconds. So the default, AdamW, is written out here.
"""

from collections.abc import Callable
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn

from recurra.training.settings import Training

Step = Callable[[Tensor, float], None]  # takes the flat gradient and the learning rate
DEFAULT_RATES = {"sgd": 0.1, "rmsprop": 0.002}
_OTHER_RATE = 0.005


class Parameters:
    """A module's trainable parameters, rehoused as views of one vector while it trains."""

    def __init__(self, module: nn.Module) -> None:
        self.tensors = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self.flat = torch.cat([parameter.detach().flatten() for parameter in self.tensors])
        for parameter, view in zip(self.tensors, self.views(self.flat), strict=True):
            parameter.data = view

    def views(self, flat: Tensor) -> list[Tensor]:
        """`flat`, cut into the shapes of the parameters."""
        pieces = flat.split([parameter.numel() for parameter in self.tensors])
        return [piece.view(parameter.shape) for piece, parameter in zip(pieces, self.tensors, strict=True)]

    def gradient(self, loss: Tensor) -> Tensor:
        """The flat gradient of `loss`."""
        found = torch.autograd.grad(loss, self.tensors, allow_unused=True, materialize_grads=True)
        return torch.cat([gradient.reshape(-1) for gradient in found])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Give each parameter its own memory again."""
        for parameter in self.tensors:
            parameter.data = parameter.data.clone()


def peak_rate(training: Training) -> float:
    """The learning rate that was set, or the optimiser's own."""
    return training.learning_rate or DEFAULT_RATES.get(str(training.optimizer), _OTHER_RATE)


def make_optimizer(parameters: Parameters, training: Training) -> Step:
    """The step function of the optimiser that `training` names."""
    decay = training.weight_decay or 0.0
    if training.optimizer == "adamw":
        return _AdamW(parameters.flat, decay)
    known = {"adam": torch.optim.Adam, "sgd": partial(torch.optim.SGD, momentum=0.9), "rmsprop": torch.optim.RMSprop}
    make = known[training.optimizer] if isinstance(training.optimizer, str) else training.optimizer
    optimizer = make(parameters.tensors, peak_rate(training))  # type: ignore[operator]

    def step(gradient: Tensor, rate: float) -> None:
        for parameter, view in zip(parameters.tensors, parameters.views(gradient), strict=True):
            parameter.grad = view
        for group in optimizer.param_groups:
            group["lr"] = rate
        parameters.flat.mul_(1 - rate * decay)
        optimizer.step()
        optimizer.zero_grad()

    return step


class _AdamW:
    def __init__(self, flat: Tensor, decay: float) -> None:
        self.flat, self.decay, self.count = flat, decay, 0
        self.mean, self.square = torch.zeros_like(flat), torch.zeros_like(flat)

    def __call__(self, gradient: Tensor, rate: float) -> None:
        self.count += 1
        self.mean.lerp_(gradient, 0.1)
        self.square.lerp_(gradient * gradient, 0.01)
        size = self.square.div(1 - 0.99**self.count).add_(1e-16).sqrt_()
        self.flat.mul_(1 - rate * self.decay).addcdiv_(self.mean, size, value=-rate / (1 - 0.9**self.count))
