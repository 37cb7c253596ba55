"""Runs a model over many cases, a bounded number of steps at a time."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from recurra.data.batches import in_order_of_length, padded
from recurra.networks.backbones import State
from recurra.sequences.cases import Cases
from recurra.sequences.encoding import StepEncoding

# From a chunk, a state and any lengths to `(batch, ...)` or `(batch, time, ...)` outputs and the new state.
Advance = Callable[[Tensor, State, Tensor | None], tuple[Tensor, State]]

_VALUES_AT_ONCE = 1 << 19  # 2 MB of float32 in a layer's output, which stays in the processor's cache
_VALUES_IN_GROUP = 1 << 23
_ROWS_AT_ONCE = 64  # a filter bank has 120 KB of counts for each, however short
_CASES_AT_ONCE = 512  # enough to find others of like length for each batch


class CaseInputs:
    """What a network reads of each case. It is computed when asked for, and kept if the cases are in memory anyway.

    Args:
        frames: A frozen image module. Its outputs are small and slow to compute, so they are always kept.
    """

    def __init__(self, cases: Cases, encoding: StepEncoding, frames: Module | None = None) -> None:
        self.cases, self.encoding, self.frames = cases, encoding, frames
        self._kept = dict[int, np.ndarray]()

    def __getitem__(self, index: int) -> np.ndarray:
        if (inputs := self._kept.get(index)) is None:
            x = self.encoding.advance(torch.tensor(self.raw(index)[None]), {})[0]
            if self.frames is not None:
                x = torch.cat([self.frames(part) for part in x.split(steps_at_once(x[0, 0].numel()), dim=1)], dim=1)
            inputs = x[0].numpy()
            if self.frames is not None or (self.cases.in_memory and self.encoding.kind != "video"):
                self._kept[index] = inputs
        return inputs

    def raw(self, index: int) -> np.ndarray:
        """A case in the data's own units."""
        return self.encoding.checked(self.cases[index], f"Sequence {index}")


def checked_cases(cases: Cases, encoding: StepEncoding) -> Iterator[np.ndarray]:
    """Each case as `encoding.advance` takes it."""
    return (encoding.checked(cases[i], f"Sequence {i}") for i in range(len(cases)))


def groups(cases: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """The cases in order, as many at a time as are light on memory."""
    group, size = [], 0
    for case in cases:
        group.append(case)
        size += case.size
        if size > _VALUES_IN_GROUP or len(group) == _CASES_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group


def steps_at_once(*widths: int) -> int:
    """How many steps a call may take, over all its rows, if its layers have these widths."""
    return max(1, _VALUES_AT_ONCE // max(widths))


def in_chunks(advance: Advance, x: Tensor, state: State, size: int, per_step: bool) -> tuple[Tensor, State]:
    """What one call of `advance` would give, from calls on `size` steps at a time."""
    parts: list[Tensor] = []
    for at in range(0, x.shape[1], size):
        outputs, state = advance(x if size >= x.shape[1] else x[:, at : at + size], state, None)
        parts = [*parts, outputs] if per_step else [outputs]
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1), state


@torch.no_grad()
def read_each(
    advance: Advance, cases: Iterable[np.ndarray], steps: int, per_step: bool, resumable: bool = True
) -> Iterator[np.ndarray]:
    """Each case's outputs. Short cases share a batch of at most `steps` steps, and a long one is cut into chunks."""
    for group in groups(cases):
        found: dict[int, np.ndarray] = {}
        for rows in in_order_of_length(np.array([len(case) for case in group]), steps, _ROWS_AT_ONCE):
            x, lengths = padded([group[row] for row in rows])
            if lengths is None:
                outputs, _ = in_chunks(advance, x, {}, steps if resumable else x.shape[1], per_step)
            else:
                outputs, _ = advance(x, {}, lengths)
            for row, own in zip(rows, outputs.cpu().numpy(), strict=True):
                found[row] = own[: len(group[row])] if per_step else own
        yield from (found[row] for row in range(len(group)))
