"""What the regression leaves unexplained: in each series, a random walk plus first-order autoregressive noise.

Both have Huber's distribution, so that a spike or a shift of the level has a bounded pull on the effects.

Take each step's change, and from that the share of the change before it that the noise carries over. What is left
depends only on the shocks of this step and the last, so its covariance is tridiagonal, and one factorisation of it
serves all the series and all the columns.
"""

import numpy as np
import scipy

from recurra.forecasting.predictors.regression.rows import ObservedSteps

HUBER = 2.0  # standard deviations, beyond which an error's pull stops growing
_PRIOR_STEPS = 5  # a series' variance is drawn toward that of the others, as if they gave it so many more steps
_TINY = 1e-100  # added before a recursion, whose results would otherwise decay to denormal numbers, which are slow
_BANDS = np.geomspace(1e-5, np.pi, 64)  # the upper edges of the bands of frequency, in radians a step
# The candidates: each autocorrelation of the noise, with each ratio of the level's variance to the noise's.
_CORRELATIONS, _RATIOS = (
    each.ravel() for each in np.meshgrid(1 - np.r_[1, 0.8, np.geomspace(0.6, 0.004, 11)], np.geomspace(1e-5, 10, 19))
)
_GAINS = 2 - 2 * np.cos(0.9 * _BANDS)[:, None]  # of a first difference, in the middle of each band
_SPECTRA = _RATIOS / _GAINS + 1 / ((1 - _CORRELATIONS) ** 2 + _CORRELATIONS * _GAINS)


