"""`SequenceClassifier` and `SequenceRegressor`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from torch.nn import Module

from recurra.data.batches import Batching
from recurra.errors import counted
from recurra.networks.specifications import Network
from recurra.sequences.classes import Classes, ClassWeight, Threshold, wanted_recall
from recurra.sequences.fitted import Predictions
from recurra.sequences.held_out import HeldOutScores
from recurra.sequences.model import SequenceModel
from recurra.sequences.responses import Responses, without_wild_values
from recurra.sequences.scores import event_scores, scores_by_class
from recurra.sequences.smoothing import with_smoothing
from recurra.sequences.targets import require_weights, row_weights
from recurra.sequences.text import Text
from recurra.store.records import stored
from recurra.training.settings import Training


@stored("sequence classifier")
class SequenceClassifier(SequenceModel):
    """Gives a class to each sequence, or to each step.

    `help(recurra.sequences.model.SequenceModel)` describes the other arguments.

    Args:
        class_weight: A weight by label, or "balanced" for the same total in each class.
        threshold: The probability at which to predict a class other than the normal one. It is a number, or "f1" or
            "recall=0.9" to choose it on held-out data. The normal class is 0 or False if the other is 1 or True, and
            otherwise the most common one. If None, the most likely class is predicted.
    """

    _kind = Classes
    targets_: Classes

    def __init__(
        self,
        network: Network | None = None,
        training: Training = Training(),  # noqa: B008 (frozen)
        output: str = "sequence",
        seed: int = 0,
        *,
        class_weight: ClassWeight = None,
        threshold: Threshold = None,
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
        self.class_weight, self.threshold = class_weight, threshold

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted, in the order of the probabilities."""
        return self.targets_.names

    @property
    def threshold_(self) -> float | None:
        """The threshold that was given or chosen, or None if the likeliest class is predicted."""
        return self.targets_.threshold

    def _require_settings(self) -> None:
        super()._require_settings()
        wanted_recall(self.threshold)

    def _weighted(self, y: np.ndarray, weights: np.ndarray) -> tuple[Classes, np.ndarray]:
        weights = require_weights(weights * self.targets_.weights(y, self.class_weight))
        return self.targets_.with_shares(y, weights), weights

    def _conclude(self, held: HeldOutScores) -> None:
        if held.per_step and len(held.y):
            self.targets_ = with_smoothing(self.targets_, self.threshold, held)
        else:
            chances = self.targets_.finish(*held.scores()).numpy()
            self.targets_ = self.targets_.with_threshold(self.threshold, chances, held.y)
        if isinstance(self.threshold, str):
            self.notes_.append(
                f"For {self.threshold} on held-out data, another class than '{self.classes_[self.targets_.normal]}' "
                f"is predicted from a probability of {self.threshold_:.3g} up."
            )

    def predict_proba(self, X: object) -> Predictions:
        """`(sequences, classes)` or, for output="step", a list of `(time, classes)`."""
        return self._each(self._finished(self._cases(X)), np.asarray)

    def score(self, X: object, y: object = None, sample_weight: object = None) -> float:
        """The accuracy, over the sequences or steps that have a label."""
        found = self.compare(X, y)
        weights = row_weights(sample_weight, found.lengths, self._per_step)[found.known]
        return float(np.average(found.actual[found.known] == found.predicted[found.known], weights=weights))

    def score_by_class(self, X: object, y: object = None) -> pd.DataFrame:
        """Each `class` with its number of cases `n`, `precision`, `recall` and `f1`.

        For output="step" it also has the number of `events`, which are runs of steps of the class, how many were
        `found`, the `false_alarms`, and the `median_delay` in steps.
        """
        found = self.compare(X, y)
        table = scores_by_class(found.actual[found.known], found.predicted[found.known])
        if not self._per_step:
            return table
        events = event_scores(found.actual, found.predicted, found.lengths, self.classes_[self.targets_.normal])
        return table.join(events.set_index("class"), on="class")


@stored("sequence regressor")
class SequenceRegressor(SequenceModel):
    """Gives one or several numbers for each sequence, or for each step.

    `help(recurra.sequences.model.SequenceModel)` describes the arguments.
    """

    _kind = Responses
    targets_: Responses

    def _learnable(self, labels: np.ndarray) -> np.ndarray:
        labels, wild = without_wild_values(labels)
        if len(wild):
            self.notes_.append(
                f"Did not learn from {counted(len(wild), 'value')} of y far outside the rest, such as {wild[0]:g}."
            )
        return labels

    def _conclude(self, held: HeldOutScores) -> None:
        if sum(self.targets_.blend) < 0.5:
            self.notes_.append("Held-out cases show little sure gain over the mean, so predictions stay close to it.")

    def predict_interval(self, X: object, level: float = 80) -> tuple[Predictions, Predictions]:
        """The low and the high end of an interval that holds `level` percent of values, each as `predict` gives it.

        The network says how wide it is for each case or step, and held-out sequences calibrate that.
        """
        self._require_fitted()
        cases = self._cases(X)
        self.targets_.require_level(level)  # a wrong level is refused before the work
        ends = self._each(self._finished(cases), lambda rows: np.stack(self.targets_.interval(rows, level)))
        if isinstance(ends, list):
            return [each[0] for each in ends], [each[1] for each in ends]
        return ends[0], ends[1]

    def score(self, X: object, y: object = None, sample_weight: object = None) -> float:
        """R², over the sequences or steps that have a label."""
        from sklearn.metrics import r2_score

        found = self.compare(X, y)
        weights = row_weights(sample_weight, found.lengths, self._per_step)[found.known]
        return float(r2_score(found.actual[found.known], found.predicted[found.known], sample_weight=weights))
