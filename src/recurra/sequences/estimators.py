"""`SequenceClassifier` and `SequenceRegressor`."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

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
from recurra.sequences.filters import Bank, Filters
from recurra.sequences.learning import Learner
from recurra.sequences.network import Members, Shape
from recurra.sequences.plan import shape_for, training_for, worth
from recurra.sequences.reading import Encoded, member_scores
from recurra.sequences.targets import Classes, Responses, Targets, flattened
from recurra.sequences.text import Text
from recurra.store.records import stored
from recurra.training.loop import history_of
from recurra.training.ranks import Ranks
from recurra.training.run import Run, ranks_of, running
from recurra.training.settings import Training

if TYPE_CHECKING:
    from recurra.sequences.stream import SequenceStream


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
    class_weight: Any = None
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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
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
        with self._refitted(self.clone()) as fitted:
            fitted._fit(X, y, sample_weight)
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        cases, survey, labels = self._surveyed(X, y, None, ranks_of(self.training))
        self.columns_, self.targets_ = cases.table.columns if cases.table else None, self._kind.fit(labels)
        self.encoding_ = survey.encoding(self.normalization, isinstance(self.network, Specification | None))
        self.shape_ = shape_for(self, self.encoding_, survey.lengths, self.targets_.outputs)
        fixed = self.encoding_.change_factor is not None and self.output == "sequence"
        if self.filters and not fixed:
            raise InputError(
                "filters=True needs sequences of numbers, output='sequence', and one of Recurra's networks."
            )
        with running(self, lambda: (survey.digest, labels, sample_weight, self.text.embeddings)) as run:
            self.members_ = self._members()
            learner = self._learner(cases, survey, labels, sample_weight, run)
            checks, rows, scores = learner.learn()
            experts, self.bank_ = np.stack([scores, np.zeros_like(scores)]), None
            if fixed and (self.network is None if self.filters is None else self.filters):
                self.bank_, judged, left_out = self._bank(learner, None)
                experts[1] = left_out[judged.searchsorted(rows)]
        if len(rows) >= 6:
            weights = learner.weights[rows] / learner.weights[rows].mean()
            weights *= worth(learner.lengths, self.output == "step") / len(learner.y)
            self.targets_ = self.targets_.calibrated(experts, learner.y[rows], weights)
        elif self.bank_:
            self.targets_ = replace(self.targets_, blend=(0.7, 8.0) if self._kind is Classes else (0.5, 0.5))
        if self._kind is Responses and sum(self.targets_.blend) < 0.5:
            self.notes_.append("Held-out cases show little sure gain over the mean, so predictions stay close to it.")
        self.history_, self.device_ = history_of(checks), run.device

    def _surveyed(self, X: Any, y: Any, columns: TableColumns | None, ranks: Ranks) -> tuple[Cases, Survey, np.ndarray]:
        cases = Cases(X, columns, y if isinstance(y, str) else None, trim=self.output == "sequence")
        survey = Survey(
            cases,
            self.text,
            ranks,
            self.channels if not hasattr(self, "encoding_") else (self.encoding_.shape or [None])[-1],
        )
        if hasattr(self, "encoding_") and self.encoding_.vocabulary:
            survey.lengths = np.array([len(self.encoding_.apply(cases[i])) for i in range(len(cases))])
        return cases, survey, flattened(self._labels(cases, y, survey.labels), survey.lengths, self.output == "step")

    def _labels(self, cases: Cases, y: Any, paired: Any) -> Any:
        if cases.table is not None and (y is None or isinstance(y, str)):
            return cases.table.labels(self._kind is Responses, self.output)
        if cases.table is not None and isinstance(y, pd.Series | pd.DataFrame) and set(y.index) == set(cases.table.ids):
            return y.loc[cases.table.ids]
        return y if y is not None else paired if cases.paired else cases.labels

    def _members(self) -> Members:
        return Members(self.shape_, self.network, self.encoding_, self.text, self.frames)

    def _learner(self, cases: Cases, survey: Survey, labels: np.ndarray, sample_weight: Any, run: Run) -> Learner:
        stepwise, lengths, y = self.output == "step", survey.lengths, self.targets_.encode(labels)
        if isinstance(self.batching.length, int) and not self.members_.first.backbone.resumable:
            raise InputError(
                "Chunks carry a state forward, which a bidirectional network or your own module cannot. Use "
                "length='longest'."
            )
        weights = (
            self.targets_.weights(y, self.class_weight)
            * _weights(sample_weight, lengths, stepwise)
            * ~np.isnan(y).all(axis=1)
        )
        if not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
            raise InputError("Weights must be finite and 0 or more, and some labelled sequence must have one above 0.")
        encoded = Encoded(cases, self.encoding_, keep=True)
        training = training_for(self.training, self.encoding_, lengths, stepwise)
        augment = self.network is None and self.encoding_.kind == "numbers"
        return Learner(
            self.members_, encoded, lengths, self.targets_, y, weights, training, self.batching, augment, run
        )

    def _bank(self, learner: Learner, filters: Filters | None) -> tuple[Bank, np.ndarray, np.ndarray]:
        """A bank fitted on the judged cases, their rows, and their scores had each been left out."""
        rows = learner.judged[learner.weights[learner.judged] > 0]
        rows = rows if len(rows) else np.flatnonzero(learner.weights)[: len(learner.judged)]
        filters = filters or Filters.draw(self.encoding_, learner.cases, rows, learner.lengths, learner.run.generator)
        features = np.concatenate([filters.of(self.encoding_, group) for group in learner.cases.groups(rows)])
        bank, left_out = Bank.fit(filters, features, self.targets_.linear(learner.y[rows]), learner.weights[rows])
        return bank, rows, left_out

    def train_further(self, X: Any, y: Any = None, sample_weight: Any = None, steps: int | None = None) -> Self:
        """Go on training on newer cases, gently. The scaling, vocabulary and classes stay as they are."""
        self._require_fitted()
        with self._refitted(copy.copy(self)) as model:
            model.members_ = copy.deepcopy(self.members_)
            cases, survey, labels = model._surveyed(X, y, self.columns_, ranks_of(self.training))
            with running(self, lambda: (survey.digest, labels, sample_weight, self.history_, steps)) as run:
                learner = model._learner(cases, survey, labels, sample_weight, run)
                model.history_ = history_of(
                    learner.finish((learner.training.steps or 2) // 2 or 1 if steps is None else steps)
                )
                if self.bank_:
                    model.bank_ = self.bank_.merged(model._bank(learner, self.bank_.filters)[0])
        return self

    def _cases(self, X: Any) -> Cases:
        self._require_fitted()
        return Cases(X, self.columns_, trim=self.output == "sequence")

    def _finished(self, cases: Cases) -> Any:
        """Probabilities or values: an array with a row for each case, or a list with an array for each."""
        found, (network, bank) = list[np.ndarray](), self.targets_.blend
        for group in Encoded(cases, self.encoding_).groups(range(len(cases))):
            scores = [
                network * each.mean(axis=0, dtype=float)
                for each in member_scores(self.members_, self.encoding_, group, self.batching)
            ]
            if self.bank_:
                scores = scores + bank * self.bank_.scores(self.bank_.filters.of(self.encoding_, group))
            found += map(self.targets_.finish, scores)
        return found if self.output == "step" else np.stack(found)

    def _predictions(self, finished: Any) -> Any:
        return (
            list(map(self.targets_.predictions, finished))
            if self.output == "step"
            else self.targets_.predictions(finished)
        )

    def predict(self, X: Any) -> Any:
        """A prediction for each sequence or, for output="step", a list with an array for each."""
        return self._predictions(self._finished(self._cases(X)))

    def predict_table(self, X: Any) -> pd.DataFrame:
        """The predictions as a table: `id`, any `time`, `prediction`, and a classifier's `p_` for each class."""
        cases = self._cases(X)
        return self.table_of(cases.data, self._finished(cases))

    def table_of(self, cases: Any, finished: Any) -> pd.DataFrame:
        """The table of these probabilities or values. A long table gets a row for each of its own."""
        columns: dict[str, Any] = {"id": getattr(cases, "ids", np.arange(len(finished)))}
        if self.output == "step":
            places = getattr(cases, "places", None) or [np.arange(len(each)) for each in finished]
            first, *times = getattr(cases, "times", None) or [pd.Index(each + 1) for each in places]
            columns = {"id": columns["id"].repeat(list(map(len, places))), "time": first.append(times)}
            finished = np.concatenate([each[steps] for each, steps in zip(finished, places, strict=True)])
        return pd.DataFrame(columns | self.targets_.columns(np.asarray(finished)))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """A classifier's accuracy or a regressor's R², over the sequences or steps that have a label."""
        from sklearn import metrics

        cases, stepwise = self._cases(X), self.output == "step"
        predicted = self._predictions(self._finished(cases))
        lengths = np.array([len(each) if stepwise else 1 for each in predicted])
        paired = cases.paired and y is None and [cases.with_label(i)[1] for i in range(len(cases))]
        actual = flattened(self._labels(cases, y, paired), lengths, stepwise)
        predicted, weights = flattened(predicted, lengths, stepwise), _weights(sample_weight, lengths, stepwise)
        known = ~pd.isna(actual).reshape(len(actual), -1).any(axis=1)
        if self._kind is Classes:
            return float(np.average(predicted[known].astype(object) == actual[known].ravel(), weights=weights[known]))
        return float(metrics.r2_score(actual[known].astype(float), predicted[known], sample_weight=weights[known]))

    def activations(self, X: Any, member: int = 0) -> list[dict[str, np.ndarray]]:
        """For each sequence, every layer's output by name, with time first.

        A recurrent layer such as "lstm1" adds "lstm1.hidden", an LSTM's "lstm1.cell", and each gate.
        """
        encoded = Encoded(self._cases(X), self.encoding_)
        return [activations(self.members_.each[member], self.encoding_, encoded[i]) for i in range(len(encoded.cases))]

    def stream(self, X: Any = None, *, resume: Any = None) -> "SequenceStream":
        """A live stream of this model, which has read the sequences of `X`, if given, as series 0, 1 and so on.

        Args:
            resume: A file from the `save` of this model's stream, to go on from.
        """
        from recurra.sequences.stream import SequenceStream

        self._require_fitted()
        return SequenceStream(self, X, resume)

    def _fitted(self) -> dict[str, Any]:
        parts = {name: getattr(self, f"{name}_") for name in ("shape", "encoding", "columns", "targets", "bank")}
        return parts | {"weights": self.members_.state_dict(), "history": self.history_.to_numpy()}

    def _restore(self, fitted: dict[str, Any]) -> None:
        for name in ("shape", "encoding", "columns", "targets", "bank"):
            setattr(self, f"{name}_", fitted[name])
        self.members_ = rebuilt(self._members, fitted["weights"])
        self.history_, self.device_ = history_of(fitted["history"]), "cpu"


