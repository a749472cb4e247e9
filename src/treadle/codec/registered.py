"""The types that users have registered, each with its functions to and from a storable value.

There is one table for the whole process. Codecs look in it at each use, so a registration applies at once to every
task and store.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from treadle.codec import tags
from treadle.codec.errors import MissingType, UnstorableType, full_name
from treadle.model import limits
from treadle.model.errors import InvalidOption, UnreadableValue
from treadle.model.interrupts import pass_on_interrupt

_SCRIPTS = {"__main__", "__mp_main__"}


class Registration(NamedTuple):
    """How one class is stored. Stored values carry `name`, by which a reader finds its own `decode`."""

    cls: type
    name: str
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]

    def to_plain(self, value: Any) -> Any:
        try:
            plain = self.encode(value)
        except Exception as error:
            pass_on_interrupt(error)
            raise UnstorableType(f"The encode function of {self.name} raised {error!r}.") from error
        if type(plain) is type(value):
            raise UnstorableType(f"The encode function of {self.name} must return a value of another type.")
        return plain

    def from_plain(self, plain: Any) -> Any:
        try:
            return self.decode(plain)
        except Exception as error:
            pass_on_interrupt(error)
            raise UnreadableValue(f"The decode function of {self.name} raised {error!r}.") from error

    def copy(self, value: Any) -> Any:
        """Return the value as it would arrive, or None if the functions cannot take it."""
        try:
            return self.from_plain(self.to_plain(value))
        except (UnstorableType, UnreadableValue):
            return None


REGISTERED: dict[type, Registration] = {}
_BY_NAME: dict[str, Registration] = {}


def register(cls: type, encode: Callable[[Any], Any], decode: Callable[[Any], Any], name: str | None) -> None:
    """Make a class storable. This replaces an earlier registration of the class, or of an earlier definition of it."""
    if not isinstance(cls, type) or cls is object:
        raise limits.refuse("A registered type", "a class", cls)
    if cls in tags.LEAF_TYPES or cls in tags.CONTAINER_TYPES:
        raise InvalidOption(f"{full_name(cls)} is stored as it is, and cannot be registered.")
    for option, function in (("encode", encode), ("decode", decode)):
        if not callable(function):
            raise limits.refuse(option, "a function", function)
    name = _own_name(cls) if name is None else limits.name("A type's name", name)
    if (earlier := _BY_NAME.get(name)) and not _redefines(cls, earlier.cls):
        raise InvalidOption(
            f"{full_name(earlier.cls)} is already registered as {name!r}. Give {full_name(cls)} another name=."
        )
    registration = _BY_NAME[name] = Registration(cls, name, encode, decode)
    # Instances of an earlier definition may live on, and must be written in the form that is now read.
    older = [kind for kind, each in list(REGISTERED.items()) if each.name == name]
    REGISTERED.update(dict.fromkeys([*older, cls], registration))


def _own_name(cls: type) -> str:
    return cls.__qualname__.rpartition("<locals>.")[2]


def _redefines(cls: type, earlier: type) -> bool:
    """Return whether two classes come from one definition. A script can also be imported under its own name."""
    modules = {cls.__module__, earlier.__module__} - _SCRIPTS
    return _own_name(cls) == _own_name(earlier) and len(modules) <= 1


def registration_for(value: Any) -> Registration | None:
    """Return the registration of a value's class, or that of a base whose functions bring back this very class."""
    kind = type(value)
    found = next((REGISTERED[base] for base in kind.__mro__ if base in REGISTERED), None)
    return found if found and (kind in REGISTERED or type(found.copy(value)) is kind) else None


def rebuild(name: str, plain: Any) -> Any:
    """Rebuild a stored value. The name can only choose among this process's own registrations."""
    if name not in _BY_NAME:
        raise MissingType(
            f"The stored value is of the type {name}, which this process has not registered. "
            "Call app.register_type for it in a module that every process imports.",
            stand_in=plain,
        )
    return _BY_NAME[name].from_plain(plain)
