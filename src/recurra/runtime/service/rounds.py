"""`Rounds`: feeds the rows that have arrived in as few calls as it can, and gives each bad row its own error."""

import functools
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from recurra.data.ids import joined_names
from recurra.errors import CellError, DataWarning, FallbackWarning, InputError
from recurra.forecasting.streaming.placing import MisplacedRows
from recurra.io.numbers import plain_label
from recurra.io.table import Table
from recurra.runtime.service.feeds import Feed

MOST_ERRORS = 1000  # that are sought in one delivery, since each takes a call to find
WAITING = "A series is forecast once it has a value, and rows with an empty target have given its future columns."
_plain_label = functools.lru_cache(1 << 16)(plain_label)  # the same ids come again and again

Cells = dict[str, object]
MakeTable = Callable[[list[Cells], list[int]], Table]  # from rows with the same columns, and their numbers


class Delivery(NamedTuple):
    """Rows that came together and get one answer, as a line or a request does, by their numbers."""

    rows: dict[int, Cells]
    revise: bool = False


@dataclass
class Outcome:
    """What came of some deliveries, each of which is known by its position among them.

    Attributes:
        answers: The answers to all, in order, indexed by delivery.
        errors: By delivery, why each row that was refused was.
        notes: By delivery, any warnings about it.
    """

    answers: pd.DataFrame = field(default_factory=pd.DataFrame)
    errors: defaultdict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    notes: defaultdict[int, list[str]] = field(default_factory=lambda: defaultdict(list))


class _Row(NamedTuple):
    delivery: int
    number: int
    series: str  # "" if it is not known
    cells: Cells


