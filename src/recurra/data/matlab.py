"""Reads sequences from a cell array in a MATLAB file."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from recurra.data.roles import Names, as_names
from recurra.errors import DataWarning, InputError, listing, require_choice
from recurra.io.files import reading_from

_LABEL_NAME = r"(?i)y|t(?:train|test|val.*)?|.*(?:label|class|target|response).*|y_?(?:train|test|val.*)"
_OPAQUE = "Only MATLAB can read its categorical and string arrays, so save them as cellstr(labels)."


def _variables(path: Path) -> dict[str, np.ndarray]:
    """The variables of a `.mat` file, as SciPy reads them."""
    from scipy.io import loadmat, matlab

    with reading_from(path), path.open("rb") as file:
        try:
            variables = loadmat(file)
        except NotImplementedError:
            raise InputError(f"{path} is in MATLAB's format 7.3. Save it again with save(..., '-v7').") from None
        except (matlab.MatReadError, TypeError, IndexError) as error:
            raise InputError(f"{path} is not a whole MATLAB file: {error}") from None
    return {name: np.asarray(value) for name, value in variables.items() if not name.startswith("__")}


def read_matlab(
    path: Path, channels: Names = None, label: Names = None
) -> tuple[list[np.ndarray], np.ndarray | list[np.ndarray] | None]:
    """The `(time, channels)` cases, and their labels if there are any.

    Args:
        channels, label: The variables that hold them, where the file has several that could.
    """
    variables = _variables(path)
    for named in (*as_names(channels), *as_names(label)):
        require_choice(f"A variable of {path}", named, variables)
    usual_labels = [name for name in variables if re.fullmatch(_LABEL_NAME, name)]
    cells = [name for name, value in variables.items() if _holds_numbers(value) and name not in as_names(label)]
    name = _only(as_names(channels) or [each for each in cells if each not in usual_labels] or cells, path, "channels")
    if name not in cells:
        lacking = f"'{name}' is not a" if name else "there is no"
        raise InputError(f"In {path}, {lacking} cell array with a matrix of numbers for each sequence.")
    cases = _time_first([each.astype(float) for each in variables[name].ravel()], f"In {path}, '{name}'")

    fitting = [other for other, value in variables.items() if other != name and len(cases) in value.shape]
    labels = _only(as_names(label) or [each for each in fitting if each in usual_labels] or fitting, path, "label")
    if labels and labels not in fitting:
        raise InputError(f"In {path}, '{labels}' does not have a label for each of the {len(cases):,} sequences.")
    if labels:
        return cases, _labels(variables[labels], cases, f"In {path}, '{labels}'")
    if any(value.dtype.names for value in variables.values()):
        warnings.warn(f"No labels were read from {path}. {_OPAQUE}", DataWarning, stacklevel=2)
    return cases, None


def _only(names: Sequence[str], path: Path, option: str) -> str | None:
    if len(names) > 1:
        raise InputError(
            f"{path} has {listing(names)}. Name one of them with {option}= (--{option.removesuffix('s')})."
        )
    return names[0] if names else None


def _holds_numbers(cells: np.ndarray) -> bool:
    return (
        cells.dtype == object
        and cells.size > 0
        and all(np.asarray(each).dtype.kind in "biuf" for each in cells.ravel())
    )


def _time_first(cases: list[np.ndarray], where: str) -> list[np.ndarray]:
    """MATLAB's networks have taken both layouts. The channels are the axis that all cases share, or the shorter one."""
    if odd := [i for i, case in enumerate(cases, 1) if case.ndim != 2 or not case.size]:
        raise InputError(f"{where}, cell {odd[0]} has shape {cases[odd[0] - 1].shape}, but must be a filled matrix.")
    shapes = np.array([case.shape for case in cases])
    shared = np.flatnonzero(np.ptp(shapes, axis=0) == 0)
    if not len(shared):
        raise InputError(f"{where} has matrices that differ in both rows and columns. All need the same channels.")
    return cases if shared[shapes[0, shared].argmin()] == 1 else [case.T for case in cases]


def _labels(values: np.ndarray, cases: list[np.ndarray], where: str) -> np.ndarray | list[np.ndarray]:
    """One for each case, or an array for each with one at every step."""
    if values.dtype != object:
        return _plain(values if len(values) == len(cases) else values.T, where)
    cells = [_plain(each, where) for each in values.ravel()]
    if all(each.size == 1 for each in cells):
        return np.concatenate(cells)
    return [each if len(each) == len(case) else each.T for each, case in zip(cells, cases, strict=True)]


def _plain(values: np.ndarray, where: str) -> np.ndarray:
    """Without MATLAB's axes of length 1, its blanks after text, or its floats for whole numbers."""
    if values.dtype.names or values.dtype.kind == "c":
        raise InputError(f"{where} holds neither numbers nor text. {_OPAQUE}")
    if values.dtype == object:
        return np.concatenate([_plain(each, where) for each in values.ravel()])
    values = np.atleast_1d(values.squeeze())
    if values.dtype.kind == "U":
        return np.char.rstrip(values)
    whole = values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and not (values % 1).any()
    return values.astype(int) if whole else values
