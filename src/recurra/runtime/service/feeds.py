"""`Feed`: what the service asks of a model, whatever its kind. Here too is the one for data on a time axis."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from recurra.errors import InputError, listing
from recurra.forecasting.detection.base import Detector
from recurra.io.table import Table

Settings = Mapping[str, object]  # further arguments of a model's `stream`


class Feed(ABC):
    """A model and its stream.

    Attributes:
        stream: None until `start`.
        key: The column of an answer that names the series.
        lasting: Whether an answer stands for a whole series, so that a later one takes its place.
        has_current: Whether a series has an answer as things stand.
        together: Whether the rows that came together for one series must all be taken or all refused.
        singly: Whether it takes only one row at a time.
        headless: The columns of CSV that has no header, if the model knows them.
        answer_rows: About how many rows answer one.
        timed: Whether the times of its answers always have a time of day.
    """

    stream: Any = None
    key = "series"
    lasting = True
    has_current = True
    together = False
    singly = False
    headless: list[str] | None = None
    answer_rows = 1
    timed = False

    def __init__(self, model: Any) -> None:
        self.model = model

    def start(self, state: Path | None, history: object, settings: Settings) -> None:
        """Start the stream from a state that exists, or else from the history or the training data."""
        self.stream = self.model.stream(history if state is None else None, resume=state, **settings)

    def reset(self, series: list[Hashable] | None) -> None:
        """Forget these series, or all."""
        self.stream.reset(series)

    def save(self, file: Path) -> None:
        """Write the whole state."""
        self.stream.save(file)

    def changes(self) -> dict:
        """What has changed since the last call, for a journal."""
        return self.stream.changes()

    @abstractmethod
    def id_columns(self, columns: Sequence[str]) -> Sequence[str]:
        """The columns that name the series of rows with these columns."""

    @abstractmethod
    def take(self, table: Table, names: Sequence[str], revise: bool, repeats: bool) -> pd.DataFrame:
        """Feed the stream and answer, or raise and change nothing. Rows that it passes over leave `table.cells`.

        Args:
            names: The series of each row, or "" where that is not known.
            revise, repeats: Whether rows may correct earlier ones, and whether they may repeat them.
        """

    @abstractmethod
    def current(self, series: Sequence[str]) -> pd.DataFrame:
        """The answers as things stand, for these series or else for all."""

    @abstractmethod
    def predict(self, table: Table, options: dict[str, Any]) -> pd.DataFrame:
        """The answer for a whole history, of which nothing is kept. Only a forecaster has `options`."""


def require_no_options(options: dict[str, Any]) -> None:
    """Raise if a model that is no forecaster is given a forecaster's options."""
    if options:
        raise InputError(f"Only a forecaster takes {listing(options)}. Send the rows alone.")


class PanelFeed(Feed):
    """A forecaster or an anomaly detector."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        schema = model.schema_
        self.lasting = self.has_current = not isinstance(model, Detector)
        self.together = schema.aggregate is not None
        self.headless = list(schema.given.targets) if "counted" in schema.settled else None
        self.answer_rows = model.horizon * len(schema.given.targets)
        self.timed = schema.axis.kind in ("span", "open")
        self._unheard = set[str]()
        self._note: Callable[[str], None] = print

    def start(self, state: Path | None, history: object, settings: Settings) -> None:
        if settings:
            raise InputError(f"Only a classifier or a regressor takes {listing(settings)}. Leave that out.")
        super().start(state, history, settings)

    def allow_replay(self, note: Callable[[str], None]) -> None:
        """Start a series afresh, with a note, if the first row for it is the first of its history."""
        self._unheard = set(map(str, self.stream.series))
        self._note = note

    def id_columns(self, columns: Sequence[str]) -> Sequence[str]:
        return () if self.headless else self.model.schema_.given.id_columns

    def take(self, table: Table, names: Sequence[str], revise: bool, repeats: bool) -> pd.DataFrame:
        if self._unheard and ("" in names or not self._unheard.isdisjoint(names)):
            self._replay(table)
        return self.stream.feed(table, revise=revise, repeats=repeats)

    def current(self, series: Sequence[str]) -> pd.DataFrame:
        if not self.has_current:
            raise InputError("An anomaly detector has no forecast. The answer to new rows holds their scores.")
        return self.stream.predict([self.stream.known_as(name) for name in series] or None)

    def predict(self, table: Table, options: dict[str, Any]) -> pd.DataFrame:
        if isinstance(self.model, Detector):
            require_no_options(options)
        return self.model.predict(table, **options)

    def _replay(self, table: Table) -> None:
        named, replayed = self.stream.overlapping(replace(table))
        again = [name for name in replayed if str(name) in self._unheard]
        if again:
            self.stream.reset(again)
            self._note(f"The input goes back to the start of {listing(again, 3)}, which starts afresh there.")
        self._unheard.difference_update(map(str, named))
