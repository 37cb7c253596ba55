"""The regression's noise model and shrinkage, against dense linear algebra."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.signal import lfilter
from scipy.stats import multivariate_normal

from recurra.forecasting.predictors.regression.noise import NoiseModel
from recurra.forecasting.predictors.regression.rows import ObservedSteps
from recurra.forecasting.predictors.regression.shrinkage import Posterior


def problem(seed, coefficients):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(60, len(coefficients))) + rng.normal(size=(60, 1))
    y = design @ coefficients + rng.normal(size=60)
    return design, y, Posterior((design.T @ design)[None], (design.T @ y)[None], np.zeros((1, len(coefficients))))


def log_likelihood(design, y, variances):
    return multivariate_normal(cov=np.eye(len(y)) + design * variances @ design.T).logpdf(y)


@pytest.mark.parametrize("seed", range(5))
def test_the_chosen_variances_maximise_the_marginal_likelihood_less_the_costs(seed):
    design, y, posterior = problem(seed, np.array([2, 0, -1, 0, 0, 0.3]))
    posterior.choose_each(np.full(6, 2.0), np.ones((1, 6)), np.zeros(6))
    chosen = posterior.variances[0]

    def worth(column, variance):
        variances = np.where(np.arange(6) == column, variance, chosen)
        return log_likelihood(design, y, variances) - 2 * np.count_nonzero(variances)

    for column in range(6):
        best = minimize_scalar(lambda log, column=column: -worth(column, np.exp(log)), bounds=(-8, 4))
        assert worth(column, chosen[column]) > max(-best.fun, worth(column, 0)) - 0.03
    used = chosen > 0
    covariance = np.linalg.inv(design[:, used].T @ design[:, used] + np.diag(1 / chosen[used]))
    np.testing.assert_allclose(posterior.means[0, used], covariance @ design[:, used].T @ y, rtol=1e-8)
    np.testing.assert_allclose(posterior.uncertainties[0, used], covariance.diagonal(), rtol=1e-6)
    assert used[0] and used[2]


def test_the_shared_variance_is_that_between_the_series():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(2000, 2)) * [0.5, 0]
    posterior = Posterior(np.tile(4 * np.eye(2), (2000, 1, 1)), 4 * truth + 2 * rng.normal(size=(2000, 2)), 0 * truth)
    np.testing.assert_allclose(posterior.choose_shared(np.full(2, 3.0), np.ones((2000, 2))), [0.25, 0], rtol=0.15)


def observed(series, steps):
    numbers, positions = np.divmod(np.arange(series * steps), steps)
    return ObservedSteps(np.ones(len(numbers)), positions, numbers, positions, np.arange(len(numbers)), 1, {}, numbers)


@pytest.mark.parametrize(("correlation", "drift"), [(0, 0), (0.8, 0.05), (0.3, 1)])
def test_whitening_gives_the_precision_of_generalised_least_squares(correlation, drift):
    rng, steps = np.random.default_rng(0), 600
    colouring = lfilter([1], [1, -correlation], np.eye(steps), axis=0)
    walk = drift * np.tril(np.ones((steps, steps)))
    residuals = colouring @ rng.normal(size=(steps, 8)) + walk @ rng.normal(size=(steps, 8))
    column = 1.0 * (np.arange(steps) % 60 < 5)
    noise = NoiseModel(observed(8, steps), residuals.T.ravel(), np.full(8, 10.0), np.ones(8 * steps))
    found = np.square(noise.whitened(np.tile(column, 8)[None])).sum() / 8
    covariance = colouring @ colouring.T + walk @ walk.T + 1e4  # the constant stands for an unknown level
    assert found == pytest.approx(column @ np.linalg.solve(covariance, column), rel=0.15)


@pytest.mark.parametrize("seed", range(5))
def test_the_screening_scores_a_column_as_the_whitened_regression_does(seed):
    rng, rows = np.random.default_rng(seed), observed(3, 200)
    residuals = lfilter([1], [1, -rng.random()], rng.standard_t(2, 600))
    noise, column = NoiseModel(rows, residuals, np.full(3, 2.0), rng.uniform(0.5, 1, 600)), rng.normal(size=600)
    white_column, white_residuals = noise.whitened(np.stack([column, residuals]))
    assert noise.scores(residuals, 0, rng)[0] @ column == pytest.approx(white_column @ white_residuals)
