"""Trains the members of a classifier or regressor, each with another fold held out, and then on everything."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from recurra.data.batches import Batching, like_lengths, padded
from recurra.networks.backbones import State
from recurra.sequences.augmenting import drifted, level_drift, warped
from recurra.sequences.classes import Classes
from recurra.sequences.examples import Examples
from recurra.sequences.network import Members
from recurra.sequences.plan import LONGEST_WHOLE, WINDOW, independent_cases
from recurra.sequences.reading import read_each, steps_at_once
from recurra.training.loop import Check, detached, device_of, train
from recurra.training.optimizers import peak_rate
from recurra.training.run import Run
from recurra.training.settings import Training

_FEWEST_TO_STOP = 100  # cases; the held-out loss of fewer is too noisy to choose weights by
_FEW_RECORDINGS = 20  # with more, their own levels teach a network which ones do not matter
_DRIFT_ALLOWANCE = 1.05  # held-out stretches lie among the others, so they show less drift than later data will
_FINISHING = 0.3  # the steps and the rate on all the data, as a share of the training's: too few to overfit
_BATCHES_AT_ONCE = 8  # that are drawn together, and so can be sorted by length


@dataclass
class MemberTrainer:
    """The training of one fit's members.

    Attributes:
        augment: Whether training may vary the cases a little.
    """

    members: Members
    examples: Examples
    training: Training
    batching: Batching
    augment: bool
    run: Run

    def __post_init__(self) -> None:
        self.per_step, self.lengths, self.inputs = self.examples.per_step, self.examples.lengths, self.examples.inputs
        self.backbone, self.targets = self.members.first.backbone, self.examples.targets
        self.chunk = self.batching.length if isinstance(self.batching.length, int) else None
        self.windowed = bool(self.per_step and self.lengths.max() > LONGEST_WHOLE and not self.chunk)
        self.drift: np.ndarray | None = None

    def learn(self) -> tuple[list[Check], np.ndarray, np.ndarray]:
        """Train. Returns the checks, some rows that were held out, and the scores that they got then."""
        stops = self.examples.holds_out and independent_cases(self.lengths, self.per_step) >= _FEWEST_TO_STOP
        drift = self._drift() if stops else None
        start = None if drift is None else copy.deepcopy(self.members.state_dict())
        checks = self._train(self.training, True, self._validation_loss if stops else None)
        if start is not None:
            plain, self.drift = copy.deepcopy(self.members.state_dict()), drift
            self.members.load_state_dict(start)
            drifting = self._train(self.training, True, self._validation_loss)
            if _best(drifting).validation_loss <= _DRIFT_ALLOWANCE * _best(checks).validation_loss:
                checks = drifting
            else:
                self.drift = None
                self.members.load_state_dict(plain)
        rows, scores = self._held_out()
        self.finish(max(1, round(_FINISHING * _best(checks).step)))
        return checks, rows, scores

    def _drift(self) -> np.ndarray | None:
        """How far to shift each channel's level in a second try, if one is worth making.

        A few long recordings show only a few levels of a slow channel, and a network can take those for signal.
        """
        if not (self.augment and self.windowed and len(self.lengths) < _FEW_RECORDINGS):
            return None
        rows, x = self.examples.labelled_steps()
        drift = level_drift(x, self.targets.linear(self.examples.y[rows]))
        return drift if drift.any() else None

    def finish(self, steps: int) -> list[Check]:
        """Train gently on all the rows."""
        gentle = replace(self.training, steps=steps, learning_rate=_FINISHING * peak_rate(self.training))
        return self._train(gentle, False, None)

    def _train(self, training: Training, holding_out: bool, validate: Callable[[], float] | None) -> list[Check]:
        steps = WINDOW if self.windowed else min(self.lengths.mean(), self.chunk or np.inf)
        weights = sum(weight.numel() for weight in self.members.parameters()) / self.backbone.stride
        pixels = 1000 * len(self.members) * np.prod(self.inputs.encoding.shape[:-1])
        work = (training.batch_size or 1) * steps * (weights + pixels)
        return train(self.members, partial(self._draw, holding_out), validate, training, self.run, work)

    def _draw(self, holding_out: bool, memory: dict[str, State]) -> Iterator[tuple[Tensor, float]]:
        generator, share, device = self.run.generator, self.run.ranks.share, device_of(self.members)
        for rows, firsts, counts in self._batches():
            steps = int(counts.min() if self.batching.length == "shortest" else counts.max())
            if self.batching.length == "shortest":
                firsts, counts = firsts + (counts - steps) * (self.batching.side == "left"), np.full_like(counts, steps)
            # Half the windows start from the last batch's state, so that the network learns to forget a stale one.
            state = memory.get("state", {}) if generator.random() < 0.5 else {}
            noise = generator.normal(size=(len(rows), 4, self.inputs.encoding.shape[0] + 1)) if self.augment else None
            rows, firsts, counts = rows[share], firsts[share], counts[share]
            x = self._inputs(rows, firsts, counts, None if noise is None else noise[share])
            if self.chunk:  # every rank must take as many chunks, however short its own rows are
                x = torch.cat([x, x.new_zeros(len(x), steps - x.shape[1], *x.shape[2:])], dim=1)
            y, weights = self._labels(rows, firsts, counts, x.shape[1], holding_out)
            size = self.chunk or x.shape[1]
            for at in range(0, x.shape[1], size):
                now = slice(at, at + size)
                chunk, lengths = x[:, now].to(device), torch.from_numpy((counts - at).clip(0, size))
                scores, state = self.members(chunk, state, None if lengths.min() == chunk.shape[1] else lengths)
                state = {key: value.detach() for key, value in state.items()}
                wanted, weight = (
                    (y[:, now], weights[:, now]) if self.per_step else (y, weights * (lengths[:, None] > 0))
                )
                total = weight.sum().item()
                if self.windowed and self.backbone.resumable:
                    memory["state"] = {key: detached(value) for key, value in state.items() if key != "count"}
                yield (self.targets.loss(scores, wanted.to(device)) * weight.to(device)).sum() / (total or 1), total

    def _batches(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The cases of each of a few batches, the first step taken of each, and how many."""
        generator, lengths, count = self.run.generator, self.lengths, 1 if self.chunk else _BATCHES_AT_ONCE
        size = self.training.batch_size or 1
        size = max(size if self.windowed else min(size, len(lengths)), self.run.ranks.count)
        if not self.windowed:
            for rows in like_lengths(lengths, size, generator, count):
                yield rows, np.zeros_like(rows), lengths[rows]
            return
        for rows in generator.choice(len(lengths), (count, size), p=lengths / lengths.sum()):
            counts = lengths[rows].clip(max=WINDOW)
            yield rows, (generator.integers(lengths[rows]) - WINDOW // 2).clip(0, lengths[rows] - counts), counts

    def _inputs(self, rows: np.ndarray, firsts: np.ndarray, counts: np.ndarray, noise: np.ndarray | None) -> Tensor:
        """These steps of these cases, padded, and varied by the standard normal `noise` where that suits the task."""
        whole = {row: self.inputs[row] for row in set(rows)}
        x, _ = padded(
            [whole[row][first : first + count] for row, first, count in zip(rows, firsts, counts, strict=True)]
        )
        if noise is not None and self.drift is not None:
            return drifted(x, noise[:, :3, 1:] * self.drift)
        if noise is not None and not self.per_step and isinstance(self.targets, Classes):
            return warped(x, counts, noise[:, :, 0], noise[:, 0, 1:])
        return x

    def _labels(
        self, rows: np.ndarray, firsts: np.ndarray, counts: np.ndarray, steps: int, holding_out: bool
    ) -> tuple[Tensor, Tensor]:
        """A batch's labels and their `(..., members)` weights, which are 0 for padding and held-out rows."""
        examples = self.examples
        positions, real = examples.starts[rows], np.ones(rows.shape, bool)
        if self.per_step:
            real = np.arange(steps) < counts[:, None]
            positions = (positions + firsts)[:, None] + np.arange(steps) * real
        used = (examples.folds[positions][..., None] != examples.own_folds) | (not holding_out)
        weights = used * (examples.weights[positions] * real)[..., None]
        return torch.from_numpy(examples.y[positions]), torch.from_numpy(weights).float()

    def _held_out(self) -> tuple[np.ndarray, np.ndarray]:
        """The scored rows that some member has not learned from, and the mean score of such members."""
        examples, device = self.examples, device_of(self.members.eval())
        steps = steps_at_once(self.backbone.outputs, math.prod(self.inputs.encoding.shape))
        rows, scores = [np.zeros(0, int)], [np.zeros((0, self.members.first.head.out_features))]
        for member, fold in zip(self.members, examples.own_folds, strict=True):
            unseen = (examples.folds == fold) & (examples.weights > 0)
            scored = examples.scored[np.logical_or.reduceat(unseen, examples.starts)[examples.scored]]
            cases, advance = scored[self.run.ranks.share], partial(_advance_on, device, Members([member]))
            found = read_each(advance, (self.inputs[i] for i in cases), steps, self.per_step, self.backbone.resumable)
            for start, each in zip(examples.starts[cases], found, strict=True):
                each = each.reshape(-1, each.shape[-1])
                kept = np.flatnonzero(unseen[start : start + len(each)])
                rows.append(start + kept)
                scores.append(each[kept])
        shares = self.run.ranks.gather((np.concatenate(rows), np.concatenate(scores)))
        all_rows, all_scores = map(np.concatenate, zip(*shares, strict=True))
        distinct, firsts, counts = np.unique(
            all_rows[order := all_rows.argsort()], return_index=True, return_counts=True
        )
        return distinct, np.add.reduceat(all_scores[order], firsts) / counts[:, None]

    def _validation_loss(self) -> float:
        (rows, scores), examples = self._held_out(), self.examples
        losses = self.targets.loss(torch.from_numpy(scores)[:, None], torch.from_numpy(examples.y[rows]))
        return float(np.average(losses[:, 0].numpy(), weights=examples.weights[rows]))


def _advance_on(
    device: torch.device, members: Members, x: Tensor, state: State, lengths: Tensor | None
) -> tuple[Tensor, State]:
    return members(x.to(device), state, lengths)


def _best(checks: list[Check]) -> Check:
    """The check whose weights were kept: that with the least held-out loss, or the last if there is no such loss."""
    return min(reversed(checks), key=lambda check: np.nan_to_num(check.validation_loss, nan=math.inf))
