"""Optimisers over one flat vector of parameters.

With a small network, a step of `torch.optim` takes as long as the layers do, and its first use
imports the compiler for seconds. So the default, AdamW, is written out here.
"""

from functools import partial
from typing import Self

import torch
from torch import Tensor, nn

from recurra.training.settings import Training

# Where neither the user nor the estimator sets one. Plain SGD does not rescale the gradient, so it needs a larger rate.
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


def make_optimizer(parameters: Parameters, training: Training) -> "_AdamW | _Borrowed":
    """The optimiser that `training` names. A step is a call with the flat gradient and the learning rate."""
    if training.optimizer == "adamw":
        return _AdamW(parameters.flat, training.weight_decay or 0.0)
    return _Borrowed(parameters, training)


class _Borrowed:
    """One of PyTorch's, with the same decoupled weight decay."""

    def __init__(self, parameters: Parameters, training: Training) -> None:
        optim = torch.optim
        known = {"adam": optim.Adam, "sgd": partial(optim.SGD, momentum=0.9), "rmsprop": optim.RMSprop}
        make = known[training.optimizer] if isinstance(training.optimizer, str) else training.optimizer
        self.parameters, self.decay = parameters, training.weight_decay or 0.0
        self.optimizer = make(parameters.tensors, peak_rate(training))  # type: ignore[operator]
        self.state_dict, self.load_state_dict = self.optimizer.state_dict, self.optimizer.load_state_dict

    def __call__(self, gradient: Tensor, rate: float) -> None:
        for parameter, view in zip(self.parameters.tensors, self.parameters.views(gradient), strict=True):
            parameter.grad = view
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.parameters.flat.mul_(1 - rate * self.decay)
        self.optimizer.step()
        self.optimizer.zero_grad()


class _AdamW:
    def __init__(self, flat: Tensor, decay: float) -> None:
        self.flat, self.decay, self.count = flat, decay, 0
        self.mean, self.square = torch.zeros_like(flat), torch.zeros_like(flat)

    def state_dict(self) -> dict:
        return {"count": self.count, "mean": self.mean, "square": self.square}

    def load_state_dict(self, state: dict) -> None:
        self.count, self.mean, self.square = state["count"], state["mean"].to(self.flat), state["square"].to(self.flat)

    def __call__(self, gradient: Tensor, rate: float) -> None:
        """The moments decay by 0.9 and 0.99. The customary 0.999 remembers more steps than most of our runs take."""
        self.count += 1
        self.mean.lerp_(gradient, 0.1)
        self.square.mul_(0.99).addcmul_(gradient, gradient, value=0.01)
        size = (self.square / (1 - 0.99**self.count)).sqrt_().add_(1e-8)
        self.flat.mul_(1 - rate * self.decay).addcdiv_(self.mean, size, value=-rate / (1 - 0.9**self.count))
