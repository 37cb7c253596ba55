"""Runs a stream over lines of CSV or JSON, answering each as soon as it has come."""

import io
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from recurra.io.writing import as_json_lines, write_csv
from recurra.runtime.lines import LineReader, arrivals
from recurra.runtime.service.feeds import PanelFeed, Settings
from recurra.runtime.service.rounds import WAITING, Delivery, series_of
from recurra.runtime.service.service import Service, alone_with

# A batch's answers are sent together, so these bound their memory and how long the first one waits.
_MOST_ROWS = 100_000
_MOST_ROUNDS = 256


def serve(
    model: Any,
    source: io.BufferedIOBase,
    send: Callable[[str], None],
    note: Callable[[str], None],
    state: Path | None = None,
    history: object = None,
    forget: Sequence[str] | None = (),
    revise: bool = False,
    settings: Settings | None = None,
) -> int:
    """Answer the lines of `source` until it ends, and return how many were refused.

    The state is on the disk before the answers to the lines that it holds are sent.

    Args:
        forget: The series to reset first; None for all.
        revise: Whether lines may correct recent values.
    """
    with alone_with(state):
        service = Service(model, state)
        service.start(history, forget, settings)
        feed = service.feed
        if isinstance(feed, PanelFeed) and state is None and history is None and not revise:
            feed.allow_replay(note)
        encoding = model.schema_.reading.encoding if isinstance(feed, PanelFeed) else None
        session = _Session(service, LineReader(feed.headless, encoding), send, note, revise)
        for lines in arrivals(source, max(1, _MOST_ROWS // feed.answer_rows)):
            session.answer(lines)
        service.close()
        return session.refused


class _Session:
    """Answers batches of lines. It sends one header, and gives each note once."""

    def __init__(
        self,
        service: Service,
        reader: LineReader,
        send: Callable[[str], None],
        note: Callable[[str], None],
        revise: bool,
    ) -> None:
        self._service = service
        self._reader = reader
        self._send = send
        self._note = note
        self._revise = revise
        self._noted = set[str]()
        self._header = True
        self.refused = 0

    def answer(self, lines: list[bytes]) -> None:
        rows, errors = self._reader.rows(lines)
        deliveries = []
        turns = Counter[str]()
        for (number, cells), series in zip(
            rows.items(), series_of(self._service.feed, list(rows.values())), strict=True
        ):
            deliveries.append(Delivery({number: cells}, self._revise))
            turns[series] += 1
            if turns[series] == _MOST_ROUNDS or number == next(reversed(rows)):
                errors |= self._take(deliveries)
                deliveries = []
                turns.clear()
        for number in sorted(errors):
            self._note(f"Error in row {number}: {errors[number]}")
        self.refused += len(errors)

    def _take(self, deliveries: list[Delivery]) -> dict[int, str]:
        """Send the answers to some lines, and return the errors of the others."""
        outcome = self._service.observe(deliveries, self._reader.table, repeats=False)
        notes = [note for own in outcome.notes.values() for note in own]
        if outcome.answers.index.nunique() + len(outcome.errors) < len(deliveries) and self._service.feed.lasting:
            notes.append(WAITING)
        for note in notes:
            if note not in self._noted:
                self._noted.add(note)
                self._note(note)
        if len(outcome.errors) < len(deliveries):
            self._send(self._text(outcome.answers))
        return {number: error for own in outcome.errors.values() for number, error in own.items()}

    def _text(self, answers: pd.DataFrame) -> str:
        if self._service.feed.timed and len(answers):
            codes, times = pd.factorize(answers.time)
            answers = answers.assign(time=self._service.time_texts(times)[codes])
        if self._reader.json:
            return as_json_lines(answers)
        text = io.StringIO()
        write_csv(answers, text, self._header)
        self._header = False
        return text.getvalue()
