"""`SeriesStates`: all that a stream remembers of its series, and the form in which files hold it."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from recurra.forecasting.streaming.arrivals import Rows, stacked
from recurra.forecasting.streaming.checkpoints import REVISABLE, ROWS, SINCE, Checkpoints
from recurra.forecasting.streaming.placing import Jump
from recurra.forecasting.streaming.stepping import COUNT, NEXT, STATIC
from recurra.store import format1_forecasters
from recurra.store.slots import Arrays, Slots


class SeriesStates:
    """The arrays of each series, its rows that wait, and any jump in its time that is not yet confirmed.

    Attributes:
        waiting: The rows after each series' last target value.
        unconfirmed: By series, a `Jump` and the `contents` from before it.
    """

    def __init__(self, checkpoints: Checkpoints, plain: Arrays, step: int) -> None:
        """`plain` is a blank state without a checkpoint, and `step` that of the axis."""
        self._checkpoints = checkpoints
        self._plain = plain
        self._step = step
        self.slots = Slots(checkpoints.blank)
        self.waiting: dict[Hashable, Rows] = {}
        self.unconfirmed: dict[Hashable, tuple[Jump, dict]] = {}
        # The steps of each series when `changes` last gave it, for as long as it has only gone on from there.
        self._journaled: dict[Hashable, int] = {}

    def current(self, names: Sequence[Hashable] | None, *keys: str) -> Arrays:
        """Like `Slots.get`, once the predictor's states have read all their rows."""
        at = self.slots.positions(names)
        self._checkpoints.catch_up(self.slots.arrays, at, list(self.slots.rows) if names is None else names)
        return self.slots.get(names, *keys)

    def append(self, names: Sequence[Hashable], at: np.ndarray, rows: np.ndarray) -> None:
        """Take the next `(series, steps, columns)` rows of the series `at` these positions, for `current` to read."""
        for first in range(0, rows.shape[1], REVISABLE):
            self._checkpoints.append(self.slots.arrays, at, rows[:, first : first + REVISABLE], names)
        self.slots.touch(names)

    def extend(self, moves: Mapping[Hashable, Rows]) -> None:
        """Like `append`, for series that may be new or have unequally many rows."""
        for names, firsts, rows, static in stacked(moves):
            self.slots.put(names, {NEXT: firsts, STATIC: static})
            self.append(names, self.slots.positions(names), rows)

    def replace(self, names: Sequence[Hashable], state: Arrays) -> None:
        """Take on states in which earlier steps have changed."""
        self.slots.put(names, state)
        for name in names:
            self._journaled.pop(name, None)

    def due(self, name: Hashable) -> int | None:
        """The unit of a series' next step, or None if it has had none."""
        started = name in self.slots.rows and self.slots.value(name, COUNT)
        return self.slots.value(name, NEXT) if started else None

    def now(self) -> int | None:
        """The latest unit that any series is due at, leaving out unconfirmed far jumps. None if there is none."""
        counts, dues = self.slots.get(None, COUNT, NEXT).values()
        dues = dues.copy()
        for name, (jump, _) in self.unconfirmed.items():
            if jump.far:
                dues[self.slots.rows[name]] = jump.expected
        return dues[counts > 0].max() if counts.any() else None

    def settle(self, moved: Iterable[Hashable], waiting: Mapping[Hashable, Rows]) -> None:
        """Accept the jumps that these series' latest steps confirm, and keep the rows that wait."""
        for name in self.unconfirmed.keys() & moved if self.unconfirmed else ():
            if self.unconfirmed[name][0].confirmed(self.due(name), self._step):
                self.accept(name)
        self.slots.touch(waiting)
        for name, rows in waiting.items():
            self.waiting[name] = rows
            if not len(rows.values):
                del self.waiting[name]

    def remember_jump(self, name: Hashable, jump: Jump, state: Arrays, waiting: Rows) -> None:
        """Remember a series as it was before a jump, unless an earlier jump is not yet confirmed."""
        before = {"series": [name], "state": state, "waiting": {name: tuple(waiting)}, "before_jump": {}}
        self.unconfirmed.setdefault(name, (jump, before))
        self._journaled.pop(name, None)

    def accept(self, name: Hashable) -> None:
        """Take a series' jump to be real."""
        del self.unconfirmed[name]
        self._journaled.pop(name, None)

    def forget(self, names: Sequence[Hashable] | None) -> None:
        """Forget these series, or all."""
        self.slots.drop(names)
        for table in (self.waiting, self.unconfirmed, self._journaled):
            for name in list(table) if names is None else names:
                table.pop(name, None)

    def contents(self, names: Sequence[Hashable] | None = None, revisable: bool = True) -> dict:
        """The state of these series, or of all, as a file holds it. Only a `revisable` one has the checkpoints."""
        if names is None:
            names = list(dict.fromkeys([*self.slots.rows, *self.waiting]))
        started = [name for name in names if name in self.slots.rows]
        unconfirmed = {name: self.unconfirmed[name] for name in names if name in self.unconfirmed}
        return {
            "series": started,
            "state": self.current(started, *(self.slots.blank if revisable else self._plain)),
            "waiting": self._waiting_of(names),
            "before_jump": {name: before | {"jump": tuple(jump)} for name, (jump, before) in unconfirmed.items()},
        }

    def restore(self, contents: dict) -> None:
        """Take on some `contents`. Series that they do not hold stay as they are."""
        if "before_jump" not in contents:
            contents = format1_forecasters.stream_contents(contents, self._plain)
        if ROWS not in contents["state"]:
            contents = contents | {"state": self._checkpoints.started(contents["state"])}
        self.slots.restore(contents)
        for name in contents["series"]:
            for table in (self.waiting, self.unconfirmed, self._journaled):
                table.pop(name, None)
        self.settle((), {name: Rows(*rows) for name, rows in contents["waiting"].items()})
        for name, before in contents["before_jump"].items():
            self.unconfirmed[name] = self._jump(name, before), before

    def changes(self) -> dict:
        """What has changed since the last call, for a journal.

        A state is far larger than its rows. So of a series that has only gone on, only the new rows are given.
        """
        names = self.slots.changed()
        counts, since = self.slots.get(names, COUNT, SINCE).values()
        whole, added = [], {}
        for name, count, kept in zip(names, counts.tolist(), since.tolist(), strict=True):
            if name in self._journaled and count - self._journaled[name] <= kept:
                added[name] = count - self._journaled[name]
            else:
                whole.append(name)
            if name in self.slots.rows:
                self._journaled[name] = count
        brief, sizes = list(added), np.array(list(added.values()), np.int64)
        rows = {"series": brief, "sizes": sizes, "values": self._latest(brief, sizes)}
        changes = {"rows": rows | self.slots.get(brief, NEXT, STATIC) | {"waiting": self._waiting_of(brief)}}
        return changes | self.contents(whole) if whole else changes

    def replay(self, entries: Iterable[dict]) -> None:
        """Take on some `contents`, and then each of the `changes` that followed."""
        for entry in entries:
            if "series" in entry:
                self.restore(entry)
            if rows := entry.get("rows"):
                names = rows["series"]
                firsts = rows[NEXT] - rows["sizes"] * self._step
                moves = map(Rows, firsts, _by_series(rows["values"], rows["sizes"]), rows[STATIC])
                self.extend(dict(zip(names, moves, strict=True)))
                for name in names:
                    self.waiting.pop(name, None)
                self.waiting |= {name: Rows(*each) for name, each in rows["waiting"].items()}
        self.current(None)  # a stream that answers as it advances expects no unread rows

    def latest_rows(self, names: Sequence[Hashable]) -> list[Rows]:
        """The rows of each of these series since its checkpoint."""
        dues, since, static = self.slots.get(names, NEXT, SINCE, STATIC).values()
        return list(map(Rows, dues - since * self._step, _by_series(self._latest(names, since), since), static))

    def rewound(self, names: Sequence[Hashable]) -> Arrays:
        """The states of these series at their checkpoints."""
        return self._checkpoints.rewound(self.slots.get(names))

    def _latest(self, names: Sequence[Hashable], counts: np.ndarray) -> np.ndarray:
        at = self.slots.positions(names)
        return self._checkpoints.latest(self.slots.arrays, at, counts)

    def _waiting_of(self, names: Sequence[Hashable]) -> dict[Hashable, tuple]:
        return {name: tuple(self.waiting[name]) for name in names if name in self.waiting}

    def _jump(self, name: Hashable, before: dict) -> Jump:
        if "jump" in before:
            return Jump(*before["jump"])
        # Version 0.2 kept a jump on trial only until the next row.
        landed = self.slots.value(name, NEXT) - self._step
        return Jump(before["state"][NEXT][0], landed, far=False)


def _by_series(rows: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    return [rows[end - size : end] for size, end in zip(sizes.tolist(), sizes.cumsum().tolist(), strict=True)]
