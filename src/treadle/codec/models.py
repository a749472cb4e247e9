"""Takes users' objects apart and rebuilds them: enums, dataclasses, named tuples, attrs, msgspec and pydantic."""

import dataclasses
import gc
import inspect
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from copy import copy, deepcopy
from enum import Enum
from functools import cached_property, lru_cache, partial
from typing import Any, Protocol

import msgspec

from treadle.codec.annotations import signature_of
from treadle.codec.errors import UnstorableType, how_to_register
from treadle.codec.secrets import secret_base
from treadle.model.errors import InvalidArguments, UnstorableValue

_ABSENT = object()
_PYDANTIC_STATE = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
_HOLDERS = (dict, list, tuple, set, frozenset, deque)
_new, _set = object.__new__, object.__setattr__


class Tagger(Protocol):
    def tag(self, value: Any, depth: int) -> Any: ...
    def tag_fields(self, fields: dict[str, Any], depth: int) -> dict[str, Any]: ...
    def exact(self, *, with_models: bool) -> "Tagger": ...


class Model:
    """Describes how the instances of one class are stored and rebuilt.

    The class is stored under its name alone, so that it can move between modules.
    """

    fields: Collection[str] = ()
    required: Collection[str] = ()
    checks_itself = False

    def __init__(self, cls: type[Any]) -> None:
        self.cls = cls
        self.name = cls.__name__

    def parts(self, value: Any, tagger: Tagger, depth: int) -> list[Any]:
        """Return the tagged arguments that `rebuild` will get. A reader that lacks the class sees only the first."""
        raise NotImplementedError

    def rebuild(self, content: Any) -> Any:
        """Return a value that equals the one that `parts` took apart."""
        raise NotImplementedError

    def parse(self, plain: Any) -> Any:
        """Build and validate an instance from plain data, which a producer without the class sent."""
        return self.rebuild(plain)

    def with_fields(self, value: Any, fields: dict[str, Any]) -> Any:
        """Return a copy of an instance with some fields replaced, without calling its constructor."""
        raise NotImplementedError

    def check_fields(self, given: Collection[str], required: Collection[str], known: Collection[str]) -> None:
        if unknown := [field for field in given if field not in known]:
            raise InvalidArguments(f"{self.name} has no field {unknown[0]!r}")
        if missing := [field for field in required if field not in given]:
            raise InvalidArguments(f"{self.name} needs the field {missing[0]!r}")


class EnumModel(Model):
    checks_itself = True

    def parts(self, value: Any, tagger: Tagger, depth: int) -> list[Any]:
        return [tagger.tag(value.value, depth)]

    def rebuild(self, content: Any) -> Any:
        return self.cls(content)


class RecordModel(Model):
    """A class whose constructor takes its fields. `parameters` maps each field to its name in the constructor."""

    _assign: Callable[[Any, str, Any], None] = staticmethod(object.__setattr__)

    def __init__(self, cls: type[Any], parameters: dict[str, str]) -> None:
        super().__init__(cls)
        self.fields = parameters.keys()
        accepted = signature_of(cls).parameters
        self._parameters = {field: name for field, name in parameters.items() if name in accepted}
        needed = {name for name, parameter in accepted.items() if parameter.default is parameter.empty}
        self.required = [field for field, name in parameters.items() if name in needed]
        self._unstored = needed - set(parameters.values()) - {"args", "kwargs"}
        self._is_container = issubclass(cls, (dict, list, set))
        self._may_mutate = (
            hasattr(cls, "__post_init__")
            or hasattr(cls, "__attrs_post_init__")
            or any(field.converter for field in getattr(cls, "__attrs_attrs__", ()))
        )
        self._order = list(self.fields)
        self._direct = list(accepted) == self._order
        self._bare = self._direct and not self._may_mutate and _only_assigns(cls)

    def parts(self, value: Any, tagger: Tagger, depth: int) -> list[Any]:
        if self._bare and [*(own := value.__dict__)] == self._order:
            return [tagger.tag_fields(own.copy(), depth)]
        if self._unstored:
            raise self._refusal(f"cannot be rebuilt: it does not keep {min(self._unstored)!r}")
        if self._is_container:
            raise self._refusal("is a container too, and only its fields would arrive")
        content, attributes = {}, {}
        for field in self.fields:
            if (item := getattr(value, field, _ABSENT)) is not _ABSENT:
                content[field] = item
        tagger.tag_fields(content, depth)
        for name, attribute in getattr(value, "__dict__", {}).items():
            if name not in content and not self._is_cache(name):
                # An attribute that cannot be stored, such as a lock, is left for the constructor to make.
                with suppress(UnstorableType):
                    attributes[name] = tagger.exact(with_models=False).tag(attribute, depth - 1)
        return [content, attributes] if attributes else [content]

    def _refusal(self, cause: str) -> UnstorableValue:
        return UnstorableValue(f"{self.name} {cause}. Call {how_to_register(self.cls)}.")

    def with_fields(self, value: Any, fields: dict[str, Any]) -> Any:
        changed = copy(value)
        for field, item in fields.items():
            self._assign(changed, field, item)
        return changed

    def _is_cache(self, name: str) -> bool:
        return name == "_attrs_cached_hash" or isinstance(getattr(self.cls, name, None), cached_property)

    def parse(self, plain: Any) -> Any:
        if self._direct and plain.keys() == self.fields:
            return self.cls(**plain)
        self.check_fields(plain, self.required, self.fields)
        return self.cls(**{name: plain[field] for field, name in self._parameters.items() if field in plain})

    def rebuild(self, content: Any, attributes: dict[str, Any] | None = None) -> Any:
        """Rebuild an instance with exactly the stored fields.

        The fields have already been through the constructor once, so any change that it makes to them now is
        undone.
        """
        if self._bare and [*content] == self._order and not attributes:
            _set(value := _new(self.cls), "__dict__", content)
            return value
        value, given = self._construct(content)
        for field, sent in content.items():
            found = getattr(value, field, ...)
            if found is not sent and (found is not given[field] or found != sent):
                self._assign(value, field, sent)
        if attributes:
            vars(value).update(attributes)
        return value

    def _construct(self, content: Any) -> tuple[Any, Any]:
        """Return a new instance, and the fields that its constructor was given."""
        given = content
        if self._may_mutate:
            with suppress(TypeError):  # a field's own attributes cannot be copied
                given = deepcopy(content)
        try:
            return self.parse(given), given
        except Exception:  # a converter that cannot take its own output
            if not set(self.fields) >= content.keys() >= self._parameters.keys():
                raise
            return self.cls.__new__(self.cls), given  # type: ignore[call-overload]


