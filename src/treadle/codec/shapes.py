"""Annotations, compiled into checks that can also convert JSON-like data and text."""

import collections.abc as abc
import reprlib
import typing
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path, PurePath
from types import NoneType, UnionType
from typing import Any

import msgspec

from treadle.codec.annotations import class_hints, defined_as, unresolved_part
from treadle.codec.models import Model, model_of
from treadle.codec.scopes import LocalTypes
from treadle.codec.values import LEAF_TYPES
from treadle.model.errors import InvalidArguments

_ALSO_ACCEPTS: dict[type, tuple[type, ...]] = {float: (int,), complex: (int, float), bytes: (bytearray,)}


class Mode(Enum):
    """How far a value may be converted to fit an annotation."""

    EXACT = auto()  # the value must already be of the type
    PLAIN = auto()  # JSON-like stand-ins are converted: a dict for a dataclass, text for a date
    TEXT = auto()  # as typed on a command line: "5" for an int, JSON for a list


_EXACT, _PLAIN, _TEXT = Mode  # looking up a member costs as much as checking a value


class Shape(msgspec.Struct, eq=False):
    """The compiled check for one annotation. `fit` checks a value, and returns it converted if the mode allows.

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
        """Do what `conform` does, but return the very same object if it already fits."""
        if mode is not _TEXT:
            try:
                if type(value) not in self.types:
                    self.conform(value, _EXACT, where)
                return value
            except InvalidArguments:
                if mode is _EXACT:
                    raise
        return self.conform(value, mode, where)


def _from_text(value: Any, mode: Mode) -> tuple[Any, Mode]:
    if mode is not _TEXT:
        return value, mode
    with suppress(ValueError, TypeError, RecursionError):
        value = msgspec.json.decode(value)
    return value, _PLAIN


ANY = Shape(lambda value, mode: _from_text(value, mode)[0], LEAF_TYPES | {list, dict})


def _mismatch(hint: Any, value: Any) -> InvalidArguments:
    expected = hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "")
    return InvalidArguments(f"expected {expected}, got {type(value).__name__} {reprlib.repr(value)}")


def field_hints(
    cls: type[Any], arguments: tuple[Any, ...], local_types: LocalTypes | None = None
) -> dict[str, Any]:
    """The annotations of a class's fields, as they read in `cls[arguments]`."""
    hints = class_hints(cls, local_types or {})
    return {field: _specialised(hint, cls, arguments) for field, hint in hints.items()}


def _specialised(hint: Any, generic: Any, arguments: tuple[Any, ...]) -> Any:
    """Return a hint from inside `generic`, with its type variables replaced as in `generic[arguments]`."""
    given = dict(zip(getattr(generic, "__parameters__", ()), arguments, strict=False))
    if isinstance(hint, typing.TypeVar):
        return given.get(hint, hint)
    if given and typing.get_origin(hint) and (variables := getattr(hint, "__parameters__", ())):
        return hint[tuple(given.get(variable, variable) for variable in variables)]
    return hint


