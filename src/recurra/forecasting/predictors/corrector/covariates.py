"""`Covariates`: what the corrector reads that the pretrained network does not: the other columns and the clock."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from recurra.data.calendar import cycles_seen
from recurra.data.clock import HOUR, ranges
from recurra.data.panel import Panel
from recurra.forecasting.predictors.base import Reads, State, Steps
from recurra.forecasting.predictors.corrector.slopes import recent_slopes
from recurra.forecasting.predictors.neural.calendar import cycle_features
from recurra.forecasting.predictors.neural.encoding import Columns
from recurra.forecasting.predictors.pretrained.origin import squashed
from recurra.forecasting.predictors.seasons import Seasons
from recurra.forecasting.predictors.tensors import fill_forward, known
from recurra.store.records import stored

_DELAYS = (0, 1, 2, 3, 4, 6, 8, 12)  # steps after which a column may act
_SEASONS = 4  # a column is compared with so many of its latest cycles
_SHORTEST_WINDOW = 128  # steps


class Described(NamedTuple):
    """Each is `(batch, steps, ...)`.

    Attributes:
        clock: The time of day, of the week and of the year.
        inputs: Other numbers that may act in any way.
        terms: Changes in the numeric columns, to which an error may be proportional.
        labels: The codes of the categorical columns.
        effects: `(batch, targets, steps, ...)`: what the changes in the `future` columns come to at the
            `recent_slopes`, in the target's units. None if there is no such column.
    """

    clock: Tensor
    inputs: Tensor
    terms: Tensor
    labels: Tensor
    effects: Tensor | None


@stored("corrector covariates")
@dataclass(eq=False)
class Covariates:
    """Keeps the latest values of the numeric columns, and describes each step ahead by them.

    A `past` column or another target is treated as a `future` column that stays at its last value.

    Attributes:
        targets: The mean and the standard deviation of each target, if there are several.
        cycles, monthly: The arguments of `cycle_features`.
    """

    past: Columns
    future: Columns
    static: Columns
    targets: tuple[tuple[float, float], ...]
    season: int
    period: int
    cycles: tuple[str, ...]
    monthly: bool

    def __post_init__(self) -> None:
        self.vocabularies = self.past.vocabularies | self.future.vocabularies | self.static.vocabularies
        names = self.past.names, self.future.names, self.static.names
        self.reads = Reads(*names, self.vocabularies, clock=bool(self.cycles))
        moments = [*self.targets, *self.past.moments.values(), *self.future.moments.values()]
        self._means, self._deviations = torch.tensor(moments, dtype=torch.float64).view(-1, 2).T
        self._window = max(_SEASONS * self.period, _SHORTEST_WINDOW)
        self.numbers = len(moments)

    @classmethod
    def fit(cls, panel: Panel, seasons: Seasons, calendar: bool) -> Self:
        rows, roles = ranges(panel.grid.offsets[:-1], panel.lengths), panel.roles
        past, future = (Columns.fit(panel, names, rows) for names in (roles.past, roles.future))
        static = Columns.fit(panel, roles.static, np.arange(len(panel)))
        targets = Columns.fit(panel, roles.targets if len(roles.targets) > 1 else (), rows).moments.values()
        cycles = cycles_seen(panel.axis, int(panel.lengths.max())) if calendar else ()
        monthly = panel.axis.kind == "month"
        return cls(past, future, static, tuple(targets), seasons.whole, seasons.period, cycles, monthly)

    def blank(self) -> State:
        """All its entries are histories."""
        state = {}
        if self.numbers:
            state["numbers"] = torch.zeros(self._window, self.numbers, dtype=torch.float32)
            state["count"] = torch.zeros(1, 1, dtype=torch.int64)
        if self.past.vocabularies:
            state["labels"] = torch.zeros(1, len(self.past.vocabularies), dtype=torch.float32)
        return state

    def advance(self, state: State, steps: Steps) -> State:
        latest = {}
        if self.numbers:
            columns = [steps.columns[name][..., None] for name in (*self.past.moments, *self.future.moments)]
            values = self._standardized(torch.cat([steps.y] * bool(self.targets) + columns, dim=2), 0)
            latest["numbers"] = fill_forward(state["numbers"][:, -1:], values)[:, 1:]
            latest["count"] = state["count"] + torch.arange(1, steps.y.shape[1] + 1)[:, None]
        if self.past.vocabularies:
            latest["labels"] = torch.cat(self.past.codes(steps.columns), dim=2)
        return {key: torch.cat([state[key], each], dim=1) for key, each in latest.items()}

    def _standardized(self, values: Tensor, first: int) -> Tensor:
        return ((values - self._means[first:]) / self._deviations[first:]).clamp(-1e3, 1e3).float()

    def describe(self, state: State, ahead: Steps, steps: Tensor, y: Tensor, seen: Tensor) -> Described:
        """`steps` is `(batch, steps)`, counted from 1. `y` has the latest targets, where they were `seen`."""

        def at_steps(column: Tensor) -> Tensor:
            return column.gather(1, steps - 1)

        def repeated(x: Tensor) -> Tensor:
            return x[:, None].expand(-1, steps.shape[1], -1)

        nothing = torch.zeros_like(steps, dtype=torch.float32)[..., None]  # so that no tensor is empty
        inputs, terms = [nothing, *map(repeated, self.static.numbers(ahead.columns))], nothing
        times = [nothing]
        if self.cycles:
            assert ahead.clock is not None
            clock = at_steps(ahead.clock)
            times += cycle_features(clock, self.cycles, self.monthly)
            if "day" in self.cycles:  # one hour may be unlike its neighbours, and more so from near than from afar
                hours = ((clock // HOUR % 24)[..., None] == torch.arange(24)).float()
                times += [hours, 4 * hours / steps[..., None]]
        effects = None
        if self.numbers:
            levels, changes, spread = self._numbers(state, ahead, steps)
            terms = (6 * (changes / spread[:, None] / 12).tanh()).flatten(2)
            inputs += [levels, terms]
            effects = self._effects(state, changes, y, seen) if self.future.moments else None
        labels = [repeated(state["labels"][:, 0])] if self.past.vocabularies else []
        labels += self.future.codes({name: at_steps(ahead.columns[name]) for name in self.future.vocabularies})
        labels += map(repeated, self.static.codes(ahead.columns))
        codes = torch.cat([nothing, *labels], dim=2).long()
        return Described(torch.cat(times, dim=2), torch.cat(inputs, dim=2), terms, codes, effects)

    def _effects(self, state: State, changes: Tensor, y: Tensor, seen: Tensor) -> Tensor:
        window, first = min(self._window, int(y.shape[1])), self.numbers - len(self.future.moments)
        x = state["numbers"][:, -window:, first:]
        slopes = recent_slopes(y[:, -window:], seen[:, -window:], x, self.season)
        effects = slopes @ changes[..., first:].double().flatten(1, 2).transpose(1, 2)
        return effects.unflatten(2, (-1, int(changes.shape[2])))

    def _numbers(self, state: State, ahead: Steps, steps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each column's value at the step, its changes from what a forecast would rest on, and its usual spread."""
        history, window = state["numbers"], self._window
        inside = (torch.arange(window - 1, -1, -1)[:, None] < state["count"]).float()
        count = inside.sum(dim=1, keepdim=True).clamp(min=1)
        mean = (history * inside).sum(dim=1, keepdim=True) / count
        history = (history - mean) * inside
        spread = history.abs().sum(dim=1, keepdim=True) / count + 1e-4  # so each series has a scale of its own

        later, unknown = history[:, -1:], self.numbers - len(self.future.moments)
        if self.future.moments:
            given = torch.stack([ahead.columns[name] for name in self.future.moments], dim=2)
            given = known(self._standardized(given, unknown) - mean[..., unknown:])
            later = torch.cat([later[..., :unknown].expand(-1, given.shape[1], -1), given], dim=2) if unknown else given
        joined = torch.cat([history, later], dim=1)

        def at(positions: Tensor) -> Tensor:
            """`(batch, steps, positions, columns)`. The origin is at position 0."""
            index = (positions + window - 1).clamp(max=joined.shape[1] - 1).flatten(1)
            return joined.gather(1, index[..., None].expand(-1, -1, self.numbers)).unflatten(1, positions.shape[1:])

        def same_phase(period: int, cycles: int) -> Tensor:
            return at(((steps - 1) % period + 1)[..., None] - period * torch.arange(1, cycles + 1))

        delayed = at(steps[..., None] - torch.tensor(_DELAYS))
        near, far = same_phase(self.season, _SEASONS), same_phase(self.period, 2)
        seasons = history[:, -_SEASONS * self.season :].unflatten(1, (_SEASONS, self.season)).mean(dim=2)
        latest = torch.cat([history[:, -1:], seasons[:, -1:], seasons.mean(dim=1, keepdim=True)], dim=1)
        # A forecast may also take the last cycle, and move it by as much as the latest value has moved since.
        before = at(torch.zeros_like(steps)[..., None] - torch.tensor([self.season, self.period]))
        moved = torch.cat([near[:, :, :1], far[:, :, :1]], dim=2) + history[:, None, -1:] - before
        latest = latest[:, None].expand(-1, steps.shape[1], -1, -1)
        now, usual = delayed[:, :, :1], [near[:, :, :1], near.mean(dim=2, keepdim=True), far, latest, moved]
        changes = torch.cat([now, now - delayed[:, :, 1:], now - torch.cat(usual, dim=2)], dim=2)
        return squashed(now[:, :, 0] + mean), changes, spread
