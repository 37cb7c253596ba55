"""The state of every series of a stream, in arrays with a row for each."""

import functools
import os
import re
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from recurra.errors import InputError
from recurra.io.numbers import plain_label
from recurra.io.places import is_url, path_of
from recurra.store import journal, storage

Arrays = dict[str, np.ndarray]  # whose first axis is the series

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Method = Callable[Concatenate[Any, _Arguments], _Result]


def one_at_a_time(method: _Method[_Arguments, _Result]) -> _Method[_Arguments, _Result]:
    """Make threads take turns at a method of a stream, which keeps its `Slots` in `_slots`."""

    @functools.wraps(method)
    def locked(stream: Any, /, *arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        with stream._slots.lock:
            return method(stream, *arguments, **options)

    return locked


class Slots:
    """Rows by name. `get` and `put` take a list of names, or None for all.

    Args:
        blank: One row before any step.
    """

    def __init__(self, blank: Arrays) -> None:
        self.blank, self.rows = blank, dict[Hashable, int]()
        self._arrays, self._changed = self.fresh(0), dict[Hashable, None]()
        self._as_written: dict[str, str] = {}  # restored names by their plain form, which is how tables give them
        self.lock = threading.RLock()

    def __getstate__(self) -> dict:
        return vars(self) | {"lock": None}

    def __setstate__(self, state: dict) -> None:
        vars(self).update(state, lock=threading.RLock())

    def fresh(self, count: int) -> Arrays:
        """The state of this many new series."""
        return {key: np.zeros((count, *np.shape(row)), row.dtype) for key, row in self.blank.items()}

    def get(self, names: Sequence[Hashable] | None, *keys: str) -> Arrays:
        """The state of these series, or these `keys` of it; blank for one that has none. Do not write to it."""
        arrays = {key: self._arrays[key] for key in keys} if keys else self._arrays
        if names is None:
            exact = len(arrays[next(iter(arrays))]) == len(self.rows)
            return arrays if exact else {key: array[: len(self.rows)] for key, array in arrays.items()}
        rows = self.positions(names)
        return {key: self._arrays[key].take(rows, 0) for key in arrays}

    def positions(self, names: Sequence[Hashable] | None) -> np.ndarray:
        """Where these series lie in `arrays`. One that has no state gets the row after the last, which is blank."""
        if names is None:
            return np.arange(len(self.rows))
        self._reserve(len(self.rows) + 1)
        return np.array([self.rows.get(name, len(self.rows)) for name in names], np.intp)

    @property
    def arrays(self) -> Arrays:
        """The state of all series and some spare rows, to change in place. A call with names may replace them."""
        return self._arrays

    def value(self, name: Hashable, key: str) -> Any:
        """One entry of the state of a series that has one."""
        return self._arrays[key][self.rows[name]]

    def put(self, names: Sequence[Hashable] | None, state: Arrays) -> None:
        """Set the state of these series, or some keys of it, and add those that are new.

        The arrays for all series must have every key. They are kept, not copied.
        """
        if names is None:
            self._arrays = state
            return
        rows = np.array(self.add(names), np.intp)
        self.touch(names)
        for key in self._arrays.keys() & state.keys():
            self._arrays[key][rows] = state[key]

    def touch(self, names: Iterable[Hashable]) -> None:
        """Count these series as changed."""
        self._changed.update(dict.fromkeys(names))

    def changed(self) -> list[Hashable]:
        """The series that have been put by name, or touched, since the last call, with new ones in their order."""
        names, self._changed = self._changed, {}
        return sorted(names, key=lambda name: self.rows.get(name, -1))

    def known_as(self, name: Hashable) -> Hashable:
        """A name as the series already has it: 7 and "7" are one, as a frame and a file would write it."""
        if name in self.rows:
            return name
        other = int(name) if isinstance(name, str) and re.fullmatch(r"0|-?[1-9]\d*", name) else str(name)
        other = self._as_written.get(str(name), other)
        return other if other in self.rows else name

    def add(self, names: Sequence[Hashable]) -> list[int]:
        """The rows of these series, with a blank one for each that is new."""
        rows = [self.rows.setdefault(name, len(self.rows)) for name in names]
        self._reserve(len(self.rows))
        return rows

    def _reserve(self, count: int) -> None:
        if count > (room := len(next(iter(self._arrays.values())))):
            more = self.fresh(max(count - room, room // 2))
            self._arrays = {key: np.concatenate([array, more[key]]) for key, array in self._arrays.items()}

    def drop(self, names: Sequence[Hashable] | None) -> None:
        """Forget these series."""
        gone = set(self.rows if names is None else names)
        kept = [name for name in self.rows if name not in gone]
        self._arrays, self.rows = self.get(kept), {name: row for row, name in enumerate(kept)}

    def contents(self, names: Sequence[Hashable] | None = None) -> dict:
        """A copy of the state of these series, or of all, as `storage` can write it."""
        held = [name for name in (self.rows if names is None else names) if name in self.rows]
        return {"series": held, "state": self.get(held)}

    def restore(self, contents: dict) -> None:
        """Undo `contents`."""
        names, state = contents["series"], contents["state"]
        for key, row in self.blank.items():
            if state[key].shape != (len(names), *np.shape(row)):
                raise InputError(f"its '{key}' has shape {state[key].shape}, which does not fit the model.")
        self.put(names, state)
        odd = (name for name in names if isinstance(name, str) and not (name.isascii() and name.isprintable()))
        self._as_written |= {plain_label(name): name for name in odd}


def save_state(file: storage.File | IO[bytes], model: str, contents: dict) -> None:
    """Write a stream's state, marked with the digest of its `model`."""
    storage.write(file, "stream", {"model": model, "contents": contents})
    if local := _local(file):
        journal.journal_of(local).unlink(missing_ok=True)


@contextmanager
def saved_state(file: storage.File | IO[bytes], model: str) -> Iterator[Iterator[dict]]:
    """The contents that `save_state` wrote, and then each change in their journal. Errors meanwhile name the file."""
    local = _local(file)
    changes = journal.entries(local, storage.checksum(local)) if local else ()
    content = storage.read(file, "stream")
    with storage.restoring(file):
        if content["model"] != model:
            raise InputError("it is the state of another model. Start this one's stream from the data.")
        yield chain([content["contents"]], changes)


def _local(file: storage.File | IO[bytes]) -> Path | None:
    """The path of a file on this machine. A URL or a buffer has none, and so has no journal."""
    return path_of(file) if isinstance(file, str | os.PathLike) and not is_url(file) else None


def restore_state(file: storage.File | IO[bytes], model: str, restore: Callable[[dict], None]) -> None:
    """Give `restore` each part of a `saved_state`."""
    with saved_state(file, model) as entries:
        for contents in entries:
            restore(contents)
