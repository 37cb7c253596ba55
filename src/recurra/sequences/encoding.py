"""What is learned from the training cases about how to turn a case into numbers."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from recurra.data.sequence_files import Case
from recurra.errors import InputError, require_choice
from recurra.networks.backbones import State
from recurra.sequences.cases import Cases, refuse_transposed, require_shape
from recurra.sequences.text import UNKNOWN, Text, Vocabulary, tokens, unit_of
from recurra.store.records import stored
from recurra.training.ranks import Ranks

NORMALIZATIONS = ("zscore", "zerocenter", "none")
_FURTHEST = 100.0  # standard deviations; a value further out is held there
_LARGEST = 1e15


@stored("step encoding")
@dataclass(frozen=True)
class StepEncoding:
    """Numbers have `(x - mean) * factor` taken per channel. Text has a `vocabulary` and no `shape`.

    Attributes:
        shape: Of one step.
        limit: How far from 0 a normalised value can be.
        change_factor: Brings a channel's changes to the size of its values. If None, changes are no input.
        gappy: Whether training had missing values, so that a flag for them is an input.
        sample_rate: That of the training sounds, if they came from a folder.
    """

    shape: tuple[int, ...] = ()
    mean: np.ndarray = field(default_factory=lambda: np.zeros(0))
    factor: np.ndarray = field(default_factory=lambda: np.zeros(0))
    limit: np.ndarray = field(default_factory=lambda: np.zeros(0))
    change_factor: np.ndarray | None = None
    gappy: bool = False
    vocabulary: Vocabulary | None = None
    sample_rate: int | None = None

    @property
    def kind(self) -> str:
        return "text" if self.vocabulary else "numbers" if len(self.shape) == 1 else "video"

    @property
    def width(self) -> int:
        """How many channels `advance` gives."""
        return self.shape[0] * (1 + (self.change_factor is not None) + self.gappy)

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
        return case if case.dtype == np.uint8 else np.ascontiguousarray(case, float)

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return {name: torch.tensor(value) for name, value in (arrays | {"lowest": -self.limit}).items()}

    def normalised(self, x: Tensor) -> Tensor:
        """As float32, with NaN where a value is missing. The codes of tokens stay as they are."""
        if self.vocabulary:
            return x.float()
        own = self._tensors
        return ((x.double() - own["mean"]) * own["factor"]).clamp(own["lowest"], own["limit"]).float()

    def advance(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        """What a network reads of `(batch, time, ...)`, and this part of the state. Missing values read as 0."""
        values = self.normalised(x)
        if self.change_factor is None:
            return values.nan_to_num(0), {}
        before = state["previous"].where(state["count"].view(-1, 1, 1) > 0, torch.nan) if state else values[:, :1]
        changes = (values - torch.cat([before, values], dim=1)[:, :-1]) * self._tensors["change_factor"]
        parts = [values, changes, values.isnan().float()] if self.gappy else [values, changes]
        return torch.cat(parts, dim=2).nan_to_num(0), {"previous": values[:, -1:]}


class _Moments(NamedTuple):
    """The count, mean and sum of squared deviations of each channel. They can be added up."""

    n: Any = 0
    mean: Any = 0.0
    squares: Any = 0.0

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        n = (~np.isnan(values)).sum(axis=0)
        mean = np.nansum(values, axis=0) / n.clip(min=1)
        return cls(n, mean, np.nansum((values - mean) ** 2, axis=0))

    def plus(self, other: "_Moments") -> "_Moments":
        n, shift = self.n + other.n, other.mean - self.mean
        share = other.n / np.maximum(n, 1)
        return _Moments(n, self.mean + shift * share, self.squares + other.squares + shift**2 * self.n * share)

    def deviation(self) -> np.ndarray:
        return np.sqrt(self.squares / np.maximum(self.n, 1))


class Survey:
    """One pass over the training cases. Each rank reads its share, and their findings are combined.

    Attributes:
        lengths: Of the cases.
        labels: Those that came paired with them.
        digest: Tells this data from any other.
    """

    def __init__(self, cases: Cases, text: Text, ranks: Ranks, channels: int | None) -> None:
        rows = np.arange(len(cases))
        sample = [cases[i] for i in rows[:: max(1, len(rows) // 20)]]
        arrays = [case for case in sample if isinstance(case, np.ndarray)]
        self.shape = sample[0].shape[1:] if isinstance(sample[0], np.ndarray) else ()
        self.sample_rate = getattr(cases.data, "sample_rate", None)
        self.text, self.unit = text, "" if arrays else unit_of(sample, text)  # type: ignore[arg-type]
        if channels is not None and self.shape:
            require_shape(arrays[0], "The first sequence", (*self.shape[:-1], channels), "the setting channels=")
        elif len(self.shape) == 1 and cases.table is None and all(case.ndim == 2 for case in arrays):
            refuse_transposed(arrays)
        shares = ranks.gather(self._read(cases, rows[ranks.share], len(sample[0])))
        self.lengths, self.labels = np.empty(len(rows), int), [None] * len(rows)
        self.values, self.changes, self.counts, self.digest = _Moments(), _Moments(), Counter[str](), ""
        for rank, (lengths, labels, values, changes, counts, digest) in enumerate(shares):
            self.lengths[rank :: ranks.count], self.labels[rank :: ranks.count] = lengths, labels
            self.values, self.changes = self.values.plus(values), self.changes.plus(changes)
            self.counts, self.digest = self.counts + counts, self.digest + digest
        # The sample is the same on all ranks, unless their data differs.
        self.digest += hashlib.sha256(b"".join(map(_bytes, sample))).hexdigest()

    def _read(self, cases: Cases, rows: np.ndarray, steps: int) -> tuple[Any, ...]:
        lengths, labels, values, changes, counts, digest = (
            [],
            [],
            _Moments(),
            _Moments(),
            Counter[str](),
            hashlib.sha256(),
        )
        for row in rows:
            case, label = cases.with_label(row)
            if isinstance(case, np.ndarray) != bool(self.shape):
                raise InputError(
                    f"Sequence {row} is {'text' if self.shape else 'numbers'}, but the first is "
                    "not. X cannot mix text and numbers."
                )
            digest.update(_bytes(case))
            if isinstance(case, np.ndarray):
                require_shape(case, f"Sequence {row}", self.shape, "the first", steps)
                flat = case.reshape(-1, case.shape[-1]).astype(float)
                values = values.plus(_Moments.of(flat))
                changes = changes.plus(_Moments.of(np.diff(flat, axis=0))) if case.ndim == 2 else changes
            else:
                counts.update(case := tokens(case, self.unit))
            lengths.append(max(1, len(case)))
            labels.append(label)
        return lengths, labels, values, changes, counts, digest.hexdigest()

    def encoding(self, normalization: str, derived: bool) -> StepEncoding:
        """The encoding. `derived` adds the changes and the flags of missing values to the inputs."""
        require_choice("normalization", normalization, NORMALIZATIONS)
        if not self.shape:
            return StepEncoding(vocabulary=Vocabulary.fit(self.counts, self.unit, self.text))
        mean, deviation = self.values.mean, self.values.deviation()
        if not self.values.n.any():
            raise InputError("X has no values: all are missing.")
        varies = deviation > 1e-12 * np.abs(mean)  # a channel that never varied teaches nothing, so it reads as 0
        factor = varies / np.where(varies, deviation, 1) if normalization == "zscore" else np.ones_like(mean)
        centre = mean * (normalization != "none")
        limit = (np.abs(mean - centre) + _FURTHEST * deviation) * factor
        if limit.max() > _LARGEST:
            raise InputError(f"X is too large for float32 with normalization='{normalization}'. Use 'zscore'.")
        if not derived or len(self.shape) > 1:
            return StepEncoding(self.shape, centre, factor, limit, sample_rate=self.sample_rate)
        size = np.hypot(self.changes.deviation(), self.changes.mean)
        change_factor = (deviation / np.maximum(size, np.where(varies, 0.02 * deviation, 1))).astype(np.float32)
        return StepEncoding(
            self.shape,
            centre,
            factor,
            limit,
            change_factor,
            bool((self.values.n < self.lengths.sum()).any()),
            sample_rate=self.sample_rate,
        )


def _bytes(case: Case) -> bytes:
    return case.tobytes() if isinstance(case, np.ndarray) else ascii(case).encode()
