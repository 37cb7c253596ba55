"""The processes that `torchrun` starts for one job, and what they tell each other."""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from recurra.errors import TrainingError

T = TypeVar("T")


def launched() -> bool:
    """Whether this process is one of several ranks."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_world_size() > 1
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def fan_out(function: Callable[..., T], arguments: Sequence[tuple[object, ...]], jobs: int | None) -> list[T]:
    """Call `function` with each of `arguments`, in `jobs` processes or on joblib's configured back end.

    Ranks make all calls themselves, since a fit is something that they do together.
    """
    if launched() or len(arguments) < 2:
        return [function(*each) for each in arguments]
    import joblib  # slow to import, and most fits do without it

    return joblib.Parallel(jobs)(joblib.delayed(function)(*each) for each in arguments)


@dataclass(frozen=True)
class Ranks:
    """This process's `rank` among `count`. All must make the same calls, in the same order."""

    rank: int = 0
    count: int = 1

    @classmethod
    def join(cls) -> Self:
        """The job's ranks, or a lone one."""
        if not launched():
            return cls()
        if not dist.is_initialized():
            dist.init_process_group("gloo")
            atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
        return cls(dist.get_rank(), dist.get_world_size())

    @property
    def share(self) -> slice:
        """This rank's part of a batch."""
        return slice(self.rank, None, self.count)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise TrainingError(
                f"Rank {self.rank} of {self.count} lost contact with another rank, which has failed or been killed. "
                "Start the job again: with a checkpoint folder it resumes where it was."
            ) from error

    def gather(self, value: T) -> list[T]:
        """Every rank's value."""
        values = [value] * self.count
        if self.count > 1:
            with self._talking():
                dist.all_gather_object(values, value)
        return values

    def agree(self, value: T) -> T:
        """The first rank's value."""
        return self.gather(value if self.rank == 0 else None)[0]  # type: ignore[return-value]

    def copy_first(self, tensors: list[Tensor]) -> None:
        """Give these tensors the first rank's values."""
        for tensor in tensors if self.count > 1 else ():
            with self._talking():
                dist.broadcast(tensor, 0)

    def average(self, gradient: Tensor, loss: Tensor, weight: float) -> tuple[Tensor, Tensor]:
        """The gradient and loss of the whole batch, from those of a share that has this `weight` in it."""
        if self.count == 1:
            return gradient, loss
        sums = torch.cat([gradient, loss.detach()[None], gradient.new_ones(1)]).mul_(weight)
        with self._talking():
            dist.all_reduce(sums)
        means = sums[:-1] / sums[-1].clamp(min=1e-30)
        return means[:-1], means[-1]
