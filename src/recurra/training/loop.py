"""The training loop that every estimator uses."""

import math
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from recurra.errors import InputError, TrainingError
from recurra.store.records import stored
from recurra.training.optimizers import Parameters, make_optimizer, peak_rate
from recurra.training.run import Run, choose_device
from recurra.training.settings import Training

_CHECKS = 8  # validations in a run: enough to catch overfitting, at a small share of the time
_MOST_BAD_STEPS = 25  # in a row; a few bad batches are skipped, but so many mean that the weights are to blame

# Yields the mean loss on this rank's share of one batch after another, each computed when it is
# asked for, and the share's weight in its batch. What it keeps between calls goes in the dict.
Draw = Callable[[dict], Iterator[tuple[Tensor, float]]]


@stored("check")
class Check(NamedTuple):
    """The losses at one step of training."""

    step: int
    training_loss: float
    validation_loss: float


def history_of(checks: list[Check] | np.ndarray) -> pd.DataFrame:
    """An estimator's `history_`, from its checks or from the array that a model file holds of them."""
    return pd.DataFrame(checks, columns=Check._fields).astype({"step": int})


@stored("standing")
@dataclass
class _Standing:
    """How far training has come."""

    step: int = 0
    bad: int = 0
    losses: list[float] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    best: dict[str, Tensor] | None = None
    best_loss: float = math.inf


def device_of(module: nn.Module) -> torch.device:
    """Where a module's parameters are."""
    return next(module.parameters()).device


def moved(tree: Any, device: torch.device | str) -> Any:
    """Nested tensors on `device`."""
    if isinstance(tree, dict):
        return {key: moved(value, device) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        make = getattr(tree, "_make", type(tree))  # a named tuple has its own
        return make(moved(value, device) for value in tree)
    return tree.to(device) if isinstance(tree, Tensor) else tree


def detached(state: Any) -> Any:
    """A state without its history, and within bounds even if training has blown it up."""
    if isinstance(state, Tensor):
        return state.detach().nan_to_num(0).clamp_(-20, 20)
    return state if state is None else type(state)(map(detached, state))


@contextmanager
def _progress_bar(training: Training, run: Run) -> Iterator[Callable[[int], None]]:
    """A function to call after each step. The bar goes away at the end, also on Ctrl-C."""
    wanted = sys.stderr is not None and sys.stderr.isatty() if training.progress is None else training.progress
    if not wanted or run.ranks.rank:
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True, force_terminal=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("Training", total=training.steps)
        yield lambda step: bar.update(task, completed=step)


@contextmanager
def _visiting(module: nn.Module, device: torch.device) -> Iterator[torch.Generator]:
    """Keep `module` on `device` for a while, and give the seeded generator that it draws from there."""
    if device.type == "cpu":
        yield torch.default_generator
        return
    with torch.random.fork_rng([device]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "RNN module weights are not part")  # they are part of the flat vector
        try:
            module.to(device)
            yield torch.cuda.default_generators[device.index].manual_seed(int(torch.randint(2**62, ())))
        finally:
            module.cpu()


def train(
    module: nn.Module, draw: Draw, validate: Callable[[], float] | None, training: Training, run: Run, work: float = 0
) -> list[Check]:
    """Train `module`, and leave it on the CPU, in evaluation mode, with the weights that validated best.

    Args:
        draw: Called again whenever it runs out. Checkpoints fall between calls.
        validate: Returns the loss on held-out data. Without it, the last weights are kept.
        training: With `steps` set.
        work: About how many multiply-adds a batch takes, to choose the device by.

    Raises:
        TrainingError: If the gradient stays infinite or NaN. Single bad steps are skipped.
    """
    if not training.steps:
        raise InputError("steps=0 would leave this network untrained: it has no pretrained weights. Give 1 or more.")
    device, ranks = choose_device(training, work), run.ranks
    run.stage, run.device = run.stage + 1, str(device)
    with _visiting(module, device) as noise, Parameters(module) as parameters, _progress_bar(training, run) as show:
        optimizer, now, memory = make_optimizer(parameters, training), _Standing(), dict[str, object]()
        if saved := run.resume():
            shared, (memory, noise_state) = saved
            module.load_state_dict(shared["weights"])
            optimizer.load_state_dict(shared["optimizer"])
            now, memory = shared["standing"], moved(memory, device)
            if shared["device"] == device.type:
                noise.set_state(noise_state)
        ranks.copy_first(list(module.state_dict().values()))
        module.train()
        last_saved = now.step
        while now.step < training.steps:
            with torch.enable_grad():
                for loss, weight in islice(draw(memory), training.steps - now.step):
                    _step(now, *ranks.average(parameters.gradient(loss), loss, weight), optimizer, training)
                    if now.step * _CHECKS // training.steps > (now.step - 1) * _CHECKS // training.steps:
                        _check(now, module, validate, run)
                    show(now.step)
            if run.checkpoints and now.step >= min(last_saved + training.checkpoint_every, training.steps):
                shared = {"weights": module.state_dict(), "optimizer": optimizer.state_dict(), "standing": now}
                run.save(shared | {"device": device.type}, (moved(memory, "cpu"), noise.get_state()))
                last_saved = now.step
    module.eval()
    if now.best is not None:
        module.load_state_dict(now.best)
    elif validate is not None:
        raise TrainingError("Training diverged: the validation loss was never finite. Try a lower learning_rate.")
    return now.checks


def _step(
    now: _Standing, gradient: Tensor, loss: Tensor, optimizer: Callable[[Tensor, float], None], training: Training
) -> None:
    now.step, steps = now.step + 1, training.steps or 1
    norm = torch.linalg.vector_norm(gradient).item()
    now.bad = 0 if math.isfinite(norm) and math.isfinite(value := loss.item()) else now.bad + 1
    if now.bad >= min(_MOST_BAD_STEPS, steps):
        raise TrainingError(
            f"Training diverged: {now.bad} steps in a row had no finite gradient. "
            "Try a lower learning_rate, a tanh activation or layer_norm=True."
        )
    if not now.bad:
        now.losses.append(value)
        rate = peak_rate(training) * _schedule(now.step, steps)
        optimizer(gradient.mul_(training.clip / max(norm, training.clip)), rate)


def _check(now: _Standing, module: nn.Module, validate: Callable[[], float] | None, run: Run) -> None:
    run.ranks.copy_first(list(module.buffers()))  # batch norm's, which each rank keeps from its own share
    loss = math.nan
    if validate is not None:
        module.eval()
        with torch.no_grad():
            loss = run.ranks.agree(validate())
        module.train()
    now.checks.append(Check(now.step, sum(now.losses) / len(now.losses) if now.losses else math.nan, loss))
    now.losses.clear()
    if loss < now.best_loss:
        now.best, now.best_loss = {name: value.clone() for name, value in module.state_dict().items()}, loss


def _schedule(step: int, steps: int) -> float:
    """Up over the first twentieth of the run, then straight down to zero."""
    warm = max(1, steps // 20)
    return min(step / warm, (steps - step + 1) / (steps - warm + 1))
