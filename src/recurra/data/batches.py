"""Puts sequences of unequal lengths in batches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recurra.errors import InputError, require_choice, require_counts


@dataclass(frozen=True)
class Batching:
    """How a training batch is made. Predictions always read whole sequences.

    Attributes:
        length: "longest" pads to the longest of a batch, and "shortest" cuts to its shortest. A number
            splits the batch into chunks of that many steps, with the state carried across them.
        side: Where a sequence is padded or cut: "right" (its end) or "left".
        value: What `pad` fills with. Estimators mask all padding, so they refuse any other value than 0.
    """

    length: str | int = "longest"
    side: str = "right"
    value: float = 0.0

    def __post_init__(self) -> None:
        if isinstance(self.length, str):
            require_choice("length", self.length, ("longest", "shortest"))
        else:
            require_counts(length=self.length)
        require_choice("side", self.side, ("right", "left"))
        if not isinstance(self.value, int | float):
            raise InputError(f"value must be a number, not {self.value!r}.")

    def pad(self, sequences: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
        """One float32 `(batch, time, ...)` tensor, and each row's length in it."""
        lengths = np.array([len(sequence) for sequence in sequences])
        steps = int(lengths.min() if self.length == "shortest" else lengths.max())
        batch = np.full((len(sequences), steps, *sequences[0].shape[1:]), self.value, np.float32)
        for row, sequence, length in zip(batch, sequences, lengths.clip(max=steps), strict=True):
            kept = slice(length) if self.side == "right" else slice(-length, None)
            row[kept] = sequence[kept]
        return torch.from_numpy(batch), torch.from_numpy(lengths.clip(max=steps))


def padded(sequences: Sequence[np.ndarray]) -> tuple[Tensor, Tensor | None]:
    """One `(batch, time, ...)` tensor with zeros after each row's end, and the lengths unless all are equal."""
    lengths = [len(sequence) for sequence in sequences]
    if min(lengths) == max(lengths):
        return torch.from_numpy(np.stack(sequences)), None
    dtype = np.result_type(*{sequence.dtype for sequence in sequences})
    batch = np.zeros((len(sequences), max(lengths), *sequences[0].shape[1:]), dtype)
    for row, sequence in zip(batch, sequences, strict=True):
        row[: len(sequence)] = sequence
    return torch.from_numpy(batch), torch.tensor(lengths)


def like_lengths(lengths: np.ndarray, size: int, generator: np.random.Generator, count: int) -> np.ndarray:
    """`(count, size)` rows at random, with about the same length in a batch."""
    total = count * size
    rounds = [generator.choice(len(lengths), min(total, len(lengths)), False) for _ in range(0, total, len(lengths))]
    rows = np.concatenate(rounds)[:total]
    # Roughly, so that a length that gives the label away does not make batches of one label.
    rough = np.log(lengths[rows]) + generator.normal(0, 0.25, total)
    return generator.permutation(rows[np.argsort(rough)].reshape(count, size))


def in_order_of_length(lengths: np.ndarray, most_steps: int, most_rows: int | None = None) -> list[np.ndarray]:
    """All rows, in batches of like length and at most so many rows and padded steps, or one row."""
    batches: list[list[int]] = [[]]
    for row in np.argsort(lengths, kind="stable"):
        if batches[-1] and ((len(batches[-1]) + 1) * lengths[row] > most_steps or len(batches[-1]) == most_rows):
            batches.append([])
        batches[-1].append(row)
    return [np.array(batch, int) for batch in batches if batch]
