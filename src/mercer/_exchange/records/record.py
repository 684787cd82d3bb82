"""What a record is: one type's name and keys in a model file, and how to write and read it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

T = TypeVar("T")
#: A record's values by key. What is read may be anything until it has been checked.
Fields: TypeAlias = dict[str, Any]
AnyRecord: TypeAlias = "Record[Any]"


class UnknownNameError(ValueError):
    """A type or a key that this release has no record of."""


class VersionError(ValueError):
    """Something that the installed scikit-learn cannot restore. The message follows "The file has"."""


class UnsavableError(Exception):
    """Why a value that has a record cannot be written. The message follows the value's place in the model."""


@dataclass(frozen=True)
class Keys:
    """The keys that an object of a file must have, and those that it may have, each separated by spaces."""

    required: str
    optional: str = ""

    @property
    def names(self) -> list[str]:
        """All the keys."""
        return f"{self.required} {self.optional}".split()

    def check(self, found: Collection[str], owner: str) -> None:
        """Refuse an unknown key, which would otherwise be lost in silence, and a missing one."""
        known = self.names
        if unknown := [key for key in found if key not in known]:
            raise UnknownNameError(f"the key {str(unknown[0])[:60]!r} of {owner}")
        if missing := [key for key in self.required.split() if key not in found]:
            raise ValueError(f"{missing[0]!r} is missing from {owner}")


@dataclass(frozen=True)
class Record(Generic[T]):
    """How objects of the class `kind` stand in a file. `name` and `keys` are the format, so they are literals."""

    name: str
    kind: type[T]
    keys: Keys
    write: Callable[[T], Fields]
    read: Callable[[Fields], T]


def public_attributes(value: object, keys: str) -> Fields:
    """Return attributes that have their keys' names. Only public ones may, as those are never renamed."""
    return {key: getattr(value, key) for key in keys.split()}


def by_arguments(name: str, kind: type[T], keys: str) -> Record[T]:
    """Return the record of a class whose keys are its constructor's public arguments."""
    return Record(name, kind, Keys(keys), lambda value: public_attributes(value, keys), lambda fields: kind(**fields))


def need(condition: object, what: str) -> None:
    """Check that parts of a file agree. Compiled code trusts their shapes."""
    if not condition:
        raise ValueError(f"{what} does not fit the rest of the model")
