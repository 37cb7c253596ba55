"""What a fitted default says of itself: what its forecast is made of, and what it made of the data."""

import numpy as np

from recurra.data.clock import local_clock
from recurra.data.panel import Panel
from recurra.errors import counted, listing
from recurra.forecasting.ensemble.learning import Fit
from recurra.forecasting.predictors.effects.residuals import standing_out
from recurra.forecasting.predictors.pretrained.predictor import Pretrained

_ONE_OFF = 10.0  # mean absolute residuals, or 8 standard deviations
_NAMED_EVENTS, _SEARCHED_SERIES, _SEARCHED_STEPS = 3, 12, 1200


def shared(shares: dict[str, float]) -> str:
    """The parts of a forecast with their shares, as in "this for 60% and that for 40%"."""
    *first, last = (name + f" for {share:.0%}" * (share < 0.995) for name, share in shares.items() if share >= 0.005)
    return " and ".join(filter(None, [", ".join(first), last]))


def composition(fit: Fit) -> str:
    """What the forecast is made of, in a phrase."""
    ensemble, parts = fit.ensemble, _effects(fit)
    made_of = "the pretrained network" + " (trained further on this data)" * ensemble.tuned
    if trained := ensemble.trained:
        share = ensemble.weights.mean().item()
        rules = share * (1 - trained.calibration.weight)
        made_of = shared({made_of: 1 - share, "a network trained on this data": share - rules, "simple rules": rules})
    return made_of + (f", with a regression on {listing(parts)}" if parts else "")


def notes(fit: Fit, adjusted: Panel) -> list[str]:
    """The sentences of `notes_`. `adjusted` is the training data without the regression's effects."""
    found, roles = [f"The forecast comes from {composition(fit)}."], adjusted.roles
    if not fit.ensemble.trained:
        if unused := [name for name in roles.future + roles.past if name not in _effects(fit)]:
            found.append(f"No effect of {listing(unused)} could be told from chance, so the forecast leaves it out.")
    elif unused := [name for name in roles.future if name not in _effects(fit)]:
        found.append(f"The regression found no effect of {listing(unused)}, so only the trained network reads it.")
    return found + _named(_one_off_events(_searched(adjusted), fit.ensemble.pretrained, len(adjusted) > 1))


def newer_notes(fit: Fit, panel: Panel, end: int) -> list[str]:
    """Those on what has happened in a panel since the training data's `end`."""
    if panel.ends.max() <= end:
        return []
    some = fit.adjustment.applied(_searched(panel)) if fit.adjustment else _searched(panel)
    return _named(_one_off_events(some, fit.ensemble.pretrained, len(panel) > 1, end))


def _searched(panel: Panel) -> Panel:
    return panel.select(np.arange(0, len(panel), -(-len(panel) // _SEARCHED_SERIES)))


def _named(events: list[str]) -> list[str]:
    more = f", and {len(events) - _NAMED_EVENTS:,} more" * (len(events) > _NAMED_EVENTS)
    return [
        f"Took {counted(len(events), 'unusual event')} as one-off, and not as "
        f"a pattern to repeat: {'; '.join(events[:_NAMED_EVENTS])}{more}. The data was not changed."
    ] * bool(events)


def _effects(fit: Fit) -> list[str]:
    effects = fit.adjustment.effects if fit.adjustment else ()
    return list(dict.fromkeys(part for each in effects if each for part in each.parts))


def _sizes(y: np.ndarray, phases: np.ndarray, season: int) -> np.ndarray:
    """How far each value stands out. A long window finds a long event, where a short one would follow it."""
    windows = max(9, 2 * season), min(len(y) // 2, max(27, 30 * min(season, 7) * (season != 12)))
    short, long = (standing_out(y, phases, window) for window in windows)
    return np.where(np.abs(long) > np.abs(short), long, short)


def _one_off_events(panel: Panel, reader: Pretrained, among_others: bool, after: float = -np.inf) -> list[str]:
    """The spikes, outages and lockdowns that ended `after` some time, the largest first."""
    events: list[tuple[float, str]] = []
    season, week = reader.season, reader.long_season * (reader.long_season <= 7 * reader.season)
    for series in range(len(panel)):
        for target, y in zip(panel.roles.targets, panel.history(series).T, strict=True):
            steps = positions = np.flatnonzero(~np.isnan(y))[-max(_SEARCHED_STEPS, 4 * week) :]
            if len(y := y[positions]) < max(20, 3 * season) or (y == np.median(y)).mean() > 0.3:
                continue
            if reader.tick:
                steps = local_clock(panel.axis.times(panel.units(np.array(series), positions))) // reader.tick
            sizes = _sizes(y, steps % season, season)
            if week and np.abs(sizes).max() > _ONE_OFF:  # a weekend stands out among days, but not among weeks
                weekly = _sizes(y, steps % week, season)
                sizes = np.where(np.abs(weekly) < np.abs(sizes), weekly, sizes)
            edges = np.flatnonzero(np.diff(np.r_[0, np.abs(sizes) > _ONE_OFF / 2, 0])).reshape(-1, 2)
            for first, end in edges[edges[:, 1] < len(y)]:  # one that has not ended may be a new level
                units = panel.units(np.array(series), positions[[first, end - 1]])
                if np.abs(own := sizes[first:end]).max() > _ONE_OFF and units[1] > after:
                    times = dict.fromkeys(map(panel.axis.label, units))
                    where = f" in series '{panel.ids[series]}'" * among_others
                    where += f" of '{target}'" * (panel.y.shape[1] > 1)
                    kind = "a spike" if own.sum() > 0 else "a drop"
                    events.append(
                        (np.abs(own).sum(), f"{kind}{where} {'from' if len(times) > 1 else 'at'} {' to '.join(times)}")
                    )
    return [text for _, text in sorted(events, reverse=True)]
