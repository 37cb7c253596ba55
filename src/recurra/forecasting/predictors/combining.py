"""Predictors that are made of others. Each member's state is kept under its name, as in "main.count"."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from recurra.data.panel import Panel
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import Predictor, Reads, State, Steps
from recurra.forecasting.predictors.steps import Vocabulary
from recurra.forecasting.predictors.tensors import known, possibly
from recurra.store.records import stored


def merged(reads: Iterable[Reads]) -> Reads:
    """All that any of them reads."""

    def union(first: Iterable[str], second: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*first, *second)))

    def both(a: Reads, b: Reads) -> Reads:
        if a.holidays and b.holidays and a.holidays != b.holidays:
            raise ValueError(f"The members read the holidays of both '{a.holidays}' and '{b.holidays}'.")
        vocabularies = {
            name: list(union(a.vocabularies.get(name, ()), b.vocabularies.get(name, ())))
            for name in union(a.vocabularies, b.vocabularies)
        }
        roles = union(a.past, b.past), union(a.future, b.future), union(a.static, b.static)
        ranges = {**b.ranges, **a.ranges}
        times = a.clock or b.clock, a.holidays or b.holidays, a.periods or b.periods
        return Reads(*roles, vocabularies, union(a.series, b.series), *times, a.logarithm or b.logarithm, ranges)

    return reduce(both, reads, Reads())


class Member:
    """A predictor inside another. Its methods take the whole's state and steps, and it sees its own keys and codes."""

    def __init__(self, name: str, predictor: Predictor, whole: Reads) -> None:
        self.predictor, own = predictor, predictor.reads
        self.keys = {key: f"{name}.{key}" for key in predictor.blank()}
        self._labels = {
            column: torch.from_numpy(np.r_[0, Vocabulary(labels).codes(whole.vocabularies[column])])
            for column, labels in own.vocabularies.items()
            if labels != whole.vocabularies[column]
        }
        self._series = None
        if own.series and own.series != whole.series:
            codes = {series: code for code, series in enumerate(own.series, 1)}
            self._series = torch.tensor([0, *(codes.get(series, 0) for series in whole.series)])

    def given(self, state: State, steps: Steps) -> tuple[State, Steps]:
        """The member's own view of a state and some steps."""
        for name, codes in self._labels.items():
            if (column := steps.columns.get(name)) is not None:
                recoded = torch.where(column.isnan(), column, codes[known(column).long()])
                steps = steps._replace(columns=steps.columns | {name: recoded})
        if self._series is not None:
            steps = steps._replace(series=self._series[steps.series])
        return {key: state[whole] for key, whole in self.keys.items() if whole in state}, steps

    def named(self, state: State) -> State:
        """The member's state under the whole's keys."""
        return {whole: state[key] for key, whole in self.keys.items()}

    def advance(self, state: State, steps: Steps) -> State:
        return self.named(self.predictor.advance(*self.given(state, steps)))

    def predict(self, state: State, ahead: Steps) -> Distribution:
        return self.predictor.predict(*self.given(state, ahead))

    def ready(self, state: State, steps: Steps) -> Tensor | None:
        return self.predictor.ready(*self.given(state, steps))


class Composite(Predictor):
    """A predictor whose state is that of its members. A subclass says how their forecasts are combined."""

    def __init__(self, members: Mapping[str, Predictor], *others: Reads) -> None:
        self.reads = merged([*(each.reads for each in members.values()), *others])
        self.parts = [Member(name, each, self.reads) for name, each in members.items()]
        self.histories = frozenset(part.keys[key] for part in self.parts for key in part.predictor.histories)

    def blank(self) -> State:
        return {key: row for part in self.parts for key, row in part.named(part.predictor.blank()).items()}

    def advance(self, state: State, steps: Steps) -> State:
        return {key: value for part in self.parts for key, value in part.advance(state, steps).items()}

    def fallbacks(self, state: State, ahead: Steps) -> dict[str, Tensor]:
        return {k: v for part in self.parts for k, v in part.predictor.fallbacks(*part.given(state, ahead)).items()}

    def seasons(self) -> tuple[int, ...]:
        """Those of the first member that has any."""
        return next(filter(None, (part.predictor.seasons() for part in self.parts)), ())

    def calendar_parts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in self.parts for name in part.predictor.calendar_parts()))

    def without(self, parts: frozenset[str], columns: frozenset[str]) -> Predictor:
        whole = copy.copy(self)
        whole.parts = [copy.copy(part) for part in self.parts]
        for part in whole.parts:
            part.predictor = part.predictor.without(parts, columns)
        return whole

    def without_effects(self, panel: Panel) -> tuple[Panel, tuple[bool, ...]]:
        """Those of the first member that takes any effects out."""
        found = (part.predictor.without_effects(panel) for part in self.parts)
        return next((each for each in found if each[1]), (panel, ()))

    def workload(self) -> tuple[int, int]:
        for_steps, for_origins = zip(*(part.predictor.workload() for part in self.parts), strict=True)
        return sum(for_steps), sum(for_origins)


@stored("blend")
@dataclass(eq=False)
class Blend(Composite):
    """A weighted mean of two forecasts, quantile by quantile. `share` is the weight of the second."""

    first: Predictor
    second: Predictor
    share: float

    def __post_init__(self) -> None:
        super().__init__({"first": self.first, "second": self.second})

    def predict(self, state: State, ahead: Steps) -> Distribution:
        first, second = (part.predict(state, ahead) for part in self.parts)
        quantiles = first.quantiles.lerp(second.at(first.probabilities).quantiles, self.share)
        return Distribution(first.mean.lerp(second.mean, self.share), quantiles, first.probabilities)


@stored("fallback")
@dataclass(eq=False)
class Fallback(Composite):
    """The forecast of `main` where it is ready, and that of `backup` elsewhere.

    Attributes:
        warning: What the user is told of the series that get the backup's forecast, with `{}` for their count.
        lasting: Whether `main` stays ready once it is. From then on the backup need not be advanced.
    """

    main: Predictor
    backup: Predictor
    warning: str
    lasting: bool = False

    def __post_init__(self) -> None:
        super().__init__({"main": self.main, "backup": self.backup})

    def _waiting(self, state: State, steps: Steps) -> Tensor | None:
        """Where `main` is not ready, or None if that is nowhere."""
        ready = self.parts[0].ready(state, steps)
        return waiting if ready is not None and possibly(waiting := ~ready) else None

    def advance(self, state: State, steps: Steps) -> State:
        if self.lasting and self._waiting(state, steps) is None:
            return state | self.parts[0].advance(state, steps)
        return super().advance(state, steps)

    def predict(self, state: State, ahead: Steps) -> Distribution:
        main = self.parts[0].predict(state, ahead)
        if (waiting := self._waiting(state, ahead)) is None:
            return main
        backup = self.parts[1].predict(state, ahead).at(main.probabilities)
        mean = torch.where(waiting[..., None], backup.mean, main.mean)
        return Distribution(mean, torch.where(waiting[..., None, None], backup.quantiles, main.quantiles), main[2])

    def fallbacks(self, state: State, ahead: Steps) -> dict[str, Tensor]:
        waiting = self._waiting(state, ahead)
        return {} if waiting is None else {self.warning: waiting.any(dim=1)}
