"""What the classifier and the regressor share: their settings, the fit, and what is stored of it."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from torch.nn import Module

from recurra.data.batches import Batching
from recurra.errors import InputError, require_choice
from recurra.estimator import rebuilt
from recurra.networks.specifications import Network, Specification
from recurra.sequences.bank import Bank
from recurra.sequences.classes import Classes
from recurra.sequences.examples import Examples
from recurra.sequences.experts import TreeFitter, bank_leads, fit_bank
from recurra.sequences.explaining import made_up_cases
from recurra.sequences.fitted import FittedSequenceModel
from recurra.sequences.given import LabelledCases
from recurra.sequences.held_out import HeldOutScores
from recurra.sequences.learning import MemberTrainer
from recurra.sequences.network import MemberNetwork, Members, is_frozen, reader_for
from recurra.sequences.plan import (
    MEMBERS,
    VALIDATION,
    default_network,
    readout_for,
    shape_for,
    stream_window,
    training_for,
)
from recurra.sequences.reading import CaseInputs, checked_cases
from recurra.sequences.routing import MetadataRequests
from recurra.sequences.survey import Survey
from recurra.sequences.targets import Targets, flattened, require_weights, row_weights
from recurra.sequences.text import Text
from recurra.sequences.trees import Trees
from recurra.training.loop import history_of
from recurra.training.run import Run, ranks_of, running
from recurra.training.settings import Training

_STORED = ("shape", "encoding", "columns", "targets", "expert", "familiar", "references")
_FEWEST_TO_CALIBRATE = 6  # held-out rows; fewer would set the blend by chance
_LEAST_SHARE = 0.05  # of the blend; trees with less change nothing that is worth their time


class SequenceModel(FittedSequenceModel, MetadataRequests):
    """An ensemble of networks over sequences of any length.

    Args:
        network: `Recurrent`, `WaveNet`, `Dense`, `Linear`, or your own module. If None, an LSTM that
            suits the data, with convolutions and pooling in front for one output per sequence.
        training: The budget, optimiser and so on.
        output: Whether to predict for each "sequence" or for each "step".
        seed: Fixes the result.
        readout: How the steps are summarised: "last", "mean", "max" or several; by default all three.
        filters: Whether to blend in a ridge regression on fixed features; by default, only if `network` is None.
        batching: How training batches are padded, cut or split.
        normalization: "zscore", "zerocenter" or "none", for each channel.
        text: How strings are read.
        frames: Your own image module for video, from `(frames, channels, height, width)`.
        channels: The number of channels. Give it if your arrays are refused because they look transposed.

    Attributes:
        history_: The training and validation loss over the steps.
        device_: Where it was trained.
    """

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
            transformer_tags=utils.TransformerTags(preserves_dtype=[]),
            input_tags=utils.InputTags(three_d_array=True, string=True, allow_nan=True),
        )

    def fit(
        self,
        X: object,
        y: object = None,
        sample_weight: object = None,
        groups: object = None,
        *,
        window: int | None = None,
        stride: int | None = None,
    ) -> Self:
        """Learn from sequences and their labels. If this fails or is interrupted, the model stays as it was.

        Args:
            X: A list of `(time, channels)` arrays, clips or strings; one array of them; a long table;
                a path; or a data set with `len` and indexing, which may give `(sequence, label)` pairs.
            y: A label for each sequence or, for output="step", an array for each. For a table, the
                name of its column, or a series indexed by id. None or NaN is no label.
            sample_weight: For each sequence, or an array for each.
            groups: Each sequence's person or machine, or a table's column of them. A group is held out whole, so
                the blend, the probabilities, thresholds and intervals suit new groups.
            window, stride: Learn from windows of this many steps over long recordings, one every `stride` steps.
                Each takes the commonest label of its steps, or their mean response.
        """
        self._require_settings()
        given = self.clone()._given(X, y, sample_weight, groups, window, stride)
        with self._refitted(self.clone()) as fitted:
            table = given.cases.table
            if table is not None and table is not X:  # it was read here, so its notes would be lost
                fitted.notes_ += table.notes
            fitted._fit(given)
        return self

    def fit_transform(self, X: object, y: object = None, **options: Any) -> np.ndarray:
        """`fit` with these arguments, and then `transform`."""
        return self.fit(X, y, **options).transform(X)

    def _require_settings(self) -> None:
        require_choice("output", self.output, ("sequence", "step"))
        for name, kind in (("batching", Batching), ("text", Text)):
            if not isinstance(getattr(self, name), kind):
                raise InputError(f"{name} must be like {kind.__name__}(), not {getattr(self, name)!r}.")
        if self.batching.value != 0:
            raise InputError(
                f"Batching(value={self.batching.value!r}) would have no effect, since padding is always masked. Leave "
                "it out. If your own array is padded, write NaN there."
            )

    def _fit(self, given: LabelledCases) -> None:
        cases, per_step = given.cases, self._per_step
        survey = Survey(cases, self.text, ranks_of(self.training), self.channels)
        labels = self._learnable(flattened(given.labels(survey.labels), survey.lengths, per_step))
        self.columns_, self.targets_ = cases.table.columns if cases.table else None, self._kind.fit(labels)
        ours = isinstance(self.network, Specification | None)
        self.encoding_ = survey.encoding(self.normalization, derived=ours, departures=ours and per_step)
        self.notes_ += survey.notes(self.columns_.channels if self.columns_ else None)
        readout = readout_for(self.readout, per_step)
        can_filter = self.encoding_.change_factor is not None and not per_step
        if self.filters and not can_filter:
            raise InputError(
                "filters=True needs sequences of numbers, output='sequence', and one of Recurra's networks."
            )
        banked = can_filter and (self.network is None if self.filters is None else self.filters)
        frozen = self.frames is not None and self.encoding_.kind == "video" and is_frozen(self.frames)
        with running(self, lambda: (survey.digest, labels, given.weights, given.groups, self.text.embeddings)) as run:
            self.frames_, features = reader_for(self.encoding_, self.text, self.frames) if frozen else (None, None)
            examples = self._examples(given, survey.lengths, labels, self.training.members or MEMBERS, run)
            self.targets_ = examples.targets
            self._learn(examples, readout, banked, features, run)
            familiar = survey.familiar(per_step)
            self.familiar_ = familiar and examples.familiar(familiar, run.ranks)
            self.references_ = made_up_cases(examples, run.generator) if familiar and not per_step else None
        self.device_ = run.device

    def _learn(
        self, examples: Examples, readout: tuple[str, ...], banked: bool, frame_features: int | None, run: Run
    ) -> None:
        """Fit the network and any expert, and then their blend."""
        self.expert_, light, steps = None, False, int(np.median(examples.lengths))
        if banked:
            self.expert_, bank_rows, bank_scores = fit_bank(examples, None, run.generator)
            light = self.network is None and bank_leads(examples, bank_rows, bank_scores)
        network = default_network(self.encoding_, steps, self._per_step, light) if self.network is None else None
        shape = shape_for(network, readout, len(examples.own_folds), self.encoding_, steps, self.targets_.head_size)
        window = None if self._per_step or self.encoding_.vocabulary else stream_window(examples.lengths)
        self.shape_ = replace(shape, window=window, frame_features=frame_features)
        self.members_ = self._members()
        learner = self._learner(examples, run, light)
        checks, rows, scores = learner.learn()
        self.history_ = history_of(checks)
        if self._per_step and learner.augment and TreeFitter.suits(examples, rows):
            fitter = TreeFitter(examples, run.generator)
            self._calibrate(examples.held_out(rows, scores, fitter.left_out(rows)))
            self.expert_ = fitter.fit() if self.targets_.blend[1] else None
        else:
            self._calibrate(
                examples.held_out(rows, scores, bank_scores[bank_rows.searchsorted(rows)] if banked else None)
            )

    def _calibrate(self, held: HeldOutScores) -> None:
        """Fit the blend and all that follows from it."""
        if len(held.y) >= _FEWEST_TO_CALIBRATE:
            self.targets_ = self.targets_.calibrated(held)
            has_trees = self._per_step and held.expert is not None
            if has_trees and self.targets_.blend[1] < _LEAST_SHARE * sum(self.targets_.blend):
                held = replace(held, expert=None)
                self.targets_ = self.targets_.calibrated(held)
        elif held.expert is not None:
            self.targets_ = self.targets_.uncalibrated()
        self._conclude(held)

    @abstractmethod
    def _conclude(self, held: HeldOutScores) -> None:
        """Do what is left of a fit once the blend is known."""

    def _learnable(self, labels: np.ndarray) -> np.ndarray:
        """The labels to learn from."""
        return labels

    def _weighted(self, y: np.ndarray, weights: np.ndarray) -> tuple[Targets, np.ndarray]:
        """The targets to train with, and each row's final weight."""
        return self.targets_, require_weights(weights)

    def _members(self) -> Members:
        network = self.shape_.network or self.network
        assert network is not None
        parts = self.shape_, network, self.encoding_, self.text, self.frames
        return Members(MemberNetwork(*parts) for _ in range(self.shape_.members))

    def _examples(
        self, given: LabelledCases, lengths: np.ndarray, labels: np.ndarray, members: int, run: Run
    ) -> Examples:
        y, per_step = self.targets_.encode(labels), self._per_step
        targets, weights = self._weighted(y, row_weights(given.weights, lengths, per_step) * ~np.isnan(y).all(axis=1))
        inputs = CaseInputs(given.cases, self.encoding_, self.frames_)
        split = self.training.validation or VALIDATION, members, run.generator
        return Examples(inputs, lengths, targets, y, weights, per_step, given.groups, *split)

    def _learner(self, examples: Examples, run: Run, light: bool = False) -> MemberTrainer:
        if isinstance(self.batching.length, int) and not self.members_.first.backbone.resumable:
            raise InputError(
                "Chunks carry a state forward, which a bidirectional network or your own module cannot. Use "
                "length='longest'."
            )
        training = training_for(self.training, self.encoding_, examples.lengths, self._per_step, light)
        augment = self.network is None and self.encoding_.kind == "numbers"
        return MemberTrainer(self.members_, examples, training, self.batching, augment, run)

    def train_further(
        self,
        X: object,
        y: object = None,
        sample_weight: object = None,
        steps: int | None = None,
        *,
        window: int | None = None,
        stride: int | None = None,
    ) -> Self:
        """Go on training on newer cases, gently. The scaling, vocabulary, classes and calibration stay as they are."""
        self._require_fitted()
        given, encoding = self._given(X, y, sample_weight, None, window, stride), self.encoding_
        with self._refitted(copy.copy(self)) as model:
            model.members_ = copy.deepcopy(self.members_)
            channels = encoding.shape[-1] if encoding.shape else None
            survey = Survey(given.cases, self.text, ranks_of(self.training), channels)
            lengths = survey.lengths
            if encoding.vocabulary:
                lengths = np.array(list(map(len, checked_cases(given.cases, encoding))))
            labels = model._learnable(flattened(given.labels(survey.labels), lengths, self._per_step))
            with running(self, lambda: (survey.digest, labels, given.weights, self.history_, steps)) as run:
                examples = model._examples(given, lengths, labels, len(self.members_), run)
                learner = model._learner(examples, run)
                half = max(1, (learner.training.steps or 0) // 2)
                model.history_ = history_of(learner.finish(half if steps is None else steps))
                if isinstance(expert := self.expert_, Bank):
                    model.expert_ = expert.merged(fit_bank(examples, expert.views, run.generator)[0])
                elif isinstance(expert, Trees):
                    model.expert_ = TreeFitter(examples, run.generator).refit(expert)
                if self.familiar_ is not None:
                    model.familiar_ = self.familiar_.widened(examples.familiar(self.familiar_, run.ranks))
        return self

    def _fitted(self) -> dict[str, object]:
        return {name: getattr(self, f"{name}_") for name in _STORED} | {
            "weights": self.members_.state_dict(),
            "frame weights": None if self.frames_ is None else self.frames_.state_dict(),
            "history": self.history_.to_numpy(),
        }

    def _restore(self, fitted: dict[str, Any]) -> None:
        for name in _STORED:
            setattr(self, f"{name}_", fitted.get(name))
        self.members_, self.frames_ = rebuilt(self._members, fitted["weights"]), None
        if self.shape_.frame_features:
            reader, _ = reader_for(self.encoding_, self.text, self.frames)
            self.frames_ = rebuilt(lambda: reader, fitted["frame weights"]).requires_grad_(False)
        self.history_, self.device_ = history_of(fitted["history"]), "cpu"
