"""`EncoderDecoder` and `VectorToSequence`: models whose output is a sequence of its own length."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from recurra.data.batches import Batching, in_order_of_length, like_lengths, padded
from recurra.data.sequence_files import Case
from recurra.errors import InputError, require_counts
from recurra.estimator import Estimator, rebuilt
from recurra.networks.specifications import Recurrent
from recurra.sequences.cases import Cases
from recurra.sequences.decoder import Translator
from recurra.sequences.encoding import StepEncoding
from recurra.sequences.reading import CaseInputs, checked_cases, groups
from recurra.sequences.routing import MetadataRequests
from recurra.sequences.survey import Survey
from recurra.sequences.targets import row_weights
from recurra.sequences.text import Text
from recurra.store.records import stored
from recurra.training.loop import device_of, history_of, moved, train
from recurra.training.run import Run, ranks_of, running
from recurra.training.settings import Training

_MOST_HELD_OUT = 512  # pairs, which are scored in one batch
_STEPS_AT_ONCE = 1 << 14  # of the inputs that are decoded together, each of which every output step attends to


@stored("encoder-decoder")
class EncoderDecoder(Estimator, MetadataRequests):
    """Reads one sequence and writes another. It learns with teacher forcing, and decodes greedily.

    Either side may be strings, lists of tokens or `(time, channels)` arrays.

    Args:
        network: The encoder. The decoder has the same cell and sizes, and attends to the encoder's outputs.
        training: The budget, optimiser and so on. There is one member.
        seed: Fixes the result.
        text, output_text: How strings are read on each side.
        max_length: The longest output; by default twice the longest in training.

    Attributes:
        history_: The training and validation loss over the steps.
    """

    def __init__(
        self,
        network: Recurrent = Recurrent("gru", bidirectional=True),  # noqa: B008 (frozen)
        training: Training = Training(),  # noqa: B008 (frozen)
        seed: int = 0,
        *,
        text: Text = Text(),  # noqa: B008 (frozen)
        output_text: Text = Text(),  # noqa: B008 (frozen)
        max_length: int | None = None,
    ) -> None:
        self.network, self.training, self.seed = network, training, seed
        self.text, self.output_text, self.max_length = text, output_text, max_length

    def __sklearn_tags__(self) -> object:
        from sklearn.utils import Tags, TargetTags

        return Tags(None, TargetTags(required=True))

    def _inputs(self, X: object) -> Cases:
        return Cases(X, trim=True)

    def fit(self, X: object, y: object) -> Self:
        """Learn from pairs of sequences. If this fails or is interrupted, the model stays as it was."""
        if not isinstance(self.network, Recurrent):
            raise InputError(f"network must be like Recurrent('gru'), not {self.network!r}.")
        with self._refitted(self.clone()) as fitted:
            fitted._learn(X, y, None)
        return self

    def train_further(self, X: object, y: object, steps: int = 200) -> Self:
        """Go on training on newer pairs, gently. The scaling and vocabularies stay as they are."""
        self._require_fitted()
        with self._refitted(copy.deepcopy(self)) as model:
            model._learn(X, y, steps)
        return self

    def _learn(self, X: object, y: object, further: int | None) -> None:
        sides, ranks = (self._inputs(X), Cases(y, trim=True)), ranks_of(self.training)
        if len(sides[0]) != len(sides[1]):
            raise InputError(f"X has {len(sides[0]):,} sequences, but y has {len(sides[1]):,}.")
        if self.training.members not in (None, 1):
            raise InputError(f"{type(self).__name__} decodes with one network, so members must be 1.")
        given, wanted = (
            Survey(cases, text, ranks, _channels(cases))
            for cases, text in zip(sides, (self.text, self.output_text), strict=True)
        )
        # Small sets are learned in a few hundred steps, and large ones need each pair only a few times.
        steps = int(np.clip(15 * len(sides[0]) ** 0.5, 400, 20_000))
        rate = 0.008 if self.training.optimizer == "adamw" else None
        training = self.training.with_defaults(steps=steps, batch_size=64, learning_rate=rate, weight_decay=0.05)
        if further is None:
            self.encodings_ = given.encoding("zscore"), wanted.encoding("zscore")
            if self.encodings_[1].kind == "video":
                raise InputError("y must be strings, lists of tokens or (time, channels) arrays, not clips.")
            first = sides[1].data[0]
            self.form_, self.longest_ = "text" if isinstance(first, str) else "flat" if np.ndim(first) == 1 else "", 0
        else:
            training = replace(training, steps=further, learning_rate=0.3 * (training.learning_rate or 0.005))
        self.longest_ = max(self.longest_, int(wanted.lengths.max()))
        encoded = CaseInputs(sides[0], self.encodings_[0]), sides[1]
        with running(self, lambda: (given.digest, wanted.digest, further)) as run:
            if further is None:
                self.network_ = self._network()
            order, share = (
                run.generator.permutation(len(sides[0])),
                training.validation or 0.05 * (len(sides[0]) >= 1000),
            )
            held, kept = np.split(order, [min(round(share * len(order)), _MOST_HELD_OUT)])
            draw = partial(self._draw, encoded, kept, given.lengths + wanted.lengths, training.batch_size or 1, run)
            validate = (lambda: self._loss(encoded, held)[0].item()) if len(held) else None
            work = (
                sum(weight.numel() for weight in self.network_.parameters())
                * wanted.lengths.mean()
                * (training.batch_size or 1)
            )
            self.history_ = history_of(train(self.network_, draw, validate, training, run, work))
        self.device_ = run.device

    def _network(self) -> Translator:
        return Translator(self.network, *self.encodings_, self.text, self.output_text)

    def _draw(
        self, encoded: tuple[CaseInputs, Cases], rows: np.ndarray, lengths: np.ndarray, size: int, run: Run, _: object
    ) -> Iterator[tuple[Tensor, float]]:
        for batch in like_lengths(lengths[rows], max(min(size, len(rows)), run.ranks.count), run.generator, 8):
            yield self._loss(encoded, rows[batch[run.ranks.share]])

    def _loss(self, encoded: tuple[CaseInputs, Cases], rows: np.ndarray) -> tuple[Tensor, float]:
        (inputs, outputs), wanted = encoded, self.encodings_[1]
        x, lengths = Batching().pad([inputs[row] for row in rows])
        written = [wanted.checked(outputs[row], f"Output {row}") for row in rows]
        y, counts = wanted.normalised(padded(written)[0]), torch.tensor(list(map(len, written)))
        x, y = moved((x, y), device_of(self.network_))
        return self.network_.loss(x, lengths, y, counts), float(counts.sum() + len(rows))

    def predict(self, X: object) -> list[Case]:
        """The output for each of `X`, in the form that `y` had."""
        self._require_fitted()
        require_counts(max_length=(most := 2 * self.longest_ if self.max_length is None else self.max_length))
        outputs = []
        for group in groups(checked_cases(self._inputs(X), self.encodings_[0])):
            found: dict[int, np.ndarray] = {}
            lengths = np.array([len(case) for case in group])
            for rows in in_order_of_length(lengths, _STEPS_AT_ONCE):
                x, _ = self.encodings_[0].advance(padded([group[row] for row in rows])[0], {})
                found.update(zip(rows, self.network_.decode(x, torch.from_numpy(lengths[rows]), most), strict=True))
            outputs += [self._decoded(found[row]) for row in range(len(group))]
        return outputs

    def _decoded(self, steps: np.ndarray) -> Case:
        encoding: StepEncoding = self.encodings_[1]
        if not (vocabulary := encoding.vocabulary):
            values = steps / np.where(encoding.factor > 0, encoding.factor, np.inf) + encoding.mean
            return values[:, 0] if self.form_ else values
        tokens = [vocabulary.known[int(code) - 1] for code in steps if code]
        return (" " * (vocabulary.unit == "word")).join(tokens) if self.form_ == "text" else tokens

    def score(self, X: object, y: object, sample_weight: object = None) -> float:
        """For text, the share of exact matches. For numbers, R², with an output's last step held if it ends early."""
        from sklearn.metrics import r2_score

        predicted, cases, vocabulary = self.predict(X), Cases(y, trim=True), self.encodings_[1].vocabulary
        pairs: list[Any] = list(zip(predicted, map(cases.__getitem__, range(len(cases))), strict=True))
        lengths = np.array([len(actual) for _, actual in pairs])
        weights = row_weights(sample_weight, lengths, per_step=not vocabulary)
        if vocabulary:
            return float(
                np.average(
                    [vocabulary.encode(ours) == vocabulary.encode(actual) for ours, actual in pairs], weights=weights
                )
            )
        ours = np.concatenate(
            [own.reshape(len(own), -1)[np.arange(len(actual)).clip(max=len(own) - 1)] for own, actual in pairs]
        )
        actual = np.concatenate([actual for _, actual in pairs])
        known = ~np.isnan(actual).any(axis=1)
        return float(r2_score(actual[known], ours[known], sample_weight=weights[known]))

    def _fitted(self) -> dict[str, Any]:
        parts = {"encodings": self.encodings_, "form": self.form_, "longest": self.longest_}
        return parts | {"weights": self.network_.state_dict(), "history": self.history_.to_numpy()}

    def _restore(self, fitted: dict[str, Any]) -> None:
        self.encodings_, self.form_, self.longest_ = fitted["encodings"], fitted["form"], fitted["longest"]
        self.network_, self.history_ = rebuilt(self._network, fitted["weights"]), history_of(fitted["history"])


@stored("vector to sequence")
class VectorToSequence(EncoderDecoder):
    """Writes a sequence from each row of `(cases, features)`. It takes the arguments of `EncoderDecoder`."""

    def _inputs(self, X: object) -> Cases:
        vectors = X.numpy() if isinstance(X, torch.Tensor) else np.asarray(X)
        if vectors.ndim != 2:
            raise InputError(f"X must be (cases, features), but has shape {vectors.shape}.")
        return Cases(list(vectors[:, None]))


def _channels(cases: Cases) -> int | None:
    """A vector is one step of many channels, which would otherwise look transposed."""
    first = cases[0]
    return first.shape[1] if isinstance(first, np.ndarray) and first.ndim == 2 and len(first) == 1 else None
