"""The file that holds a model, a stream's state or a checkpoint: tensors and JSON, never code.

The format is described in docs/model-file.md.
"""

import datetime
import hashlib
import io
import json
import math
import os
import re
import tempfile
import zoneinfo
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from recurra.errors import InputError
from recurra.io.files import unreadable
from recurra.io.places import Place, fetched, name_of
from recurra.io.writing import replacing, require_writable
from recurra.store import format1
from recurra.store.records import Record, fields_of, is_stored, record_of

VERSION = 3
File = Place


class _Encoder:
    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}

    def keep(self, copy: Tensor) -> str:
        name = str(len(self.tensors))
        self.tensors[name] = copy
        return name

    def __call__(self, value: object) -> object:
        match value:
            case np.datetime64() | datetime.datetime():
                return {"time": pd.Timestamp(value).isoformat()}
            case np.generic():
                return self(value.item())
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case Tensor():
                return {"tensor": self.keep(value.detach().cpu().clone(memory_format=torch.contiguous_format))}
            case np.ndarray() if value.dtype.kind in "biuf":
                return {"array": self.keep(torch.from_numpy(value.copy()))}
            case np.ndarray() if value.ndim > 1:
                return {"rows": self([value.shape, value.ravel()])}
            case np.ndarray():
                return {{"U": "texts", "M": "times"}.get(value.dtype.kind, "objects"): self(list(value))}
            case datetime.tzinfo() if name := _zone_name(value):
                return {"zone": name}
            case datetime.tzinfo() if (offset := value.utcoffset(None)) is not None:
                return {"zone": offset.total_seconds()}
            case Record():
                return {"record": [value.tag, {name: self(item) for name, item in value.fields.items()}]}
            case _ if is_stored(type(value)):
                return self(record_of(type(value), fields_of(value)))
            case tuple():
                return {"tuple": self(list(value))}
            case list() | range():
                return [self(item) for item in value]
            case Mapping():
                return {"dict": [[self(key), self(item)] for key, item in value.items()]}
        raise InputError(f"{value!r} cannot be saved: a file holds only numbers, text and times. Convert it to one.")


def _zone_name(zone: datetime.tzinfo) -> str | None:
    """The name of a zone of zoneinfo, pytz or dateutil. The last of these tells only the file that it was read from."""
    file = re.fullmatch(r"tzfile\('(?:.*/zoneinfo/)?([^/].*)'\)", repr(zone))
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or (file[1] if file else None)


def _decode(node: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(node, list):
        return [_decode(item, tensors) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, inner),) = node.items()
    if tag == "record":
        return Record(inner[0], {name: _decode(item, tensors) for name, item in inner[1].items()})
    if tag == "zone":
        return zoneinfo.ZoneInfo(inner) if isinstance(inner, str) else datetime.timezone(datetime.timedelta(0, inner))
    makers: dict[str, Callable] = {
        "tensor": tensors.__getitem__,
        "array": lambda name: tensors[name].numpy(),
        "texts": lambda items: np.array(items, str),
        "times": lambda items: pd.DatetimeIndex(items).to_numpy(),
        "objects": lambda items: np.fromiter(items, object, len(items)),
        "rows": lambda parts: parts[1].reshape(parts[0]),
        "time": pd.Timestamp,
        "float": float,
        "tuple": tuple,
        "dict": dict,
    }
    return makers[tag](_decode(inner, tensors))


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}\n".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data if tensor.numel() else b"")
    return digest.hexdigest()


def _tensors(content: object) -> dict[str, Tensor]:
    encode = _Encoder()
    text = json.dumps(encode(content), separators=(",", ":"))
    return encode.tensors | {"content": torch.frombuffer(bytearray(text, "ascii"), dtype=torch.uint8)}


def digest(content: object) -> str:
    """The checksum that a file of this content would have."""
    return _checksum(_tensors(content))


def packed(content: object) -> bytes:
    """Content as bytes, without the label of a file."""
    return safetensors.torch.save(_tensors(content))


