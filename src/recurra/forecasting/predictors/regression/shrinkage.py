"""The one shrinkage: each coefficient has a normal prior whose variance the data chooses, and which may be 0.

A variance is above 0 only if that raises the marginal likelihood by more than a cost, which is the log of the prior
odds against the column. The search is that of sparse Bayesian learning (Tipping and Faul, 2003).
"""

import numpy as np

_SMALLEST_GAIN = 0.02  # of log-likelihood, at which the search stops
_WIDEST = 1e6  # a prior's variance over that of its estimate; more would change nothing but the rounding


def evidence(ratio: np.ndarray) -> np.ndarray:
    """The gain in log marginal likelihood from a coefficient whose square is `ratio` times its sampling variance."""
    ratio = np.maximum(ratio, 1)
    return (ratio - 1 - np.log(ratio)) / 2


class Posterior:
    """A batch of regressions on the same columns, from their normal equations.

    Args:
        grams, moments: `(batch, columns, columns)` and `(batch, columns)`.
        variances: `(batch, columns)`: the priors to start from.
        largest: The most that each column's variance may be.

    Attributes:
        grams, moments: The same with the coefficients integrated out.
    """

    def __init__(
        self, grams: np.ndarray, moments: np.ndarray, variances: np.ndarray, largest: np.ndarray | float = np.inf
    ) -> None:
        self._limits = _WIDEST / grams.diagonal(0, 1, 2).clip(min=1e-100)
        self._widest = np.minimum(self._limits, largest)
        self.variances = np.minimum(variances, self._widest)
        both = np.concatenate([grams, moments[..., None]], axis=2)
        if variances.any():
            both = np.linalg.solve(np.eye(moments.shape[1]) + grams * self.variances[:, None], both)
        self.grams, self.moments = both[..., :-1], both[..., -1]

    @property
    def means(self) -> np.ndarray:
        """`(batch, columns)`: the coefficients."""
        return self.variances * self.moments

    @property
    def uncertainties(self) -> np.ndarray:
        """`(batch, columns)`: their variances."""
        return self.variances * (1 - self.variances * self.grams.diagonal(0, 1, 2)).clip(min=0)

    def choose_each(self, costs: np.ndarray, dispersions: np.ndarray, least: np.ndarray) -> None:
        """Give each coefficient the variance that suits it, where that is worth its cost, and otherwise the `least`.

        Args:
            dispersions: `(batch, columns)`: how many times the sampling variances are those that the equations imply.
        """
        least, batch = np.minimum(least, self._widest), np.arange(len(self.variances))
        for _ in range(4 * len(costs)):
            precisions, squares = self._left_out(dispersions)
            best = ((squares / precisions - 1) / precisions).clip(least, self._widest)
            best = np.where(_gain(precisions, squares, best) - costs > _gain(precisions, squares, least), best, least)
            gains = _gain(precisions, squares, best) - costs * (best > least)
            gains -= _gain(precisions, squares, self.variances) - costs * (self.variances > least)
            if gains.max() < _SMALLEST_GAIN:
                return
            # Of those that are worth it, the one that explains most goes first, so a broad column precedes narrow ones.
            columns = (gains * (gains >= _SMALLEST_GAIN) * np.nan_to_num(dispersions, posinf=1)).argmax(axis=1)
            moving = gains[batch, columns] >= _SMALLEST_GAIN
            self._set(batch[moving], columns[moving], best[batch, columns][moving])

    def choose_shared(self, costs: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
        """Give each column one variance for the whole batch, where that is worth its cost. Returns those variances."""
        shared, batch = np.zeros(len(costs)), np.arange(len(self.variances))
        for _ in range(4 * len(costs)):
            precisions, squares = self._left_out(dispersions)
            best = np.minimum(_shared_variance(precisions, squares, dispersions) / dispersions, self._widest)
            worth = _gain(precisions, squares, best).sum(axis=0) - costs
            gains = worth.clip(min=0) - _gain(precisions, squares, self.variances).sum(axis=0) + costs * (shared > 0)
            column = gains.argmax()
            if gains[column] < 10 * _SMALLEST_GAIN:
                break
            variances = best[:, column] * (worth[column] > 0)
            shared[column] = (variances * np.nan_to_num(dispersions[:, column], posinf=0)).max()
            self._set(batch, np.full(len(batch), column), variances)
        return shared

    def choose_together(self, columns: np.ndarray, cost: float, dispersions: np.ndarray) -> np.ndarray:
        """Give some columns of a batch of one a common variance, if that is worth one cost. Returns their variances."""
        precisions, squares, dispersions = (each[:, columns].T for each in (*self._left_out(dispersions), dispersions))
        best = _shared_variance(precisions, squares, dispersions) / dispersions
        best = np.minimum(best, self._widest[:, columns].T)
        best *= _gain(precisions, squares, best).sum() > cost
        for column, variance in zip(columns, best, strict=True):
            self._set(np.zeros(1, int), np.array([column]), variance)
        return best[:, 0]

    def _left_out(self, dispersions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the data says of each coefficient without its own prior: its precision, and the square of its score."""
        diagonal = self.grams.diagonal(0, 1, 2)
        kept = (1 - self.variances * diagonal).clip(min=0.1 / _WIDEST)
        informed = diagonal / kept * self._limits > 1  # the other columns leave more of it than rounding does
        return np.where(informed, diagonal / kept, 1e-100), informed * (self.moments / kept) ** 2 / dispersions

    def _set(self, batch: np.ndarray, columns: np.ndarray, variances: np.ndarray) -> None:
        """Change one variance in each of some regressions, by the Sherman-Morrison formula."""
        change = variances - self.variances[batch, columns]
        rows = self.grams[batch, columns]
        scaled = rows * (change / (1 + change * self.grams[batch, columns, columns]))[:, None]
        self.moments[batch] -= scaled * self.moments[batch, columns][:, None]
        self.grams[batch] -= scaled[:, :, None] * rows[:, None, :]
        self.variances[batch, columns] = variances


def _gain(precisions: np.ndarray, squares: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The log marginal likelihood with these prior variances, over that with none."""
    return (squares * variances / (1 + precisions * variances) - np.log1p(precisions * variances)) / 2


def _shared_variance(precisions: np.ndarray, squares: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
    """`(columns,)`: the variance between the batch's coefficients, by Fisher scoring."""
    precisions, squares = precisions / dispersions, squares / dispersions
    variance = np.zeros(precisions.shape[1])
    for _ in range(3):
        weights = (1 + precisions * variance) ** -2
        excess = (weights * (squares - precisions)).sum(axis=0)
        variance = (excess / ((weights * precisions**2).sum(axis=0) + 1e-100)).clip(min=0)
    return variance