def _weights(given: Any, lengths: np.ndarray, stepwise: bool) -> np.ndarray:
    if given is None:
        return np.ones(lengths.sum() if stepwise else len(lengths))
    each_step = stepwise and np.ndim(next(iter(given), 0)) > 0
    weights = flattened(given, lengths, each_step, "sample_weight").astype(float)
    return weights.repeat(lengths) if stepwise and not each_step else weights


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
        class_weight: str | Mapping[Any, float] | None = None,
        readout: str | Sequence[str] | None = None,
        filters: bool | None = None,
        batching: Batching = Batching(),  # noqa: B008 (frozen)
        normalization: str = "zscore",
        text: Text = Text(),  # noqa: B008 (frozen)
        frames: Module | None = None,
        channels: int | None = None,
    ) -> None:
        reading: Any = {"normalization": normalization, "text": text, "frames": frames, "channels": channels}
        super().__init__(
            network, training, output, seed, readout=readout, filters=filters, batching=batching, **reading
        )
        self.class_weight = class_weight

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted, in the order of the probabilities."""
        return self.targets_.names  # type: ignore[union-attr]

    def predict_proba(self, X: Any) -> Any:
        """`(sequences, classes)` or, for output="step", a list of `(time, classes)`."""
        return self._finished(self._cases(X))


@stored("sequence regressor")
class SequenceRegressor(SequenceModel):
    """Gives one or several numbers for each sequence, or for each step. It takes the arguments of `SequenceModel`."""

    _kind = Responses
