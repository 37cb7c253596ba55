"""Reads labelled sequences: `.ts`, UCR and MATLAB files, sentences, long tables, and folders with a file per case."""

import copy
import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from recurra.data.long_table import Sequences, TableColumns
from recurra.data.matlab import read_matlab
from recurra.data.media import read_audio, read_video, resampled
from recurra.errors import InputError, listing, require_choice
from recurra.io.files import read_text, reading_from, suffix_of
from recurra.io.headers import is_value
from recurra.io.times import looks_like_dates

VIDEOS = (".mp4", ".mkv", ".mov", ".avi", ".webm", ".gif")
CASE_FILES = (".npy", ".wav", ".csv", ".tsv", ".parquet", ".txt", *VIDEOS)
_NUMBER = r"(?i)[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|\?"

Case = np.ndarray | str | list[str]  # numbers or frames with time first, a text, or its tokens
Labels = np.ndarray | list[np.ndarray] | None  # one for each case, or an array for each with one at every step


def read_sequences(source: object, output: str | None = None, **columns: Any) -> tuple[Sequence[Case], Labels]:
    """The cases and their labels, which are None if there are none.

    Args:
        source: A `.ts` file; a UCR `.tsv` or `.txt`, with a label and then values on each line; lines of a
            sentence, a tab and a label; a `.mat` file with a cell array; a long table; or a folder with a folder of
            files per class.
        output: Whether a long table has a label for each "sequence" or each "step"; by default as it looks.
        columns: For a long table, the arguments of `Sequences`. For a `.mat` file, `channels` and `label` name
            its variables.

    Returns:
        A list of `(time, channels)` arrays or of strings. A folder's files are read when they are needed.
    """
    X, y = open_sequences(source, **columns)
    if isinstance(X, Sequences) and X.columns.labels:
        y = X.labels(len(X.columns.labels) > 1, output)
    return X, y


def open_sequences(source: object, **columns: Any) -> tuple[Sequence[Case], Labels]:
    """`read_sequences` without a long table's labels, whose reading depends on the model."""
    if isinstance(source, str | os.PathLike):
        given = {name: value for name, value in columns.items() if value}
        if suffix_of(path := Path(source).expanduser()) == ".mat":
            for name in given:
                require_choice(f"An option for {source}", name, ("channels", "label"))
            return read_matlab(path, **given)
        if set(given) <= {"encoding"} and (found := read_cases(source, **given)):
            return found
    return Sequences(source, **columns), None


def read_cases(source: str | os.PathLike[str], encoding: str | None = None) -> tuple[Sequence[Case], Labels] | None:
    """What `read_sequences` gives, or None for a long table."""
    path = Path(source).expanduser()
    if path.is_dir():
        if any(path.glob("*=*")) or any(path.glob("*.parquet")):
            return None
        files = Files(path, encoding)
        return files, files.labels
    kind = suffix_of(path)
    if kind == ".mat":
        return read_matlab(path)
    if kind not in (".ts", ".tsv", ".txt"):
        return None
    with reading_from(source):
        lines = [
            (n, line) for n, line in enumerate(re.split(r"\r\n|\r|\n", read_text(source, encoding)), 1) if line.strip()
        ]
    if not lines:
        raise InputError(f"There are no cases in {source}.")
    if kind == ".ts":
        return _read_ts(lines, str(source))
    separator = next((mark for mark in "\t," if mark in lines[0][1]), None)  # None is any run of spaces
    rows = [(n, line.rstrip().split(separator)) for n, line in lines]
    firsts = pd.Series([cells[0].strip() for _, cells in rows])
    if _is_ucr([cells for _, cells in rows], firsts, separator):
        labels = list(map(_plain_label, firsts))
        return [without_padding(_values(cells[1:], source, n)[:, None]) for n, cells in rows], _typed(labels)
    two = "\t" in lines[0][1] and np.mean([len(cells) == 2 for _, cells in rows]) > 0.7
    if two and np.mean([" " in text and not is_value(text) for text in firsts]) > 0.5:
        return _read_sentences(rows, str(source))
    return None