class Rounds:
    """Takes one batch of deliveries.

    A round has the next rows of any number of series. Those of one series come from one delivery, so that each
    delivery is answered as if it had come alone.

    Args:
        repeats: Whether a row that the stream has had is passed over, and not refused.
    """

    def __init__(self, feed: Feed, make_table: MakeTable, repeats: bool) -> None:
        self._feed = feed
        self._make_table = make_table
        self._repeats = repeats
        self._outcome = Outcome()
        self._parts: list[pd.DataFrame] = []

    def take(self, deliveries: Sequence[Delivery]) -> Outcome:
        """Feed the deliveries in their order."""
        for rows in self._rounds(deliveries):
            revise = deliveries[rows[0].delivery].revise
            pending = [rows]
            while pending:
                pending += reversed(self._attempt(pending.pop(), revise))
        if self._parts:
            self._outcome.answers = self._joined_parts()
        return self._outcome

    def _rounds(self, deliveries: Sequence[Delivery]) -> list[list[_Row]]:
        """A series' turn ends with its delivery, and where its rows' columns change."""
        names = iter(series_of(self._feed, [cells for each in deliveries for cells in each.rows.values()]))
        turns = Counter[str]()
        latest: dict[str, object] = {}
        rounds = defaultdict[tuple, list[_Row]](list)
        for position, delivery in enumerate(deliveries):
            for number, cells in delivery.rows.items():
                columns = tuple(cells)
                series = next(names)
                alone = (position, number) if self._feed.singly else None
                if latest.get(series) != (position, columns, alone):
                    latest[series] = position, columns, alone
                    turns[series] += 1
                key = turns[series], columns, delivery.revise, not series, alone
                rounds[key].append(_Row(position, number, series, cells))
        return [rounds[key] for key in sorted(rounds, key=lambda key: key[0])]

    def _attempt(self, rows: list[_Row], revise: bool) -> list[list[_Row]]:
        """Feed some rows of a round. Returns the parts of them that are still to be tried, in order."""
        # An error is final only for the rows of one delivery, and then it must give their own numbers.
        lone = rows[0].delivery == rows[-1].delivery
        numbers = [row.number for row in rows] if lone else list(range(len(rows)))
        table = self._make_table([row.cells for row in rows], numbers)
        try:
            with noting() as notes:
                found = self._feed.take(table, [row.series for row in rows], revise, self._repeats)
        except InputError as error:
            return self._narrowed(dict(zip(numbers, rows, strict=True)), error)
        read = set(table.cells.index) if len(rows) > 1 else set(numbers)
        self._keep(found, [row for number, row in zip(numbers, rows, strict=True) if number in read], notes)
        # The reader takes last rows without a time for a file's footer. Alone, each gets its error.
        return [[row] for number, row in zip(numbers, rows, strict=True) if number not in read]

    def _narrowed(self, rows: dict[int, _Row], error: InputError) -> list[list[_Row]]:
        """Refuse the rows that an error is surely about, and split the others so that it will be found."""
        by_series = defaultdict[str, list[_Row]](list)
        for row in rows.values():
            by_series[row.series].append(row)
        groups = list(by_series.values())
        if len(rows) == 1 or (len(groups) == 1 and self._feed.together):
            self._refuse(groups[0], str(error))
            return []
        if all(len(self._outcome.errors.get(row.delivery, ())) >= MOST_ERRORS for row in rows.values()):
            self._refuse(list(rows.values()), f"Not used, since over {MOST_ERRORS:,} rows have errors. Send it again.")
            return []
        if len(groups) == 1:
            if isinstance(error, CellError) and error.row in rows:
                return [[row for number, row in rows.items() if number != error.row], [rows[error.row]]]
            groups = [[row] for row in groups[0]]
        elif isinstance(error, MisplacedRows) and by_series.keys() >= set(map(_label, error.problems)):
            return self._apart(by_series, error)
        half = len(groups) // 2
        return [_in_order(groups[:half]), _in_order(groups[half:])]

    def _apart(self, by_series: dict[str, list[_Row]], error: MisplacedRows) -> list[list[_Row]]:
        """Take out the series that the error names. Where one has a single row, its problem is that row's."""
        parts = []
        for name, problem in error.problems.items():
            own = by_series.pop(_label(name))
            if len(own) == 1:
                self._refuse(own, problem)
            else:
                parts.append(own)
        return [_in_order(list(by_series.values())), *parts] if by_series else parts

    def _refuse(self, rows: list[_Row], message: str) -> None:
        for row in rows:
            self._outcome.errors[row.delivery][row.number] = message

    def _keep(self, found: pd.DataFrame, rows: list[_Row], notes: list[str]) -> None:
        """Give the answers and the notes of one call to the deliveries that they are for."""
        delivery_of = {row.series: row.delivery for row in rows}
        deliveries = set(delivery_of.values())
        if len(deliveries) == 1:
            index = np.full(len(found), rows[0].delivery)
        else:
            codes, names = pd.factorize(found[self._feed.key])
            index = np.array([delivery_of[_label(name)] for name in names], int)[codes]
        self._parts.append(found.set_axis(index))
        for note in notes:
            named = {delivery for series, delivery in delivery_of.items() if f"'{series}'" in note}
            for delivery in named or deliveries:
                self._outcome.notes[delivery].append(note)

    def _joined_parts(self) -> pd.DataFrame:
        parts = [part for part in self._parts if len(part)] or self._parts[:1]
        if len(parts) == 1:
            return parts[0].take(np.argsort(parts[0].index, kind="stable"))
        answers = pd.concat(parts)
        keys = [answers.index.to_numpy(), answers[self._feed.key].to_numpy(str)]
        order = np.lexsort(keys[::-1])
        if self._feed.lasting:  # a delivery gets only the last answer for each of its series
            calls = pd.Series(np.repeat(np.arange(len(parts)), list(map(len, parts))))
            latest = (calls == calls.groupby(keys).transform("max")).to_numpy()
            order = order[latest[order]]
        return answers.take(order)


@contextmanager
def noting() -> Iterator[list[str]]:
    """A list that, at the end, holds the warnings about the data that were raised meanwhile."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        warnings.simplefilter("always", FallbackWarning)
        yield notes
    ours = (each for each in caught if issubclass(each.category, DataWarning | FallbackWarning))
    notes += dict.fromkeys(str(each.message) for each in ours)


def series_of(feed: Feed, rows: Sequence[Cells]) -> list[str]:
    """Each row's series as the stream will name it, or "" where that is not known."""
    alike = defaultdict[tuple[str, ...], list[int]](list)
    for position, cells in enumerate(rows):
        alike[tuple(cells)].append(position)
    found = np.full(len(rows), "", object)
    for columns, positions in alike.items():
        try:
            id_columns = feed.id_columns(columns)
            if not set(id_columns) <= set(columns):  # they may be spelled otherwise
                id_columns = list(map(Table(pd.DataFrame(columns=columns)).find, id_columns))
        except InputError:  # the stream will say so of each row
            continue
        ids = [np.array([_label(rows[at][name]) for at in positions], object) for name in id_columns]
        if ids:
            found[positions] = joined_names(ids) if len(ids) > 1 else ids[0]
    return found.tolist()


def _label(cell: object) -> str:
    return "" if cell is None else _plain_label(str(cell))


def _in_order(groups: list[list[_Row]]) -> list[_Row]:
    return sorted((row for group in groups for row in group), key=lambda row: (row.delivery, row.number))
