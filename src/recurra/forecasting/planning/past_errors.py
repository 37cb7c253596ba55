"""The errors that a model made at earlier origins, from which the dependence of its paths is estimated."""

import numpy as np
import torch
from torch import Tensor

from recurra.data.panel import Panel
from recurra.forecasting.planning import marginals
from recurra.forecasting.planning.dependence import Dependence, Errors, fitted_steps, kinds_of
from recurra.forecasting.planning.groups import crossed
from recurra.forecasting.planning.hierarchy import Hierarchy, Sums
from recurra.forecasting.planning.outlook import Outlook
from recurra.forecasting.planning.paths import Series
from recurra.forecasting.predictors.base import State, Steps
from recurra.forecasting.predictors.bounded import Bounded
from recurra.forecasting.predictors.runner import Origins, at_origins

# A dependence is estimated from about this many errors, which take a second or two.
_ERRORS, _FEWEST_ORIGINS, _MOST_ORIGINS, _FEWEST_SERIES = 200_000, 16, 100, 30
_MOST_OVERLAP = 4  # horizons that cover one time; origins that lie closer would only repeat the same errors


def dependence_of(outlook: Outlook, series: Series) -> Dependence:
    """From the errors of a sample of the series, at origins in the later half of their recent steps."""
    fitted, horizon, groupings = outlook.fitted, outlook.horizon, series.groupings()
    count, targets = len(outlook.origins.series), series.whole.shape[1]
    forecasts = _ERRORS // (horizon * targets)
    most = max(_FEWEST_SERIES, forecasts // _FEWEST_ORIGINS)
    sample = np.sort(np.random.default_rng(0).permutation(count)[:most])
    block, ends = outlook.block(sample)

    wanted = int(np.clip(forecasts // len(sample), _FEWEST_ORIGINS, _MOST_ORIGINS))
    lengths = np.minimum(ends.positions, fitted.recent_steps - 1)
    span = max(1, min(int(np.quantile(lengths, 0.75)) // 2, wanted * horizon))
    wanted = min(wanted, max(_FEWEST_ORIGINS, _MOST_OVERLAP * span // horizon))
    backs = np.unique(np.linspace(1, span, wanted).round().astype(int))[::-1]
    if not _usable(outlook, ends.positions, backs).any():
        return Dependence.assumed(fitted.season, len(groupings))

    pipeline = fitted.pipeline_for(block, Origins.ends(block)).at((), quantiles=marginals.PROBABILITIES)
    found = _errors(outlook, pipeline.predictor, block, ends.positions, backs, series.whole[sample])
    if fitted.hierarchy:
        found = _reconciled(outlook, fitted.hierarchy, sample, backs, found)
    found = found.weighted()

    row, target, origin = np.indices(found.kinds.shape).reshape(3, -1)
    groups = [crossed(each[sample[row] * targets + target], origin) for each in groupings]
    overlap = max(1, horizon * len(backs) / (span + horizon))
    dependence = Dependence.fit(found, groups, horizon, fitted.season, overlap)
    if len(sample) < count or np.ptp(outlook.units):
        return dependence
    return dependence.paired(found, [each[: count * targets] for each in groupings], horizon, overlap)


def _usable(outlook: Outlook, ends: np.ndarray, backs: np.ndarray) -> np.ndarray:
    """`(series, origins)`: whether so many steps back from its end, a series had a third of its recent steps."""
    lengths = np.minimum(ends, outlook.fitted.recent_steps - 1)
    return backs < (lengths - lengths // 3)[:, None]


def _errors(
    outlook: Outlook, predictor: Bounded, panel: Panel, ends: np.ndarray, backs: np.ndarray, whole: np.ndarray
) -> Errors:
    """Those of the forecasts from so many steps back from the `ends`, as paths would have been drawn from them."""
    steps, targets = fitted_steps(outlook.horizon), panel.y.shape[1]

    def read(state: State, ahead: Steps, _: np.ndarray) -> dict[str, Tensor]:
        floor = predictor.limits.floor_and_cap(state, ahead)[0]
        quantiles = marginals.of_paths(predictor.predict(state, ahead), floor, np.ones(1), outlook.fitted.means)
        kinds = kinds_of(quantiles.reshape(-1, *quantiles.shape[2:])).reshape(-1, targets)
        return {"quantiles": torch.from_numpy(quantiles[:, :, steps]), "kinds": torch.from_numpy(kinds)}

    usable, positions = _usable(outlook, ends, backs), ends[:, None] - backs
    rows = np.nonzero(usable)[0]
    past = at_origins(predictor, panel, Origins(rows, positions[usable]), outlook.horizon, read)
    means, deviations, slopes = marginals.moments(past["quantiles"].numpy(), whole[rows, :, None])
    errors = panel.actual(rows[:, None], positions[usable][:, None] + 1 + steps).swapaxes(1, 2) - means
    deviations[deviations < 1e-9 * np.abs(means) + 1e-100] = 0  # those are rounding errors
    known = np.isfinite(errors)

    def by_origin(values: np.ndarray) -> np.ndarray:
        found = np.zeros((*usable.shape, *values.shape[1:]), values.dtype)
        found[usable] = values
        return found.swapaxes(1, 2)

    errors, deviations, slopes = (by_origin(np.where(known, each, 0)) for each in (errors, deviations, slopes))
    return Errors(steps + 1, errors, deviations, slopes, by_origin(past["kinds"].numpy()))


def _reconciled(outlook: Outlook, hierarchy: Hierarchy, sample: np.ndarray, backs: np.ndarray, own: Errors) -> Errors:
    """The errors that reconciliation would have left. It removes much of what the series' own errors share.

    Reconciliation is linear and leaves values that add up as they are, so it applies to errors as it does to forecasts.
    """
    pipeline, sums = outlook.fitted.pipeline, Sums(outlook.panel, outlook.origins, hierarchy.levels, sample)
    if not (sums.matrix @ own.deviations.any(axis=(1, 2, 3)).astype(float)).any():  # no sum has a past error
        return own
    panel = sums.panel(pipeline)
    predictor = hierarchy.bounded(pipeline, marginals.PROBABILITIES)
    whole = np.zeros((len(panel), panel.y.shape[1]), bool)
    upper = _errors(outlook, predictor, panel, panel.lengths - 1, backs, whole)
    scales = sums.scales[:, None, None, None]
    errors = hierarchy.reconciled(sums, own.errors, own.deviations, upper.errors / scales, upper.deviations / scales)
    return own._replace(errors=errors)
