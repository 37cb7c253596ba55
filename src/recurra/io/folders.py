"""Writes a table as a folder of Parquet files, each in the place where its rows are made.

The files go to a hidden folder first, and are moved once all are there. Object stores cannot move several at one
stroke, so meanwhile the folder has a file that no reader of Parquet accepts.
"""

import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from recurra.errors import InputError
from recurra.io.batches import then
from recurra.io.places import Folder, Place, file_system, is_glob, is_url, is_web, matches, name_of, reaching
from recurra.io.workers import T

_PART, _STAGING, _MARK = "recurra-{:06}.parquet", "_recurra-{}", "INCOMPLETE.parquet"
_PARTS = re.compile(r"recurra-\d+\.parquet")
_WARNING = b"The job that writes this folder has not finished. If it has stopped, run it again.\n"


def _names_in(system: Any, path: str) -> list[str]:
    try:
        return [PurePosixPath(each).name for each in system.ls(path, detail=False)]
    except FileNotFoundError:
        return []


def require_writable_folder(folder: Folder, sources: Iterable[Place] = ()) -> None:
    """Raise if it holds anything but an earlier result, or if any of the `sources` would take in its files."""
    if is_web(folder):
        raise InputError(f"Cannot write {name_of(folder)}: web addresses are only read.")
    if is_url(folder) and is_glob(folder):
        raise InputError(f"Cannot write {name_of(folder)}: it is a pattern, and not the name of one folder.")
    with reaching(folder, "write"):
        system, path = _located(folder)
        if system.isfile(path):
            raise InputError(f"Cannot write the folder {name_of(folder)}: there is a file of that name.")
        if not is_url(folder) and not system.isdir(parent := str(PurePosixPath(path).parent)):
            raise InputError(f"Cannot write {name_of(folder)}: the folder {parent} does not exist.")
        for source in sources:
            if _scheme(source) == _scheme(folder) and source != "-":
                given = _located(source)[1]
                inside = f"{path}/".startswith(f"{given}/") or (given.rpartition("/")[0] == path and _is_part(given))
                if inside or (is_glob(source) and matches(f"{path}/{_PART.format(0)}", given)):
                    raise InputError(f"Will not write {name_of(folder)}, which overlaps the input {name_of(source)}.")
        for name in _names_in(system, path):
            if not (_is_part(name) or name == _MARK or name.startswith(("_", "."))):
                raise InputError(
                    f"Will not write into {name_of(folder)}, which holds other files, such as {name}. Name a new or "
                    "an empty folder."
                )


def _is_part(path: str) -> bool:
    return bool(_PARTS.fullmatch(PurePosixPath(path).name))


def _scheme(place: Place) -> str:
    return str(place).partition("://")[0] if is_url(place) else ""


def _located(place: Place) -> tuple[Any, str]:
    system, path = file_system(place)
    return system, path.rstrip("/") if is_url(place) else os.path.realpath(path)


def write_folder(batches: Iterable[pd.DataFrame], folder: Folder, summary: Callable[[pd.DataFrame], T]) -> Iterator[T]:
    """The `summary` of each batch, once it is written. The files take the place of an earlier result after the last."""
    require_writable_folder(folder)
    with reaching(folder, "write"):
        system, path = _located(folder)
        staging, mark = f"{path}/{_STAGING.format(secrets.token_hex(4))}", f"{path}/{_MARK}"
        existed, earlier = system.exists(path), _names_in(system, path)
        system.makedirs(staging, exist_ok=True)
        if not (has_result := _MARK in earlier or any(map(_is_part, earlier))):
            system.pipe_file(mark, _WARNING)  # or a killed job would leave what reads as a table without rows

    def staged(batch: pd.DataFrame) -> tuple[str, T]:
        return _staged(batch, folder, system, staging), summary(batch)

    files = []
    try:
        for file, found in then(batches, staged):
            files.append(file)
            yield found
    except BaseException:
        with suppress(Exception):  # the first error says more
            system.rm(staging if existed else path, recursive=True)
            if existed and not has_result:
                system.rm_file(mark)
        raise
    with reaching(folder, "write"):
        _publish(system, path, files)


def _staged(batch: pd.DataFrame, folder: Folder, system: Any, staging: str) -> str:
    """Write one file under a name of its own, since a cluster may do a part twice."""
    path = f"{staging}/{secrets.token_hex(8)}"
    with reaching(folder, "write"):
        if not is_url(folder) and not system.isdir(staging):
            raise InputError(
                f"A worker cannot find the folder {folder}. Write to a disk that all the workers share, to an object "
                "store, or to one file."
            )
        with system.open(path, "wb") as file:
            file.write(batch.to_parquet(index=False))
            if not is_url(folder):
                file.flush()
                os.fsync(file.fileno())
    return path


def _publish(system: Any, path: str, files: list[str]) -> None:
    system.invalidate_cache()
    system.pipe_file(f"{path}/{_MARK}", _WARNING)
    names = _names_in(system, path)
    for name in filter(_is_part, names):
        system.rm_file(f"{path}/{name}")
    for number, file in enumerate(files):
        system.mv(file, f"{path}/{_PART.format(number)}")
    system.rm_file(f"{path}/{_MARK}")
    for name in (name for name in names if name.startswith(_STAGING.format(""))):  # those of killed jobs too
        with suppress(FileNotFoundError):
            system.rm(f"{path}/{name}", recursive=True)
