"""Compiles annotations into checks, and collects the classes that they name."""

import collections.abc as abc
import typing
from collections.abc import Callable
from contextlib import suppress
from types import NoneType, UnionType
from typing import Any

import msgspec

from treadle.codec import arrays, checks, class_checks, lookalikes
from treadle.codec.annotations import class_hints, defined_as, unresolved_part
from treadle.codec.checks import ANY as ANY
from treadle.codec.checks import Mode as Mode
from treadle.codec.checks import Shape as Shape
from treadle.codec.checks import from_text
from treadle.codec.errors import UnstorableType, full_name, how_to_register
from treadle.codec.mismatches import Mismatch
from treadle.codec.models import Model, TupleModel, model_of
from treadle.codec.registered import REGISTERED, registration_for
from treadle.codec.scopes import LocalTypes
from treadle.codec.secrets import secret_base
from treadle.codec.subclasses import subclass_model_of
from treadle.codec.tags import CONTAINER_TYPES, LEAF_TYPES
from treadle.model.errors import InvalidArguments

M = typing.TypeVar("M", bound=Model)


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
        self._by_class: dict[type, Model] = {}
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
            return checks.union(hint, [self.of(part) for part in parts])
        if origin is typing.Literal:
            return checks.literal(hint, self.of(typing.Union[tuple(map(type, parts))]))  # noqa: UP007
        if isinstance(hint, typing.NewType):
            return self.of(defined_as(hint, "__supertype__", self._local_types))
        if isinstance(hint, typing.TypeVar):
            bound = defined_as(hint, "__bound__", self._local_types)
            return self._recursive(hint, lambda: self.of(bound or Any))
        cls: Any = NoneType if hint is None else origin or hint
        # The arguments of numpy's generics describe an array's memory, and not values that are stored.
        of_values = () if getattr(cls, "__module__", "").partition(".")[0] == "numpy" else parts
        shapes = [self.of(part) for part in of_values if part is not ... and not isinstance(part, list)]
        if type(cls).__name__ == "TypeAliasType":
            value = defined_as(cls, "__value__", self._local_types)
            return self._recursive(hint, lambda: self.of(_specialised(value, cls, parts)))
        if cls in (Any, object) or not isinstance(cls, type) or getattr(cls, "_is_protocol", False):
            return ANY
        if issubclass(cls, dict) and hasattr(cls, "__required_keys__"):
            return self._recursive(hint, lambda: self._typed_dict(cls, parts))
        if cls in LEAF_TYPES or cls in CONTAINER_TYPES:
            return self._standard(hint, cls, shapes)
        if model := model_of(cls):
            return self._recursive(hint, lambda: class_checks.registrable(cls, self._model(model, parts)))
        if subclass := subclass_model_of(cls):
            base = self._standard(hint, subclass.base, shapes)
            return class_checks.registrable(cls, class_checks.subclass(self._add(subclass), base))
        if arrays.is_scalar_class(cls):  # An abstract one, such as numpy.floating, names all that it covers.
            for kind in lookalikes.numpy_lookalikes():
                if issubclass(kind, cls):
                    self.of(kind)
        return class_checks.registrable(cls, self._standard(hint, cls, shapes))

    def _standard(self, hint: Any, cls: type, shapes: list[Shape]) -> Shape:
        """Return the shape of a class that has no model. `shapes` are those of what the hint has in brackets."""
        parts = typing.get_args(hint)
        if secret_base(cls):
            return class_checks.secret(cls, shapes[0] if shapes else None)
        if arrays.is_array_class(cls):
            return class_checks.array(cls, parts, self._narrow)
        if cls is tuple and parts and parts[-1] is not ...:
            return checks.fixed_tuple(hint, shapes, self._narrow)
        if issubclass(cls, abc.Mapping):
            keys, items = shapes if len(shapes) == 2 else (ANY, ANY)
            return checks.mapping(hint, cls, keys, items, self._narrow)
        if issubclass(cls, abc.Iterable) and cls not in LEAF_TYPES:
            return checks.collection(hint, cls, shapes[0] if shapes else ANY, self._narrow)
        return checks.leaf(cls, self._narrow)

    def _narrow(self, value: Any, accepted: tuple[type, ...]) -> Any:
        """Return a lookalike as its standard type, if that is an accepted one. Other values are left as they are."""
        kind: Any = type(value)
        if (base := lookalikes.base_of(kind)) is None or (REGISTERED and registration_for(value)):
            return value
        model = self._by_class.get(kind)
        if issubclass(base, accepted) and not isinstance(model, TupleModel):  # That keeps its fields' names.
            with suppress(UnstorableType):  # The codec will refuse the value, and say why.
                return lookalikes.to_base(value, base)
        elif isinstance(value, accepted) and not model:
            raise InvalidArguments(
                f"this {full_name(kind)} would arrive as a plain {base.__name__}. "
                f"Name its own class in the annotation, or call {how_to_register(kind)}"
            )
        return value

    def _add(self, model: M) -> M:
        while self.models.setdefault(model.name, model).cls is not model.cls:
            model.name += "'"
        self._by_class[model.cls] = model
        return model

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

        mismatch = Mismatch(cls)

        def fit(value: Any, mode: Mode) -> Any:
            value, mode = from_text(value, mode)
            if type(value) is not dict and type(value := self._narrow(value, (dict,))) is not dict:
                raise mismatch(value)
            Model(cls).check_fields(value, required, fields)
            converted = {key: fields[key].conform(item, mode, key) for key, item in value.items()}
            return value if checks.has_same_items(converted, value) else converted

        return Shape(fit)

    def _model(self, model: Model, arguments: tuple[Any, ...]) -> Shape:
        hints = field_hints(self._add(model).cls, arguments, self._local_types)
        return class_checks.record(model, {name: self.of(hints.get(name, Any)) for name in model.fields})
