"""What the regression leaves unexplained: in each series, a random walk plus first-order autoregressive noise.

Both have Huber's distribution, so that a spike or a shift of the level has a bounded pull on the effects.
"""

from __future__ import annotations  # so that naming SciPy's types does not import them

import numpy as np
import scipy

from recurra.forecasting.predictors.regression.rows import ObservedSteps

HUBER = 2.0  # standard deviations, beyond which an error's pull stops growing
_PRIOR_STEPS = 5  # a series' variance is drawn toward that of the others, as if they gave it so many more steps
_NUMBERS_AT_ONCE = 500_000  # larger arrays spend more time on memory than on arithmetic
_BANDS = np.geomspace(1e-5, np.pi, 64)  # the upper edges of the bands of frequency, in radians a step
# The candidates: each autocorrelation of the noise, with each ratio of the level's variance to the noise's.
_CORRELATIONS, _RATIOS = (
    each.ravel() for each in np.meshgrid(1 - np.r_[1, 0.8, np.geomspace(0.6, 0.004, 11)], np.geomspace(1e-5, 10, 19))
)
_GAINS = 2 - 2 * np.cos(0.9 * _BANDS)[:, None]  # of a first difference, in the middle of each band
_SPECTRA = _RATIOS / _GAINS + 1 / ((1 - _CORRELATIONS) ** 2 + _CORRELATIONS * _GAINS)


