"""Where a file is: at a path, at a URL of fsspec's, or wherever a glob points. Remote ones are copied here."""

import glob
import importlib.util
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from recurra.errors import InputError, secrets_of, shown_url

Place = str | os.PathLike[str]
_URL = re.compile(r"(?i)((?:[a-z]\w*::)*[a-z][\w+.-]+)://")
_QUERY = re.compile(r"\?[\w.-]+=.*")  # any other question mark is a glob's
_DATABASES = re.compile(r"(?i)(?:postgres(?:ql)?|sqlite|mysql|mariadb|mssql|oracle|duckdb|snowflake|\w+\+\w+)://")
_WHOLE_OR_NOTHING = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "memory")  # an object appears once it is whole


class Folder(str):
    """The path or URL of a folder that a table is to be written to, as files of Parquet."""


def as_folder(place: Place) -> Folder | None:
    """The place as a `Folder`, if it is one or its name ends in a slash."""
    if isinstance(place, Folder) or (isinstance(place, str) and _QUERY.sub("", place).endswith(("/", os.sep))):
        return None if is_database(place) else Folder(place)
    return None


def folder_if_plain(place: Place) -> Place:
    """A `Folder` if the name has no ending that would give a file's format, and is not that of a device."""
    path = path_of(place)
    if path.suffix or is_database(place) or (not is_url(place) and path.exists() and not path.is_dir()):
        return place
    return Folder(place)


def is_url(place: object) -> bool:
    """Whether it is a URL of anything but a local file."""
    return isinstance(place, str) and bool(_URL.match(place)) and not place.startswith("file://")


def is_database(place: object) -> bool:
    """Whether it is the URL of a kind of database that is commonly known."""
    return isinstance(place, str) and bool(_DATABASES.match(place))


def is_web(place: object) -> bool:
    """Whether it is a web address, which has no folders or globs and cannot be written."""
    return isinstance(place, str) and place.lower().startswith(("http://", "https://"))


def path_of(place: Place) -> Path:
    """A local file's path. Of a URL, only the name at its end means anything."""
    if is_url(place):
        return Path(PurePosixPath(_QUERY.sub("", str(place).split("::")[0])).name)
    if isinstance(place, str) and place.startswith("file://"):
        from urllib.request import url2pathname  # slow to import

        return Path(url2pathname(place.removeprefix("file://").removeprefix("localhost")))
    return Path(place).expanduser()


def name_of(place: object) -> str:
    """What to call it in a message."""
    return shown_url(str(place)) if is_url(place) else str(place)


def is_glob(place: Place) -> bool:
    """Whether it stands for all the files that match it. A local file may have such a name itself."""
    if is_url(place):
        return not is_web(place) and glob.has_magic(_QUERY.sub("", str(place)).rpartition("@")[2])
    return glob.has_magic(str(place)) and not os.path.lexists(path_of(place))


@contextmanager
def reaching(place: object, verb: str) -> Iterator[None]:
    """Turn whatever goes wrong with a remote file or a database into our error, with no password in it."""
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        extra = "sql" if is_database(place) else "http" if is_web(place) else None
        advice = f" Install Recurra with its extra: pip install '.[{extra}]'" if extra else ""
        raise InputError(f"Cannot {verb} {name_of(place)}: {str(error).rstrip('.')}.{advice}") from None
    except Exception as error:  # each back end has errors of its own
        cause = getattr(error, "orig", None) or error  # SQLAlchemy's own text repeats the statement and its values
        problem = "there is no such file" if isinstance(cause, FileNotFoundError) else " ".join(str(cause).split())
        for secret in secrets_of(getattr(place, "url", str(place))):
            problem = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", problem)
        raise InputError(f"Cannot {verb} {name_of(place)}: {problem.rstrip('.') or type(cause).__name__}.") from None


def file_system(place: Place) -> tuple[Any, str]:
    """The file system of fsspec that has this place, and the path there."""
    from fsspec import filesystem, url_to_fs  # type: ignore[import-untyped]  # slow to import

    if is_database(place):
        raise InputError(
            f"{name_of(place)} is a database. Say what to read from it with query= (--query), or name the table to "
            "write with --table."
        )
    if not is_url(place):
        return filesystem("file"), path_of(place).absolute().as_posix()
    url = str(place)
    if url.startswith("s3://") and not importlib.util.find_spec("s3fs"):
        return _arrow_s3(url)
    system, path = url_to_fs(url)
    system.invalidate_cache()  # or a long-running program would never see a new file
    return system, path


def _arrow_s3(url: str) -> tuple[Any, str]:
    """PyArrow's client, which is always installed."""
    import pyarrow.fs
    from fsspec.implementations.arrow import ArrowFSWrapper  # type: ignore[import-untyped]

    bucket, _, key = _QUERY.sub("", url.removeprefix("s3://")).partition("/")
    options = found[0] if (found := _QUERY.search(url)) else ""
    client, _ = pyarrow.fs.FileSystem.from_uri(f"s3://{bucket}{options}")
    return ArrowFSWrapper(client, skip_instance_cache=True), f"{bucket.rpartition('@')[2]}/{key}".rstrip("/")