class Shapes:
    """Compiles annotations, and collects the users' classes that they name.

    `unresolved` collects the parts of them that do not exist at run time, which accept any value.
    """

    def __init__(self, local_types: LocalTypes | None = None) -> None:
        self._local_types = local_types or {}
        self.unresolved: set[str] = set()
        self.models: dict[str, Model] = {}
        self._named: list[tuple[Any, Shape]] = []  # not a dict, since a hint need not be hashable

    def of(self, hint: Any) -> Shape:
        origin, parts = typing.get_origin(hint), typing.get_args(hint)
        if unresolved := unresolved_part(hint):
            self.unresolved.add(unresolved.text)
            for argument in unresolved.arguments:
                self.of(argument)
            return ANY
        if origin is typing.Annotated:
            return self._annotated(hint, parts)
        if origin in (typing.Required, typing.NotRequired, typing.Final):
            return self.of(parts[0])
        if origin in (typing.Union, UnionType):
            return _union(hint, [self.of(part) for part in parts])
        if origin is typing.Literal:
            return _literal(hint, self.of(typing.Union[tuple(map(type, parts))]))  # noqa: UP007
        if isinstance(hint, typing.NewType):
            return self.of(defined_as(hint, "__supertype__", self._local_types))
        if isinstance(hint, typing.TypeVar):
            bound = defined_as(hint, "__bound__", self._local_types)
            return self._recursive(hint, lambda: self.of(bound or Any))
        cls: Any = NoneType if hint is None else origin or hint
        shapes = [self.of(part) for part in parts if part is not ... and not isinstance(part, list)]
        if type(cls).__name__ == "TypeAliasType":
            value = defined_as(cls, "__value__", self._local_types)
            return self._recursive(hint, lambda: self.of(_specialised(value, cls, parts)))
        if cls in (Any, object) or not isinstance(cls, type) or getattr(cls, "_is_protocol", False):
            return ANY
        if issubclass(cls, dict) and hasattr(cls, "__required_keys__"):
            return self._recursive(hint, lambda: self._typed_dict(cls, parts))
        if model := model_of(cls):
            return self._recursive(hint, lambda: self._model(model, parts))
        if cls is tuple and parts and parts[-1] is not ...:
            return _fixed_tuple(hint, shapes)
        if issubclass(cls, abc.Mapping):
            return _mapping(hint, cls, *(shapes if len(shapes) == 2 else (ANY, ANY)))
        if issubclass(cls, abc.Iterable) and cls not in LEAF_TYPES:
            return _collection(hint, cls, shapes[0] if shapes else ANY)
        return _leaf(cls)

    def _recursive(self, hint: Any, build: Callable[[], Shape]) -> Shape:
        """Build the shape of a hint once. It is registered before it is built, since it may refer to itself."""
        for known, shape in self._named:
            if known == hint:
                return shape
        self._named.append((hint, shape := Shape(ANY.fit)))
        built = build()
        shape.fit, shape.types, shape.models = built.fit, built.types, built.models
        return shape

    def _annotated(self, hint: Any, parts: tuple[Any, ...]) -> Shape:
        inner = self.of(parts[0])
        if not any(isinstance(part, msgspec.Meta) for part in parts):
            return inner

        def fit(value: Any, mode: Mode) -> Any:
            value = inner.fit(value, mode)
            try:
                # msgspec gives up on a class whose fields name something undefined.
                with suppress(NameError):
                    msgspec.convert(value, hint)
            except msgspec.ValidationError as error:
                raise InvalidArguments(str(error)) from None
            return value

        return Shape(fit)

    def _typed_dict(self, cls: Any, arguments: tuple[Any, ...]) -> Shape:
        hints = field_hints(cls, arguments, self._local_types)
        fields = {field: self.of(hint) for field, hint in hints.items()}
        # __required_keys__ misses these marks where annotations are postponed.
        marks = {typing.Required: True, typing.NotRequired: False}
        required = [
            field
            for field, hint in hints.items()
            if marks.get(typing.get_origin(hint), field in cls.__required_keys__)
        ]

        def fit(value: Any, mode: Mode) -> Any:
            value, mode = _from_text(value, mode)
            if type(value) is not dict:
                raise _mismatch(cls, value)
            Model(cls).check_fields(value, required, fields)
            return {key: fields[key].conform(item, mode, key) for key, item in value.items()}

        return Shape(fit)

    def _model(self, model: Model, arguments: tuple[Any, ...]) -> Shape:
        while self.models.setdefault(model.name, model).cls is not model.cls:
            model.name += "'"
        cls = model.cls
        hints = field_hints(cls, arguments, self._local_types)
        fields = {name: self.of(hints.get(name, Any)) for name in model.fields}
        checked = {} if model.checks_itself else fields

        def fit(value: Any, mode: Mode) -> Any:
            if type(value) is cls:
                if mode is _EXACT:
                    for name, shape in checked.items():
                        if type(item := getattr(value, name, shape)) not in shape.types and item is not shape:
                            shape.conform(item, mode, name)
                return value
            if mode is _EXACT:
                raise _mismatch(cls, value)
            if mode is _TEXT:
                with suppress(InvalidArguments):
                    return fit(value, _PLAIN)
                value, mode = _from_text(value, mode)
            if not model.checks_itself:
                if type(value) is list and issubclass(cls, tuple) and len(value) <= len(fields):
                    value = dict(zip(fields, value, strict=False))
                if type(value) is not dict:
                    raise _mismatch(cls, value)
                value = {key: checked.get(key, ANY).conform(item, mode, key) for key, item in value.items()}
            try:
                return model.parse(value)
            except (ValueError, TypeError) as error:
                raise InvalidArguments(str(error)) from None

        return Shape(fit, frozenset({cls} if model.checks_itself else ()), frozenset({cls}))


