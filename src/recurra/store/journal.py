"""A file beside a stream's state, to which the changed series are appended so that the state need not be rewritten.

It starts with the checksum of the state that it follows, so a journal that outlives its state is ignored.
Each entry is its length and CRC-32, then its bytes.
"""

import os
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from recurra.errors import InputError
from recurra.io.files import unreadable
from recurra.io.writing import writing
from recurra.store import storage

_HEADER = struct.Struct("<QI")
# However short an entry is, reading it back takes about as long as this many bytes of a state do.
_LEAST_COST = 1 << 16
_LEAST_ROOM = 16 * _LEAST_COST  # so that a small state is not rewritten at every line


def journal_of(state: storage.File) -> Path:
    """Where a state's journal lies."""
    return Path(f"{Path(state).expanduser().resolve()}.journal")


class Journal:
    """Keeps a state on the disk at a cost that depends on how much has changed, and not on its size.

    The state is written whole at the first change, whenever the journal has outgrown it, and at `close`.

    Args:
        save: Writes the whole state to a file, and removes that file's journal.
    """

    def __init__(self, state: Path, save: Callable[[Path], None]) -> None:
        self._state, self._save, self._path, self._room = state, save, journal_of(state), 0

    def record(self, changes: dict) -> None:
        """Return once these changes to the state are on the disk."""
        if self._room <= 0:
            self._save(self._state)
            self._room = max(self._state.stat().st_size, _LEAST_ROOM)
            return
        entry = storage.packed(changes)
        self._room -= max(len(entry), _LEAST_COST)
        with writing(self._path):
            start = b"" if self._path.exists() else storage.checksum(self._state)
            self._path.touch(self._state.stat().st_mode & 0o777)
            with self._path.open("ab") as file:
                file.write(start + _HEADER.pack(len(entry), zlib.crc32(entry)) + entry)
                file.flush()
                os.fsync(file.fileno())

    def close(self) -> None:
        """Leave the state whole in its one file."""
        if self._path.exists():
            self._save(self._state)


def entries(state: storage.File, checksum: bytes) -> Iterator[dict]:
    """What was recorded after the state with this checksum. A last entry that is cut short was never confirmed."""
    try:
        data = (path := journal_of(state)).read_bytes()
    except FileNotFoundError:
        return
    except OSError as error:
        raise unreadable(path, error) from None
    end = len(checksum) if data.startswith(checksum) else len(data)
    while (start := end + _HEADER.size) <= len(data):
        length, crc = _HEADER.unpack_from(data, end)
        entry = data[start : (end := start + length)]
        if zlib.crc32(entry) == crc and entry:
            yield storage.unpacked(entry)
        elif data[end:].strip(b"\0"):
            raise InputError(f"{path} is damaged. Restore it from a copy, or remove it and send its lines again.")
