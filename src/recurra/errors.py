"""What Recurra raises and warns. Nothing here imports PyTorch."""

import difflib
from collections.abc import Iterable
from typing import SupportsInt


class InputError(ValueError):
    """Data or settings that cannot be used. The message names the cause and a fix."""


class CellError(InputError):
    """An `InputError` about one cell of a table. `problem` is the part of the message that follows its place."""

    def __init__(self, source: str, column: object, row: object, problem: str) -> None:
        super().__init__(source, column, row, problem)
        self.source, self.column, self.row, self.problem = source, column, row, problem

    def __str__(self) -> str:
        return f"In {self.source}, column '{self.column}', row {self.row}: {self.problem}"


class TrainingError(RuntimeError):
    """Training gave no usable network."""


class FallbackWarning(UserWarning):
    """Some series were forecast by a simpler method than the one asked for."""


class DataWarning(UserWarning):
    """The data can be used, but part of it lies outside what a model or a calendar knows."""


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
