"""Notes on how a table was read. They are sentences, and those that count something can be added up."""

from collections.abc import Iterable
from typing import Self, SupportsInt

from recurra.errors import counted


class Tally(str):
    """A note that counts something, as in `Tally("repeats", "Dropped ", 2, "repeated row", ".")`.

    Attributes:
        kind: What is counted. Code goes by this, and never by the wording.
        total: The count.
    """

    kind: str
    total: int
    _words: tuple[str, str, str]

    def __new__(cls, kind: str, before: str, total: SupportsInt, noun: str, after: str) -> Self:
        note = super().__new__(cls, before + counted(total, noun) + after)
        note.kind, note.total, note._words = kind, int(total), (before, noun, after)
        return note

    def __getnewargs__(self) -> tuple[str, str, int, str, str]:  # type: ignore[override]
        return self.kind, self._words[0], self.total, *self._words[1:]

    def plus(self, more: int) -> "Tally":
        """The same note with a higher count."""
        return Tally(self.kind, self._words[0], self.total + more, *self._words[1:])


def merged(notes: Iterable[str]) -> list[str]:
    """Each note once, with the counts from all the pieces of a table added up."""
    found: dict[str, str] = {}
    for note in notes:
        if not isinstance(note, Tally):
            found[note] = note
        elif isinstance(first := found.get(note.kind), Tally):
            found[note.kind] = first.plus(note.total)
        else:
            found[note.kind] = note
    return list(found.values())
