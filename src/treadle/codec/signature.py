"""A task's signature: checks a call against it, and stores the call as a job's body.

A body is `[args, kwargs, options]`; the last two are nil when empty. Options are what only the worker reads.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias, get_args, get_origin

from msgspec import ValidationError

from treadle.codec.annotations import Annotations, unresolved_part
from treadle.codec.models import UnstorableType
from treadle.codec.shapes import Mode, Shape, Shapes
from treadle.codec.values import SCALARS, Codec, unreadable
from treadle.model.errors import InvalidArguments, UnreadableValue
from treadle.model.lazy import lazy

Options: TypeAlias = dict[str, Any] | None
Arguments: TypeAlias = tuple[Sequence[Any], dict[str, Any]]
Body: TypeAlias = tuple[list[Any], dict[str, Any] | None, Options]
Form: TypeAlias = tuple[type | str, ...]
_MAX_REMEMBERED = 256
_EXACT = Mode.EXACT


class _Parameter(NamedTuple):
    name: str
    shape: Shape


class _Compiled(NamedTuple):
    shapes: dict[str, Shape]
    codec: Codec


def _takes_anything(*args: Any, **kwargs: Any) -> Any: ...


def _form(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Form:
    return (*map(type, args), *kwargs, *map(type, kwargs.values()))


class Signature:
    def __init__(self, name: str, function: Callable[..., Any] = _takes_anything) -> None:
        self._name = name
        self._annotations = Annotations(function)
        self.known = function is not _takes_anything
        self.python = self._annotations.signature
        self._bindings: dict[tuple[Any, ...], list[_Parameter]] = {}
        # Forms of call whose types alone show that they fit, so that most calls need just one look-up.
        self._fitting: dict[Form, bool] = {}  # and whether those types are all scalars
        self._arriving: set[Form] = set()  # the same for a worker

    @lazy
    def _compiled(self) -> _Compiled:
        """Compiled at first use, when the classes that annotations refer to ahead have been defined."""
        shapes = Shapes(self._annotations.local_types)
        by_name = {name: shapes.of(self.hint(name)) for name in self.python.parameters}
        shapes.of(self._annotations.result())
        return _Compiled(by_name, Codec(shapes.models.values(), shapes.unresolved))

    @lazy
    def codec(self) -> Codec:
        return self._compiled.codec

    @lazy
    def _unpack(self) -> Callable[[bytes], Body]:
        return self.codec.unpacker(tuple[list[Any], Any, Options])  # keywords may come tagged

    def hint(self, parameter: str) -> Any:
        """A parameter's annotation, evaluated; Any if it has none."""
        return self._annotations.parameter(parameter)

    def encode(self, args: Sequence[Any], kwargs: dict[str, Any], options: Options = None) -> bytes:
        scalars = self._fitting.get(_form(args, kwargs) if kwargs else tuple(map(type, args)))
        try:  # before the annotations' checks, which have no limits of their own
            body = self.codec.encode_call(args, kwargs, options, scalars)
        except UnstorableType:
            self.conform(args, kwargs, Mode.EXACT)  # which can say what was expected
            raise
        if scalars is None:
            self.conform(args, kwargs, _EXACT)
        return body

    def encode_rest(self, args: Sequence[Any], kwargs: dict[str, Any], options: Options) -> bytes:
        """The body of a call whose first argument is still to come."""
        self.conform(args, kwargs, Mode.EXACT, skipped=1)
        return self.codec.encode_call(args, kwargs, options)

    def arguments(self, args: Sequence[Any], kwargs: dict[str, Any] | None) -> Arguments:
        """What to call the task with. A producer that lacks the task may have sent anything."""
        if (_form(args, kwargs) if kwargs else tuple(map(type, args))) in self._arriving:
            return args, kwargs or {}
        return self.conform(args, kwargs or {}, Mode.PLAIN)

    def read(self, body: bytes) -> Body:
        try:
            call = self._unpack(body)
            if call[1] is None or type(call[1]) is dict:
                return call
        except ValidationError:
            self.codec.decode(body)  # which raises if the fault is in a value
        except Exception as error:
            raise unreadable(error) from error
        raise UnreadableValue("The stored job does not hold a call.")

    def conform(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], mode: Mode, skipped: int = 0
    ) -> Arguments:
        values, doubts = [*args, *kwargs.values()], []
        try:
            positional = skipped + len(args)
            parameters = self._bindings.get((positional, *kwargs)) or self._bind(positional, *kwargs)
            for index, value in enumerate(values):
                name, shape = parameters[skipped + index]
                if type(value) not in shape.types:
                    doubts.append(type(value) not in shape.models)
                values[index] = shape.admit(value, mode, name)
        except TypeError as error:
            raise InvalidArguments(f"Wrong arguments for {self._name}: {error}.") from None
        except RecursionError:
            raise InvalidArguments(f"An argument of {self._name} is nested too deeply.") from None
        if (
            not (skipped or (doubts and (mode is _EXACT or any(doubts))))
            and len(self._arriving) < _MAX_REMEMBERED
        ):
            self._arriving.add(form := _form(args, kwargs))
            if not doubts:
                self._fitting[form] = SCALARS.issuperset(map(type, (*args, *kwargs.values())))
        return (
            (values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True)))
            if kwargs
            else (values, {})
        )

    def _bind(self, positional: int, *keywords: str) -> list[_Parameter]:
        """The parameter that each argument of such a call goes to."""
        call = (positional, *keywords)
        numbers = {keyword: positional + index for index, keyword in enumerate(keywords)}
        self.python.bind_partial(*range(positional), **numbers)  # so that a misspelt name is reported first
        found: dict[int, _Parameter] = {}
        for name, bound in self.python.bind(*range(positional), **numbers).arguments.items():
            indexes = (
                bound.values() if isinstance(bound, dict) else bound if isinstance(bound, tuple) else [bound]
            )
            found |= dict.fromkeys(indexes, _Parameter(name, self._compiled.shapes[name]))
        parameters = [found[index] for index in sorted(found)]
        if len(self._bindings) < _MAX_REMEMBERED:
            self._bindings[call] = parameters
        return parameters


class ItemSignature(Signature):
    """That of one item of a function that takes a list of them."""

    def hint(self, parameter: str) -> Any:
        items = super().hint(parameter)
        if unresolved := unresolved_part(items):
            return next(iter(unresolved.arguments), items)
        return next(iter(get_args(get_args(items)[0] if get_origin(items) is Annotated else items)), Any)
