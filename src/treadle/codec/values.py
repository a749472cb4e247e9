"""The one wire format: MessagePack, with extension tags for the types that it lacks."""

import gc
from collections.abc import Callable, Iterable, Sequence
from operator import length_hint
from types import CoroutineType
from typing import Any

from msgspec import msgpack

from treadle.codec import tags
from treadle.codec.models import Model, UnstorableType
from treadle.model.errors import TreadleError, UnreadableValue, UnstorableValue
from treadle.model.limits import MAX_DEPTH, MAX_VALUE_BYTES

SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_PLAIN = SCALARS | {list, dict}
_NEVER_TAGGED = frozenset({type(None), bool, float})
FEW = 16  # parts of a value: with no more, a loop over them beats any set-up
_WORTH_REMEMBERING = 1000
_TOO_LARGE = "The value is over the limit of 16 MiB. Store the data elsewhere and pass its address."
_TOO_DEEP = f"The value is nested over {MAX_DEPTH} levels deep, or contains itself."

pack = msgpack.Encoder().encode


class Codec:
    """Encodes values so that they come back equal and of the same type.

    Only the classes in `models` are stored or rebuilt: stored bytes never choose what is imported.
    """

    def __init__(self, models: Iterable[Model] = ()) -> None:
        self._by_type = {model.cls: model for model in models}
        self.models = self._by_type.values()
        self._by_name = {model.name: model for model in self._by_type.values()}
        self.unpack = self.unpacker(Any)

    def unpacker(self, outline: Any) -> Callable[[bytes | memoryview], Any]:
        """`decode` for values of this outline, with errors that have yet to be made `unreadable`."""
        return msgpack.Decoder(outline, ext_hook=self._untag).decode

    def encode(self, value: object, wrapping: int = 0) -> bytes:
        """`wrapping` is the number of outer levels that are ours, and so not held against the user."""
        depth = MAX_DEPTH + wrapping
        try:
            data = pack(value) if type(value) in SCALARS or are_plain((value,), depth) else None
        except (OverflowError, UnicodeEncodeError):
            data = None
        if data is None:
            data = pack(_Tagger(self._by_type).tag(value, depth))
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
        name, *parts = plain
        model = self._by_name.get(name)
        return model.rebuild(*parts) if model else parts[0]


def unreadable(error: Exception) -> TreadleError:
    if isinstance(error, TreadleError):
        return error
    return UnreadableValue(f"The stored value cannot be read: {error}")


def are_plain(values: Sequence[Any], depth: int = MAX_DEPTH) -> bool:
    """Whether MessagePack keeps every type in them."""
    parts = [*values]
    for part in parts:
        if (kind := type(part)) not in SCALARS:
            if kind is not dict and kind is not list:
                return False
            if len(parts) + len(part) > 2 * FEW:
                return _are_plain_by_levels(values, depth)
            parts += gc.get_referents(part)  # items, keys and values, less the keys if all are str
    return True


def _are_plain_by_levels(level: Sequence[Any], depth: int) -> bool:
    """The same for large values, with the loops in C."""
    size = 0
    for _ in range(depth):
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
    """Copies one value with tags in place. It counts as it goes, so an absurd value is refused early."""

    def __init__(self, models: dict[type, Model]) -> None:
        self._models = models
        self._size = 0
        # Large parts by identity and depth, since one that is shared at each level would take for ever.
        self._done: dict[tuple[int, int], tuple[Any, int, Any]] = {}

    def tag(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in _NEVER_TAGGED or (kind is int and -(2**63) <= value < 2**64):
            return value
        if kind is str or kind is bytes:
            self._count(len(value))
            if kind is bytes or value.isascii() or _is_utf8(value):
                return value
        if leaf := tags.LEAVES.get(kind):
            data = pack(self.tag(leaf.to_plain(value), 2) if leaf.to_plain is str else leaf.to_plain(value))
            self._count(len(data) if kind is not str else 0)
            return msgpack.Ext(leaf.code, data)
        if not depth:
            raise UnstorableValue(_TOO_DEEP)
        if self._done and (done := self._done.get((id(value), depth))):
            self._count(done[1])
            return done[0]
        size_before = self._size
        tagged = self._tag_parts(value, kind, depth)
        if (size := self._size - size_before) > _WORTH_REMEMBERING:
            self._done[id(value), depth] = tagged, size, value
        return tagged

    def _tag_parts(self, value: Any, kind: type, depth: int) -> Any:
        if model := self._models.get(kind):

            def store(part: Any, *, models: bool = True) -> Any:
                return self.tag(part, depth) if models else _Tagger({}).tag(part, depth - 1)

            return msgpack.Ext(tags.MODEL_CODE, pack([model.name, *model.parts(value, store)]))
        if kind is CoroutineType:
            raise UnstorableType(
                f"The coroutine {value.__qualname__}() cannot be stored. Is an `await` missing?"
            )
        if kind is not list and kind not in tags.CONTAINERS:
            raise UnstorableType(
                f"A value of type {kind.__module__}.{kind.__qualname__} cannot be stored. Pass plain data, or "
                "name its class (a dataclass, enum, attrs, msgspec or pydantic model) in the task's annotations."
            )
        self._count(len(value))
        if kind is list:
            return [self.tag(item, depth - 1) for item in value]
        if kind is dict and all(type(key) is str and key.isascii() for key in value):
            return {key: self.tag(item, depth - 1) for key, item in value.items()}
        container = tags.CONTAINERS[kind]
        return msgpack.Ext(
            container.code, pack([self.tag(item, depth - 1) for item in container.to_plain(value)])
        )

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > MAX_VALUE_BYTES:
            raise UnstorableValue(_TOO_LARGE)


def _is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


PLAIN = Codec()