def _only_assigns(cls: type[Any]) -> bool:
    """Return whether a class is a dataclass whose constructor only puts its fields in the instance's dict."""
    return (
        dataclasses.is_dataclass(cls)
        and getattr(getattr(cls.__init__, "__code__", None), "co_qualname", "").startswith("__create_fn__.")
        and (cls.__new__, type(cls).__call__) == (object.__new__, type.__call__)
        and (cls.__setattr__ is object.__setattr__ or cls.__dataclass_params__.frozen)  # type: ignore[attr-defined]
        and not any(
            inspect.isdatadescriptor(inspect.getattr_static(cls, each.name, None))
            for each in dataclasses.fields(cls)
        )
    )


class StructModel(RecordModel):
    """A msgspec Struct. It can be made only by its constructor, which must therefore accept its own output."""

    _assign = staticmethod(msgspec.structs.force_setattr)

    def parts(self, value: Any, tagger: Tagger, depth: int) -> list[Any]:
        parts = super().parts(value, tagger, depth)
        if self._may_mutate:
            try:
                self.parse(deepcopy(msgspec.structs.asdict(value)))
            except Exception as error:
                raise self._refusal(f"cannot be rebuilt from its fields: {error}") from error
        return parts


class TupleModel(RecordModel):
    def with_fields(self, value: Any, fields: dict[str, Any]) -> Any:
        return self._construct(value._asdict() | fields)[0]

    def _construct(self, content: Any) -> tuple[Any, Any]:
        self.check_fields(content, self.required, self.fields)
        items = self.cls._field_defaults | content
        return tuple.__new__(self.cls, [items[field] for field in self.fields]), content


