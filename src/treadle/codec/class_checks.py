"""The checks for classes beyond the standard ones: models, subclasses, secrets, arrays and registered types."""

import typing
from contextlib import suppress
from types import UnionType
from typing import Any

from treadle.codec import arrays
from treadle.codec.checks import ANY, Mode, Narrow, Shape, from_text
from treadle.codec.lookalikes import are_equal
from treadle.codec.mismatches import Mismatch
from treadle.codec.models import Model
from treadle.codec.registered import REGISTERED, Registration, registration_for
from treadle.codec.secrets import secret_base
from treadle.codec.subclasses import SubclassModel
from treadle.model.errors import InvalidArguments, UnreadableValue

_EXACT, _PLAIN, _TEXT = Mode


def record(model: Model, fields: dict[str, Shape]) -> Shape:
    """Return the check for a model, given the check for each of its fields."""
    cls, mismatch = model.cls, Mismatch(model.cls)
    checked = {} if model.checks_itself else fields

    def fit(value: Any, mode: Mode) -> Any:
        if type(value) is cls:
            narrowed = {}
            if mode is _EXACT:
                for name, shape in checked.items():
                    if (
                        type(item := getattr(value, name, shape)) not in shape.types
                        and item is not shape
                        and (fitted := shape.conform(item, mode, name)) is not item
                    ):
                        narrowed[name] = fitted
            return model.with_fields(value, narrowed) if narrowed else value
        if isinstance(value, cls) and registration_for(value):
            return value
        if mode is _EXACT:
            raise mismatch(value)
        if mode is _TEXT:
            with suppress(InvalidArguments):
                return fit(value, _PLAIN)
            value, mode = from_text(value, mode)
        if not model.checks_itself:
            if type(value) is list and issubclass(cls, tuple) and len(value) <= len(fields):
                value = dict(zip(fields, value, strict=False))
            if type(value) is not dict:
                raise mismatch(value)
            value = {key: checked.get(key, ANY).conform(item, mode, key) for key, item in value.items()}
        try:
            return model.parse(value)
        except (ValueError, TypeError) as error:
            raise mismatch.explained_by(error) from None

    return Shape(fit, frozenset({cls} if model.checks_itself else ()), frozenset({cls}))


def subclass(model: SubclassModel, base: Shape) -> Shape:
    """Return the check for a subclass of a standard type, given the check for that type."""
    cls, mismatch = model.cls, Mismatch(model.cls)

    def fit(value: Any, mode: Mode) -> Any:
        if mode is _EXACT and not isinstance(value, cls):
            raise mismatch(value)
        plain = base.fit(value, mode)
        if type(value) is cls or registration_for(value):
            return value
        try:
            return model.parse(plain)
        except (ValueError, TypeError, ArithmeticError):
            raise mismatch(value) from None

    return Shape(fit)


def secret(cls: type[Any], content: Shape | None) -> Shape:
    """Return the check for one of pydantic's secrets. `content` is the check for the T of `Secret[T]`."""
    mismatch, holds = Mismatch(cls), {"SecretStr": str, "SecretBytes": bytes}.get(cls.__name__)

    def fit(value: Any, mode: Mode) -> Any:
        if isinstance(value, cls):
            return value
        if mode is not _EXACT and not secret_base(type(value)):
            if holds is bytes and isinstance(value, str):  # Pydantic reads text in the same way.
                value = value.encode(errors="surrogatepass")
            with suppress(InvalidArguments):  # That error would quote the value.
                if holds is None:
                    return cls((content or ANY).fit(value, mode))
            if type(value) is holds:
                return cls(value)
        raise mismatch(value)

    return Shape(fit, frozenset({cls}))


def array(cls: type[Any], arguments: tuple[Any, ...], narrow: Narrow) -> Shape:
    """Return the check for `ndarray[shape, dtype[item]]`. It checks the type of the items, and not the shape."""
    numpy, mismatch = arrays.loaded_numpy(), Mismatch(cls)
    kinds = _item_types(arguments[1] if len(arguments) == 2 else Any)

    def fit(value: Any, mode: Mode) -> Any:
        value, mode = from_text(value, mode)
        if mode is _PLAIN and type(value) is list:
            with suppress(ValueError, TypeError, OverflowError):
                value = _array_from(value, kinds).view(cls)
        if not isinstance(value := narrow(value, (cls,)), cls):
            raise mismatch(value)
        if kinds and not any(numpy.issubdtype(value.dtype, kind) for kind in kinds):
            names = " or ".join(kind.__name__ for kind in kinds)
            raise InvalidArguments(f"the array holds {value.dtype}, not {names}. Convert it with astype()")
        return value

    return Shape(fit)


def _item_types(hint: Any) -> list[type]:
    """Return the scalar types that a hint such as `dtype[float32]` allows, or none if it allows any."""
    origin = typing.get_origin(hint)
    if origin in (typing.Union, UnionType, arrays.loaded_numpy().dtype):
        options = [_item_types(part) for part in typing.get_args(hint)]
        return [kind for option in options for kind in option] if all(options) else []
    kind = origin or hint
    return [kind] if isinstance(kind, type) and arrays.is_scalar_class(kind) else []


def _array_from(items: list[Any], kinds: list[type]) -> Any:
    """Make an array from nested lists. It takes the annotated dtype unless that would change what the items are."""
    numpy = arrays.loaded_numpy()
    guessed = numpy.array(items)
    if not kinds or any(numpy.issubdtype(guessed.dtype, kind) for kind in kinds):
        return guessed
    wanted = numpy.dtype(kinds[0])
    sources = {"i": "iu", "u": "iu", "f": "iuf", "c": "iufc", "M": "U"}.get(wanted.kind, "")
    return numpy.array(items, wanted) if guessed.dtype.kind in sources or not items else guessed


def registrable(cls: type, usual: Shape) -> Shape:
    """Return a check that follows the class's registration. That is looked up at each use, since it can come later."""

    def fit(value: Any, mode: Mode) -> Any:
        if cls not in REGISTERED:
            return usual.fit(value, mode)
        registration = REGISTERED[cls]
        if REGISTERED.get(type(value)) is registration:
            return value
        if isinstance(value, cls):
            is_lookalike = not registration_for(value) and are_equal(copy := registration.copy(value), value)
            return copy if is_lookalike else value
        try:
            return usual.fit(value, mode) if mode is _EXACT else _decoded(registration, value, mode)
        except UnreadableValue as error:
            with suppress(InvalidArguments):  # A model can still be given as a dict of its fields.
                return usual.fit(value, mode)
            raise InvalidArguments(str(error).rstrip(".")) from None

    return Shape(fit, usual.types, usual.models)


def _decoded(registration: Registration, plain: Any, mode: Mode) -> Any:
    if mode is _TEXT:
        with suppress(UnreadableValue):
            return registration.from_plain(plain)
    return registration.from_plain(from_text(plain, mode)[0])
