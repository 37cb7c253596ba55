"""Trains the members of a classifier or regressor, each with another fold held out, and then on everything."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from recurra.data.batches import Batching, like_lengths, padded
from recurra.data.grid import ranges
from recurra.networks.backbones import State
from recurra.sequences.augmenting import drifted, level_drift, warped
from recurra.sequences.filters import MOST_CASES, Bank, Filters
from recurra.sequences.network import Members
from recurra.sequences.plan import LONGEST_WHOLE, WINDOW, independent_cases
from recurra.sequences.reading import Inputs, read_each, steps_at_once
from recurra.sequences.targets import Classes, Targets
from recurra.training.loop import Check, detached, device_of, train
from recurra.training.optimizers import peak_rate
from recurra.training.run import Run
from recurra.training.settings import Training

_JUDGED_VALUES = 4_000_000  # so that a check of the held-out loss takes under a second
_FEWEST_SEQUENCES = 20  # with fewer, and a label at each step, folds are stretches of time
_FEWEST_TO_STOP = 100  # cases; the held-out loss of fewer is too noisy to choose weights by
_FINISHING = 0.3  # the steps and the rate on all the data, as a share of the training's: too few to overfit
_BATCHES_AT_ONCE = 8  # that are drawn together, and so can be sorted by length


@dataclass
class Learner:
    """One fit's data.

    Attributes:
        y, weights: A row for each case or, if the members have no readout, for each step.
        augment: Whether training may vary the cases a little.
    """

    members: Members
    cases: Inputs
    lengths: np.ndarray
    targets: Targets
    y: np.ndarray
    weights: np.ndarray
    training: Training
    batching: Batching
    augment: bool
    run: Run

    def __post_init__(self) -> None:
        self.per_step, self.backbone = not self.members.first.readout, self.members.first.backbone
        self.chunk = self.batching.length if isinstance(self.batching.length, int) else None
        self.windowed = self.per_step and self.lengths.max() > LONGEST_WHOLE and not self.chunk
        self.sizes = self.lengths if self.per_step else np.ones_like(self.lengths)
        self.starts = np.cumsum(self.sizes) - self.sizes
        count = max(2, round(1 / (self.training.validation or 1)))
        self.folds, self.own_folds = self._folds(count), np.arange(len(self.members)) % count
        self.drift: np.ndarray | None = None
        # The cases to judge by: as many as are quick to read, since that happens at each check.
        order, width = self.run.generator.permutation(len(self.lengths)), max(8, np.prod(self.cases.encoding.shape))
        affordable = np.cumsum(self.lengths[order]) * width <= _JUDGED_VALUES * (1 if self.per_step else 4)
        self.judged = np.sort(order[: min(max(affordable.sum(), 1 if self.per_step else 200), MOST_CASES)])

    def _folds(self, count: int) -> np.ndarray:
        """The fold of each row, or -1 for a row that is never held out."""
        if self.per_step and len(self.lengths) < _FEWEST_SEQUENCES:
            return (count - 1 - np.arange(len(self.y)) * 2 * count // len(self.y) % count).astype(np.int16)
        order = self.run.generator.permutation(len(self.lengths))
        if not self.per_step:  # each fold gets its part of each class, or of each size of response
            order = order[np.argsort(self.y[order, 0], kind="stable")]
        folds = np.empty(len(order), np.int16)
        folds[order] = np.arange(len(order)) % count
        if isinstance(self.targets, Classes) and not self.per_step:  # the few cases of a class are all needed
            codes = np.nan_to_num(self.y[:, 0]).astype(int)
            folds[np.bincount(codes)[codes] < 3] = -1
        return folds.repeat(self.sizes)

    def learn(self) -> tuple[list[Check], np.ndarray, np.ndarray]:
        """Train. Returns the checks, some rows that were held out, and the scores that they got then."""
        rows = ranges(self.starts[self.judged], self.sizes[self.judged])
        holds_out = (np.isin(self.folds[rows], self.own_folds) & (self.weights[rows] > 0)).any()
        stops = holds_out and independent_cases(self.lengths, self.per_step) >= _FEWEST_TO_STOP
        if self.augment and self.windowed and len(self.lengths) < _FEWEST_SEQUENCES and stops:
            x = np.concatenate([self.cases[i][:, : self.cases.encoding.shape[0]] for i in range(len(self.lengths))])
            self.drift = level_drift(x, self.targets.linear(self.y))
        checks = self._train(self.training, True, self._validation_loss if stops else None)
        best = min(reversed(checks), key=lambda check: np.nan_to_num(check.validation_loss, nan=math.inf))
        rows, scores = self._held_out()
        self.finish(max(1, round(_FINISHING * best.step)))
        return checks, rows, scores

    def finish(self, steps: int) -> list[Check]:
        """Train gently on all the rows."""
        gentle = replace(self.training, steps=steps, learning_rate=_FINISHING * peak_rate(self.training))
        return self._train(gentle, False, None)

    def fit_bank(self, filters: Filters | None) -> tuple[Bank, np.ndarray, np.ndarray]:
        """A bank fitted on the judged cases, their rows, and their scores had each been left out."""
        rows, generator = self.judged[self.weights[self.judged] > 0], self.run.generator
        rows = rows if len(rows) else np.flatnonzero(self.weights)[: len(self.judged)]
        if filters is None:
            sample = [self.cases[i][:4096] for i in generator.permutation(rows)[:32]]
            filters = Filters.draw(sample, self.lengths[rows], self.cases.encoding.shape[0], generator)
        features = filters.features(self.cases[i] for i in rows)
        bank, left_out = Bank.fit(filters, features, self.targets.linear(self.y[rows]), self.weights[rows])
        return bank, rows, left_out

    def _train(self, training: Training, holding_out: bool, validate: Callable[[], float] | None) -> list[Check]:
        steps = WINDOW if self.windowed else min(self.lengths.mean(), self.chunk or np.inf)
        weights = sum(weight.numel() for weight in self.members.parameters()) / self.backbone.stride
        pixels = 1000 * len(self.members) * np.prod(self.cases.encoding.shape[:-1])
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
            noise = generator.normal(size=(len(rows), 4, self.cases.encoding.shape[0] + 1)) if self.augment else None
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
        whole = {row: self.cases[row] for row in set(rows)}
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
        positions, real = self.starts[rows], np.ones(rows.shape, bool)
        if self.per_step:
            real = np.arange(steps) < counts[:, None]
            positions = (positions + firsts)[:, None] + np.arange(steps) * real
        used = (self.folds[positions][..., None] != self.own_folds) | (not holding_out)
        weights = used * (self.weights[positions] * real)[..., None]
        return torch.from_numpy(self.y[positions]), torch.from_numpy(weights).float()

    def _held_out(self) -> tuple[np.ndarray, np.ndarray]:
        """The judged rows that some member has not learned from, and the mean score of such members."""
        judged = self.judged if self.per_step else self.judged[np.isin(self.folds[self.judged], self.own_folds)]
        judged, members = judged[self.run.ranks.share], self.members.eval()

        def advance(x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
            return members(x.to(device_of(members)), state, lengths)

        steps = steps_at_once(self.backbone.outputs, math.prod(self.cases.encoding.shape))
        found = read_each(advance, (self.cases[i] for i in judged), steps, self.per_step, self.backbone.resumable)
        rows, scores = [np.zeros(0, int)], [np.zeros((0, members.first.head.out_features))]
        for case, each in zip(judged, found, strict=True):
            positions = self.starts[case] + np.arange(self.sizes[case])
            unseen = (self.folds[positions, None] == self.own_folds) & (self.weights[positions, None] > 0)
            kept = unseen.any(axis=1)
            rows.append(positions[kept])
            scores.append((each * unseen[..., None]).sum(axis=1)[kept] / unseen[kept].sum(axis=1, keepdims=True))
        shares = self.run.ranks.gather((np.concatenate(rows), np.concatenate(scores)))
        all_rows, all_scores = map(np.concatenate, zip(*shares, strict=True))
        return np.sort(all_rows), all_scores[all_rows.argsort()]

    def _validation_loss(self) -> float:
        rows, scores = self._held_out()
        losses = self.targets.loss(torch.from_numpy(scores)[:, None], torch.from_numpy(self.y[rows]))
        return float(np.average(losses[:, 0].numpy(), weights=self.weights[rows]))