def _leaf(cls: type) -> Shape:
    accepted = (cls, *_ALSO_ACCEPTS.get(cls, ()))

    def fit(value: Any, mode: Mode) -> Any:
        if isinstance(value, accepted):
            return value
        if mode is not _EXACT:
            if issubclass(cls, PurePath) and isinstance(value, str):
                return Path(value) if cls is PurePath else cls(value)
            with suppress(msgspec.ValidationError, TypeError):
                return msgspec.convert(value, cls, strict=mode is not _TEXT)
        raise _mismatch(cls, value)

    return Shape(fit, frozenset(kind for kind in LEAF_TYPES if issubclass(kind, accepted)))


def _literal(hint: Any, kinds: Shape) -> Shape:
    choices = typing.get_args(hint)

    def fit(value: Any, mode: Mode) -> Any:
        if (converted := kinds.fit(value, mode)) not in choices:
            raise _mismatch(hint, value)
        return converted

    return Shape(fit)


def _union(hint: Any, options: list[Shape]) -> Shape:
    def fit(value: Any, mode: Mode) -> Any:
        reason = ""
        for attempt in dict.fromkeys((_EXACT, mode)):  # a value that fits as it is stays as it is
            for option in options:
                try:
                    return option.fit(value, attempt)
                except InvalidArguments as error:
                    reason = reason if str(error).startswith("expected") else f" ({error})"
        raise InvalidArguments(f"{_mismatch(hint, value)}{reason}")

    union = frozenset[type]().union
    return Shape(fit, union(*(each.types for each in options)), union(*(each.models for each in options)))


def _collection(hint: Any, cls: type, item: Shape) -> Shape:
    concrete = next((kind for kind in (list, tuple, set, frozenset) if issubclass(kind, cls)), None)

    def fit(value: Any, mode: Mode) -> Any:
        if mode is _TEXT:
            value, mode = _from_text(value, mode)
        fits = isinstance(value, cls)
        if not fits and not (concrete and type(value) is list and mode is _PLAIN):
            raise _mismatch(hint, value)
        if type(value) not in (list, tuple, set, frozenset):
            return value  # text, or something that the codec refuses
        if fits and item.types and item.types.issuperset(map(type, value)):
            return value
        if mode is _EXACT:
            for index, each in enumerate(value):
                item.conform(each, mode, index)
            return value
        items = [item.conform(each, mode, index) for index, each in enumerate(value)]
        return (concrete if concrete and not fits else type(value))(items)

    return Shape(fit)


def _fixed_tuple(hint: Any, items: list[Shape]) -> Shape:
    def fit(value: Any, mode: Mode) -> Any:
        value, mode = _from_text(value, mode)
        if not isinstance(value, tuple if mode is _EXACT else tuple | list) or len(value) != len(items):
            raise _mismatch(hint, value)
        return tuple(items[index].conform(each, mode, index) for index, each in enumerate(value))

    return Shape(fit)


def _mapping(hint: Any, cls: type, keys: Shape, items: Shape) -> Shape:
    def fit(value: Any, mode: Mode) -> Any:
        value, mode = _from_text(value, mode)
        if not isinstance(value, cls) or not isinstance(value, abc.Mapping):
            raise _mismatch(hint, value)
        if keys.types.issuperset(map(type, value)) and items.types.issuperset(map(type, value.values())):
            return value
        key_mode = _TEXT if mode is _PLAIN and str not in keys.types else mode  # JSON keys are text
        converted = {
            keys.conform(key, key_mode, "key"): items.conform(item, mode, reprlib.repr(key))
            for key, item in value.items()
        }
        if len(converted) < len(value):
            raise InvalidArguments("two keys stand for the same one")
        return converted

    takes_any_dict = keys is items is ANY and issubclass(dict, cls)
    return Shape(fit, frozenset({dict} if takes_any_dict else ()))