class NoiseModel:
    """The model of some series' residuals. Construction fits it.

    Args:
        limits: For each series, the standard deviations beyond which an error counts as an outlier.

    Attributes:
        cost: The negative log-likelihood of the residuals, but for a constant.
        design_effect: By how much the errors that the series share raise the variance of a pooled estimate.
    """

    def __init__(self, rows: ObservedSteps, residuals: np.ndarray, limits: np.ndarray) -> None:
        self.rows, self.limits = rows, limits[rows.series]
        self._floor = 1e-6 * np.square(residuals).clip(max=1).mean() + 1e-12  # for data without noise
        self._weights = self._level_weights = self._precisions = np.ones(len(rows))
        self._fitted = np.zeros(len(limits))
        self._fit_spectrum(residuals)
        self.update(residuals, self._precisions, self._fitted)

    def update(self, residuals: np.ndarray, precisions: np.ndarray, fitted: np.ndarray) -> None:
        """Fit it further to new residuals.

        Args:
            precisions: 1 for each step, or less for one that is known to say less.
            fitted: How many coefficients each series' values have gone into.
        """
        self._precisions, self._fitted = precisions, fitted
        for _ in range(2):
            self.reweigh(residuals)
            errors, moves = self.reweigh(residuals)
            self._fit_spectrum(self._cleaned(errors, moves))
        self.design_effect = self.rows.design_effect(self.reweigh(residuals)[0])
        self.cost -= 3 * np.log(self._weights).sum() + 3 * np.log(self._level_weights).sum()  # tails like Student's

    def whitened(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`(steps, columns)` values as the standardised innovations of the noise, and those of the level.

        Least squares on the two together is generalised least squares on the values. Each loses the mean of its phase,
        so the season and a steady drift are as good as fitted along with the effects.
        """
        errors, moves = np.empty_like(values), np.empty_like(values)
        of_errors, of_moves = (self.rows.season_remover(each.diagonal()) for each in (self._innovations, self._moves))
        for first in range(0, values.shape[1], width := 1 + _NUMBERS_AT_ONCE // len(values)):
            some = np.s_[:, first : first + width]
            own_errors, own_moves = self._split(self._innovations @ values[some])
            errors[some], moves[some] = of_errors(own_errors), of_moves(own_moves)
        return errors, moves

    def scores(self, residuals: np.ndarray, draws: int, random: np.random.Generator) -> np.ndarray:
        """The residuals times the inverse of their covariance, and then the same for `draws` of mere noise."""
        noise = random.standard_normal((2, len(residuals), 1 + draws))
        noise[0, :, 0], noise[1, :, 0] = self._innovations @ residuals, 0
        errors = self._split(noise[0], self._moves.T @ noise[1])[0]
        return self._innovations.T @ self.rows.season_remover(self._innovations.diagonal())(errors)

    def without_level(self, residuals: np.ndarray) -> np.ndarray:
        """The residuals less their level."""
        pulls = self._innovations.T @ (self._innovations @ residuals)
        return residuals - scipy.linalg.lapack.dpttrs(*self._factors, pulls)[0]

    def outliers(self, residuals: np.ndarray) -> np.ndarray:
        """The same where that is far beyond the noise, and 0 elsewhere."""
        errors = self.without_level(residuals)
        spread = self._deviations / np.sqrt(1 - self._correlations**2)[self.rows.series]
        return errors * (np.abs(errors) > 2 * self.limits * spread)

    def _split(self, innovations: np.ndarray, pulls: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Share out the innovations that there would be without a level between the noise and the level."""
        level = scipy.linalg.lapack.dpttrs(*self._factors, self._innovations.T @ innovations + pulls)[0]
        level = np.ascontiguousarray(level)
        return innovations - self._innovations @ level, self._moves @ level

    def _fit_spectrum(self, residuals: np.ndarray) -> None:
        """Whittle's likelihood on a grid. The cosine transform suits a random walk, whose two ends do not meet."""
        rows = self.rows
        frequencies = np.pi * (np.arange(len(rows)) - rows.starts[rows.series]) / rows.counts[rows.series]
        cosines = np.concatenate([scipy.fft.dct(residuals[each], norm="ortho") for each in rows.slices])
        cells, size = rows.series * len(_BANDS) + _BANDS.searchsorted(frequencies), len(rows.starts) * len(_BANDS)
        counts = np.bincount(cells, frequencies > 0, size).reshape(-1, len(_BANDS))
        powers = np.bincount(cells, (frequencies > 0) * cosines**2, size).reshape(-1, len(_BANDS))
        steps = counts.sum(axis=1, keepdims=True).clip(min=1)
        variances = powers @ (1 / _SPECTRA) / steps + self._floor
        costs = (steps * np.log(variances) + counts @ np.log(_SPECTRA)) / 2
        best = costs.argmin(axis=1)
        self.cost = costs.min(axis=1).sum()
        seasonal = rows.means(1 / np.bincount(rows.local_phases)[rows.local_phases]) * rows.counts
        freedom = (rows.counts - seasonal - self._fitted).clip(min=1)
        totals = variances[np.arange(len(best)), best] * (1 + _RATIOS[best]) * rows.counts / freedom
        totals = (freedom * totals + _PRIOR_STEPS * np.median(totals)) / (freedom + _PRIOR_STEPS)
        self._deviations = np.sqrt(totals / (1 + _RATIOS[best]))[rows.series]
        self._level_deviations = self._deviations * np.sqrt(_RATIOS[best])[rows.series]
        self._correlations = _CORRELATIONS[best]
        self._factorise()

    def _factorise(self) -> None:
        """Set up the tridiagonal equations for the level, for all series at once."""
        rows = self.rows
        carried = self._correlations[rows.series]
        carried[rows.starts] = 0
        noise = np.sqrt(self._weights * self._precisions) / self._deviations
        noise[rows.starts] *= np.sqrt(1 - self._correlations**2)
        level = np.sqrt(self._level_weights) / self._level_deviations
        level[rows.starts] = 0
        self._innovations, self._moves = _bidiagonal(noise, -noise * carried), _bidiagonal(level, -level)
        diagonal = noise**2 + level**2 + np.roll((noise * carried) ** 2 + level**2, -1)
        self._factors = scipy.linalg.lapack.dpttrf(diagonal, -(noise**2 * carried + level**2)[1:])[:2]

    def reweigh(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One step of reweighted least squares. Returns the standardised innovations, with outliers cut down."""
        errors, moves = self._split(self._innovations @ residuals)
        errors, moves = errors / np.sqrt(self._weights), moves / np.sqrt(self._level_weights)
        self._weights = self.limits / np.maximum(np.abs(errors), self.limits)
        self._level_weights = self.limits / np.maximum(np.abs(moves), self.limits)
        self._factorise()
        limits = 1.5 * self.limits  # so that next to nothing is cut off normal errors
        return errors.clip(-limits, limits), moves.clip(-limits, limits)

    def _cleaned(self, errors: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """The residuals that these innovations add up to."""
        errors = errors * self._deviations
        errors[self.rows.starts] /= np.sqrt(1 - self._correlations**2)
        carried = self._correlations[self.rows.series]
        carried[self.rows.starts] = 0
        bands = np.stack([np.ones(len(errors)), -np.roll(carried, -1)])
        noise = scipy.linalg.lapack.dtbtrs(bands, errors, uplo="L")[0]
        return noise + np.cumsum(moves * self._level_deviations)


def _bidiagonal(diagonal: np.ndarray, below: np.ndarray) -> scipy.sparse.csr_array:
    """The matrix that takes each step times `diagonal`, plus the step before it times `below`."""
    steps = np.arange(len(diagonal), dtype=np.int32)
    values, columns = np.column_stack([below, diagonal]), np.column_stack([steps - 1, steps]).clip(min=0)
    return scipy.sparse.csr_array((values.ravel(), columns.ravel(), np.r_[2 * steps, values.size]))
