"""What Recurra raises and warns. Nothing here imports PyTorch."""

import difflib
import re
from collections.abc import Iterable
from typing import SupportsInt
from urllib.parse import unquote

# A URL's user and password, which may hold any mark that should have been escaped; and its secret parameters.
_USER = re.compile(r"(?<=\w://)(?:[^/:]*:.*|[^/]*)(?=@)")
_PARAMETER = re.compile(r"(?i)([?&;][\w.-]*(?:pass|pwd|secret|token|key|sig|credential|auth|odbc)[\w.-]*=)([^&]*)")


class InputError(ValueError):
    """Data or settings that cannot be used. The message names the cause and a fix, and never a password."""

    def __str__(self) -> str:
        return without_secrets(super().__str__())


class CellError(InputError):
    """An `InputError` about one cell of a table. `problem` is the part of the message that follows its place."""

    def __init__(self, source: str, column: object, row: object, problem: str) -> None:
        super().__init__(source, column, row, problem)
        self.source, self.column, self.row, self.problem = source, column, row, problem

    def __str__(self) -> str:
        return f"In {self.source}, column '{self.column}', row {self.row}: {self.problem}"


class TrainingError(RuntimeError):
    """Training gave no usable network."""


class ClusterError(RuntimeError):
    """A Dask cluster could not be reached, or could not finish a job."""

    def __str__(self) -> str:
        return without_secrets(super().__str__())


class FallbackWarning(UserWarning):
    """Some series were forecast by a simpler method than the one asked for."""


class DataWarning(UserWarning):
    """The data can be used, but part of it lies outside what a model or a calendar knows."""


def shown_url(url: str) -> str:
    """A URL with *** in place of its user, its password and any token."""
    return _USER.sub("***", _PARAMETER.sub(r"\1***", url))


def without_secrets(text: str) -> str:
    """A message with each URL in it as `shown_url` gives it."""
    return re.sub(r"\w://\S+?(?=[.,:']*(?:\s|$))", lambda url: shown_url(url[0]), text)


def secrets_of(url: str) -> list[str]:
    """What `shown_url` hides, and each piece that a library may take it for, the longest first."""
    found = [user.split(":", 1)[-1] for user in _USER.findall(url)]
    found += [value for _, value in _PARAMETER.findall(url)]
    found += [piece for secret in found for piece in (unquote(secret), *re.split("[@/?#:]", secret))]
    return sorted(filter(None, set(found)), key=len, reverse=True)


def listing(items: Iterable[object], most: int = 12) -> str:
    """Quoted names for a message, cut short if there are many."""
    names = [f"'{item}'" for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(count: SupportsInt, noun: str) -> str:
    """'1 row', '1,200 rows'."""
    return f"{int(count):,} {noun}{'' if count == 1 or noun.endswith('series') else 's'}"


def suggestion(name: object, choices: Iterable[object]) -> str:
    """' Did you mean ...?' if one of `choices` is near `name`."""
    folded = {str(choice).casefold(): choice for choice in choices}
    wanted = str(name).casefold()
    near = difflib.get_close_matches(wanted, folded, n=1) or [choice for choice in folded if wanted in choice]
    return f" Did you mean '{folded[near[0]]}'?" if near else ""


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Raise unless `value` is one of `choices`."""
    if value not in (choices := tuple(choices)):
        raise InputError(f"{name} must be one of {listing(choices)}, not {value!r}.{suggestion(value, choices)}")


def require_counts(**counts: object) -> None:
    """Raise unless each value is a whole number from 1 up."""
    for name, count in counts.items():
        if isinstance(count, bool) or not hasattr(count, "__index__") or count.__index__() < 1:
            raise InputError(f"{name} must be a whole number from 1 up, not {count!r}.")
