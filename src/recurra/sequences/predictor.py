"""A fitted classifier or regressor as one function of some steps and a state."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from recurra.networks.backbones import State
from recurra.sequences.bank import Bank
from recurra.sequences.classes import Classes
from recurra.sequences.encoding import StepEncoding
from recurra.sequences.experts import Expert
from recurra.sequences.familiarity import FamiliarReadings, blame_for, trust_in
from recurra.sequences.network import Members, counted_steps
from recurra.sequences.reading import Advance, read_each, steps_at_once
from recurra.sequences.smoothing import smoothed
from recurra.sequences.targets import Targets


@dataclass(frozen=True)
class SequencePredictor:
    """`predict` calls `advance` from a blank state, a stream calls it on each chunk, and the ONNX export traces it.

    The state is a flat dict. Each part reads its own entries and "count", the number of steps so far.

    Attributes:
        frames: A frozen image module, whose outputs all members read.
    """

    encoding: StepEncoding
    members: Members
    expert: Expert | None
    targets: Targets
    familiar: FamiliarReadings | None = None
    frames: Module | None = None

    @property
    def per_step(self) -> bool:
        return not self.members.first.readout

    def inputs(self, x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
        """What the members and the expert read, and the encoding's state."""
        inputs, after = self.encoding.advance(x, state)
        return inputs if self.frames is None else self.frames(inputs, lengths), after

    def advance(
        self, x: Tensor, state: State, lengths: Tensor | None = None, blames: list[np.ndarray] | None = None
    ) -> tuple[Tensor, State]:
        """Read a chunk, and return the outputs and the new state.

        Args:
            x: `(batch, time, ...)` in the data's own units, or the codes of tokens.
            state: From the call before. An empty one, or one of zeros, starts a sequence.
            lengths: `(batch,)`, if `x` has padding. A padded row's state cannot be carried on.
            blames: It gets how far each channel reads unlike the training data, for `warn_of_channels`.

        Returns:
            What `targets.finish` gives, for all that has been read or at each step of `x`.
        """
        inputs, after = self.inputs(x, state, lengths)
        scores, own = self.members(inputs, state, lengths)
        second, counts = self.expert.advance(inputs, state, lengths) if self.expert else (None, {})
        finished, after = self.targets.finish(scores.double().mean(dim=-2), second), after | own | counts
        if isinstance(self.targets, Classes) and self.targets.span > 1:
            finished, own = smoothed(finished, state, self.targets.span)
            after |= own
        if self.familiar is not None:
            distances, own = self.familiar.advance(x, state, lengths, self.per_step)
            after |= own
            if blames is not None:
                blames.append(blame_for(distances))
            if isinstance(self.targets, Classes):
                trust = trust_in(distances)
                finished = trust * finished + (1 - trust) * torch.tensor(self.targets.shares)
        return finished, after

    def each(self, cases: Iterable[np.ndarray], blames: list[np.ndarray] | None = None) -> list[np.ndarray]:
        """What `advance` gives for each whole case."""
        return list(self._read(partial(self.advance, blames=blames), cases))

    def _read(self, advance: Advance, cases: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        backbone = self.members.first.backbone
        steps = steps_at_once(backbone.outputs, math.prod(self.encoding.shape))
        steps = self.expert.steps_at_once if self.expert else steps
        return read_each(advance, cases, steps, self.per_step, backbone.resumable)

    def embeddings(self, cases: Iterable[np.ndarray]) -> np.ndarray:
        """`(cases, features)`: the bank's embedding or, without one, what the members' heads read on average."""
        bank = self.expert if isinstance(self.expert, Bank) and self.expert.scaling is not None else None

        def advance(x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
            inputs, after = self.inputs(x, state, lengths)
            features, own = (bank.embed if bank else self.members.features)(inputs, state, lengths)
            return features, after | own | {"count": counted_steps(x, state.get("count"), lengths)}

        return np.stack([each.mean(axis=0) if self.per_step else each for each in self._read(advance, cases)])

    @torch.no_grad()
    def blank(self) -> State:
        """The state of one sequence before any step, without an axis of batch. It is all zeros."""
        _, state = self.advance(torch.zeros(1, 1, *self.encoding.shape, dtype=torch.float64), {})
        return {key: torch.zeros(rows.shape[1:], dtype=rows.dtype) for key, rows in state.items()}
