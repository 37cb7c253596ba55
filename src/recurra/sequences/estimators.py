"""`SequenceClassifier` and `SequenceRegressor`."""

import copy
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from torch.nn import Module

from recurra.data.batches import Batching
from recurra.data.long_table import TableColumns
from recurra.errors import InputError, require_choice
from recurra.estimator import Estimator, rebuilt
from recurra.networks.specifications import Network, Specification
from recurra.sequences.activations import activations
from recurra.sequences.cases import Cases
from recurra.sequences.encoding import StepEncoding, Survey
from recurra.sequences.filters import STEPS_AT_ONCE, Bank
from recurra.sequences.learning import Learner
from recurra.sequences.network import Members, Shape
from recurra.sequences.plan import independent_cases, readout_for, shape_for, training_for
from recurra.sequences.predictor import SequencePredictor
from recurra.sequences.reading import Inputs, checked_cases, read_each, steps_at_once
from recurra.sequences.stream import SequenceStream
from recurra.sequences.tables import prediction_table
from recurra.sequences.targets import Classes, Responses, Targets, flattened
from recurra.sequences.text import Text
from recurra.store import storage
from recurra.store.records import stored
from recurra.training.loop import history_of
from recurra.training.run import Run, ranks_of, running
from recurra.training.settings import Training

Predictions = np.ndarray | list[np.ndarray]  # a row for each sequence or, for output="step", an array for each

_FEWEST_TO_CALIBRATE = 6  # held-out rows