class PydanticModel(Model):
    checks_itself = True

    def __init__(self, cls: type[Any]) -> None:
        super().__init__(cls)
        cls.model_rebuild(raise_errors=False)  # Its fields may name classes that were defined after it.
        self.fields = cls.model_fields.keys()
        self.required = [name for name, field in cls.model_fields.items() if field.is_required()]
        self._order, self._private = list(self.fields), set(cls.__private_attributes__)
        usual = cls.__setstate__.__qualname__ == "BaseModel.__setstate__"
        self._setters = [inspect.getattr_static(cls, slot).__set__ for slot in _PYDANTIC_STATE if usual]
        self._open = cls.model_config.get("extra") == "allow"
        self._adapters: dict[str, Any] = {}

    def parts(self, value: Any, tagger: Tagger, depth: int) -> list[Any]:
        content, extra, given = vars(value).copy(), value.__pydantic_extra__, value.__pydantic_fields_set__
        if content.keys() != self.fields:
            content = {name: item for name, item in content.items() if name in self.fields}
        content |= extra or ()
        unset = [] if given.issuperset(content) else sorted(content.keys() - given)
        try:
            stored = tagger.tag(content, depth) if extra else tagger.tag_fields(content, depth)
            if not unset and value.__pydantic_private__ is None:
                return [stored]
            return [stored, *self._state(value, unset, tagger, depth)]
        except UnstorableType:
            # Types that only pydantic knows, such as AnyUrl, travel as its JSON if that loses nothing.
            dump = partial(self.cls.model_dump_json, round_trip=True, by_alias=True, exclude_unset=True)
            if (text := _lossless_json(value, dump, self.cls.model_validate_json)) is not None:
                return [tagger.tag(text, depth)]
        return self._parts_by_field(value, unset, tagger, depth)

    def _state(self, value: Any, unset: list[str], tagger: Tagger, depth: int) -> list[Any]:
        return [
            tagger.tag(unset, depth),
            tagger.exact(with_models=True).tag(value.__pydantic_private__, depth),
        ]

    def _parts_by_field(self, value: Any, unset: list[str], tagger: Tagger, depth: int) -> list[Any]:
        """Take apart a model that cannot be JSON as a whole, using JSON only for the fields that need it."""
        content, as_json = {name: item for name, item in vars(value).items() if name in self.fields}, []
        for name, item in content.items():
            try:
                tagger.exact(with_models=True).tag(item, depth - 1)
            except UnstorableType:
                dump, load = partial(self._field_to_json, name), partial(self._field_from_json, name)
                if (text := _lossless_json(item, dump, load)) is not None:
                    content[name] = text
                    as_json.append(name)
        stored = tagger.tag(content | (value.__pydantic_extra__ or {}), depth)
        return [stored, *self._state(value, unset, tagger, depth), as_json]

    def _field_to_json(self, name: str, item: Any) -> str:
        text: str = self._adapter(name).dump_json(item, round_trip=True, by_alias=True).decode()
        return text

    def _field_from_json(self, name: str, text: str) -> Any:
        return self._adapter(name).validate_json(text)

    def _adapter(self, name: str) -> Any:
        from pydantic import TypeAdapter

        if name not in self._adapters:
            self._adapters[name] = TypeAdapter(self.cls.model_fields[name].annotation)
        return self._adapters[name]

    def rebuild(
        self, content: Any, unset: Collection[str] = (), private: Any = None, as_json: Collection[str] = ()
    ) -> Any:
        """Restore an instance's state as unpickling does, since its validators and hooks have already run."""
        if isinstance(content, str):
            return self.cls.model_validate_json(content)
        for name in as_json:
            if name in self.fields:
                content[name] = self._field_from_json(name, content[name])
        fields, extra = content, {}
        if [*content] != self._order or self._private:
            self.check_fields(content, self.required, content if self._open else self.fields)
            fields = {name: content[name] for name in self.fields if name in content}
            extra = {name: item for name, item in content.items() if name not in self.fields}
            if len(fields) < len(self.fields) or self._private - (private or {}).keys():
                fresh = self.cls.model_construct(**deepcopy(content))  # This fills in newer fields.
                fields = vars(fresh) | fields
                private = fresh.__pydantic_private__ and fresh.__pydantic_private__ | (private or {})
        given, value = content.keys() - unset if unset else {*content}, _new(self.cls)
        if not self._setters:
            parts = (fields, given, extra if self._open else None, private)
            value.__setstate__(dict(zip(_PYDANTIC_STATE, parts, strict=True)))
        else:  # all that pydantic's own __setstate__ does, in half the time
            set_fields, set_given, set_extra, set_private = self._setters
            set_fields(value, fields)
            set_given(value, given)
            set_extra(value, extra if self._open else None)
            set_private(value, private)
        return value

    def parse(self, plain: Any) -> Any:
        return self.cls.model_validate(plain, extra=None if self._open else "forbid")


def _lossless_json(value: Any, dump: Callable[[Any], str], load: Callable[[str], Any]) -> str | None:
    """Return a value as pydantic's JSON, or None if that would lose something or spell out a secret."""
    if not holds_secret(value):
        with suppress(ValueError, TypeError, RuntimeError):
            if repr(arriving := load(text := dump(value))) == repr(value) and arriving == value:
                return text
    return None


def holds_secret(value: Any) -> bool:
    """Return whether there is a secret anywhere among a value's items and fields."""
    pending, seen = [value], set()
    while pending:
        kind: Any = type(part := pending.pop())
        if secret_base(kind):
            return True
        if id(part) not in seen and (isinstance(part, _HOLDERS) or cached_model_of(kind)):
            seen.add(id(part))
            pending += gc.get_referents(part)
    return False


def model_of(cls: type[Any]) -> Model | None:
    """Return the model for a class, or None if instances of that class cannot be stored."""
    if issubclass(cls, Enum):
        return EnumModel(cls)
    if hasattr(cls, "model_construct"):
        return PydanticModel(cls)
    if hasattr(cls, "__attrs_attrs__"):
        return RecordModel(cls, {field.name: field.alias for field in cls.__attrs_attrs__})
    if dataclasses.is_dataclass(cls):
        return RecordModel(cls, {field.name: field.name for field in dataclasses.fields(cls)})
    if issubclass(cls, msgspec.Struct):
        return StructModel(cls, {name: name for name in cls.__struct_fields__})
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return TupleModel(cls, {name: name for name in cls._fields})
    return None


cached_model_of = lru_cache(256)(model_of)
