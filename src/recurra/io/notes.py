"""Notes on how a table was read. They are sentences, and those from several parts of a table can be joined."""

from collections.abc import Iterable
from typing import Any, Self, SupportsInt

from recurra.errors import counted, listing


class Note(str):
    """A note of which one is enough for each `kind`, as when each gives another example.

    Attributes:
        kind: What it is about. Code goes by this, and never by the wording.
    """

    kind: str

    def __new__(cls, kind: str, text: str) -> Self:
        note = super().__new__(cls, text)
        note.kind = kind
        return note

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.kind, str(self)

    def plus(self, other: Self) -> "Note":
        """One note for both."""
        return self


class Tally(Note):
    """A note that counts something, as in `Tally("repeats", "Dropped ", 2, "repeated row", ".")`.

    Attributes:
        total: The count.
    """

    total: int
    _words: tuple[str, str, str]

    def __new__(cls, kind: str, before: str, total: SupportsInt, noun: str, after: str) -> Self:
        note = super().__new__(cls, kind, before + counted(total, noun) + after)
        note.total, note._words = int(total), (before, noun, after)
        return note

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.kind, self._words[0], self.total, *self._words[1:]

    def plus(self, other: Self) -> "Tally":
        return Tally(self.kind, self._words[0], self.total + other.total, *self._words[1:])


class Listed(Note):
    """A note that names some things after its `opening`. If they are series, `{}` there stands for their count."""

    _parts: tuple[str, list[object], str]

    def __new__(cls, opening: str, names: Iterable[object], closing: str = "") -> Self:
        names = list(dict.fromkeys(names))
        text = f"{opening.replace('{}', counted(len(names), 'series'))}: {listing(names)}.{closing}"
        note = super().__new__(cls, opening, text)
        note._parts = opening, names, closing
        return note

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self._parts

    def plus(self, other: Self) -> "Listed":
        opening, names, closing = self._parts
        return Listed(opening, names + other._parts[1], closing)


def merged(notes: Iterable[str]) -> list[str]:
    """Each note once, with those of one kind from all the pieces of a table joined."""
    found: dict[str, str] = {}
    for note in notes:
        if not isinstance(note, Note):
            found[note] = note
        elif isinstance(first := found.get(note.kind), Note):
            found[note.kind] = first.plus(note)
        else:
            found[note.kind] = note
    return list(found.values())
