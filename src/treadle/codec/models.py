"""Users' own classes, taken apart and rebuilt: enums, dataclasses, named tuples, attrs, msgspec, pydantic."""

import dataclasses
import inspect
from collections.abc import Callable, Collection
from enum import Enum
from typing import Any

import msgspec

from treadle.model.errors import InvalidArguments, UnstorableValue

Store = Callable[[Any], Any]


class Model:
    """One class. It is stored under its own name, with no module, so that it can move between modules."""

    fields: Collection[str] = ()
    checks_itself = False

    def __init__(self, cls: type[Any]) -> None:
        self.cls = cls
        self.name = cls.__name__

    def content(self, value: Any, store: Store) -> Any:
        """The value as plain data, passed through `store`."""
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

    def content(self, value: Any, store: Store) -> Any:
        return store(value.value)

    def rebuild(self, content: Any) -> Any:
        return self.cls(content)


class RecordModel(Model):
    """A class whose constructor takes its fields. `parameters` gives each field's name there."""

    def __init__(self, cls: type[Any], parameters: dict[str, str]) -> None:
        super().__init__(cls)
        self.fields = parameters.keys()
        accepted = inspect.signature(cls).parameters
        self._parameters = {field: name for field, name in parameters.items() if name in accepted}
        needed = {name for name, parameter in accepted.items() if parameter.default is parameter.empty}
        self._required = [field for field, name in parameters.items() if name in needed]
        self._unstored = needed - set(parameters.values()) - {"args", "kwargs"}

    def content(self, value: Any, store: Store) -> Any:
        if self._unstored:
            raise UnstorableValue(f"{self.name} cannot be rebuilt: it does not keep {min(self._unstored)!r}.")
        return store({field: getattr(value, field) for field in self.fields if hasattr(value, field)})

    def parse(self, plain: Any) -> Any:
        self.check_fields(plain, self._required, self.fields)
        return self.cls(**{name: plain[field] for field, name in self._parameters.items() if field in plain})

    def rebuild(self, content: Any) -> Any:
        value = self.parse(content)
        assign = msgspec.structs.force_setattr if isinstance(value, msgspec.Struct) else object.__setattr__
        for (
            field,
            sent,
        ) in content.items():  # converters and __post_init__ have now run twice: undo the second
            if getattr(value, field, ...) is not sent:
                assign(value, field, sent)
        return value


class PydanticModel(Model):
    checks_itself = True
    _UNSET, _PRIVATE = "__unset__", "__private__"

    def __init__(self, cls: type[Any]) -> None:
        super().__init__(cls)
        self.fields = cls.model_fields.keys()
        self._required = [name for name, field in cls.model_fields.items() if field.is_required()]
        self._open = cls.model_config.get("extra") == "allow"

    def content(self, value: Any, store: Store) -> Any:
        parts = {name: getattr(value, name) for name in self.fields} | (value.model_extra or {})
        if unset := self.fields - value.model_fields_set:
            parts[self._UNSET] = sorted(unset)
        if value.__pydantic_private__:
            parts[self._PRIVATE] = value.__pydantic_private__
        try:
            return store(parts)
        except UnstorableValue:
            # Types that only pydantic knows, such as AnyUrl, travel as its JSON if that loses nothing.
            if (text := self._lossless_json(value)) is None:
                raise
            return store(text)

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

    def rebuild(self, content: Any) -> Any:
        if isinstance(content, str):
            return self.cls.model_validate_json(content)
        unset, private = content.pop(self._UNSET, ()), content.pop(self._PRIVATE, None)
        self.check_fields(content, self._required, content if self._open else self.fields)
        value = self.cls.model_construct(content.keys() - unset, **content)
        if private:
            value.__pydantic_private__.update(private)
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
        names = [field.name for field in dataclasses.fields(cls)]
    elif issubclass(cls, msgspec.Struct):
        names = list(cls.__struct_fields__)
    elif issubclass(cls, tuple) and hasattr(cls, "_fields"):
        names = list(cls._fields)
    else:
        return None
    return RecordModel(cls, {name: name for name in names})
