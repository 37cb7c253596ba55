"""A fitted classifier or regressor as one function of some steps and a state."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recurra.networks.backbones import State
from recurra.sequences.encoding import StepEncoding
from recurra.sequences.experts import Expert
from recurra.sequences.network import Members
from recurra.sequences.targets import Targets


@dataclass(frozen=True)
class SequencePredictor:
    """`predict` calls `advance` from a blank state, a stream calls it on each chunk, and the ONNX export traces it.

    The state is a flat dict. Each part reads its own entries and "count", the number of steps so far.
    """

    encoding: StepEncoding
    members: Members
    expert: Expert | None
    targets: Targets

    def advance(self, x: Tensor, state: State, lengths: Tensor | None = None) -> tuple[Tensor, State]:
        """Read a chunk, and return the outputs and the new state.

        Args:
            x: `(batch, time, ...)` in the data's own units, or the codes of tokens.
            state: From the call before. An empty one, or one of zeros, starts a sequence.
            lengths: `(batch,)`, if `x` has padding. A padded row's state cannot be carried on.

        Returns:
            What `targets.finish` gives, for all that has been read or at each step of `x`.
        """
        inputs, encoded = self.encoding.advance(x, state)
        scores, after = self.members(inputs, state, lengths)
        second, counts = self.expert.advance(inputs, state, lengths) if self.expert else (None, {})
        return self.targets.finish(scores.double().mean(dim=-2), second), encoded | after | counts

    @torch.no_grad()
    def blank(self) -> State:
        """The state of one sequence before any step, without an axis of batch. It is all zeros."""
        _, state = self.advance(torch.zeros(1, 1, *self.encoding.shape, dtype=torch.float64), {})
        return {key: torch.zeros(rows.shape[1:], dtype=rows.dtype) for key, rows in state.items()}
