"""Ridge regression on far more features than cases, with a weight for each kind of feature.

Features with the same traits form a block. The log of a block's weight is the sum of a term for each of its traits.
Those terms and the penalty are chosen to lower the error on cases that are left out, which has a closed form.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, optimize, special

from recurra.sequences.views import Traits
from recurra.training.blas import one_blas_thread

_PENALTY = 0.03  # to start from, for features of variance 1 whose weights add up to 1
_LEAST_PENALTY = 1e-3  # above the rounding of float32 products
_PENALTY_PRECISION = 0.1  # of the prior on its log: wide, since labels may be clean or mere noise. A trait's is 1.
_INTERCEPT = 100  # a constant feature of this variance, which the penalty hardly shrinks
_ITERATIONS = 12  # the error hardly falls after these
_MOST_OUTPUTS = 3  # that count as separate evidence on a case


class FeatureBlocks(NamedTuple):
    """The blocks of some features.

    Attributes:
        codes: The block of each feature.
        design: `(blocks, traits)`: whether a block has a trait.
        prior: The weights of the blocks, until cases say otherwise.
    """

    codes: np.ndarray
    design: np.ndarray
    prior: np.ndarray

    @classmethod
    def of(cls, views: Sequence[Sequence[Traits]], shares: Sequence[float]) -> Self:
        """From the traits of each view's features. A view's share is split evenly among its blocks."""
        prior: dict[Traits, float] = {}
        for features, share in zip(views, shares, strict=True):
            own = dict.fromkeys(features)
            prior |= dict.fromkeys(own, share / len(own))
        numbers = {block: i for i, block in enumerate(prior)}
        traits = sorted({trait for block in prior for trait in block})
        codes = np.array([numbers[feature] for features in views for feature in features])
        design = np.array([[trait in block for trait in traits] for block in prior], float)
        return cls(codes, design, np.array(list(prior.values())))

    def weights(self, terms: np.ndarray) -> np.ndarray:
        """The weight of each block, given a term for each trait. They add up to 1."""
        return special.softmax(np.log(self.prior) + self.design @ terms)

    def per_feature(self, values: np.ndarray) -> np.ndarray:
        """Each block's value, shared out among its features."""
        return (values / np.bincount(self.codes))[self.codes]


class Weighing(NamedTuple):
    """The prior variance of each feature's coefficient, which add up to 1, and the penalty."""

    features: np.ndarray
    penalty: float


class RidgeProblem(NamedTuple):
    """Cases to fit, with a row for each.

    Attributes:
        x: Standardised features, in float32.
        groups: Cases with the same number are left out together.
    """

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray

    def part(self, rows: np.ndarray) -> "RidgeProblem":
        return RidgeProblem(*(each[rows] for each in self))

    @property
    def _root(self) -> np.ndarray:
        return np.sqrt(self.weights)[:, None]

    def _inverse(self, gram: np.ndarray, penalty: float) -> np.ndarray:
        weighted = (gram.astype(float) + _INTERCEPT) * self._root * self._root.T
        return np.linalg.inv(weighted + penalty * np.eye(len(gram)))

    def tuned(self, blocks: FeatureBlocks, testable: np.ndarray) -> Weighing:
        """The most probable weighing, by the errors of the `testable` cases when each group is left out in turn."""
        parts = (self.x[:, blocks.codes == block] for block in range(len(blocks.prior)))
        grams = np.stack([(part @ part.T).ravel() / part.shape[1] for part in parts])
        y, together = self.y * self._root, self.groups[:, None] == self.groups
        evidence = testable.sum() * np.clip(y.shape[1] - 1, 1, _MOST_OUTPUTS)
        precision = np.r_[_PENALTY_PRECISION, np.ones(blocks.design.shape[1])]

        def loss(terms: np.ndarray) -> tuple[float, np.ndarray]:
            penalty, weights = _PENALTY * np.exp(terms[0]), blocks.weights(terms[1:])
            gram = (weights.astype(np.float32) @ grams).reshape(together.shape)
            inverse = self._inverse(gram, _LEAST_PENALTY + penalty)
            dual, within_groups = inverse @ y, linalg.lu_factor(inverse * together)
            errors = linalg.lu_solve(within_groups, dual)
            total = (errors[testable] ** 2).sum() + 1e-12
            # The slope of the loss in each entry of the Gram matrix, and from that in each term.
            pull = linalg.lu_solve(within_groups, errors * testable[:, None]) * (evidence / total)
            slopes = inverse @ (together * (pull @ errors.T)) @ inverse - inverse @ pull @ dual.T
            by_block = grams @ (slopes * self._root * self._root.T).astype(np.float32).ravel()
            by_trait = blocks.design.T @ (weights * (by_block - weights @ by_block))
            gradient = np.r_[np.trace(slopes) * penalty, by_trait]
            return evidence / 2 * np.log(total) + precision @ terms**2 / 2, gradient + precision * terms

        start, bounds = np.zeros(len(precision)), [(-10, 10)] * len(precision)
        with one_blas_thread():
            terms = optimize.minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": _ITERATIONS}).x
        return Weighing(blocks.per_feature(blocks.weights(terms[1:])), _LEAST_PENALTY + _PENALTY * np.exp(terms[0]))

    def _weighed_inverse(self, weighing: Weighing) -> np.ndarray:
        x = self.x * np.sqrt(weighing.features).astype(np.float32)
        return self._inverse(x @ x.T, weighing.penalty)

    def left_out(self, weighing: Weighing) -> np.ndarray:
        """What each case would get from a fit without its group."""
        inverse = self._weighed_inverse(weighing)
        errors = np.linalg.solve(inverse * (self.groups[:, None] == self.groups), inverse @ (self.y * self._root))
        return self.y - errors / self._root

    def solved(self, weighing: Weighing) -> tuple[np.ndarray, np.ndarray]:
        """The `(features, outputs)` coefficients and the intercept."""
        dual = self._weighed_inverse(weighing) @ (self.y * self._root) * self._root
        return weighing.features[:, None] * (self.x.T @ dual), _INTERCEPT * dual.sum(axis=0)
