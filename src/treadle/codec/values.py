"""The one wire format: MessagePack, with extension tags for the types that it lacks."""

import gc
from collections.abc import Callable, Collection, Iterable, Sequence
from operator import length_hint
from types import CoroutineType
from typing import Any

from msgspec import msgpack
from msgspec.msgpack import Ext

from treadle.codec import tags
from treadle.codec.models import Model, UnstorableType
from treadle.model.errors import TreadleError, UnreadableValue, UnstorableValue
from treadle.model.interrupts import pass_on_interrupt
from treadle.model.limits import MAX_DEPTH, MAX_VALUE_BYTES

SCALARS = frozenset({type(None), bool, int, float, str, bytes})
LEAF_TYPES = SCALARS.union(tags.LEAVES)
_PLAIN = SCALARS | {list, dict}
_NEVER_TAGGED = frozenset({type(None), bool, float})
FEW = 16  # For a value with this few parts, a plain loop is quicker than any set-up.
_WORTH_REMEMBERING = 1000
_TOO_LARGE = "The value is over the limit of 16 MiB. Store the data elsewhere and pass its address."
_TOO_DEEP = f"The value is nested over {MAX_DEPTH} levels deep, or contains itself."

pack = msgpack.Encoder().encode


class Codec:
    """Encodes values so that they come back equal and of the same type.

    Only the classes in `models` are stored or rebuilt: stored bytes never choose what is imported.
    `unresolved` has the parts of the annotations that could not be evaluated, so that a refusal can name them.
    """

    def __init__(self, models: Iterable[Model] = (), unresolved: Collection[str] = ()) -> None:
        self._unresolved = unresolved
        self._by_type = {model.cls: model for model in models}
        self.models = self._by_type.values()
        self._by_name = {model.name: model for model in self._by_type.values()}
        self.unpack = self.unpacker(Any)

    def unpacker(self, outline: Any) -> Callable[[bytes | memoryview], Any]:
        """Return a decoder for values of the type `outline`. Its caller must pass any error through `unreadable`."""
        return msgpack.Decoder(outline, ext_hook=self._untag).decode

    def encode(self, value: object) -> bytes:
        try:
            data = pack(value) if type(value) in SCALARS or are_plain((value,)) else None
        except (OverflowError, UnicodeEncodeError):
            data = None
        if data is None:
            data = pack(_Tagger(self._by_type, self._unresolved).tag(value, MAX_DEPTH))
        if len(data) > MAX_VALUE_BYTES:
            raise UnstorableValue(_TOO_LARGE)
        return data

    def encode_call(
        self, args: Sequence[Any], kwargs: dict[str, Any], options: object, scalars: bool | None = None
    ) -> bytes:
        """Encode `[args, kwargs or None, options]`. This wrapper does not count towards the limit on nesting.

        `scalars` is true if the caller knows that every argument is a scalar.
        """
        try:
            plain = scalars or are_plain((*args, *kwargs.values()) if kwargs else args)
            data = pack((args, kwargs or None, options)) if plain else None
        except (OverflowError, UnicodeEncodeError):
            data = None
        if data is None:
            tag = _Tagger(self._by_type, self._unresolved).tag
            keywords = tag(kwargs, MAX_DEPTH + 1) if kwargs else None
            data = pack(
                ([tag(value, MAX_DEPTH) for value in args], keywords, options and tag(options, MAX_DEPTH))
            )
        if len(data) > MAX_VALUE_BYTES:
            raise UnstorableValue(_TOO_LARGE)
        return data

    def decode(self, data: bytes | memoryview) -> Any:
        try:
            return self.unpack(data)
        except Exception as error:
            raise unreadable(error) from error

    def _untag(self, code: int, data: memoryview) -> Any:
        plain = self.unpack(data)
        if code != tags.MODEL_CODE:
            return tags.FROM_PLAIN[code](plain)
        model = self._by_name.get(plain.pop(0))
        return model.rebuild(*plain) if model else plain[0]


def unreadable(error: Exception) -> TreadleError:
    """Return the error to raise for an exception that came from decoding."""
    pass_on_interrupt(error)
    if isinstance(error, TreadleError):
        return error
    return UnreadableValue(f"The stored value cannot be read: {error}")


def are_plain(values: Sequence[Any]) -> bool:
    """Return whether MessagePack keeps every type in these values, so that none of them needs a tag."""
    parts = [*values]
    for part in parts:
        if (kind := type(part)) not in SCALARS:
            if kind is not dict and kind is not list:
                return False
            if len(parts) + len(part) > 2 * FEW:
                return _are_plain_by_levels(values)
            parts += gc.get_referents(part)  # This gives items, values, and keys unless all are str.
    return True