class Found(NamedTuple):
    """The files that a place stands for.

    Attributes:
        root: The folder that they lie in or under; "" if the place is that of one file.
        sizes: Their bytes, by their paths in the file system, in order.
        folders: The paths of the folders among them.
    """

    system: Any
    root: str
    sizes: dict[str, int]
    folders: list[str]


def find(place: Place) -> Found:
    """Look up a URL or a glob."""
    with reaching(place, "read"):
        system, path = file_system(place)
        if is_web(place):
            return Found(system, "", {path: 0}, [])
        if is_glob(place):
            root, details = re.split(r"[*?\[]", path)[0].rpartition("/")[0] or "/", system.glob(path, detail=True)
        elif (own := system.info(path))["type"] == "directory":
            root, details = path.rstrip("/"), system.find(path, withdirs=True, detail=True)
        else:
            root, details = "", {path: own}
    sizes = {name: details[name]["size"] or 0 for name in sorted(details) if details[name]["type"] != "directory"}
    if not sizes:
        raise InputError(f"No file matches {name_of(place)}.")
    return Found(system, root, sizes, [name for name in details if name not in sizes])


class Local(NamedTuple):
    """Files on this machine.

    Attributes:
        files: Each with its name for messages.
        folder: For a glob or a remote folder, one that holds just those files, in their subfolders.
    """

    files: dict[Path, str]
    folder: Path | None = None


@contextmanager
def fetched(place: Place) -> Iterator[Local]:
    """The file at a place, or the files that match it. Any that are remote are copied to a scratch folder."""
    if not (is_url(place) or is_glob(place)):
        yield Local({path_of(place): str(place)})
        return
    system, root, sizes, _ = find(place)
    with tempfile.TemporaryDirectory() as scratch:
        files = {}
        with reaching(place, "read"):
            for path in sizes:
                part = PurePosixPath(path).relative_to(root) if root else PurePosixPath(f"data{path_of(place).name}")
                if ".." in part.parts:
                    raise InputError(f"{name_of(place)} holds a file outside its folder: {path}.")
                (copy := Path(scratch, part)).parent.mkdir(parents=True, exist_ok=True)
                _copy(system, path, copy, link=not is_url(place))
                files[copy] = str(part) if root else name_of(place)
            for log in ("_delta_log", ".hoodie") if is_glob(place) else ():  # which the reader of Parquet looks for
                if system.exists(f"{root}/{log}"):
                    Path(scratch, log).mkdir(exist_ok=True)
        try:
            yield Local(files, Path(scratch) if root else None)
        except InputError as error:
            if scratch not in (message := str(error)):
                raise
            for copy, name in files.items():
                message = message.replace(str(copy), name)
            raise InputError(message.replace(scratch, name_of(place))) from None


def _copy(system: Any, path: str, copy: Path, link: bool) -> None:
    if link and os.name == "posix":
        copy.symlink_to(path)
    else:
        system.get_file(path, str(copy))


def matches(path: str, pattern: str) -> bool:
    """Whether a glob would find this path."""
    from fsspec.utils import glob_translate  # type: ignore[import-untyped]

    return bool(re.match(glob_translate(os.path.normpath(pattern)), os.path.normpath(path)))


def require_uploadable(url: str, sources: Iterable[Place]) -> None:
    """Raise if a URL is out of reach or a folder, or if it is one of the `sources` or within one."""
    if is_web(url):
        raise InputError(f"Cannot write {name_of(url)}: web addresses are only read.")
    with reaching(url, "write"):
        system, path = file_system(url)
        with suppress(FileNotFoundError):
            if system.info(path)["type"] == "directory":
                raise InputError(f"Cannot write {name_of(url)}: it is a folder.")
        for source in (each for each in sources if str(each).partition("://")[0] == url.partition("://")[0]):
            given = file_system(source)[1].rstrip("/")
            if f"{path}/".startswith(f"{given}/") or matches(path, given):
                raise InputError(f"Will not write {name_of(url)}, which is part of the input {name_of(source)}.")


@contextmanager
def uploading(url: str) -> Iterator[Path]:
    """A local scratch file, which takes the place of the remote one once it is whole."""
    with tempfile.TemporaryDirectory() as folder:
        yield (scratch := Path(folder, "upload"))
        with reaching(url, "write"):
            system, path = file_system(url)
            partial = path if url.startswith(_WHOLE_OR_NOTHING) else f"{path}.{secrets.token_hex(4)}"
            with scratch.open("rb") as source, system.open(partial, "wb") as target:
                shutil.copyfileobj(source, target)
            if partial != path:
                system.mv(partial, path)
