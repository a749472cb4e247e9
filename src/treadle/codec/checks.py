"""The checks that annotations are compiled into, which can also convert lookalikes, JSON-like data and text."""

import collections.abc as abc
import reprlib
import typing
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from operator import is_
from pathlib import Path, PurePath
from typing import Any, TypeAlias

import msgspec

from treadle.codec.mismatches import Mismatch
from treadle.codec.tags import LEAF_TYPES
from treadle.model.errors import InvalidArguments

# It returns a lookalike as its standard type if that is one of the given classes, and any other value as it is.
Narrow: TypeAlias = Callable[[Any, tuple[type, ...]], Any]

_COLLECTIONS = (list, tuple, set, frozenset)
_ALSO_ACCEPTS: dict[type, tuple[type, ...]] = {float: (int,), complex: (int, float), bytes: (bytearray,)}


class Mode(Enum):
    """How far a value may be converted to fit an annotation."""

    EXACT = auto()  # the value must already be of the type, or be a lookalike of it
    PLAIN = auto()  # JSON-like stand-ins are converted: a dict for a dataclass, text for a date
    TEXT = auto()  # as typed on a command line: "5" for an int, JSON for a list


_EXACT, _PLAIN, _TEXT = Mode  # looking up a member costs as much as checking a value


class Shape(msgspec.Struct, eq=False):
    """The compiled check for one annotation. `fit` checks a value, and returns it converted if the mode allows.

    In the exact mode, `fit` returns the very same object unless it has replaced a lookalike inside it.

    A value whose type is in `types` fits without a check. A value whose type is in `models` has its fields checked
    when it is sent, and is accepted unchecked when it arrives.
    """

    fit: Callable[[Any, Mode], Any]
    types: frozenset[type] = frozenset()
    models: frozenset[type] = frozenset()

    def conform(self, value: Any, mode: Mode, where: str | int) -> Any:
        """Check a value, and return it converted if `mode` allows. An error names `where`: a name or an index."""
        if type(value) in self.types and mode is not _TEXT:
            return value
        try:
            return self.fit(value, mode)
        except InvalidArguments as error:
            raise InvalidArguments(f"{'item ' * (type(where) is int)}{where}: {error}") from None

    def admit(self, value: Any, mode: Mode, where: str) -> Any:
        """Do what `conform` does. If `mode` converts plain data, a value that already fits is left as it is."""
        if mode is _PLAIN:
            try:
                if type(value) not in self.types:
                    self.conform(value, _EXACT, where)
                return value
            except InvalidArguments:
                pass
        return self.conform(value, mode, where)


def from_text(value: Any, mode: Mode) -> tuple[Any, Mode]:
    if mode is not _TEXT:
        return value, mode
    with suppress(ValueError, TypeError, RecursionError):
        value = msgspec.json.decode(value)
    return value, _PLAIN


ANY = Shape(lambda value, mode: from_text(value, mode)[0], LEAF_TYPES | {list, dict})


def leaf(cls: type, narrow: Narrow) -> Shape:
    accepted, mismatch = (cls, *_ALSO_ACCEPTS.get(cls, ())), Mismatch(cls)

    def fit(value: Any, mode: Mode) -> Any:
        if isinstance(value := narrow(value, accepted), accepted):
            return value
        if mode is not _EXACT:
            if issubclass(cls, PurePath) and isinstance(value, str):
                return Path(value) if cls is PurePath else cls(value)
            with suppress(msgspec.ValidationError, TypeError):
                return msgspec.convert(value, cls, strict=mode is not _TEXT)
        raise mismatch(value)

    return Shape(fit, frozenset(kind for kind in LEAF_TYPES if issubclass(kind, accepted)))


def literal(hint: Any, kinds: Shape) -> Shape:
    choices, mismatch = typing.get_args(hint), Mismatch(hint)

    def fit(value: Any, mode: Mode) -> Any:
        if (converted := kinds.fit(value, mode)) not in choices:
            raise mismatch(value)
        return converted

    return Shape(fit)


