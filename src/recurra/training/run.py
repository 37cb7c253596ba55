"""What the stages of one fit share: random numbers, ranks, the device and the checkpoints."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from recurra.errors import InputError
from recurra.store import storage
from recurra.store.records import built
from recurra.training.ranks import Ranks
from recurra.training.settings import Training

_GENERATOR_LOCK = threading.RLock()
# Multiply-adds of a forward pass. A GPU takes milliseconds for any step, and seconds to start.
_GPU_STEP, _GPU_RUN = 1e8, 1e11


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Lend PyTorch's generator and default dtype to one fit, and hand them back as they were.

    Layers draw from that one generator, so fits in several threads take turns.
    """
    with _GENERATOR_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)


def choose_device(training: Training, work: float) -> torch.device:
    """The device that was asked for or, for "auto", a GPU if steps of this much `work` gain from it."""
    name = str(training.device)
    if name == "auto":
        gains = work >= _GPU_STEP * torch.get_num_threads() ** 0.5 and work * (training.steps or 0) >= _GPU_RUN
        name = "cuda" if gains and torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda":
        count = torch.cuda.device_count()
        if (device.index or 0) >= count:
            raise InputError(f"device is '{name}', but PyTorch finds {count} GPUs here. Use device='auto' or 'cpu'.")
        if device.index is None:
            local = os.environ.get("LOCAL_RANK")
            return torch.device("cuda", torch.cuda.current_device() if local is None else int(local) % count)
    return device


@dataclass
class Run:
    """One fit. Its stages are its calls of `train`.

    Attributes:
        generator: Draws the batches. It is in the same state on every rank.
        checkpoints: What the name of each stage's checkpoint starts with.
        device: Where the latest stage trained.
    """

    generator: np.random.Generator
    ranks: Ranks = field(default_factory=Ranks)
    checkpoints: Path | None = None
    stage: int = 0
    device: str = "cpu"

    def _file(self, stage: int) -> Path:
        return Path(f"{self.checkpoints}-{stage}.checkpoint")

    def save(self, shared: dict, own: tuple) -> None:
        """Checkpoint this stage: what is the same on all ranks, and what is each one's `own`."""
        each = self.ranks.gather((own, torch.get_rng_state()))
        if self.ranks.rank == 0:
            storage.write(self._file(self.stage), "checkpoint", (shared, each, self.generator.bit_generator.state))

    def resume(self) -> tuple[dict, tuple] | None:
        """What `save` was last given in this stage, with the generators put back as they were then."""
        file = self._file(self.stage)
        here = self.checkpoints is not None and self.ranks.rank == 0 and file.exists()
        saved = self.ranks.agree(built(storage.read(file, "checkpoint")) if here else None)
        if saved is None:
            return None
        shared, each, self.generator.bit_generator.state = saved
        own, state = each[self.ranks.rank]
        torch.set_rng_state(state)
        return shared, own


def ranks_of(training: Training) -> Ranks:
    """The ranks that train together under these settings."""
    if not isinstance(training, Training):
        raise InputError(f"training must be like Training(steps=500), not {training!r}.")
    return Ranks.join() if training.distributed else Ranks()


@contextmanager
def running(estimator: Any, data: Callable[[], object]) -> Iterator[Run]:
    """Start the fit of an estimator, and remove its checkpoints once it has succeeded.

    Args:
        data: Returns arrays that tell this data from any other. With the settings, they name the checkpoints.
    """
    training, seed = estimator.training, estimator.seed
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise InputError(f"seed must be a whole number from 0 up, not {seed!r}.")
    run = Run(np.random.default_rng(seed), ranks_of(training))
    if run.ranks.count > 1 or training.checkpoint is not None:
        import joblib  # slow to import, and most fits do without it

        settings = re.sub(r" at 0x\w+", "", repr(estimator.get_params(deep=False)))
        name = joblib.hash((type(estimator).__name__, settings, run.ranks.count, data()))
        if len(set(run.ranks.gather(name))) > 1:
            raise InputError(
                "The ranks were given different data or settings. To train one model together, give all the same; "
                "for a model each, use Training(distributed=False)."
            )
        if training.checkpoint is not None:
            run.checkpoints = Path(training.checkpoint).expanduser() / name
            try:
                run.checkpoints.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(
                    f"Cannot make the checkpoint folder {training.checkpoint}: {error.strerror}."
                ) from None
    with seeded(int(seed) + run.ranks.rank):
        yield run
    for stage in range(1, run.stage + 1) if run.checkpoints and run.ranks.rank == 0 else ():
        run._file(stage).unlink(missing_ok=True)
