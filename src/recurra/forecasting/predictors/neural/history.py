"""The state that the rules and the network keep of a series: its filled values, and running statistics of them."""

import torch
from torch import Tensor

from recurra.forecasting.predictors.base import State, Steps
from recurra.forecasting.predictors.neural.encoding import Encoding
from recurra.forecasting.predictors.tensors import counted_on, fill_forward, known, possibly

HISTORIES = frozenset(["count", "filled", "values", "summary"])
_PLAIN_SHARE = 0.1  # of a change from one step to the next. It keeps the scale above 0 for an exact cycle.


def blank_history(encoding: Encoding, window: int = 1) -> State:
    """The state of one series, from which the inputs of its last `window` steps can be made.

    Its columns are those of `Encoding.observed`. The entries are:

    - `count`: the steps so far.
    - `raw`, `by_season`, `filled`: the latest values as they came, with gaps filled from the season before, and with
      the remaining gaps filled from the step before.
    - `values`: the filled values, after any differencing.
    - `sums`: of the values and of the sizes of their changes, and then the count of each.
    - `summary`: each value less the running mean, the running scale, and whether the value was missing.
    """
    lag, columns = encoding.difference, len(encoding.divisors)
    lengths = {"raw": encoding.season + lag, "by_season": encoding.fill_lag, "filled": 1 + lag}
    state = {key: torch.zeros(length, columns, dtype=torch.float64) for key, length in lengths.items()}
    return state | {
        "count": torch.zeros(1, dtype=torch.int64),
        "values": torch.zeros(encoding.reach + window, columns, dtype=torch.float64),
        "sums": torch.zeros(1, columns, 4, dtype=torch.float64),
        "summary": torch.zeros(window, columns, 3, dtype=torch.float32),
    }


def starting(state: State) -> Tensor | None:
    """Which series have had no step yet, or None if all have."""
    new = state["count"] == 0
    return new if possibly(new) else None


def extended(history: Tensor, latest: Tensor, new: Tensor | None) -> Tensor:
    """A history with further positions. Before their start, the `new` series read as their first step."""
    if new is not None:
        history = torch.where(new.view(-1, *[1] * (history.dim() - 1)), latest[:, :1], history)
    return torch.cat([history, latest], dim=1)


def advance_history(encoding: Encoding, state: State, steps: Steps) -> State:
    """The entries of `blank_history` after some steps."""
    season, lag, targets, now = encoding.season, encoding.difference, encoding.targets, encoding.observed(steps)
    raw, by_season, filled = state["raw"], state["by_season"], state["filled"]
    if (new := starting(state)) is not None:
        raw, by_season, filled = (x.masked_fill(new[..., None], torch.nan) for x in (raw, by_season, filled))
    raw = torch.cat([raw, now], dim=1)
    if gaps := possibly(raw.isnan()):
        by_season = fill_forward(by_season, now)
        filled = torch.cat([filled[:, :-1], fill_forward(filled[:, -1:], by_season[:, encoding.fill_lag :])], dim=1)
    else:
        by_season, filled = raw, raw[:, season - 1 :]
    after = {"raw": raw[:, -season - lag :], "by_season": by_season[:, -encoding.fill_lag :], "filled": filled}
    if lag:
        raw, filled = (
            torch.cat([x[:, lag:, :targets] - x[:, :-lag, :targets], x[:, lag:, targets:]], dim=2)
            for x in (raw, filled)
        )
        now = raw[:, season:]

    values, plain, seasonal = filled[:, 1:], (now - raw[:, season - 1 : -1]).abs(), (now - raw[:, :-season]).abs()
    change = torch.fmax(_PLAIN_SHARE * plain, seasonal)
    if gaps:  # a value with no neighbour is compared with the last one before the gap
        change = torch.where(change.isnan() & ~now.isnan(), _PLAIN_SHARE * (values - filled[:, :-1]).abs(), change)
    both = torch.stack([now, change], dim=3)
    missing = both.isnan()
    sums = state["sums"] + torch.cat([known(both) if gaps else both, (~missing).double()], dim=3).cumsum(dim=1)
    totals, counts = sums.chunk(2, dim=3)
    mean, scale = (totals / counts.clamp(min=1)).unbind(3)
    height = values - mean
    if gaps:
        height, values = torch.where(counts[..., 0] > 0, height, 0), known(values)
    summary = torch.stack([height, scale, missing[..., 0].double()], dim=3).float()
    return after | {
        "count": counted_on(state["count"], now.shape[1]),
        "values": extended(state["values"], values, new),
        "sums": sums[:, -1:],
        "summary": extended(state["summary"], summary, new),
    }


def undifferenced(forecast: Tensor, filled: Tensor, lag: int) -> Tensor:
    """Sum a `(batch, targets, horizon)` forecast of differences up from the last `filled` values."""
    if not lag:
        return forecast
    targets, horizon = map(int, forecast.shape[1:])
    parts = [known(filled[:, -lag:, :targets]).mT, forecast, forecast[..., :1].repeat(1, 1, -horizon % lag)]
    cycles = torch.cat(parts, dim=2).reshape(-1, targets, 1 + (horizon + lag - 1) // lag, lag)
    return cycles.cumsum(dim=2).flatten(2)[..., lag : lag + horizon]