def _is_ucr(rows: list[list[str]], firsts: pd.Series, separator: str | None) -> bool:
    """Whether each line is a label and then a sequence, and not a row of a table without a header."""
    width, numeric = len(rows[0]), np.mean([bool(re.fullmatch(_NUMBER, cell.strip())) for cell in rows[0]]) > 0.6
    if width <= 2 or not numeric or looks_like_dates(firsts):
        return False
    if (
        width > 4
        and (pd.to_numeric(pd.Series(rows[0][1:]), errors="coerce").diff().abs()[1:] == 1).all()
        and not re.fullmatch(_NUMBER, firsts[0])
    ):
        return False  # a header of years
    seconds = pd.to_numeric(pd.Series([cells[1] for cells in rows if len(cells) > 1]), errors="coerce")
    if len(rows) > 4 and (seconds.diff() == 1).mean() > 0.7:  # an id, and then a count of its steps
        return False
    if separator is None and not all(re.fullmatch(r"-?\d+", _plain_label(first)) for first in firsts):
        return False
    return len(rows) < 3 or not firsts.is_unique or width > 20


def _plain_label(text: str) -> str:
    """UCR's text files write the label 1 as 1.0000000e+00."""
    whole = re.fullmatch(r"-?\d\.\d+e\+0+\d|-?\d{1,9}\.0+", text) and float(text) % 1 == 0
    return str(int(float(text))) if whole else text


def without_padding(case: np.ndarray) -> np.ndarray:
    """Without the steps at either end in which everything is NaN."""
    seen = np.flatnonzero(~np.isnan(case).reshape(len(case), -1).all(axis=1))
    return case[seen[0] : seen[-1] + 1] if len(seen) else case[:1]


def _values(cells: list[str], source: object, line: int) -> np.ndarray:
    try:
        values = np.array(["nan" if cell.strip() in ("?", "") else cell for cell in cells], float)
    except ValueError:
        values = np.array([np.inf])
    if np.isinf(values).any():
        at, cell = next(
            (i, c)
            for i, c in enumerate(cells, 1)
            if c.strip() and (not re.fullmatch(_NUMBER, c.strip()) or ("e" in c.lower() and np.isinf(float(c))))
        )
        raise InputError(
            f"In {source}, line {line}, value {at}: '{cell.strip()[:40]}' is not a number. Correct it, or "
            "write ? if it is missing."
        )
    return values


