"""How to train, apart from what is trained."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from recurra.errors import InputError, require_choice, require_counts
from recurra.store.records import stored

OPTIMIZERS = ("adamw", "adam", "sgd", "rmsprop")
MOST_MEMBERS = 100  # far past any gain from averaging, so a larger number is a mistake that would fill memory


@stored("training")
@dataclass(frozen=True)
class Training:
    """Training settings. The estimator chooses those left as None from the data.

    Attributes:
        steps: Gradient steps for each network. With 0, the default forecaster skips its training.
        batch_size: The number of windows or sequences in each gradient step.
        members: How many networks to train separately and average.
        learning_rate: The peak of the schedule, which rises quickly and then falls to zero.
        optimizer: One of `OPTIMIZERS`, or a function from parameters and a rate to a PyTorch optimiser.
        weight_decay: Each step shrinks the weights by this factor times the learning rate.
        clip: The largest norm of a gradient.
        validation: The share of the data that is held out to choose the best weights and to calibrate.
        progress: Whether to show a progress bar; by default, if standard error is a terminal.
        device: "cpu", "cuda" or "cuda:1" to train on. "auto" takes a GPU if there is one and the job
            is large enough to gain. A fitted model predicts on the CPU.
        checkpoint: A folder to save progress in. The same fit, started again, resumes from there.
        checkpoint_every: Steps between checkpoints.
        distributed: Whether the ranks of a `torchrun` job train one model together.
    """

    steps: int | None = None
    batch_size: int | None = None
    members: int | None = None
    learning_rate: float | None = None
    optimizer: str | Callable[..., Any] = "adamw"
    weight_decay: float | None = None
    clip: float = 1.0
    validation: float | None = None
    progress: bool | None = None
    device: str = "auto"
    checkpoint: str | os.PathLike[str] | None = None
    checkpoint_every: int = 100
    distributed: bool = True

    def __post_init__(self) -> None:
        require_counts(
            **{name: value for name in ("batch_size", "members") if (value := getattr(self, name)) is not None}
        )
        if self.steps is not None and (self.steps is False or self.steps != 0 or isinstance(self.steps, float)):
            require_counts(steps=self.steps)
        require_counts(checkpoint_every=self.checkpoint_every)
        if (self.members or 0) > MOST_MEMBERS:
            raise InputError(f"members can be at most {MOST_MEMBERS}, not {self.members:,}.")
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(self.device)):
            raise InputError(f"device must be 'auto', 'cpu', 'cuda' or such as 'cuda:1', not {self.device!r}.")
        if not callable(self.optimizer):
            require_choice("optimizer", self.optimizer, OPTIMIZERS)
        for name in ("learning_rate", "clip"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InputError(f"{name} must be above 0, not {value!r}.")
        if self.weight_decay is not None and not self.weight_decay >= 0:
            raise InputError(f"weight_decay must be 0 or more, not {self.weight_decay!r}.")
        if self.validation is not None and not 0 < self.validation <= 0.5:
            raise InputError(f"validation must be above 0 and at most 0.5, not {self.validation!r}.")

    def with_defaults(self, **defaults: Any) -> Self:
        """These settings, with `defaults` for those left as None."""
        unset = {field.name for field in fields(self) if getattr(self, field.name) is None}
        return replace(self, **{name: value for name, value in defaults.items() if name in unset})
