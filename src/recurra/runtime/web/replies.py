"""`Replies`: from the rows of requests, through the service, to the JSON that answers them."""

import json
from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic_core import to_json

from recurra.errors import InputError
from recurra.io.table import Table
from recurra.runtime.service.rounds import WAITING, Cells, Delivery, noting
from recurra.runtime.service.service import Service
from recurra.runtime.web.bodies import HistoryBody, ObservationsBody, RowsBody
from recurra.runtime.web.metrics import Meters

_NO_ROW = 'A row must be an object such as {"time": 1, "value": 2}.'


class Reply(NamedTuple):
    """An HTTP status, and a body of JSON."""

    status: int
    body: bytes


def problem(status: int, detail: str) -> Reply:
    """The reply to a request that is refused whole."""
    return Reply(status, to_json({"detail": detail}))


class Replies:
    """Only one thread may use it at a time. Rows reach the model as tables, so no text is taken for a file's name.

    Args:
        streamless: Why the model has no stream, if it has none.
    """

    def __init__(self, service: Service, meters: Meters, streamless: str | None) -> None:
        self._service = service
        self._feed = service.feed
        self._meters = meters
        self._streamless = streamless

    def observe(self, requests: Sequence[ObservationsBody]) -> list[Reply]:
        """Feed the stream with the rows of these requests, in their order."""
        if self._streamless:
            return [problem(409, self._streamless)] * len(requests)
        deliveries = [
            Delivery({number: row for number, row in enumerate(each.rows) if _is_row(row)}, each.revise)
            for each in requests
        ]
        try:
            outcome = self._service.observe(deliveries, self._table, repeats=True)
        except InputError as error:  # the state could not be written
            return [problem(503, f"{error} Send the rows again once that is mended.")] * len(requests)
        records = self._records(outcome.answers)
        bounds = np.searchsorted(outcome.answers.index, np.arange(len(requests) + 1)).tolist()
        replies = []
        for position, request in enumerate(requests):
            errors = {number: _NO_ROW for number, row in enumerate(request.rows) if not _is_row(row)}
            errors |= outcome.errors.get(position, {})
            own = records[bounds[position] : bounds[position + 1]]
            used = len(request.rows) - len(errors)
            notes = outcome.notes.get(position, [])
            if used and not own and self._feed.lasting:
                notes = [*notes, WAITING]
            replies.append(_reply(own, notes, errors, refused=bool(errors) and not used))
            self._meters.rows.labels("used").inc(used)
            self._meters.rows.labels("refused").inc(len(errors))
        self._meters.batches.inc()
        return replies

    def current(self, series: Sequence[str]) -> Reply:
        """The answers as things stand, for these series or else for all."""
        if self._streamless:
            return problem(409, self._streamless)
        try:
            with noting() as notes:
                found = self._feed.current(list(dict.fromkeys(series)))
        except InputError as error:
            unknown = self._feed.has_current and not set(map(str, self._feed.stream.series)).issuperset(series)
            return problem(404 if unknown else 409, str(error))
        return _reply(self._records(found), notes, {})

    def predict(self, request: HistoryBody) -> Reply:
        """The answer for a whole history."""
        options: dict[str, Any] = {name: value for name, value in request if name != "rows" and value is not None}
        future = options.pop("future", None)
        if future:
            options["future"] = self._table(future.rows if isinstance(future, RowsBody) else future, None, "future")
        table = self._table(request.rows, None)
        try:
            with noting() as notes:
                found = self._feed.predict(table, options)
        except InputError as error:
            return problem(422, str(error))
        return _reply(self._records(found), [*map(str, table.notes), *notes], {})

    def count_series(self) -> None:
        """Bring the gauge of the series up to date."""
        self._meters.series.set(0 if self._streamless else len(self._feed.stream.series))

    def _table(self, rows: list[Cells], numbers: list[int] | None, name: str = "rows") -> Table:
        rows = [{column: self._cell(cell) for column, cell in row.items()} for row in rows]
        return Table(pd.DataFrame(rows, numbers, dtype=object), f"the request's {name}")

    def _cell(self, cell: object) -> object:
        """A value that no column of a table can hold becomes text. Only a model of arrays takes a list."""
        if isinstance(cell, dict) or (isinstance(cell, list) and not self._feed.singly):
            return json.dumps(cell)
        return str(cell) if isinstance(cell, int) and cell.bit_length() > 63 else cell

    def _records(self, table: pd.DataFrame) -> list[Cells]:
        """The rows of a table, with its times written as `recurra stream` writes them."""
        columns = {}
        for name, column in table.items():
            if column.dtype.kind == "M":
                codes, times = pd.factorize(column)
                columns[name] = self._service.time_texts(times)[codes].tolist()
            else:
                columns[name] = column.tolist()
        return list(map(dict, map(zip, repeat(columns), zip(*columns.values(), strict=True))))


def _is_row(row: object) -> bool:
    return isinstance(row, dict) and bool(row)


def _reply(rows: list[Cells], notes: list[str], errors: dict[int, str], refused: bool = False) -> Reply:
    listed = [{"row": number, "message": errors[number]} for number in sorted(errors)]
    body: dict[str, object] = {"rows": rows, "errors": listed, "notes": notes}
    if refused:
        body["detail"] = listed[0]["message"]
    return Reply(422 if refused else 200, to_json(body, inf_nan_mode="null", fallback=str))
