"""Users' own classes, taken apart and rebuilt: enums, dataclasses, named tuples, attrs, msgspec, pydantic."""

import dataclasses
import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from copy import deepcopy
from enum import Enum
from functools import cached_property
from typing import Any, Protocol

import msgspec

from treadle.model.errors import InvalidArguments, UnstorableValue


class UnstorableType(UnstorableValue):
    """A value that is refused for its type, and not for its size."""


class Store(Protocol):
    def __call__(self, part: Any, *, models: bool = True) -> Any: ...


class Model:
    """One class. It is stored under its own name, with no module, so that it can move between modules."""

    fields: Collection[str] = ()
    required: Collection[str] = ()
    checks_itself = False

    def __init__(self, cls: type[Any]) -> None:
        self.cls = cls
        self.name = cls.__name__

    def parts(self, value: Any, store: Store) -> list[Any]:
        """What `rebuild` takes, passed through `store`. A reader that lacks the class sees only the first."""
        raise NotImplementedError

    def rebuild(self, content: Any) -> Any:
        """The very value that `content` was taken from."""
        raise NotImplementedError

    def parse(self, plain: Any) -> Any:
        """A value from data that a producer without the class sent."""
        return self.rebuild(plain)

    def check_fields(self, given: Collection[str], required: Collection[str], known: Collection[str]) -> None:
        if unknown := [field for field in given if field not in known]:
            raise InvalidArguments(f"{self.name} has no field {unknown[0]!r}")
        if missing := [field for field in required if field not in given]:
            raise InvalidArguments(f"{self.name} needs the field {missing[0]!r}")


class EnumModel(Model):
    checks_itself = True

    def parts(self, value: Any, store: Store) -> list[Any]:
        return [store(value.value)]

    def rebuild(self, content: Any) -> Any:
        return self.cls(content)


class RecordModel(Model):
    """A class whose constructor takes its fields. `parameters` gives each field's name there."""

    _assign: Callable[[Any, str, Any], None] = staticmethod(object.__setattr__)

    def __init__(self, cls: type[Any], parameters: dict[str, str]) -> None:
        super().__init__(cls)
        self.fields = parameters.keys()
        accepted = inspect.signature(cls).parameters
        self._parameters = {field: name for field, name in parameters.items() if name in accepted}
        needed = {name for name, parameter in accepted.items() if parameter.default is parameter.empty}
        self.required = [field for field, name in parameters.items() if name in needed]
        self._unstored = needed - set(parameters.values()) - {"args", "kwargs"}
        self._may_mutate = (
            hasattr(cls, "__post_init__")
            or hasattr(cls, "__attrs_post_init__")
            or any(field.converter for field in getattr(cls, "__attrs_attrs__", ()))
        )

    def parts(self, value: Any, store: Store) -> list[Any]:
        if self._unstored:
            raise UnstorableValue(f"{self.name} cannot be rebuilt: it does not keep {min(self._unstored)!r}.")
        if isinstance(value, (dict, list, set)):
            raise UnstorableValue(f"{self.name} is a container too, and only its fields would arrive.")
        content = store({field: getattr(value, field) for field in self.fields if hasattr(value, field)})
        attributes = {}
        for name, attribute in getattr(value, "__dict__", {}).items():
            if name not in self.fields and not self._is_cache(name):
                # Such as a lock or a parent: the constructor makes those again.
                with suppress(UnstorableType):
                    attributes[name] = store(attribute, models=False)
        return [content, attributes] if attributes else [content]

    def _is_cache(self, name: str) -> bool:
        return name == "_attrs_cached_hash" or isinstance(getattr(self.cls, name, None), cached_property)

    def parse(self, plain: Any) -> Any:
        self.check_fields(plain, self.required, self.fields)
        return self.cls(**{name: plain[field] for field, name in self._parameters.items() if field in plain})

    def rebuild(self, content: Any, attributes: dict[str, Any] | None = None) -> Any:
        """The constructor has seen these fields once, so whatever it does to them now is undone."""
        self.check_fields(content, self.required, self.fields)
        value, given = self._construct(content)
        for field, sent in content.items():
            found = getattr(value, field, ...)
            if found is not sent and (found is not given[field] or found != sent):
                self._assign(value, field, sent)
        if attributes:
            vars(value).update(attributes)
        return value

    def _construct(self, content: Any) -> tuple[Any, Any]:
        """An instance, and the fields that its constructor was given."""
        given = content
        if self._may_mutate:
            with suppress(TypeError):  # a field's own attributes cannot be copied
                given = deepcopy(content)
        try:
            return self.parse(given), given
        except Exception:  # a converter that cannot take its own output
            if not content.keys() >= self._parameters.keys():
                raise
            return self.cls.__new__(self.cls), given  # type: ignore[call-overload]


