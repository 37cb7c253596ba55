"""The scale on which effects add up: the logarithm if they multiply, and otherwise each series' own unit."""

import numpy as np
import scipy

from recurra.forecasting.predictors.regression.noise import HUBER
from recurra.forecasting.predictors.regression.rows import ObservedSteps

LARGEST_LOG = 8.0  # of a factor


class Response:
    """One target's values, as the regression takes them.

    A 0 has no logarithm, so a shift is added that grows with the series' share of zeros. For a slow seller the result
    is close to linear in the values. Newton's method makes up for the shift, as it does in Poisson regression.

    Attributes:
        units: For each series, the size of an added effect of 1.
        limits: For each series, those of `NoiseModel`. Among many zeros, a sale is no outlier.
        precisions: For each step, as of the last `residuals`: a lower rate of counts says less about an effect.
        log_jacobian: What makes the likelihoods of the two scales comparable.
    """

    def __init__(self, rows: ObservedSteps, multiplicative: bool) -> None:
        self.rows, self.multiplicative = rows, multiplicative
        self.precisions = np.ones(len(rows))
        zeros = rows.means(rows.y <= 0) if multiplicative else np.zeros(len(rows.starts))
        self.limits = HUBER / (1 - zeros) ** 2
        self._shifts = rows.repeated(0.01 + 4 * zeros / (1 - zeros))  # as shares of the mean
        self._zeros = rows.repeated(zeros)
        self.units = np.ones(len(rows.starts))
        if not multiplicative:
            changes = np.abs(rows.y - rows.before(rows.y))
            typical = rows.means(np.minimum(changes, 4 * rows.repeated(rows.means(changes))))
            self.units = 10 * typical + 1e-9 * np.abs(rows.means(rows.y)) + 1e-100
        self.log_jacobian = float(np.log(self.units) @ rows.counts)

    def safe_shares(self, change: np.ndarray) -> np.ndarray:
        """For each series, how much of a change in the effect to take. Among zeros, Newton's steps may run away."""
        linearity = (self._shifts / (1 + self._shifts))[self.rows.starts] * self.multiplicative
        return 1 / (np.maximum.reduceat(np.abs(change), self.rows.starts) * linearity).clip(min=1)

    def residuals(self, effect: np.ndarray) -> np.ndarray:
        """The values less an effect, on this scale. Each series' own level is left in."""
        rows = self.rows
        if not self.multiplicative:
            return (rows.y - rows.repeated(rows.y[rows.starts])) / rows.repeated(self.units) - effect
        point = effect.clip(-LARGEST_LOG, LARGEST_LOG)
        factors = np.exp(point)
        adjusted = rows.y.clip(min=0) / factors
        shifts = self._shifts * rows.repeated(rows.means(adjusted))
        shifted = adjusted + shifts
        slopes = rows.repeated(rows.means(adjusted / shifted))
        self.precisions = np.minimum((1 + self._shifts) * factors / (factors + self._shifts), 1)
        self.log_jacobian = float(np.log(shifted * factors * slopes).sum())
        # Where a slow seller's rate is low, one sale is a large adjusted value, which the logarithm must not cut down.
        scales = np.minimum(factors, 1) ** self._zeros**2
        logs = np.log1p(scales * adjusted / shifts) / scales
        return (logs - rows.repeated(rows.means(logs))) / slopes + point - effect


def poisson_share(rows: ObservedSteps, effect: np.ndarray) -> float:
    """The share of a log effect on counts, up to 1, that is likeliest under Poisson's distribution.

    Least squares overstates a large effect on slow sellers, since the few sales of each also set its level and noise.
    Here the sales of each local phase are taken as given, and are counted in their series' usual size of a sale.
    """
    sales = rows.in_usual_sales(rows.y.clip(min=0))
    phases, effect = rows.local_phases, effect.clip(-LARGEST_LOG, LARGEST_LOG)

    def slope(share: float) -> float:
        factors = np.exp(share * effect)
        expected = factors * np.bincount(phases, sales)[phases] / np.bincount(phases, factors)[phases]
        return (sales - expected) @ effect

    return 1.0 if slope(1) >= 0 else 0.0 if slope(0) <= 0 else scipy.optimize.brentq(slope, 0, 1)
