"""The one wire format: MessagePack, with extension tags for the types that it lacks."""

import gc
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from operator import length_hint
from typing import Any

from msgspec import msgpack

from treadle.codec import arrays, registered, secrets, tags
from treadle.codec.errors import MissingType
from treadle.codec.models import Model
from treadle.codec.tagger import TOO_LARGE, Tagger
from treadle.codec.tagger import pack as pack
from treadle.codec.tags import SCALARS as SCALARS
from treadle.model.errors import TreadleError, UnreadableValue, UnstorableValue
from treadle.model.interrupts import pass_on_interrupt
from treadle.model.limits import MAX_DEPTH, MAX_VALUE_BYTES

_PLAIN = SCALARS | {list, dict}
_REBUILD: dict[int, Callable[[Any, Any], Any]] = {
    tags.REGISTERED_CODE: registered.rebuild,
    tags.SECRET_CODE: secrets.rebuild,
}
FEW = 16  # For a value with this few parts, a plain loop is quicker than any set-up.


class Codec:
    """Encodes values so that they come back equal and of the same type.

    Only registered classes and those in `models` are rebuilt: stored bytes never choose what is imported. `models`
    is None where no annotations apply. `unresolved` has the parts of the annotations that could not be evaluated, so
    that a refusal can name them. A `lenient` codec reads a stand-in for a type that this process lacks.
    """

    def __init__(
        self, models: Iterable[Model] | None, unresolved: Collection[str] = (), *, lenient: bool = False
    ) -> None:
        by_type = {model.cls: model for model in models or ()}
        self._tagger = partial(Tagger, None if models is None else by_type, unresolved)
        self._lenient = lenient
        self.models = by_type.values()
        self._by_name = {model.name: model for model in self.models}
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
            data = pack(self._tagged(value))
        if len(data) > MAX_VALUE_BYTES:
            raise UnstorableValue(TOO_LARGE)
        return data

    def _tagged(self, value: object) -> Any:
        return self._tagger().tag(value, MAX_DEPTH)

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
            tag = self._tagger().tag
            keywords = tag(kwargs, MAX_DEPTH + 1) if kwargs else None
            data = pack(
                ([tag(value, MAX_DEPTH) for value in args], keywords, options and tag(options, MAX_DEPTH))
            )
        if len(data) > MAX_VALUE_BYTES:
            raise UnstorableValue(TOO_LARGE)
        return data

    def decode(self, data: bytes | memoryview) -> Any:
        try:
            return self.unpack(data)
        except Exception as error:
            raise unreadable(error) from error

    def _untag(self, code: int, data: memoryview) -> Any:
        if from_plain := tags.FROM_PLAIN.get(code):
            return from_plain(self.unpack(data))
        if code == tags.MODEL_CODE:
            plain = self.unpack(data)
            model = self._by_name.get(plain.pop(0))
            return model.rebuild(*plain) if model else plain[0]
        try:
            return arrays.read(data) if code == tags.ARRAY_CODE else _REBUILD[code](*self.unpack(data))
        except MissingType as missing:
            if self._lenient:
                return missing.stand_in
            raise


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
            raise UnstorableValue(TOO_LARGE)
        level = gc.get_referents(*level)
        if not level:
            return True
    return False


PLAIN = Codec(None)
