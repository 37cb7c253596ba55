"""What a fitted classifier or regressor does with sequences: predict, compare, embed, explain and stream."""

import copy
from collections.abc import Callable

import numpy as np
import pandas as pd
from torch.nn import Module

from recurra.data.long_table import TableColumns
from recurra.errors import InputError
from recurra.estimator import Estimator
from recurra.sequences.activations import activations
from recurra.sequences.cases import Cases
from recurra.sequences.classes import Classes
from recurra.sequences.encoding import StepEncoding
from recurra.sequences.experts import Expert
from recurra.sequences.explaining import explanation
from recurra.sequences.familiarity import FamiliarReadings, warn_of_channels
from recurra.sequences.given import LabelledCases
from recurra.sequences.network import Members, NetworkShape
from recurra.sequences.predictor import SequencePredictor
from recurra.sequences.reading import CaseInputs, checked_cases
from recurra.sequences.recall import recall_for
from recurra.sequences.responses import Responses
from recurra.sequences.stream import SequenceStream
from recurra.sequences.tables import Comparison, prediction_table
from recurra.sequences.targets import Targets, flattened
from recurra.sequences.windows import RecordingWindows, is_one_recording, require_no_stride
from recurra.store import storage

Predictions = np.ndarray | list[np.ndarray]  # a row for each sequence or, for output="step", an array for each


class FittedSequenceModel(Estimator):
    """The parts that a fit leaves, and their uses. `SequenceModel` has the settings and the fit."""

    output: str
    _kind: type[Classes] | type[Responses]
    shape_: NetworkShape
    encoding_: StepEncoding
    columns_: TableColumns | None
    targets_: Targets
    members_: Members
    expert_: Expert | None
    familiar_: FamiliarReadings | None
    references_: np.ndarray | None
    frames_: Module | None

    @property
    def n_features_in_(self) -> int:
        """The number of channels. A model of text has none."""
        if not self.encoding_.shape:
            raise AttributeError("A model of text has no n_features_in_.")
        return self.encoding_.shape[-1]

    @property
    def _per_step(self) -> bool:
        return self.output == "step"

    def predictor(self) -> SequencePredictor:
        """The fitted model as a function of some steps and a state."""
        self._require_fitted()
        return SequencePredictor(
            self.encoding_, self.members_, self.expert_, self.targets_, self.familiar_, self.frames_
        )

    def _cases(self, X: object, y: object = None, groups: object = None, trim: bool = True) -> Cases:
        """The cases, read as they were in the fit, if this model has been fitted."""
        label, trim = y if isinstance(y, str) else None, trim and not self._per_step
        if not self.__sklearn_is_fitted__():
            return Cases(X, None, label, trim, group=groups if isinstance(groups, str) else None)
        return Cases(X, self.columns_, label, trim, self.encoding_.sample_rate)

    def _recordings(self, X: object, y: object = None, groups: object = None) -> Cases:
        if self._per_step:
            raise InputError("window is for output='sequence'. A model with an output at each step reads it all.")
        return self._cases([X] if is_one_recording(X) else X, y, groups, trim=False)

    def _given(
        self, X: object, y: object, weights: object, groups: object, window: int | None, stride: int | None
    ) -> LabelledCases:
        numeric = self._kind is Responses
        if window is None:
            require_no_stride(stride)
            return LabelledCases.of(self._cases(X, y, groups), y, weights, groups, numeric, self.output)
        if is_one_recording(X):
            y, weights = [y], None if weights is None else [weights]
        return LabelledCases.of(self._recordings(X, y, groups), y, weights, groups, numeric, "step").in_windows(
            window, stride, numeric
        )

    def _finished(self, cases: Cases) -> list[np.ndarray]:
        """What the predictor gives for each case."""
        blames = list[np.ndarray]()
        finished = self.predictor().each(checked_cases(cases, self.encoding_), blames)
        warn_of_channels(blames, self.columns_)
        return finished

    def _each(self, finished: list[np.ndarray], part: Callable[[np.ndarray], np.ndarray]) -> Predictions:
        """A part of the predictor's outputs, in the form that `predict` returns."""
        return list(map(part, finished)) if self._per_step else part(np.stack(finished))

    def predict(self, X: object) -> Predictions:
        """A prediction for each sequence or, for output="step", a list with an array for each."""
        return self._each(self._finished(self._cases(X)), self.targets_.predictions)

    def predict_table(self, X: object, *, window: int | None = None, stride: int | None = None) -> pd.DataFrame:
        """The predictions as a table: `id`, any `time`, `prediction`, and probabilities or intervals.

        Args:
            window, stride: Predict windows of this many steps over one recording or several, one every `stride` steps.
                The table then has each window's `start` and `end`.
        """
        if window is None:
            require_no_stride(stride)
        cases = self._cases(X) if window is None else RecordingWindows(self._recordings(X), window, stride)
        finished = self._finished(cases)
        return prediction_table(self.targets_, cases.data, finished, self._per_step)

    def compare(
        self, X: object, y: object = None, *, window: int | None = None, stride: int | None = None
    ) -> Comparison:
        """The predictions beside the labels, from which all scores are taken."""
        self._require_fitted()
        given = self._given(X, y, None, None, window, stride)
        finished = self._finished(given.cases)
        lengths = np.array([len(each) if self._per_step else 1 for each in finished])
        actual = self.targets_.matched(flattened(given.labels(), lengths, self._per_step))
        if not (known := ~pd.isna(actual).reshape(len(actual), -1).any(axis=1)).any():
            raise InputError("None of the test cases has a label to score by.")
        predicted = self.targets_.predictions(np.vstack(finished))
        return Comparison(given.cases.data, finished, lengths, actual, predicted, known)

    def transform(self, X: object) -> np.ndarray:
        """`(sequences, features)`: an embedding in which sequences that the model finds alike lie close together."""
        return self.predictor().embeddings(checked_cases(self._cases(X), self.encoding_))

    def explain(self, X: object) -> list[np.ndarray]:
        """For each sequence, `(time, channels)` weights that add up to 1: how much each reading counted."""
        predictor = self.predictor()
        return [
            explanation(predictor, case, self.references_) for case in checked_cases(self._cases(X), self.encoding_)
        ]

    def activations(self, X: object, member: int = 0) -> list[dict[str, np.ndarray]]:
        """For each sequence, every layer's output by name, with time first.

        A recurrent layer such as "lstm1" adds "lstm1.hidden", an LSTM's "lstm1.cell", and each gate.
        """
        self._require_fitted()
        inputs = CaseInputs(cases := self._cases(X), self.encoding_, self.frames_)
        return [activations(self.members_[member], inputs[i]) for i in range(len(cases))]

    def stream(
        self,
        X: object = None,
        *,
        window: int | str | None = None,
        stride: int | None = None,
        resume: storage.File | None = None,
    ) -> SequenceStream:
        """A live stream of this model, which has read the sequences of `X`, if given, as series 0, 1 and so on.

        Args:
            window: How many of the latest steps a model with one output for each sequence reads, or "all". By default
                it is about as many as a training case had, and all of a text.
            stride: The steps between predictions, which are repeated in between. By default there is one at each step.
            resume: A file from the `save` of this model's stream, to go on from.
        """
        predictor = self.predictor()
        if window is None and self.members_.first.backbone.resumable:
            window = self.shape_.window
        recall, history = recall_for(predictor, window, stride), None if X is None else self._cases(X)
        return SequenceStream(recall, self.columns_, copy.copy(self).identity, resume, history)
