"""A file beside a stream's state, to which its changes are appended so that the state need not be rewritten.

It is a run of entries. Each has its length and the CRC-32 of its bytes, a CRC-32 of those two, then the bytes and a
newline. So damage anywhere can be told from a last entry that a kill cut short. The first entry is the checksum of the
state that the journal follows, and a journal that outlives its state is ignored.
"""

import os
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from recurra.errors import InputError
from recurra.io.files import unreadable
from recurra.io.writing import sync_folder, writing
from recurra.store import storage

_HEADER = struct.Struct("<QI")
_CRC = struct.Struct("<I")
# However short an entry is, reading it back takes about as long as this many bytes of a state do.
_LEAST_COST = 1 << 16
_LEAST_ROOM = 16 * _LEAST_COST  # so that a small state is not rewritten at every line


def journal_of(state: storage.File) -> Path:
    """Where a state's journal lies."""
    return Path(f"{Path(state).expanduser().resolve()}.journal")


class Journal:
    """Keeps a state on the disk at a cost that depends on how much has changed, and not on its size.

    The state is written whole at the first change, whenever the journal has outgrown it, after a write has failed,
    and at `close`.

    Args:
        save: Writes the whole state to a file, and removes that file's journal.

    Attributes:
        failed: Whether the last write failed, so that the disk lacks some changes.
    """

    def __init__(self, state: Path, save: Callable[[Path], None]) -> None:
        self._state = state
        self._save = save
        self._path = journal_of(state)
        self._room = 0
        self.failed = False

    def record(self, changes: dict) -> None:
        """Return once these changes to the state are on the disk."""
        whole = self.failed or self._room <= 0
        try:
            if whole:
                self._save(self._state)
                self._room = max(self._state.stat().st_size, _LEAST_ROOM)
            else:
                entry = storage.packed(changes)
                self._append(entry)
                self._room -= max(len(entry), _LEAST_COST)
        except BaseException:
            self.failed = True
            raise
        self.failed = False

    def close(self) -> None:
        """Leave the state whole in its one file."""
        if self.failed or self._path.exists():
            self._save(self._state)

    def _append(self, entry: bytes) -> None:
        with writing(self._path):
            start = b""
            if not self._path.exists():
                start = _framed(storage.checksum(self._state))
                self._path.touch(self._state.stat().st_mode & 0o777)
                sync_folder(self._path.parent)
            with self._path.open("ab") as file:
                file.write(start + _framed(entry))
                file.flush()
                os.fsync(file.fileno())


def _framed(entry: bytes) -> bytes:
    header = _HEADER.pack(len(entry), zlib.crc32(entry))
    return b"".join([header, _CRC.pack(zlib.crc32(header)), entry, b"\n"])


def entries(state: storage.File, checksum: bytes) -> Iterator[dict]:
    """What was recorded after the state with this checksum. A last entry that is cut short was never confirmed."""
    path = journal_of(state)
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return
    except OSError as error:
        raise unreadable(path, error) from None
    parts = _parts_of_version_0_2(data, path) if re.match(rb"[0-9a-f]{64}", data) else _parts(data, path)
    if next(parts, None) == checksum:
        yield from map(storage.unpacked, parts)


def _parts(data: bytes, path: Path) -> Iterator[bytes]:
    data = data.rstrip(b"\0")  # a power cut can leave zeros in place of the last write
    at = 0
    while (start := at + _HEADER.size + _CRC.size) <= len(data):
        header = data[at : at + _HEADER.size]
        if _CRC.pack(zlib.crc32(header)) != data[at + _HEADER.size : start]:
            raise _damaged(path)
        length, crc = _HEADER.unpack(header)
        at = start + length + 1
        if at > len(data):
            return
        entry = data[start : start + length]
        if zlib.crc32(entry) != crc:
            raise _damaged(path)
        yield entry


def _parts_of_version_0_2(data: bytes, path: Path) -> Iterator[bytes]:
    """That version wrote the state's checksum bare, and gave a header no CRC-32 of its own."""
    end = 64
    yield data[:end]
    while (start := end + _HEADER.size) <= len(data):
        length, crc = _HEADER.unpack_from(data, end)
        end = start + length
        entry = data[start:end]
        if entry and zlib.crc32(entry) == crc:
            yield entry
        elif data[end:].strip(b"\0"):
            raise _damaged(path)


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged. Restore it from a copy, or remove it and send its rows again.")