class SequenceModel(Estimator):
    """An ensemble of networks over sequences of any length.

    Args:
        network: `Recurrent`, `WaveNet`, `Dense`, `Linear`, or your own module. If None, an LSTM that
            suits the data, with convolutions and pooling in front for one output per sequence.
        training: The budget, optimiser and so on.
        output: One for each "sequence", or for each "step".
        seed: Fixes the result.
        readout: How a sequence is summed up: "last", "mean", "max" or several; by default all three.
        filters: Whether a bank of fixed filters is blended in; by default, with the default network.
        batching: How training batches are padded, cut or split.
        normalization: "zscore", "zerocenter" or "none", for each channel.
        text: How strings are read.
        frames: Your own image module for video, from `(frames, channels, height, width)`.
        channels: How many a step has. It confirms arrays that look transposed.

    Attributes:
        history_: The training and validation loss over the steps.
        device_: Where it was trained.
    """

    _kind: type[Classes] | type[Responses]
    class_weight: str | Mapping[Hashable, float] | None = None
    shape_: Shape
    encoding_: StepEncoding
    columns_: TableColumns | None
    targets_: Targets
    members_: Members
    bank_: Bank | None

    def __init__(
        self,
        network: Network | None = None,
        training: Training = Training(),  # noqa: B008 (frozen)
        output: str = "sequence",
        seed: int = 0,
        *,
        readout: str | Sequence[str] | None = None,
        filters: bool | None = None,
        batching: Batching = Batching(),  # noqa: B008 (frozen)
        normalization: str = "zscore",
        text: Text = Text(),  # noqa: B008 (frozen)
        frames: Module | None = None,
        channels: int | None = None,
    ) -> None:
        self.network, self.training, self.output, self.seed = network, training, output, seed
        self.readout, self.filters, self.batching, self.normalization = readout, filters, batching, normalization
        self.text, self.frames, self.channels = text, frames, channels

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils

        classifies = self._kind is Classes
        return utils.Tags(
            "classifier" if classifies else "regressor",
            utils.TargetTags(required=True, multi_output=not classifies),
            classifier_tags=utils.ClassifierTags() if classifies else None,
            regressor_tags=None if classifies else utils.RegressorTags(),
            input_tags=utils.InputTags(three_d_array=True, string=True, allow_nan=True),
        )

    def fit(self, X: object, y: object = None, sample_weight: object = None) -> Self:
        """Learn from sequences and their labels. If this fails or is interrupted, the model stays as it was.

        Args:
            X: A list of `(time, channels)` arrays, clips or strings; one array of them; a long table;
                a path; or a data set with `len` and indexing, which may give `(sequence, label)` pairs.
            y: A label for each sequence or, for output="step", an array for each. For a table, the
                name of its column, or a series indexed by id. None or NaN is no label.
            sample_weight: For each sequence, or an array for each.
        """
        require_choice("output", self.output, ("sequence", "step"))
        for name, kind in (("batching", Batching), ("text", Text)):
            if not isinstance(getattr(self, name), kind):
                raise InputError(f"{name} must be like {kind.__name__}(), not {getattr(self, name)!r}.")
        if self.batching.value != 0:
            raise InputError(
                f"Batching(value={self.batching.value!r}) would have no effect, since padding is always masked. Leave "
                "it out. If your own array is padded, write NaN there."
            )
        with self._refitted(self.clone()) as fitted:
            fitted._fit(X, y, sample_weight)
        return self

    @property
    def _per_step(self) -> bool:
        return self.output == "step"

    def _fit(self, X: object, y: object, sample_weight: object) -> None:
        cases, per_step = Cases(X, None, y if isinstance(y, str) else None, not self._per_step), self._per_step
        survey = Survey(cases, self.text, ranks_of(self.training), self.channels)
        labels = flattened(self._labels(cases, y, survey.labels), survey.lengths, per_step)
        self.columns_, self.targets_ = cases.table.columns if cases.table else None, self._kind.fit(labels)
        self.encoding_ = survey.encoding(self.normalization, isinstance(self.network, Specification | None))
        readout, steps, default = (
            readout_for(self.readout, per_step),
            int(np.median(survey.lengths)),
            self.network is None,
        )
        self.shape_ = shape_for(default, readout, self.training.members, self.encoding_, steps, self.targets_.outputs)
        can_filter = self.encoding_.change_factor is not None and not per_step
        if self.filters and not can_filter:
            raise InputError(
                "filters=True needs sequences of numbers, output='sequence', and one of Recurra's networks."
            )
        with running(self, lambda: (survey.digest, labels, sample_weight, self.text.embeddings)) as run:
            self.members_ = self._members()
            learner = self._learner(cases, survey.lengths, labels, sample_weight, run)
            checks, rows, scores = learner.learn()
            experts, self.bank_ = np.stack([scores, np.zeros_like(scores)]), None
            if can_filter and (default if self.filters is None else self.filters):
                self.bank_, judged, left_out = learner.fit_bank(None)
                experts[1] = left_out[judged.searchsorted(rows)]
        if len(rows) >= _FEWEST_TO_CALIBRATE:
            weights = learner.weights[rows] / learner.weights[rows].mean()
            weights *= independent_cases(learner.lengths, per_step) / len(learner.y)
            self.targets_ = self.targets_.calibrated(experts, learner.y[rows], weights)
        elif self.bank_:
            self.targets_ = replace(self.targets_, blend=(0.7, 8.0) if self._kind is Classes else (0.5, 0.5))
        if self._kind is Responses and sum(self.targets_.blend) < 0.5:
            self.notes_.append("Held-out cases show little sure gain over the mean, so predictions stay close to it.")
        self.history_, self.device_ = history_of(checks), run.device

    def _labels(self, cases: Cases, y: object, paired: object) -> object:
        """The labels that were given, or else those that came with the cases."""
        if cases.table is not None and (y is None or isinstance(y, str)):
            return cases.table.labels(self._kind is Responses, self.output)
        if cases.table is not None and isinstance(y, pd.Series | pd.DataFrame) and set(y.index) == set(cases.table.ids):
            return y.loc[cases.table.ids]
        return y if y is not None else paired if cases.paired else cases.labels

    def _members(self) -> Members:
        network = self.shape_.network or self.network
        assert network is not None
        return Members(self.shape_, network, self.encoding_, self.text, self.frames)

    def _learner(
        self, cases: Cases, lengths: np.ndarray, labels: np.ndarray, sample_weight: object, run: Run
    ) -> Learner:
        if isinstance(self.batching.length, int) and not self.members_.first.backbone.resumable:
            raise InputError(
                "Chunks carry a state forward, which a bidirectional network or your own module cannot. Use "
                "length='longest'."
            )
        y = self.targets_.encode(labels)
        weights = self.targets_.weights(y, self.class_weight) * _weights(sample_weight, lengths, self._per_step)
        weights *= ~np.isnan(y).all(axis=1)
        if not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
            raise InputError("Weights must be finite and 0 or more, and some labelled sequence must have one above 0.")
        inputs, training = (
            Inputs(cases, self.encoding_),
            training_for(self.training, self.encoding_, lengths, self._per_step),
        )
        augment = self.network is None and self.encoding_.kind == "numbers"
        return Learner(self.members_, inputs, lengths, self.targets_, y, weights, training, self.batching, augment, run)

    def train_further(
        self, X: object, y: object = None, sample_weight: object = None, steps: int | None = None
    ) -> Self:
        """Go on training on newer cases, gently. The scaling, vocabulary and classes stay as they are."""
        self._require_fitted()
        with self._refitted(copy.copy(self)) as model:
            model.members_ = copy.deepcopy(self.members_)
            cases, encoding = self._cases(X, y), self.encoding_
            survey = Survey(cases, self.text, ranks_of(self.training), encoding.shape[-1] if encoding.shape else None)
            lengths = (
                np.array(list(map(len, checked_cases(cases, encoding)))) if encoding.vocabulary else survey.lengths
            )
            labels = flattened(self._labels(cases, y, survey.labels), lengths, self._per_step)
            with running(self, lambda: (survey.digest, labels, sample_weight, self.history_, steps)) as run:
                learner = model._learner(cases, lengths, labels, sample_weight, run)
                half = max(1, (learner.training.steps or 0) // 2)
                model.history_ = history_of(learner.finish(half if steps is None else steps))
                if self.bank_:
                    model.bank_ = self.bank_.merged(learner.fit_bank(self.bank_.filters)[0])
        return self

    def predictor(self) -> SequencePredictor:
        """The fitted model as a function of some steps and a state."""
        self._require_fitted()
        return SequencePredictor(self.encoding_, self.members_, self.bank_, self.targets_)

    def _cases(self, X: object, y: object = None) -> Cases:
        self._require_fitted()
        label = y if isinstance(y, str) else None
        return Cases(X, self.columns_, label, not self._per_step, self.encoding_.sample_rate)

    def _finished(self, cases: Cases) -> list[np.ndarray]:
        """What the predictor gives for each case."""
        backbone, given = self.members_.first.backbone, checked_cases(cases, self.encoding_)
        steps = STEPS_AT_ONCE if self.bank_ else steps_at_once(backbone.outputs, math.prod(self.encoding_.shape))
        return list(read_each(self.predictor().advance, given, steps, self._per_step, backbone.resumable))

    def _each(self, finished: list[np.ndarray], part: Callable[[np.ndarray], np.ndarray]) -> Predictions:
        """A part of the predictor's outputs, in the form that `predict` returns."""
        return list(map(part, finished)) if self._per_step else part(np.stack(finished))

    def predict(self, X: object) -> Predictions:
        """A prediction for each sequence or, for output="step", a list with an array for each."""
        return self._each(self._finished(self._cases(X)), self.targets_.predictions)

    def predict_table(self, X: object) -> pd.DataFrame:
        """The predictions as a table: `id`, any `time`, `prediction`, and a classifier's `p_` for each class."""
        cases = self._cases(X)
        return prediction_table(self.targets_, cases.data, self._finished(cases), self._per_step)

    def score(self, X: object, y: object = None, sample_weight: object = None) -> float:
        """A classifier's accuracy or a regressor's R², over the sequences or steps that have a label."""
        from sklearn import metrics

        cases, per_step = self._cases(X), self._per_step
        predicted = self._each(self._finished(cases), self.targets_.predictions)
        lengths = np.array([len(each) if per_step else 1 for each in predicted])
        paired = cases.paired and y is None and [cases.with_label(i)[1] for i in range(len(cases))]
        actual = flattened(self._labels(cases, y, paired), lengths, per_step)
        predicted, weights = flattened(predicted, lengths, per_step), _weights(sample_weight, lengths, per_step)
        known = ~pd.isna(actual).reshape(len(actual), -1).any(axis=1)
        if self._kind is Classes:
            return float(np.average(predicted[known].astype(object) == actual[known].ravel(), weights=weights[known]))
        return float(metrics.r2_score(actual[known].astype(float), predicted[known], sample_weight=weights[known]))

    def activations(self, X: object, member: int = 0) -> list[dict[str, np.ndarray]]:
        """For each sequence, every layer's output by name, with time first.

        A recurrent layer such as "lstm1" adds "lstm1.hidden", an LSTM's "lstm1.cell", and each gate.
        """
        inputs = Inputs(cases := self._cases(X), self.encoding_)
        return [activations(self.members_[member], inputs[i]) for i in range(len(cases))]

    def stream(self, X: object = None, *, resume: storage.File | None = None) -> SequenceStream:
        """A live stream of this model, which has read the sequences of `X`, if given, as series 0, 1 and so on.

        Args:
            resume: A file from the `save` of this model's stream, to go on from.
        """
        history = None if X is None else self._cases(X)
        return SequenceStream(self.predictor(), self.columns_, copy.copy(self).identity, resume, history)

    def _fitted(self) -> dict[str, object]:
        parts = {name: getattr(self, f"{name}_") for name in ("shape", "encoding", "columns", "targets", "bank")}
        return parts | {"weights": self.members_.state_dict(), "history": self.history_.to_numpy()}

    def _restore(self, fitted: dict[str, Any]) -> None:
        for name in ("shape", "encoding", "columns", "targets", "bank"):
            setattr(self, f"{name}_", fitted[name])
        self.members_ = rebuilt(self._members, fitted["weights"])
        self.history_, self.device_ = history_of(fitted["history"]), "cpu"


def _weights(given: Any, lengths: np.ndarray, per_step: bool) -> np.ndarray:
    if given is None:
        return np.ones(lengths.sum() if per_step else len(lengths))
    each_step = per_step and np.ndim(next(iter(given), 0)) > 0
    weights = flattened(given, lengths, each_step, "sample_weight").astype(float)
    return weights.repeat(lengths) if per_step and not each_step else weights


@stored("sequence classifier")
class SequenceClassifier(SequenceModel):
    """Gives a class to each sequence, or to each step. It takes the arguments of `SequenceModel`.

    Args:
        class_weight: A weight by label, or "balanced" for the same total in each class.
    """

    _kind = Classes

    def __init__(
        self,
        network: Network | None = None,
        training: Training = Training(),  # noqa: B008 (frozen)
        output: str = "sequence",
        seed: int = 0,
        *,
        class_weight: str | Mapping[Hashable, float] | None = None,
        readout: str | Sequence[str] | None = None,
        filters: bool | None = None,
        batching: Batching = Batching(),  # noqa: B008 (frozen)
        normalization: str = "zscore",
        text: Text = Text(),  # noqa: B008 (frozen)
        frames: Module | None = None,
        channels: int | None = None,
    ) -> None:
        super().__init__(
            network,
            training,
            output,
            seed,
            readout=readout,
            filters=filters,
            batching=batching,
            normalization=normalization,
            text=text,
            frames=frames,
            channels=channels,
        )
        self.class_weight = class_weight

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted, in the order of the probabilities."""
        return self.targets_.names  # type: ignore[union-attr]

    def predict_proba(self, X: object) -> Predictions:
        """`(sequences, classes)` or, for output="step", a list of `(time, classes)`."""
        return self._each(self._finished(self._cases(X)), np.asarray)


@stored("sequence regressor")
class SequenceRegressor(SequenceModel):
    """Gives one or several numbers for each sequence, or for each step. It takes the arguments of `SequenceModel`."""

    _kind = Responses
