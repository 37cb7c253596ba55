"""The training loop that every estimator uses."""

import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor, nn

from recurra.errors import TrainingError
from recurra.training.optimizers import Parameters, make_optimizer, peak_rate
from recurra.training.settings import Training

_CHECKS = 8  # validations in a run
_MOST_BAD_STEPS = 25  # in a row
_GENERATOR_LOCK = threading.RLock()


class Check(NamedTuple):
    """The losses at one step of training."""

    step: int
    training_loss: float
    validation_loss: float


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Lend PyTorch's generator to one fit, and hand it back as it was.

    Layers draw from that one generator, so fits in several threads take turns.
    """
    with _GENERATOR_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def _progress_bar(training: Training) -> Iterator[Callable[[], None]]:
    """A function to call after each step. The bar goes away at the end, also on Ctrl-C."""
    if not (sys.stderr is not None and sys.stderr.isatty() if training.progress is None else training.progress):
        yield lambda: None
        return
    with Progress(console=Console(stderr=True, force_terminal=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("Training", total=training.steps)
        yield lambda: bar.advance(task)


def train(
    module: nn.Module,
    batches: Iterator[Tensor],
    validate: Callable[[], float] | None,
    training: Training,
) -> list[Check]:
    """Train `module`, and leave it in evaluation mode with the weights that validated best.

    Args:
        batches: The loss of one batch after another, each computed when it is asked for.
        validate: Returns the loss on held-out data. Without it, the last weights are kept.
        training: With `steps` set.

    Raises:
        TrainingError: If the gradient stays infinite or NaN. Single bad steps are skipped.
    """
    assert training.steps is not None
    steps, peak = training.steps, peak_rate(training)
    checks: list[Check] = []
    best, best_loss, bad = None, math.inf, 0
    losses: list[float] = []
    with Parameters(module) as parameters, _progress_bar(training) as advance:
        optimise = make_optimizer(parameters, training)
        module.train()
        for step in range(1, steps + 1):
            with torch.enable_grad():
                loss = next(batches)
                gradient = parameters.gradient(loss)
            norm = torch.linalg.vector_norm(gradient).item()
            bad = 0 if math.isfinite(norm) and math.isfinite(value := loss.item()) else bad + 1
            if bad >= min(_MOST_BAD_STEPS, steps):
                raise TrainingError(
                    f"Training diverged: {bad} steps in a row had no finite gradient. "
                    "Try a lower learning_rate, a tanh activation or layer_norm=True."
                )
            if not bad:
                losses.append(value)
                optimise(gradient.mul_(training.clip / max(norm, training.clip)), peak * _schedule(step, steps))
            if validate is not None and step * _CHECKS // steps > (step - 1) * _CHECKS // steps:
                module.eval()
                with torch.no_grad():
                    checks.append(Check(step, sum(losses) / len(losses) if losses else math.nan, validate()))
                if checks[-1].validation_loss < best_loss:
                    best_loss = checks[-1].validation_loss
                    best = {name: value.clone() for name, value in module.state_dict().items()}
                losses.clear()
                module.train()
            advance()
    module.eval()
    if best is not None:
        module.load_state_dict(best)
    elif checks:
        raise TrainingError("Training diverged: the validation loss was never finite. Try a lower learning_rate.")
    return checks


def _schedule(step: int, steps: int) -> float:
    """Up over the first twentieth of the run, then straight down to zero."""
    warm = max(1, steps // 20)
    return min(step / warm, (steps - step + 1) / (steps - warm + 1))
