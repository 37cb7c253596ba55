"""How a case becomes the numbers that a network reads."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recurra.data.sequence_files import Case
from recurra.errors import InputError
from recurra.networks.backbones import State
from recurra.sequences.cases import require_shape
from recurra.sequences.text import UNKNOWN, TokenVocabulary
from recurra.store.records import stored


@stored("step encoding")
@dataclass(frozen=True)
class StepEncoding:
    """Numbers have `(x - mean) * factor` taken per channel. Text has a `vocabulary` and no `shape`.

    The inputs of a step are its values, and then any of: their changes, flags for those that are missing, and their
    departures from the sequence's running mean.

    Attributes:
        shape: Of one step.
        limit: How far from 0 a normalised value can be.
        change_factor: Brings a channel's changes to the size of its values. If None, they are the only inputs.
        gappy: Whether training had missing values, so that the flags are inputs.
        sample_rate: That of the training sounds, if they came from a folder.
        linear_limit: If training had wild readings, how far from 0 a normalised value can be before it is compressed.
        departure_factor: Brings a channel's departures to a size of about 1. If None, they are no input.
    """

    shape: tuple[int, ...] = ()
    mean: np.ndarray = field(default_factory=lambda: np.zeros(0))
    factor: np.ndarray = field(default_factory=lambda: np.zeros(0))
    limit: np.ndarray = field(default_factory=lambda: np.zeros(0))
    change_factor: np.ndarray | None = None
    gappy: bool = False
    vocabulary: TokenVocabulary | None = None
    sample_rate: int | None = None
    linear_limit: np.ndarray | None = None
    departure_factor: np.ndarray | None = None

    @property
    def kind(self) -> str:
        return "text" if self.vocabulary else "numbers" if len(self.shape) == 1 else "video"

    @property
    def width(self) -> int:
        """How many channels `advance` gives."""
        return self.shape[0] * (1 + (self.change_factor is not None) + self.gappy + (self.departure_factor is not None))

    def checked(self, case: Case, name: str = "A sequence") -> np.ndarray:
        """A case as `advance` takes it: numbers in the training data's shape, or the codes of tokens."""
        if isinstance(case, np.ndarray) == bool(self.vocabulary):
            raise InputError(
                f"{name} is {'numbers' if self.vocabulary else 'text'}, but the model was fitted on {self.kind}."
            )
        if not isinstance(case, np.ndarray):
            assert self.vocabulary
            return np.array(self.vocabulary.encode(case) or [UNKNOWN], np.float32)
        require_shape(case, name, self.shape, "the training data")
        return np.ascontiguousarray(case, np.uint8 if case.dtype == np.uint8 and case.ndim > 2 else float)

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return {name: torch.tensor(value) for name, value in (arrays | {"lowest": -self.limit}).items()}

    def normalised(self, x: Tensor) -> Tensor:
        """As float32, with NaN where a value is missing. The codes of tokens stay as they are."""
        if self.vocabulary:
            return x.float()
        own = self._tensors
        x = (x.double() - own["mean"]) * own["factor"]
        if self.linear_limit is not None:  # a spike may be what tells the classes apart, so its size is not cut off
            inner = x.clamp(-own["linear_limit"], own["linear_limit"])
            x = inner + (x - inner).asinh()
        return x.clamp(own["lowest"], own["limit"]).float()

    def advance(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        """What a network reads of `(batch, time, ...)`, and this part of the state. Missing values read as 0."""
        values = self.normalised(x)
        if self.change_factor is None:
            return values.nan_to_num(0), {}
        before = state["previous"].where(state["count"].view(-1, 1, 1) > 0, torch.nan) if state else values[:, :1]
        parts = [values, (values - torch.cat([before, values], dim=1)[:, :-1]) * self._tensors["change_factor"]]
        after, missing = {"previous": values[:, -1:]}, values.isnan()
        if self.gappy:
            parts.append(missing.float())
        if self.departure_factor is not None:
            # The running sum and count of each channel's values. A fault can be many times the noise, hence the asinh.
            sums = torch.cat([values.nan_to_num(0), missing.logical_not()], dim=2).cumsum(dim=1, dtype=torch.float64)
            sums = sums + state["sums"] if state else sums
            level, after["sums"] = torch.div(*sums.chunk(2, dim=2)), sums[:, -1:]
            parts.append(((values - level) * self._tensors["departure_factor"]).asinh().float())
        return torch.cat(parts, dim=2).nan_to_num(0), after