class StructModel(RecordModel):
    """A Struct cannot be made without its constructor, so that must take the fields a second time."""

    _assign = staticmethod(msgspec.structs.force_setattr)

    def parts(self, value: Any, store: Store) -> list[Any]:
        parts = super().parts(value, store)
        if self._may_mutate:
            try:
                self.parse(deepcopy(msgspec.structs.asdict(value)))
            except Exception as error:
                raise UnstorableValue(f"{self.name} cannot be rebuilt from its fields: {error}") from error
        return parts


class TupleModel(RecordModel):
    def _construct(self, content: Any) -> tuple[Any, Any]:
        items = self.cls._field_defaults | content
        return tuple.__new__(self.cls, [items[field] for field in self.fields]), content


class PydanticModel(Model):
    checks_itself = True

    def __init__(self, cls: type[Any]) -> None:
        super().__init__(cls)
        self.fields = cls.model_fields.keys()
        self.required = [name for name, field in cls.model_fields.items() if field.is_required()]
        self._open = cls.model_config.get("extra") == "allow"

    def parts(self, value: Any, store: Store) -> list[Any]:
        content = {name: item for name, item in vars(value).items() if name in self.fields}
        content |= value.model_extra or {}
        unset = sorted(content.keys() - value.model_fields_set)
        try:
            return [store(content), store(unset), store(value.__pydantic_private__)]
        except UnstorableType:
            # Types that only pydantic knows, such as AnyUrl, travel as its JSON if that loses nothing.
            if (text := self._lossless_json(value)) is None:
                raise
            return [store(text)]

    def _lossless_json(self, value: Any) -> str | None:
        try:
            text: str = value.model_dump_json(round_trip=True, by_alias=True, exclude_unset=True)
            return (
                text
                if repr(copy := self.cls.model_validate_json(text)) == repr(value) and copy == value
                else None
            )
        except ValueError:
            return None

    def rebuild(self, content: Any, unset: Collection[str] = (), private: Any = None) -> Any:
        """As unpickling does, since validators and model_post_init have already had their say."""
        if isinstance(content, str):
            return self.cls.model_validate_json(content)
        self.check_fields(content, self.required, content if self._open else self.fields)
        fields = {name: content[name] for name in self.fields if name in content}
        if len(fields) < len(self.fields) or self.cls.__private_attributes__.keys() - (private or ()):
            fresh = self.cls.model_construct(**deepcopy(content))  # for what the class has gained since
            fields = vars(fresh) | fields
            private = fresh.__pydantic_private__ and fresh.__pydantic_private__ | (private or {})
        extra = {name: item for name, item in content.items() if name not in self.fields}
        value = self.cls.__new__(self.cls)  # type: ignore[call-overload]
        value.__setstate__(
            {
                "__dict__": fields,
                "__pydantic_fields_set__": content.keys() - unset,
                "__pydantic_extra__": extra if self._open else None,
                "__pydantic_private__": private,
            }
        )
        return value

    def parse(self, plain: Any) -> Any:
        return self.cls.model_validate(plain, extra=None if self._open else "forbid")


def model_of(cls: type[Any]) -> Model | None:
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