def union(hint: Any, options: list[Shape]) -> Shape:
    mismatch = Mismatch(hint)

    def fit(value: Any, mode: Mode) -> Any:
        reason = ""
        for attempt in dict.fromkeys((_EXACT, mode)):  # a value that fits as it is stays as it is
            narrowed = []
            for option in options:
                try:
                    if (fitted := option.fit(value, attempt)) is value or attempt is not _EXACT:
                        return fitted
                    narrowed.append(fitted)
                except InvalidArguments as error:
                    reason = reason if str(error).startswith("expected") else f" ({error})"
            if narrowed:
                return narrowed[0]
        raise InvalidArguments(f"{mismatch(value)}{reason}")

    every = frozenset[type]().union
    return Shape(fit, every(*(each.types for each in options)), every(*(each.models for each in options)))


def collection(hint: Any, cls: type, item: Shape, narrow: Narrow) -> Shape:
    concrete = next((kind for kind in _COLLECTIONS if issubclass(kind, cls)), None)
    mismatch = Mismatch(hint)

    def fit(value: Any, mode: Mode) -> Any:
        if mode is _TEXT:
            value, mode = from_text(value, mode)
        if type(value) is not cls:
            value = narrow(value, (cls,))
        fits = isinstance(value, cls)
        if not fits and not (concrete and type(value) is list and mode is _PLAIN):
            raise mismatch(value)
        if type(value) not in _COLLECTIONS:
            return value  # text, or something that the codec deals with
        if fits and item.types and item.types.issuperset(map(type, value)):
            return value
        items = [item.conform(each, mode, index) for index, each in enumerate(value)]
        if fits and all(map(is_, items, value)):
            return value
        return (concrete if concrete and not fits else type(value))(items)

    return Shape(fit)


def fixed_tuple(hint: Any, items: list[Shape], narrow: Narrow) -> Shape:
    mismatch = Mismatch(hint)

    def fit(value: Any, mode: Mode) -> Any:
        value, mode = from_text(value, mode)
        if type(value) is not tuple:
            value = narrow(value, (tuple,))
        if not isinstance(value, tuple if mode is _EXACT else tuple | list) or len(value) != len(items):
            raise mismatch(value)
        fitted = tuple(items[index].conform(each, mode, index) for index, each in enumerate(value))
        return value if mode is _EXACT and all(map(is_, fitted, value)) else fitted

    return Shape(fit)


def mapping(hint: Any, cls: type, keys: Shape, items: Shape, narrow: Narrow) -> Shape:
    mismatch = Mismatch(hint)

    def fit(value: Any, mode: Mode) -> Any:
        value, mode = from_text(value, mode)
        if type(value) is not dict:
            value = narrow(value, (cls,))
        if not isinstance(value, cls) or not isinstance(value, abc.Mapping):
            raise mismatch(value)
        if keys.types.issuperset(map(type, value)) and items.types.issuperset(map(type, value.values())):
            return value
        key_mode = _TEXT if mode is _PLAIN and str not in keys.types else mode  # JSON keys are text
        converted = {
            keys.conform(key, key_mode, "key"): items.conform(item, mode, reprlib.repr(key))
            for key, item in value.items()
        }
        if len(converted) < len(value):
            raise InvalidArguments("two keys stand for the same one")
        # A mapping that is still not a dict would lose something as one, so the codec must see it as it is.
        return converted if type(value) is dict and not has_same_items(converted, value) else value

    takes_any_dict = keys is items is ANY and issubclass(dict, cls)
    return Shape(fit, frozenset({dict} if takes_any_dict else ()))


def has_same_items(converted: dict[Any, Any], given: dict[Any, Any]) -> bool:
    """Return whether a check has left every key and value of a dict as the very same object."""
    return all(map(is_, converted, given)) and all(map(is_, converted.values(), given.values()))