def unpacked(data: bytes) -> Any:
    """Undo `packed`."""
    return _content(safetensors.torch.load(data))


def _content(tensors: dict[str, Tensor]) -> Any:
    return _decode(json.loads(tensors["content"].numpy().tobytes()), tensors)


def checksum(file: Path) -> bytes:
    """The checksum on a file's label, or nothing if it has none."""
    try:
        with safetensors.safe_open(file, "pt") as opened:
            return (opened.metadata() or {}).get("checksum", "").encode()
    except (OSError, safetensors.SafetensorError):  # `read` will say what is wrong
        return b""


def write(file: File | IO[bytes], kind: str, content: object) -> None:
    """Replace `file` in one step, so that it is never half written; or write to a binary buffer."""
    tensors = _tensors(content)
    label = {"format": "recurra", "kind": kind, "version": str(VERSION), "checksum": _checksum(tensors)}
    if not isinstance(file, str | os.PathLike):
        _require_binary(file, "write").write(safetensors.torch.save(tensors, label))
        return
    require_writable(file)
    with replacing(file) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, label))


def _require_binary(buffer: IO[bytes], method: str) -> IO[bytes]:
    if isinstance(buffer, io.TextIOBase) or not hasattr(buffer, method):
        raise InputError(f"Expected a path, a URL or a binary buffer such as BytesIO, got {type(buffer).__name__}.")
    return buffer


@contextmanager
def _on_disk(file: File | IO[bytes]) -> Iterator[Path]:
    """The file or a copy of it, since safetensors reads a label only from a path."""
    if isinstance(file, str | os.PathLike):
        with fetched(file) as local:
            if len(local.files) > 1:
                raise InputError(f"{name_of(file)} stands for {len(local.files)} files. Name one.")
            yield next(iter(local.files))
        return
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "buffer")).write_bytes(_require_binary(file, "read").read())
        if not path.stat().st_size:
            raise InputError("There is nothing left to read in the buffer. Go back to its start with seek(0).")
        yield path


def _name(file: File | IO[bytes]) -> str:
    return name_of(file) if isinstance(file, str | os.PathLike) else "the buffer"


def read(file: File | IO[bytes], kind: str) -> Any:
    """The content of a file of this `kind`, in today's format. It holds only plain values and `Record`s."""
    with _on_disk(file) as path:
        return _read(path, _name(file), kind)


def _read(path: Path, file: str, kind: str) -> Any:
    try:
        path.open("rb").close()
        with safetensors.safe_open(path, "pt") as opened:
            label = opened.metadata() or {}
            if label.get("format") != "recurra":
                raise InputError(f"{file} is not a Recurra {kind} file: it holds another program's tensors.")
            if label.get("kind") != kind:
                raise InputError(f"{file} is a Recurra {label.get('kind')} file, not a {kind} file.")
            if label.get("version") not in [str(version) for version in range(1, VERSION + 1)]:
                raise InputError(
                    f"{file} has format version {label.get('version')}, and this Recurra reads up to {VERSION}. "
                    "It is from a newer release: upgrade Recurra."
                )
            tensors = {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118 (no dict)
    except OSError as error:
        raise unreadable(file, error, path) from None
    except safetensors.SafetensorError:
        raise InputError(f"{file} is not a Recurra {kind} file, or it is damaged or cut short.") from None
    if _checksum(tensors) != label.get("checksum"):
        raise InputError(f"{file} is damaged: its checksum does not match. Restore it from a copy.")
    with restoring(file):
        content = _content(tensors)
        if label["version"] == "1":
            content = format1.migrated(content, kind, digest(format1.identifying(content)) if kind == "model" else "")
        return content


@contextmanager
def restoring(file: File | IO[bytes]) -> Iterator[None]:
    """Blame `file` for whatever goes wrong while its content is put together."""
    try:
        yield
    except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError, RuntimeError, MemoryError) as error:
        problem = str(error) if isinstance(error, InputError) else f"it is damaged ({type(error).__name__}: {error})."
        raise InputError(f"Cannot load {_name(file)}: {problem[:600]}") from error
