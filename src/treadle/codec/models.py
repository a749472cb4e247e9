"""Takes users' objects apart and rebuilds them: enums, dataclasses, named tuples, attrs, msgspec and pydantic."""

import dataclasses
import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from copy import deepcopy
from enum import Enum
from functools import cached_property
from typing import Any, Protocol

import msgspec

from treadle.codec.annotations import signature_of
from treadle.model.errors import InvalidArguments, UnstorableValue

_ABSENT = object()
_PYDANTIC_STATE = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
_new, _set = object.__new__, object.__setattr__


class UnstorableType(UnstorableValue):
    """A value that is refused for its type, and not for its size."""


class Tagger(Protocol):
    def tag(self, value: Any, depth: int) -> Any: ...
    def tag_fields(self, fields: dict[str, Any], depth: int) -> dict[str, Any]: ...
    def without_models(self) -> "Tagger": ...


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
            raise UnstorableValue(f"{self.name} cannot be rebuilt: it does not keep {min(self._unstored)!r}.")
        if self._is_container:
            raise UnstorableValue(f"{self.name} is a container too, and only its fields would arrive.")
        content, attributes = {}, {}
        for field in self.fields:
            if (item := getattr(value, field, _ABSENT)) is not _ABSENT:
                content[field] = item
        tagger.tag_fields(content, depth)
        for name, attribute in getattr(value, "__dict__", {}).items():
            if name not in content and not self._is_cache(name):
                # An attribute that cannot be stored, such as a lock, is left for the constructor to make.
                with suppress(UnstorableType):
                    attributes[name] = tagger.without_models().tag(attribute, depth - 1)
        return [content, attributes] if attributes else [content]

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
                raise UnstorableValue(f"{self.name} cannot be rebuilt from its fields: {error}") from error
        return parts


class TupleModel(RecordModel):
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
            return [stored, tagger.tag(unset, depth), tagger.tag(value.__pydantic_private__, depth)]
        except UnstorableType:
            # Types that only pydantic knows, such as AnyUrl, travel as its JSON if that loses nothing.
            if (text := self._lossless_json(value)) is None:
                raise
            return [tagger.tag(text, depth)]

    def _lossless_json(self, value: Any) -> str | None:
        with suppress(ValueError):
            text: str = value.model_dump_json(round_trip=True, by_alias=True, exclude_unset=True)
            if repr(copy := self.cls.model_validate_json(text)) == repr(value) and copy == value:
                return text
        return None

    def rebuild(self, content: Any, unset: Collection[str] = (), private: Any = None) -> Any:
        """Restore an instance's state as unpickling does, since its validators and hooks have already run."""
        if isinstance(content, str):
            return self.cls.model_validate_json(content)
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