class NoiseModel:
    """The model of some series' residuals. Construction fits it.

    The shocks of the noise are called *errors*, and those of the level *moves*.

    Args:
        limits: For each series, the standard deviations beyond which a shock counts as an outlier.
        precisions: 1 for each step, or less for one that is known to say less.

    Attributes:
        cost: The negative log-likelihood of the residuals, but for a constant.
        design_effect: By how much the errors that the series share raise the variance of a pooled estimate.
    """

    def __init__(self, rows: ObservedSteps, residuals: np.ndarray, limits: np.ndarray, precisions: np.ndarray) -> None:
        self.rows, self.limits = rows, rows.repeated(limits)
        self._floor = 1e-6 * np.square(residuals).clip(max=1).mean() + 1e-12  # for data without noise
        self._weights = self._level_weights = np.ones(len(rows))
        self._precisions, self._fitted = precisions, np.zeros(len(limits))
        self._periodogram = _Periodogram(rows)
        self._fit_spectrum(residuals)
        self.update(residuals, self._precisions, self._fitted)

    def update(self, residuals: np.ndarray, precisions: np.ndarray, fitted: np.ndarray) -> None:
        """Fit it further to new residuals. `fitted` is how many coefficients each series' values have gone into."""
        self._precisions, self._fitted = precisions, fitted
        self.reweigh(residuals)
        errors, moves = self.reweigh(residuals)
        self._fit_spectrum(self._noise(errors * self._deviations) + np.cumsum(moves * self._level_deviations))
        self.design_effect = self.rows.design_effect(self.reweigh(residuals)[0])
        self.cost -= 3 * np.log(self._weights * self._level_weights).sum()  # tails like Student's

    def reweigh(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One step of reweighted least squares. Returns the standardised errors and moves, with outliers cut down."""
        errors, moves = self._shocks(residuals)
        errors *= np.sqrt(self._precisions) / self._deviations
        moves /= self._level_deviations
        self._weights = self.limits / np.maximum(np.abs(errors), self.limits)
        self._level_weights = self.limits / np.maximum(np.abs(moves), self.limits)
        self._factorise()
        limits = 1.5 * self.limits  # so that next to nothing is cut off normal errors
        return errors.clip(-limits, limits), moves.clip(-limits, limits)

    def whitened(self, values: np.ndarray) -> np.ndarray:
        """`(columns, steps)` values as their standardised errors of prediction from one step before.

        Least squares on these is generalised least squares on the values. Each loses the mean of its phase, so the
        season and a steady drift are as good as fitted along with the effects.
        """
        innovations = _recursion(self._multipliers, self._differenced(values))
        innovations *= self._scales
        return self.rows.without_local_season(innovations, self._scales)

    def scores(self, residuals: np.ndarray, draws: int, random: np.random.Generator) -> np.ndarray:
        """`(1 + draws, steps)`: the residuals times the inverse of their covariance, and the same for mere noise."""
        white = random.uniform(-(3**0.5), 3**0.5, (1 + draws, len(residuals)))
        self.rows.without_local_season(white, self._scales)
        white[0] = self.whitened(residuals[None])
        white *= self._scales
        scores = _recursion(self._multipliers, white, backward=True)
        for each in scores:
            each[:-1] -= self._carried[1:] * each[1:]
            each[self.rows.starts] = 0
            each[:-1] -= each[1:]
        return scores

    def without_level(self, residuals: np.ndarray) -> np.ndarray:
        """The residuals less their level."""
        return self._noise(self._shocks(residuals)[0])

    def outliers(self, residuals: np.ndarray) -> np.ndarray:
        """The same where that is far beyond the noise, and 0 elsewhere."""
        noise = self.without_level(residuals)
        spread = self._deviations / np.sqrt(1 - self._carried**2)
        return noise * (np.abs(noise) > 2 * self.limits * spread)

    def _differenced(self, values: np.ndarray) -> np.ndarray:
        changes = np.empty(values.shape)
        np.subtract(values[..., 1:], values[..., :-1], out=changes[..., 1:])
        changes[..., self.rows.starts] = 0
        changes[..., 1:] -= self._carried[1:] * changes[..., :-1]
        changes += _TINY
        return changes

    def _shocks(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest errors and moves behind these residuals."""
        pulls = scipy.linalg.lapack.dpttrs(self._variances, self._multipliers, self._differenced(residuals))[0]
        errors, moves = pulls.copy(), pulls.copy()
        errors[:-1] -= self._undone[1:] * pulls[1:]
        moves[:-1] -= self._carried[1:] * pulls[1:]
        return errors * self._error_variances, moves * self._move_variances

    def _noise(self, errors: np.ndarray) -> np.ndarray:
        """The autoregressive noise that these errors add up to."""
        return _recursion(-self._carried[1:], errors[None] + _TINY)[0]

    def _fit_spectrum(self, residuals: np.ndarray) -> None:
        """Whittle's likelihood on a grid."""
        rows, periodogram = self.rows, self._periodogram
        steps = (rows.counts - 1).clip(min=1)[:, None]
        variances = periodogram.powers(residuals) @ (1 / _SPECTRA) / steps + self._floor
        costs = (steps * np.log(variances) + periodogram.log_determinants) / 2
        best = costs.argmin(axis=1)
        self.cost = costs.min(axis=1).sum()
        ratios, correlations = _RATIOS[best], _CORRELATIONS[best]
        freedom = (rows.counts - rows.seasonal_means - self._fitted).clip(min=1)
        totals = variances[np.arange(len(best)), best] * (1 + ratios) * rows.counts / freedom
        totals = (freedom * totals + _PRIOR_STEPS * np.median(totals)) / (freedom + _PRIOR_STEPS)
        self._deviations = rows.repeated(np.sqrt(totals / (1 + ratios)))
        self._level_deviations = rows.repeated(np.sqrt(totals * ratios / (1 + ratios)))
        self._deviations[rows.starts] /= np.sqrt(1 - correlations**2)  # the first error is all of the noise
        # How much of the last move, and how much of the last error, a differenced value has with the sign reversed.
        self._carried, self._undone = rows.repeated(correlations), np.ones(len(rows))
        self._undone[rows.starts + 1] -= correlations
        self._carried[rows.starts] = self._undone[rows.starts] = 0
        self._factorise()

    def _factorise(self) -> None:
        """Factorise the covariance of the differenced values."""
        errors = self._error_variances = self._deviations**2 / (self._weights * self._precisions)
        moves = self._move_variances = self._level_deviations**2 / self._level_weights
        moves[self.rows.starts] = 0
        from_errors, from_moves = self._undone[1:] * errors[:-1], self._carried[1:] * moves[:-1]
        diagonal, beside = errors + moves, -from_errors - from_moves
        diagonal[1:] += self._undone[1:] * from_errors + self._carried[1:] * from_moves
        beside[self.rows.starts] = 0
        self._variances, self._multipliers, _ = scipy.linalg.lapack.dpttrf(diagonal, beside)
        self._scales = 1 / np.sqrt(self._variances)
        self._scales[self.rows.starts] = 0  # nothing predicts the first step


class _Periodogram:
    """Each series' power in bands of frequency. The cosine transform suits a random walk, whose ends do not meet.

    Attributes:
        log_determinants: `(series, candidates)`: the part of Whittle's likelihood that the values have no say in.
    """

    def __init__(self, rows: ObservedSteps) -> None:
        self._batches, cells, self._size = [], [], len(rows.starts) * len(_BANDS)
        for length in np.unique(rows.counts):
            series = np.flatnonzero(rows.counts == length)[:, None]
            self._batches.append(rows.starts[series] + np.arange(length))
            cells.append(series * len(_BANDS) + _BANDS.searchsorted(np.pi * np.arange(1, length) / length))
        self._cells = np.concatenate(cells, axis=None)
        self.log_determinants = self._sums(None) @ np.log(_SPECTRA)

    def powers(self, values: np.ndarray) -> np.ndarray:
        """`(series, bands)`."""
        cosines = [scipy.fft.dct(values[batch], norm="ortho")[:, 1:] for batch in self._batches]
        return self._sums(np.concatenate(cosines, axis=None) ** 2)

    def _sums(self, values: np.ndarray | None) -> np.ndarray:
        return np.bincount(self._cells, values, self._size).reshape(-1, len(_BANDS))


def _recursion(multipliers: np.ndarray, values: np.ndarray, backward: bool = False) -> np.ndarray:
    """Take from each step of `(columns, steps)` values its multiplier times the result of the last. It is in place."""
    bands = np.empty((2, values.shape[1]), order="F")
    bands[1, :-1] = multipliers
    solve = scipy.linalg.lapack.dtbtrs
    return solve(bands, values.T, uplo="L", trans="T" if backward else "N", diag="U", overwrite_b=True)[0].T
