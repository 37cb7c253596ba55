"""`DetectorInputs`: what a detector reads of each step besides its values, which is the clock and the covariates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from recurra.data.axis import Axis
from recurra.data.calendar import YEAR, mean_span, step_span
from recurra.data.clock import DAY, HOUR, WEEK, local_clock
from recurra.data.panel import Panel
from recurra.errors import InputError
from recurra.forecasting.detection.normal import Readings
from recurra.forecasting.predictors.base import Reads, Steps
from recurra.forecasting.predictors.regression.events import event_clocks
from recurra.forecasting.predictors.steps import vocabularies_of
from recurra.store.records import stored

MOST_LABELS = 100  # a column with more is more likely a name or a comment than a condition
_KNOTS = (0.1, 0.35, 0.65, 0.9)  # the quantiles of a numeric covariate at which its effect may bend


@stored("detector cycles")
@dataclass(frozen=True)
class Periods:
    """The cycles that get a profile. Each is cut into slots of one step, and follows the local clock.

    Attributes:
        lengths: Of each cycle, in slots, shortest first. A year is no whole number of days.
        slot, origin: The length of a slot on the clock, and the middle of one.
        openness: The share of the slots that have a step.
    """

    lengths: tuple[float, ...] = ()
    slot: float = 1.0
    origin: int = 0
    openness: float = 1.0

    @classmethod
    def of(cls, axis: Axis, seasons: Sequence[int], longest: int) -> "Periods":
        """The clock's cycles of up to `longest` steps, and any other `seasons` that the user gave."""
        if max(seasons, default=0) > longest:
            raise InputError(f"season is {max(seasons):,}, but here a season can have at most {longest:,} steps.")
        if axis.kind == "integer":
            lengths = {season for season in (*seasons, *axis.seasons) if 1 < season <= longest}
            return cls(tuple(sorted(lengths)), axis.step)
        slot, span = step_span(axis), mean_span(axis)
        year = YEAR if slot % WEEK else 52 * WEEK  # or all weeks would change their phase at once, every few years
        cycles = {cycle for cycle in (HOUR, DAY, WEEK, year) if 2 * slot <= cycle <= longest * span}
        cycles |= {season * span for season in seasons if season > 1 and season not in axis.seasons}
        origin = int(local_clock(axis.times(np.zeros(1, np.int64)))[0])
        return cls(tuple(sorted({round(cycle / slot, 9) for cycle in cycles})), slot, origin, slot / span)

    @property
    def sizes(self) -> list[tuple[int, int]]:
        """The slots and the steps in each cycle."""
        return [(math.ceil(length), max(1, round(length * self.openness))) for length in self.lengths]

    def phases(self, clock: Tensor) -> Tensor:
        """`Readings.phases` for `(batch, time)` times on the local clock."""
        slots, found, offset = (clock - self.origin).double() / self.slot + 0.5, [], 0
        for length in self.lengths:
            size = math.ceil(length)
            found.append(offset + (slots % length).long().clamp(max=size - 1))
            offset += size
        return torch.stack(found, dim=1)


@stored("detector inputs")
@dataclass(frozen=True)
class DetectorInputs:
    """Turns `Steps` into `Readings`.

    Attributes:
        past, future: The covariates that it reads.
        labels: Those of each categorical one.
        knots: For each numeric one: its spread, and then the values at which its effect may bend.
        holidays: The calendar whose holidays it reads.
        events: By each kind of event, the first and the last time of the steps that each occurrence falls on.
    """

    periods: Periods = field(default_factory=Periods)
    past: tuple[str, ...] = ()
    future: tuple[str, ...] = ()
    labels: dict[str, list[str]] = field(default_factory=dict)
    knots: dict[str, list[float]] = field(default_factory=dict)
    holidays: str | None = None
    events: dict[str, list[list[int]]] = field(default_factory=dict)

    @classmethod
    def of(cls, panel: Panel, periods: Periods) -> "DetectorInputs":
        """Those of a panel in memory, without the columns that have over `MOST_LABELS` labels or no value."""
        names = (*panel.roles.past, *panel.roles.future)
        labels = {name: own for name, own in vocabularies_of(panel, names).items() if 0 < len(own) <= MOST_LABELS}
        knots = {}
        for name in names:
            values = panel.grid.values[name]
            if name not in panel.grid.labels and not np.isnan(values).all():
                bends = np.unique(np.nanquantile(values, _KNOTS, method="nearest"))
                knots[name] = [float(np.nanstd(values)) or 1.0, *bends.tolist()]
        past, future = (
            tuple(name for name in role if name in labels or name in knots)
            for role in (panel.roles.past, panel.roles.future)
        )
        events = _event_spans(panel)
        commonest = sorted(events, key=lambda kind: -len(events[kind]))[:MOST_LABELS]
        return cls(periods, past, future, labels, knots, panel.holidays, {kind: events[kind] for kind in commonest})

    def with_events_of(self, panel: Panel) -> "DetectorInputs":
        """With any further occurrences that a panel has of the events that it knows."""
        further = _event_spans(panel)
        return replace(self, events={kind: spans + further.get(kind, []) for kind, spans in self.events.items()})

    def reads(self, series: Sequence[str] = ()) -> Reads:
        """What it needs of each step, for a detector that knows these series."""
        return Reads(
            past=self.past,
            future=self.future,
            vocabularies=self.labels,
            series=tuple(series),
            clock=bool(self.periods.lengths or self.events),
            holidays=self.holidays,
        )

    @property
    def term_count(self) -> int:
        """The terms of all the covariates."""
        numeric = sum(1 + len(own) for own in self.knots.values())
        return numeric + sum(map(len, self.labels.values())) + 3 * bool(self.holidays) + len(self.events)

    def readings(self, steps: Steps) -> Readings:
        """These steps as the views read them."""
        y = steps.y.mT
        terms = [y[:, :0]]
        for name, labels in self.labels.items():
            terms.append((steps.columns[name][:, None] == torch.arange(1, len(labels) + 1)[:, None]).double())
        for name, (spread, *bends) in self.knots.items():
            x = steps.columns[name][:, None]
            hinges = (x - torch.tensor(bends, dtype=torch.float64)[:, None]).clamp(min=0)
            terms += [torch.cat([x, hinges], dim=1).masked_fill(x.isnan(), torch.nan) / spread, x.isnan().double()]
        if steps.holidays is not None:
            terms.append(steps.holidays.mT.double())
        phases = y[:, :0].long()
        if steps.clock is not None:
            phases = self.periods.phases(steps.clock) if self.periods.lengths else phases
            for spans in self.events.values():
                first, last = torch.tensor(spans).T[..., None]
                during = (steps.clock[:, None] >= first) & (steps.clock[:, None] <= last)
                terms.append(during.double().amax(dim=1, keepdim=True))
        return Readings(y, phases, torch.cat(terms, dim=1))


def _event_spans(panel: Panel) -> dict[str, list[list[int]]]:
    """A kind of event is a name with the series that it concerns. The others learn that it has no effect."""
    events, found = panel.schema.events, dict[str, list[list[int]]]()
    if events:
        clocks = event_clocks(panel.axis, np.array([(event.start, event.end - 1) for event in events]), 0)
        for event, span in zip(events, clocks.tolist(), strict=True):
            found.setdefault(repr((event.name, event.where)), []).append(span)
    return found
