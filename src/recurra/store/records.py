"""The types that a file may hold. Each is known there by a tag, which stays the same when the code is renamed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import TypeVar

from recurra.data.axis import Axis
from recurra.data.batches import Batching
from recurra.data.event_table import Event
from recurra.data.fiscal import Fiscal
from recurra.data.hours import Hours
from recurra.data.long_table import TableColumns
from recurra.data.roles import Roles
from recurra.data.schema import Schema
from recurra.errors import InputError
from recurra.io.table import Reading

T = TypeVar("T")
_TYPES: dict[str, tuple[type, dict[str, str]]] = {}  # by tag: the type, and the stored names of its renamed fields
_TAGS: dict[type, str] = {}


@dataclass(frozen=True)
class Record:
    """An object as a file holds it. Migrations work on these, so they need none of today's classes."""

    tag: str
    fields: dict


def stored(tag: str, **names: str) -> Callable[[type[T]], type[T]]:
    """Declare a data class, a named tuple or an estimator as a type that a file may hold.

    A field that a file lacks takes its default, so adding a field with a default needs no migration. A class that
    is stored as something other than its fields defines `to_fields`, and the class method `from_fields`.

    Args:
        tag: The type's name in files. It must never change.
        names: For each field that has been renamed in the code, its name in files.
    """

    def declare(kind: type[T]) -> type[T]:
        if _TYPES.get(tag, (kind,))[0].__qualname__ != kind.__qualname__:
            raise InputError(f"The tag '{tag}' is taken by {_TYPES[tag][0].__name__}. Choose another.")
        _TYPES[tag], _TAGS[kind] = (kind, names), tag
        return kind

    return declare


def is_stored(kind: type) -> bool:
    """Whether this very type has been declared."""
    return kind in _TAGS


def record_of(kind: type, values: Mapping[str, object]) -> Record:
    """The record of an object of a declared type whose fields have these values."""
    names = _TYPES[tag := _TAGS[kind]][1]
    return Record(tag, {names.get(name, name): value for name, value in values.items()})


def fields_of(value: object) -> Mapping[str, object]:
    """What there is to store of an object of a declared type."""
    if hasattr(value, "to_fields"):
        return value.to_fields()
    names = getattr(value, "_fields", None) or [each.name for each in fields(value) if each.init]  # type: ignore[arg-type]
    return {name: getattr(value, name) for name in names}


def built(value: T, known: Mapping[str, object] | None = None) -> T:
    """`value`, with an object in place of each record. A record whose tag is in `known` becomes the object there."""
    found: object = value
    if isinstance(value, Record) and known and value.tag in known:
        found = known[value.tag]
    elif isinstance(value, Record):
        if value.tag not in _TYPES:
            raise InputError(f"it holds a '{value.tag}', which this Recurra does not know. Upgrade Recurra.")
        kind, names = _TYPES[value.tag]
        renamed = {old: new for new, old in names.items()}
        arguments = {renamed.get(name, name): built(item, known) for name, item in value.fields.items()}
        found = getattr(kind, "from_fields", kind)(**arguments)
    elif isinstance(value, dict):
        found = {key: built(item, known) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        found = type(value)(built(item, known) for item in value)
    return found  # type: ignore[return-value]


# These packages lie below this one, so their types are declared here.
stored("axis")(Axis)
stored("batching")(Batching)
stored("event")(Event)
stored("fiscal calendar")(Fiscal)
stored("opening hours")(Hours)
stored("reading")(Reading)
stored("roles")(Roles)
stored("schema")(Schema)
stored("table columns")(TableColumns)
