"""Prepares a value for MessagePack, by tagging each part whose type MessagePack lacks."""

import re
from collections.abc import Collection
from typing import Any

from msgspec import msgpack
from msgspec.msgpack import Ext

from treadle.codec import arrays, lookalikes, secrets, tags
from treadle.codec.errors import UnstorableType
from treadle.codec.models import Model
from treadle.codec.refusals import refusal
from treadle.codec.registered import REGISTERED, Registration, registration_for
from treadle.codec.tags import CONTAINER_TYPES, LEAF_TYPES
from treadle.model.errors import UnstorableValue
from treadle.model.limits import MAX_DEPTH, MAX_VALUE_BYTES

_NEVER_TAGGED = frozenset({type(None), bool, float})
_WORTH_REMEMBERING = 1000
TOO_LARGE = "The value is over the limit of 16 MiB. Store the data elsewhere and pass its address."
_TOO_DEEP = f"The value is nested over {MAX_DEPTH} levels deep, or contains itself."

pack = msgpack.Encoder().encode


class Tagger:
    """Copies a value, replacing each type that MessagePack lacks by its tagged form.

    It adds up the size as it goes, so a huge value is refused early. `models` is None where no annotations apply.
    An `exact` tagger refuses lookalikes, which others store as their standard types.
    """

    def __init__(
        self, models: dict[type, Model] | None, unresolved: Collection[str] = (), exact: bool = False
    ) -> None:
        self._unresolved = unresolved
        self._models = models
        self._exact = exact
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
        if kind in CONTAINER_TYPES:
            tagged = self._tag_items(value, kind, depth - 1)
        elif self._models and (model := self._models.get(kind)) and kind not in REGISTERED:
            tagged = Ext(tags.MODEL_CODE, pack([model.name, *model.parts(value, self, depth)]))
        else:
            tagged = self._tag_other(value, kind, depth)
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
                try:
                    fields[name] = self.tag(item, depth - 1)
                except UnstorableType as error:
                    error.fields = (name, *error.fields)
                    raise
        self._size += size + 1
        if self._size > MAX_VALUE_BYTES:
            raise UnstorableValue(TOO_LARGE)
        return fields

    def exact(self, *, with_models: bool) -> "Tagger":
        """Return a tagger for an object's inner state, on whose types the object's own code may rely."""
        return Tagger(self._models if with_models else None, self._unresolved, exact=True)

    def _tag_other(self, value: Any, kind: type, depth: int) -> Any:
        """Tag a value that is of no standard type and of no class that the annotations name, or refuse it."""
        if REGISTERED and (registration := registration_for(value)):
            return self._tag_registered(value, registration, depth)
        if secret := secrets.secret_base(kind):
            content = self.tag(value.get_secret_value(), depth - 1)
            return Ext(tags.SECRET_CODE, pack([secrets.number_of(secret), content]))
        if (base := lookalikes.base_of(kind)) and not (self._exact or self._is_unresolved(kind)):
            plain = lookalikes.to_base(value, base)
            if not lookalikes.extras_of(value, base):
                return self.tag(plain, depth)
        elif arrays.travels_whole(kind):
            self._count(value.nbytes)
            return Ext(tags.ARRAY_CODE, pack(arrays.to_plain(value)))
        raise refusal(value, self._models is not None, self._unresolved)

    def _is_unresolved(self, kind: type) -> bool:
        """Return whether an annotation that could not be evaluated seems to ask for this very class."""
        return any(kind.__name__ in re.findall(r"\w+", text) for text in self._unresolved)

    def _tag_registered(self, value: Any, registration: Registration, depth: int) -> Ext:
        # No models are used, so that `decode` gets the same types whichever task reads the value.
        tagger, plain = Tagger(None), registration.to_plain(value)
        try:
            content = tagger.tag(plain, depth - 1)
        except UnstorableType as error:
            error.fields = (f"encode({registration.name})", *error.fields)
            raise
        self._count(len(data := pack([registration.name, content])))
        return Ext(tags.REGISTERED_CODE, data)

    def _tag_items(self, value: Any, kind: type, depth: int) -> Any:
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
            raise UnstorableValue(TOO_LARGE)


def _is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