def _typed(labels: list[str]) -> np.ndarray:
    """Whole numbers as such, if that loses nothing: '007' stays text."""
    return np.array(labels, int if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", label) for label in labels) else str)


def _read_sentences(rows: list[tuple[int, list[str]]], source: str) -> tuple[list[str], np.ndarray]:
    if re.fullmatch(r"(?i)label|class|target|sentiment|y", rows[0][1][-1].strip()):
        rows = rows[1:]
    for number, cells in rows:
        if len(cells) < 2:
            raise InputError(f"In {source}, line {number} has no label. Put a tab and the label after the text.")
    return [_unquoted("\t".join(cells[:-1])) for _, cells in rows], _typed([_unquoted(cells[-1]) for _, cells in rows])


def _unquoted(cell: str) -> str:
    """Without the quotes that a spreadsheet puts around it. Any other quote is part of the text."""
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', cell.strip())
    return quoted[1].replace('""', '"') if quoted else cell.strip()


def _read_ts(lines: list[tuple[int, str]], source: str) -> tuple[list[np.ndarray], np.ndarray | None]:
    lines = [(number, line.strip()) for number, line in lines if line.lstrip()[0] not in "#%"]
    start = next((i for i, (_, line) in enumerate(lines) if line.lower() == "@data"), None)
    if start is None or start + 1 == len(lines):
        raise InputError(f"{source} has no cases after a line '@data'. Is it a .ts file, and whole?")
    header = {words[0].lower(): words[1:] for _, line in lines[:start] if (words := line.split())}
    stamped, classes, numeric, equal = (
        header.get(name, [""])[:1] in (["true"], ["True"], ["TRUE"])
        for name in ("@timestamps", "@classlabel", "@targetlabel", "@equallength")
    )
    known = {name.casefold() for name in header["@classlabel"][1:]} if classes else set()
    cases: list[np.ndarray] = []
    labels: list[float | str] = []
    for number, line in lines[start + 1 :]:
        parts = re.split(r":(?![^()]*\))", line) if stamped else line.split(":")  # a stamp may hold colons too
        if classes or numeric:
            label = parts.pop().strip()
            if not parts or not label or (known and label.casefold() not in known):
                expected = f"one of {listing(header['@classlabel'][1:])}" if known else "its label"
                raise InputError(f"In {source}, line {number} does not end in ':' and {expected}. Is it cut short?")
            labels.append(_values([label], source, number)[0] if numeric else label)
        channels = (
            _aligned(parts, source, number) if stamped else [_values(part.split(","), source, number) for part in parts]
        )
        if cases and len(channels) != cases[0].shape[1]:
            raise InputError(
                f"In {source}, line {number} has {len(channels)} channels, but the first case has {cases[0].shape[1]}."
            )
        if equal and {len(channel) for channel in channels} != {len(cases[0] if cases else channels[0])}:
            raise InputError(
                f"In {source}, line {number} has another length than the first case, though @equalLength is true."
            )
        cases.append(np.full((max(map(len, channels)), len(channels)), np.nan))
        for column, values in enumerate(channels):
            cases[-1][: len(values), column] = values
    return cases, np.array(labels) if labels else None


def _aligned(parts: list[str], source: str, line: int) -> list[np.ndarray]:
    """Channels of `(stamp,value)` pairs, with a step for each stamp that any of them has, in order of time."""
    channels = [re.findall(r"\(([^()]*),([^(),]*)\)", part) for part in parts]
    if not any(channels) or any(
        part.count(",") > max(0, 2 * len(own) - 1) for part, own in zip(parts, channels, strict=True)
    ):
        raise InputError(f"In {source}, line {line} is not pairs of (stamp,value), though @timeStamps is true.")
    stamps = pd.Series([stamp.strip() for pairs in channels for stamp, _ in pairs])
    times = pd.to_numeric(stamps, errors="coerce")
    times = times if times.notna().all() else pd.to_datetime(stamps, errors="coerce", utc=True, format="ISO8601")
    if times.hasnans:
        raise InputError(
            f"In {source}, line {line}: the stamp '{stamps[times.isna().argmax()][:40]}' is neither a number nor a "
            "time like 2020-01-31 10:00:00. Correct it."
        )
    steps, distinct = pd.factorize(times, sort=True)
    aligned = np.full((len(channels), len(distinct)), np.nan)
    for row, pairs, own in zip(aligned, channels, np.split(steps, np.cumsum(list(map(len, channels)))), strict=False):
        if (again := pd.Index(own).duplicated()).any():
            raise InputError(f"In {source}, line {line}, a channel has the stamp '{pairs[again.argmax()][0]}' twice.")
        row[own] = _values([value for _, value in pairs], source, line)
    return list(aligned)


class Files(Sequence[Case]):
    """A folder with one file for each case, read when it is asked for.

    Attributes:
        ids: The files' paths within the folder, sorted.
        labels: The name of the folder that each is in, or None if they are not in folders.
    """

    def __init__(self, folder: str | os.PathLike[str], encoding: str | None = None) -> None:
        self.folder, self.encoding = Path(folder).expanduser(), encoding
        found = (path.relative_to(self.folder) for path in self.folder.rglob("*") if path.suffix.lower() in CASE_FILES)
        paths = sorted(path for path in found if not any(part.startswith((".", "__")) for part in path.parts))
        inner = [path for path in paths if len(path.parts) > 1]
        if not paths:
            raise InputError(f"There are no cases in {folder}. Files can be {listing(CASE_FILES)}.")
        self.ids = np.array([path.as_posix() for path in inner or paths])
        self.labels = np.array([path.parts[0] for path in inner]) if inner else None

    @cached_property
    def sample_rate(self) -> int | None:
        """The rate that all sounds are brought to, which is the first one's."""
        first = next((name for name in self.ids if name.lower().endswith(".wav")), None)
        return None if first is None else read_audio(self.folder / first)[1]

    def at_rate(self, sample_rate: int) -> Self:
        """The same files, with sounds brought to this rate."""
        files = copy.copy(self)
        files.sample_rate = sample_rate
        return files

    @cached_property
    def _columns(self) -> TableColumns:
        return Sequences(self.folder / self.ids[0], encoding=self.encoding).columns

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Any) -> Any:
        path = self.folder / self.ids[index]
        kind = path.suffix.lower()
        with reading_from(path):
            if kind == ".npy":
                return np.load(path, allow_pickle=False)
            if kind == ".txt":
                return read_text(path, self.encoding)
        if kind == ".wav":
            sound, rate = read_audio(path)
            return resampled(sound, rate, self.sample_rate or rate)
        if kind in VIDEOS:
            return read_video(path)
        return Sequences.like(path, self._columns)[0]
