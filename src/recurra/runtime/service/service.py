"""`Service`: a model's stream, whose state is on the disk before any answer is given."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pandas as pd

from recurra.errors import InputError
from recurra.runtime.service.feeds import Feed, PanelFeed, Settings
from recurra.runtime.service.rounds import Delivery, MakeTable, Outcome, Rounds
from recurra.runtime.service.sequence_feed import SequenceFeed
from recurra.sequences.model import SequenceModel
from recurra.store.journal import Journal


class Service:
    """Feeds a model's stream. Only one thread may use it at a time.

    Args:
        state: The file that keeps the state, if any does.
    """

    def __init__(self, model: Any, state: Path | None) -> None:
        self.feed: Feed = SequenceFeed(model) if isinstance(model, SequenceModel) else PanelFeed(model)
        self._state = state
        self._journal = None if state is None else Journal(state, self.feed.save)

    @property
    def durable(self) -> bool:
        """False while the state has changes that could not be written."""
        return self._journal is None or not self._journal.failed

    def start(self, history: object, forget: Sequence[str] | None = (), settings: Settings | None = None) -> None:
        """Start the stream from the state if that exists, or else from the history or the training data.

        Args:
            forget: The series to reset; None for all.
        """
        saved = self._state if self._state is not None and self._state.exists() else None
        self.feed.start(saved, history, settings or {})
        if forget is None:
            self.feed.reset(None)
        elif forget:
            known = {str(name): name for name in self.feed.stream.series}
            self.feed.reset([known.get(name, name) for name in dict.fromkeys(forget)])
        if forget is None or forget:
            self.record()

    def observe(self, deliveries: Sequence[Delivery], make_table: MakeTable, repeats: bool) -> Outcome:
        """Feed new rows, and return once the state that they lead to is on the disk. See `Rounds`."""
        outcome = Rounds(self.feed, make_table, repeats).take(deliveries)
        if sum(len(each.rows) for each in deliveries) > sum(map(len, outcome.errors.values())):
            self.record()
        return outcome

    def record(self) -> None:
        """Write what has changed to the disk."""
        if self._journal:
            self._journal.record(self.feed.changes())

    def recover(self) -> bool:
        """Try again to write any changes that could not be, and return whether the state is `durable`."""
        if not self.durable:
            with suppress(InputError):
                self.record()
        return self.durable

    def close(self) -> None:
        """Leave the state whole in its one file."""
        if self._journal:
            self._journal.close()

    def time_texts(self, times: pd.Index) -> np.ndarray:
        """The times of answers as text. Data by the hour keeps its times of day, even if these are all midnights."""
        return np.array(list(map(str, times)) if self.feed.timed else times.astype(str), object)


@contextmanager
def alone_with(state: Path | None) -> Iterator[None]:
    """Keep a second stream from this state. The system frees the lock when the process ends, however it does."""
    try:
        held = nullcontext() if state is None else filelock.FileLock(f"{state.resolve()}.lock").acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"Another stream is using {state}. Stop it, or give this one a state of its own.") from None
    with held:
        yield
