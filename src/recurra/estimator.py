"""What all estimators share: scikit-learn's way with settings, and saving."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import IO, Any, Self

import torch
from torch.overrides import TorchFunctionMode

from recurra.errors import InputError, suggestion
from recurra.store import storage
from recurra.store.records import is_stored, record_of, stored
from recurra.training.run import seeded
from recurra.training.settings import Training


@stored("supplied")
@dataclass(frozen=True)
class Supplied:
    """Stands in a model file for the user's own module, whose code `load` must be given."""

    name: str


class Estimator(ABC):
    """Its constructor only stores its arguments; what `fit` learns ends in `_`.

    Attributes:
        notes_: What `fit` decided that the user may want to know, in sentences.
    """

    notes_: list[str]
    _identity: str | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **settings: object) -> Self:
        """Change the constructor's arguments. "training__steps" or "training.steps" reaches inside one."""
        paths = {path.replace("__", "."): value for path, value in settings.items()}
        for path in sorted(paths, key=lambda path: path.count(".")):
            name = path.split(".")[0]
            setattr(self, name, _changed(self.get_params(), path, paths[path], type(self).__name__)[name])
        return self

    def clone(self) -> Self:
        """An unfitted model with the same settings."""
        return type(self)(**self.get_params())

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        shown = (
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(defaults[name].default)
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "notes_")

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            from sklearn.exceptions import NotFittedError

            both = type("NotFittedError", (InputError, NotFittedError), {})
            raise both(f"This {type(self).__name__} has not been fitted. Call fit first.")

    @contextmanager
    def _refitted(self, start: Self) -> Iterator[Self]:
        """Take on what `start` has learned by the end. If that fails or is interrupted, stay as before."""
        start.notes_, start._identity = [], None
        yield start
        self.__dict__ = self.__dict__ | start.__dict__

    def save(self, file: storage.File | IO[bytes]) -> None:
        """Write the fitted model to a path, URL or buffer, for `recurra.load`. No file is left half written."""
        storage.write(file, "model", self._content())

    def _content(self) -> dict[str, Any]:
        return self._learned() | {"notes": self.notes_, "identity": self.identity()}

    def _learned(self) -> dict[str, object]:
        self._require_fitted()
        settings = {name: portable(value) for name, value in self.get_params().items()}
        return {"estimator": record_of(next(filter(is_stored, type(self).__mro__)), settings), "fitted": self._fitted()}

    def identity(self) -> str:
        """What tells this fitted model from any other. Its file keeps it, so its streams resume in later releases."""
        self._identity = self._identity or storage.digest(self._learned())
        return self._identity

    @abstractmethod
    def _fitted(self) -> dict[str, Any]:
        """What was learned, as `storage` can write it."""

    @abstractmethod
    def _restore(self, fitted: dict[str, Any]) -> None:
        """Undo `_fitted`."""


def _changed(settings: dict, path: str, value: object, owner: str) -> dict:
    name, _, inner = path.partition(".")
    if name not in settings:
        raise InputError(f"{owner} has no setting '{name}'.{suggestion(name, settings)}")
    if inner:
        outer: Any = settings[name]
        known = {field.name: getattr(outer, field.name) for field in fields(outer)} if is_dataclass(outer) else {}
        changed = _changed(known, inner, value, f"{name}={outer!r}" if not known else type(outer).__name__)
        value = replace(outer, **changed)
    return settings | {name: value}


def portable(setting: object) -> object:
    """A setting without what belongs to this machine or this program."""
    if isinstance(setting, Training):
        optimizer = setting.optimizer if isinstance(setting.optimizer, str) else Training.optimizer
        return replace(setting, optimizer=optimizer, device="auto", checkpoint=None)
    return Supplied(getattr(setting, "__name__", type(setting).__name__)) if callable(setting) else setting


class _Allowance(TorchFunctionMode):
    """Refuses to make more weights than a file has, however large a network its settings describe."""

    def __init__(self, weights: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.values = 4 * sum(weight.numel() for weight in weights.values()) + 30_000_000  # with room for a trial run
        self.calls = 10 * len(weights) + 100

    def __torch_function__(
        self, function: Callable, types: object, args: tuple = (), kwargs: dict | None = None
    ) -> object:
        if function in (torch.empty, torch.zeros, torch.ones, torch.randn) and args:
            self.values -= math.prod(map(int, args[0] if isinstance(args[0], Sequence) else args))
            self.calls -= function is torch.empty
            if min(self.values, self.calls) < 0:
                raise InputError("its weights are not those of the network that its settings describe.")
        return function(*args, **kwargs or {})


def rebuilt(make: Any, weights: dict[str, torch.Tensor]) -> Any:
    """The module that `make` builds, with these weights and in evaluation mode."""
    with seeded(0), _Allowance(weights):
        module = make()
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        detail = " ".join(str(error).splitlines()[1].split())
        raise InputError(f"its weights do not fit the network. {detail}") from None
    return module.eval()
