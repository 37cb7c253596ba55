"""`SequenceFeed`: the service's view of a classifier or a regressor."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recurra.data.long_table import Sequences
from recurra.errors import InputError, suggestion
from recurra.forecasting.streaming.checkpoints import REVISABLE
from recurra.io.numbers import read_numbers
from recurra.io.table import Table
from recurra.runtime.service.feeds import Feed, Settings, require_no_options
from recurra.sequences.cases import as_case
from recurra.sequences.model import SequenceModel
from recurra.store.slots import restore_state, save_state

_ID_NAMES = ("id", "series", "unique_id")
_TIME_NAMES = ("time", "step", "t", "ds")


class _Latest(NamedTuple):
    """A series' last answer, and digests of its last rows that had a time, by which a repeat is known."""

    answer: dict[str, object]
    digests: list[str]


class SequenceFeed(Feed):
    """Its stream keeps no answers, so this keeps each series' last one and saves it with the state.

    A model that knows no column names takes an optional id and time, then the channels in order, or the text.
    """

    key = "id"

    def __init__(self, model: SequenceModel) -> None:
        super().__init__(model)
        self._columns = model.columns_
        self.singly = self._columns is None
        self.lasting = model.output != "step"
        self._latest: dict[str, _Latest] = {}
        self._changed = set[str]()

    def start(self, state: Path | None, history: object, settings: Settings) -> None:
        super().start(state, history, settings)
        if state is not None:
            restore_state(state, self.model.identity(), self._restore)

    def reset(self, series: list[Hashable] | None) -> None:
        super().reset(series)
        kept = set(map(str, self.stream.series))
        self._latest = {name: latest for name, latest in self._latest.items() if name in kept}

    def save(self, file: Path) -> None:
        latest = {name: tuple(each) for name, each in self._latest.items()}
        save_state(file, self.model.identity(), self.stream.contents() | {"latest": latest})

    def changes(self) -> dict:
        latest = {name: tuple(self._latest[name]) for name in self._changed}
        self._changed.clear()
        return self.stream.changes() | {"latest": latest}

    def _restore(self, contents: dict) -> None:
        self._latest |= {name: _Latest(*each) for name, each in contents.get("latest", {}).items()}

    def id_columns(self, columns: Sequence[str]) -> Sequence[str]:
        name = self._columns.id if self._columns else _first_of(columns, _ID_NAMES)
        return [name] if name else []

    def take(self, table: Table, names: Sequence[str], revise: bool, repeats: bool) -> pd.DataFrame:
        if revise:
            raise InputError("A classifier or a regressor keeps no past steps to revise. Send the rows without it.")
        if self._columns:
            if "text" in self._columns.settled and not self._columns.id:  # each row is a case of its own
                return self.predict(table, {})
            read = sum(map(len, Sequences.like(table, self._columns).times))
            table.cells = table.cells[:read]  # the reader takes last rows without a time for a file's footer
        # Rows that name no series are of one, which the stream names.
        unnamed = "1" if self._columns else "0"
        names = [name or unnamed for name in names[: len(table.cells)]]
        digests = self._digests(table)
        new = np.array([not (repeats and self._has_had(*row)) for row in zip(names, digests, strict=True)])
        found = self._feed(replace(table, cells=table.cells[new])) if new.any() else pd.DataFrame({"id": []})
        self._remember(found, [row for row, fresh in zip(zip(names, digests, strict=True), new, strict=True) if fresh])
        repeated = set(names) - set(found.id.astype(str)) if not new.all() else ()
        parts = [part for part in (found, self._answers(sorted(repeated))) if len(part)]
        return pd.concat(parts, ignore_index=True) if parts else found

    def current(self, series: Sequence[str]) -> pd.DataFrame:
        for name in series:
            if name not in self._latest:
                raise InputError(f"No row has come for the series {name!r}.{suggestion(name, self._latest)}")
        return self._answers(series or list(self._latest))

    def predict(self, table: Table, options: dict[str, Any]) -> pd.DataFrame:
        require_no_options(options)
        if self._columns:
            return self.model.predict_table(Sequences.like(table, self._columns))
        id, time, channels = _roles(table)
        if not self._whole_cases(table, channels):
            return self.model.predict_table(Sequences(table, id, time, channels=channels))
        found = self.model.predict_table([self._case(table, channels, row) for row in range(len(table.cells))])
        return found.assign(id=table.cells[id].to_numpy()[found.id]) if id else found

    def _feed(self, table: Table) -> pd.DataFrame:
        if self._columns:
            return self.stream.update(table)
        id, time, channels = _roles(table)
        series = str(table.cells[id].iloc[0]) if id else "0"
        keys: dict[str, object] = {"id": series}
        if time:
            step = read_numbers(table, time)[0]
            if step % 1 != 0 or abs(step) > 2**53:
                raise table.error(time, table.cells.index[0], "the time must be a whole number of steps.")
            keys["time"] = int(step)
        if self._whole_cases(table, channels):
            x = self._case(table, channels, 0)
        else:
            x = np.array([read_numbers(table, name) for name in channels]).T
        return pd.DataFrame(keys | self.stream.update_columns(x, self.stream.known_as(series), keys.get("time")))

    def _whole_cases(self, table: Table, channels: list[str]) -> bool:
        """Whether a row holds text or a list, and not a number for each channel."""
        listed = len(channels) == 1 and isinstance(table.cells[channels[0]].iloc[0], list)
        return listed or bool(self.model.encoding_.vocabulary)

    def _case(self, table: Table, channels: list[str], row: int) -> object:
        cell = table.cells[channels[-1]].iloc[row] if channels else ""
        if not isinstance(cell, str | list):
            raise table.error(channels[-1], table.cells.index[row], "this must be text or a list.")
        as_case(cell, f"Row {table.cells.index[row]}")
        return cell

    def _digests(self, table: Table) -> list[str]:
        """A digest of each row, or "" if it has no time, since it may then well be a new step with the same values."""
        if not (self._columns.time if self._columns else _roles(table)[1]):
            return [""] * len(table.cells)
        rows = table.cells.sort_index(axis=1).to_numpy(object).tolist()
        return [hashlib.blake2b(repr(row).encode(), digest_size=8).hexdigest() for row in rows]

    def _has_had(self, name: str, digest: str) -> bool:
        return name in self._latest and digest in self._latest[name].digests

    def _remember(self, found: pd.DataFrame, rows: list[tuple[str, str]]) -> None:
        for answer in found.drop_duplicates("id", keep="last").to_dict("records"):
            name = str(answer["id"])
            self._latest[name] = _Latest(answer, self._latest[name].digests if name in self._latest else [])
            self._changed.add(name)
        for name, digest in rows:
            if digest and name in self._latest:
                digests = self._latest[name].digests
                digests[:] = [*digests, digest][-REVISABLE:]

    def _answers(self, names: Sequence[str]) -> pd.DataFrame:
        return pd.DataFrame([self._latest[name].answer for name in names if name in self._latest])


def _first_of(columns: Sequence[str], names: Sequence[str]) -> str | None:
    return next((column for column in columns if column.lower() in names), None)


def _roles(table: Table) -> tuple[str | None, str | None, list[str]]:
    """The id column, the time column and the others, for a model that knows no column names."""
    columns = list(table.cells.columns)
    id, time = _first_of(columns, _ID_NAMES), _first_of(columns, _TIME_NAMES)
    return id, time, [name for name in columns if name not in (id, time)]