def _are_plain_by_levels(level: Sequence[Any]) -> bool:
    """Do the check of `are_plain` for large values, one level of nesting at a time, with the loops in C."""
    size = 0
    for _ in range(MAX_DEPTH):
        if not _PLAIN.issuperset(map(type, level)):
            return False
        size += sum(map(length_hint, level))
        if size > MAX_VALUE_BYTES:
            raise UnstorableValue(_TOO_LARGE)
        level = gc.get_referents(*level)
        if not level:
            return True
    return False


class _Tagger:
    """Copies a value, replacing each type that MessagePack lacks by its tagged form.

    It adds up the size as it goes, so a huge value is refused early.
    """

    def __init__(self, models: dict[type, Model], unresolved: Collection[str] = ()) -> None:
        self._unresolved = unresolved
        self._models = models
        self._size = 0
        # Large parts are cached by identity and depth. A part shared at every level would take exponential time.
        self._done: dict[tuple[int, int], tuple[Any, int, Any]] = {}

    def tag(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in LEAF_TYPES:
            return self._tag_leaf(value, kind)
        if not depth:
            raise UnstorableValue(_TOO_DEEP)
        if self._done and (done := self._done.get((id(value), depth))):
            self._count(done[1])
            return done[0]
        size_before = self._size
        if model := self._models.get(kind):
            tagged = Ext(tags.MODEL_CODE, pack([model.name, *model.parts(value, self, depth)]))
        else:
            tagged = self._tag_items(value, kind, depth - 1)
        if (size := self._size - size_before) > _WORTH_REMEMBERING:
            self._done[id(value), depth] = tagged, size, value
        return tagged

    def _tag_leaf(self, value: Any, kind: type) -> Any:
        if kind in _NEVER_TAGGED or (kind is int and -(2**63) <= value < 2**64):
            return value
        if kind is str or kind is bytes:
            self._count(len(value))
            if kind is bytes or value.isascii() or _is_utf8(value):
                return value
        leaf = tags.LEAVES[kind]
        data = pack(self.tag(leaf.to_plain(value), 2) if leaf.to_plain is str else leaf.to_plain(value))
        self._count(len(data) if kind is not str else 0)
        return Ext(leaf.code, data)

    def tag_fields(self, fields: dict[str, Any], depth: int) -> dict[str, Any]:
        """Tag the values of a dict in place, and return the dict. Its keys must need no tags."""
        size = 0
        for name, item in fields.items():
            kind = type(item)
            if kind is str and item.isascii():
                size += len(item)
            elif not (kind in _NEVER_TAGGED or (kind is int and -(2**63) <= item < 2**64)):
                fields[name] = self.tag(item, depth - 1)
        self._size += size + 1
        if self._size > MAX_VALUE_BYTES:
            raise UnstorableValue(_TOO_LARGE)
        return fields

    def without_models(self) -> "_Tagger":
        return _Tagger({})

    def _tag_items(self, value: Any, kind: type, depth: int) -> Any:
        if kind is not list and kind not in tags.CONTAINERS:
            raise _unstorable(value, self._unresolved)
        self._count(len(value))
        tag = self.tag
        if kind is list:
            return [tag(item, depth) for item in value]
        if kind is dict and all(type(key) is str and key.isascii() for key in value):
            return self.tag_fields(value.copy(), depth + 1)
        container = tags.CONTAINERS[kind]
        return Ext(container.code, pack([tag(item, depth) for item in container.to_plain(value)]))

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > MAX_VALUE_BYTES:
            raise UnstorableValue(_TOO_LARGE)


def _unstorable(value: Any, unresolved: Collection[str]) -> UnstorableType:
    kind = type(value)
    if kind is CoroutineType:
        return UnstorableType(
            f"The coroutine {value.__qualname__}() cannot be stored. Is an `await` missing?"
        )
    message = (
        f"A value of type {kind.__module__}.{kind.__qualname__} cannot be stored. Pass plain data, or "
        "name its class (a dataclass, enum, attrs, msgspec or pydantic model) in the task's annotations."
    )
    if unresolved:
        message += (
            f" These parts of the annotations cannot be evaluated at run time: {', '.join(sorted(unresolved))}. "
            "Define or import the class at the top level of the module, outside `if TYPE_CHECKING:`."
        )
    return UnstorableType(message)


def _is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


PLAIN = Codec()
