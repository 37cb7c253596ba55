"""What the classifier and the regressor share: their settings, the fit, and running over cases."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from torch.nn import Module

from recurra.data.batches import Batching
from recurra.data.long_table import TableColumns
from recurra.errors import InputError, counted, listing, require_choice
from recurra.estimator import Estimator, rebuilt
from recurra.networks.specifications import Network, Specification
from recurra.sequences.activations import activations
from recurra.sequences.cases import Cases
from recurra.sequences.classes import Classes
from recurra.sequences.encoding import StepEncoding
from recurra.sequences.examples import Examples
from recurra.sequences.experts import Expert, TreeFitter, fit_bank
from recurra.sequences.filters import STEPS_AT_ONCE, Bank
from recurra.sequences.held_out import HeldOut, independent_share
from recurra.sequences.learning import Learner
from recurra.sequences.network import Member, Members, Shape
from recurra.sequences.plan import (
    MEMBERS,
    VALIDATION,
    bank_leads,
    default_network,
    independent_cases,
    readout_for,
    shape_for,
    training_for,
)
from recurra.sequences.predictor import SequencePredictor
from recurra.sequences.reading import Inputs, checked_cases, read_each, steps_at_once
from recurra.sequences.responses import Responses
from recurra.sequences.routing import WeightRequests
from recurra.sequences.stream import SequenceStream
from recurra.sequences.survey import Survey
from recurra.sequences.tables import prediction_table
from recurra.sequences.targets import Targets, flattened, require_weights, row_weights
from recurra.sequences.text import Text
from recurra.sequences.trees import MOST_OUTPUTS, Trees
from recurra.store import storage
from recurra.training.loop import history_of
from recurra.training.run import Run, ranks_of, running
from recurra.training.settings import Training

Predictions = np.ndarray | list[np.ndarray]  # a row for each sequence or, for output="step", an array for each

_FEWEST_TO_CALIBRATE = 6  # held-out rows; fewer would set the blend by chance
_FEWEST_FOR_TREES = 100  # held-out steps; a leaf of a tree takes 20
_LEAST_SHARE = 0.05  # of the blend; trees with less change nothing that is worth their time


@dataclass(frozen=True)
class Comparison:
    """Predictions beside labels, with a row for each case or for each step of one case after another.

    Attributes:
        finished: What the predictor gave for each case.
        lengths: Each case's number of rows.
        known: Which rows have a label.
    """

    cases: object
    finished: list[np.ndarray]
    lengths: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray
    known: np.ndarray


class SequenceModel(Estimator, WeightRequests):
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
    shape_: Shape
    encoding_: StepEncoding
    columns_: TableColumns | None
    targets_: Targets
    members_: Members
    expert_: Expert | None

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

    def __sklearn_tags__(self) -> object:
        from sklearn import utils

        classifies = self._kind is Classes
        return utils.Tags(
            "classifier" if classifies else "regressor",
            utils.TargetTags(required=True, multi_output=not classifies),
            classifier_tags=utils.ClassifierTags() if classifies else None,
            regressor_tags=None if classifies else utils.RegressorTags(),
            input_tags=utils.InputTags(three_d_array=True, string=True, allow_nan=True),
        )

    @property
    def n_features_in_(self) -> int:
        """The number of channels. A model of text has none."""
        if not self.encoding_.shape:
            raise AttributeError("A model of text has no n_features_in_.")
        return self.encoding_.shape[-1]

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
        labels = self._learnable(flattened(self._labels(cases, y, survey.labels), survey.lengths, per_step))
        self.columns_, self.targets_ = cases.table.columns if cases.table else None, self._kind.fit(labels)
        ours = isinstance(self.network, Specification | None)
        self.encoding_ = survey.encoding(self.normalization, derived=ours, departures=ours and per_step)
        if survey.wild.any():
            names = np.array(self.columns_.channels if self.columns_ else range(len(survey.wild)))[survey.wild > 0]
            self.notes_.append(
                f"{counted(survey.wild.sum(), 'reading')} in channel {listing(names)} lay far outside the rest. Such "
                "readings are compressed, and do not count toward the scaling."
            )
        readout, can_filter = (
            readout_for(self.readout, per_step),
            self.encoding_.change_factor is not None and not per_step,
        )
        if self.filters and not can_filter:
            raise InputError(
                "filters=True needs sequences of numbers, output='sequence', and one of Recurra's networks."
            )
        with running(self, lambda: (survey.digest, labels, sample_weight, self.text.embeddings)) as run:
            examples = self._examples(
                cases, survey.lengths, labels, sample_weight, self.training.members or MEMBERS, run
            )
            self.targets_ = examples.targets
            self._learn(
                examples, readout, can_filter and (self.network is None if self.filters is None else self.filters), run
            )
        self.device_ = run.device

    def _learn(self, examples: Examples, readout: tuple[str, ...], banked: bool, run: Run) -> None:
        """Fit the network and any expert, and then their blend."""
        self.expert_, default, light, steps = None, self.network is None, False, int(np.median(examples.lengths))
        if banked:
            self.expert_, judged, left_out = fit_bank(examples, None, run.generator)
            light = default and self._kind is Classes and bank_leads(self.targets_.linear(examples.y[judged]), left_out)
        network = default_network(self.encoding_, steps, self._per_step, light) if default else None
        self.shape_ = shape_for(
            network, readout, len(examples.own_folds), self.encoding_, steps, self.targets_.head_size
        )
        self.members_ = self._members()
        checks, rows, scores = (learner := self._learner(examples, run, light)).learn()
        self.history_ = history_of(checks)
        if (
            self._per_step
            and learner.augment
            and len(rows) >= _FEWEST_FOR_TREES
            and self.targets_.outputs <= MOST_OUTPUTS
        ):
            fitter = TreeFitter(examples, run.generator)
            self._calibrate(examples, rows, scores, fitter.left_out(rows))
            self.expert_ = fitter.fit() if self.targets_.blend[1] else None
        else:
            self._calibrate(examples, rows, scores, left_out[judged.searchsorted(rows)] if banked else None)

    def _calibrate(self, examples: Examples, rows: np.ndarray, network: np.ndarray, expert: np.ndarray | None) -> None:
        """Fit the blend and all that follows from it, on the scores of these held-out rows."""
        labels = examples.y[~np.isnan(examples.y[:, 0]), 0]
        share = independent_cases(examples.lengths, self._per_step) / len(examples.y)
        share = max(share, independent_share(labels - labels.mean())) if len(labels) else share
        weights = share * examples.weights[rows] / examples.weights[examples.weights > 0].mean()
        held = HeldOut(network, expert, examples.y[rows], weights, self._per_step)
        if len(rows) >= _FEWEST_TO_CALIBRATE:
            self.targets_ = self.targets_.calibrated(held)
            if (
                self._per_step
                and expert is not None
                and self.targets_.blend[1] < _LEAST_SHARE * sum(self.targets_.blend)
            ):
                self.targets_ = self.targets_.calibrated(held := replace(held, expert=None))
        elif expert is not None:
            self.targets_ = self.targets_.uncalibrated()
        self._conclude(held)

    @abstractmethod
    def _conclude(self, held: HeldOut) -> None:
        """Do what is left of a fit once the blend is known."""

    def _learnable(self, labels: np.ndarray) -> np.ndarray:
        """The labels to learn from."""
        return labels

    def _weighted(self, y: np.ndarray, weights: np.ndarray) -> tuple[Targets, np.ndarray]:
        """The targets to train with, and each row's final weight."""
        return self.targets_, require_weights(weights)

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
        parts = self.shape_, network, self.encoding_, self.text, self.frames
        return Members(Member(*parts) for _ in range(self.shape_.members))

    def _examples(
        self, cases: Cases, lengths: np.ndarray, labels: np.ndarray, sample_weight: object, members: int, run: Run
    ) -> Examples:
        y, per_step = self.targets_.encode(labels), self._per_step
        targets, weights = self._weighted(y, row_weights(sample_weight, lengths, per_step) * ~np.isnan(y).all(axis=1))
        split = self.training.validation or VALIDATION, members, run.generator
        return Examples(Inputs(cases, self.encoding_), lengths, targets, y, weights, per_step, *split)

    def _learner(self, examples: Examples, run: Run, light: bool = False) -> Learner:
        if isinstance(self.batching.length, int) and not self.members_.first.backbone.resumable:
            raise InputError(
                "Chunks carry a state forward, which a bidirectional network or your own module cannot. Use "
                "length='longest'."
            )
        training = training_for(self.training, self.encoding_, examples.lengths, self._per_step, light)
        augment = self.network is None and self.encoding_.kind == "numbers"
        return Learner(self.members_, examples, training, self.batching, augment, run)

    def train_further(
        self, X: object, y: object = None, sample_weight: object = None, steps: int | None = None
    ) -> Self:
        """Go on training on newer cases, gently. The scaling, vocabulary, classes and calibration stay as they are."""
        self._require_fitted()
        with self._refitted(copy.copy(self)) as model:
            model.members_ = copy.deepcopy(self.members_)
            cases, encoding = self._cases(X, y), self.encoding_
            survey = Survey(cases, self.text, ranks_of(self.training), encoding.shape[-1] if encoding.shape else None)
            lengths = (
                np.array(list(map(len, checked_cases(cases, encoding)))) if encoding.vocabulary else survey.lengths
            )
            labels = model._learnable(flattened(self._labels(cases, y, survey.labels), lengths, self._per_step))
            with running(self, lambda: (survey.digest, labels, sample_weight, self.history_, steps)) as run:
                learner = model._learner(
                    model._examples(cases, lengths, labels, sample_weight, len(self.members_), run), run
                )
                half = max(1, (learner.training.steps or 0) // 2)
                model.history_ = history_of(learner.finish(half if steps is None else steps))
                if isinstance(expert := self.expert_, Bank):
                    model.expert_ = expert.merged(fit_bank(learner.examples, expert.filters, run.generator)[0])
                elif isinstance(expert, Trees):
                    model.expert_ = TreeFitter(learner.examples, run.generator).refit(expert)
        return self

    def predictor(self) -> SequencePredictor:
        """The fitted model as a function of some steps and a state."""
        self._require_fitted()
        return SequencePredictor(self.encoding_, self.members_, self.expert_, self.targets_)

    def _cases(self, X: object, y: object = None) -> Cases:
        self._require_fitted()
        label = y if isinstance(y, str) else None
        return Cases(X, self.columns_, label, not self._per_step, self.encoding_.sample_rate)

    def _finished(self, cases: Cases) -> list[np.ndarray]:
        """What the predictor gives for each case."""
        backbone, given = self.members_.first.backbone, checked_cases(cases, self.encoding_)
        steps = STEPS_AT_ONCE if self.expert_ else steps_at_once(backbone.outputs, math.prod(self.encoding_.shape))
        return list(read_each(self.predictor().advance, given, steps, self._per_step, backbone.resumable))

    def _each(self, finished: list[np.ndarray], part: Callable[[np.ndarray], np.ndarray]) -> Predictions:
        """A part of the predictor's outputs, in the form that `predict` returns."""
        return list(map(part, finished)) if self._per_step else part(np.stack(finished))

    def predict(self, X: object) -> Predictions:
        """A prediction for each sequence or, for output="step", a list with an array for each."""
        return self._each(self._finished(self._cases(X)), self.targets_.predictions)

    def predict_table(self, X: object) -> pd.DataFrame:
        """The predictions as a table: `id`, any `time`, `prediction`, and probabilities or intervals."""
        cases = self._cases(X)
        return prediction_table(self.targets_, cases.data, self._finished(cases), self._per_step)

    def compare(self, X: object, y: object = None) -> Comparison:
        """The predictions beside the labels, from which all scores are taken."""
        cases = self._cases(X, y)
        finished = self._finished(cases)
        lengths = np.array([len(each) if self._per_step else 1 for each in finished])
        paired = cases.paired and y is None and [cases.with_label(i)[1] for i in range(len(cases))]
        actual = self.targets_.matched(flattened(self._labels(cases, y, paired), lengths, self._per_step))
        if not (known := ~pd.isna(actual).reshape(len(actual), -1).any(axis=1)).any():
            raise InputError("None of the test cases has a label to score by.")
        return Comparison(cases.data, finished, lengths, actual, self.targets_.predictions(np.vstack(finished)), known)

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
        parts = {name: getattr(self, f"{name}_") for name in ("shape", "encoding", "columns", "targets")}
        return parts | {
            "expert": self.expert_,
            "weights": self.members_.state_dict(),
            "history": self.history_.to_numpy(),
        }

    def _restore(self, fitted: dict[str, Any]) -> None:
        for name in ("shape", "encoding", "columns", "targets", "expert"):
            setattr(self, f"{name}_", fitted[name])
        self.members_ = rebuilt(self._members, fitted["weights"])
        self.history_, self.device_ = history_of(fitted["history"]), "cpu"
