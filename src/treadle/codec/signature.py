"""Checks a call against a task's signature, and encodes the call as a job's body.

A body is `[args, kwargs, options]`, and the last two are nil when they are empty. Only the worker reads the
options.
"""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import is_
from typing import Annotated, Any, NamedTuple, TypeAlias, get_args, get_origin

from msgspec import Raw, ValidationError, msgpack

from treadle.codec.annotations import Annotations, unresolved_part
from treadle.codec.checks import has_same_items
from treadle.codec.errors import UnstorableType
from treadle.codec.results import ResultCodec
from treadle.codec.shapes import Mode, Shape, Shapes
from treadle.codec.values import SCALARS, Codec, unreadable
from treadle.codec.wrappers import as_called, positional_names
from treadle.model.errors import InvalidArguments, InvalidOption, UnreadableValue
from treadle.model.lazy import lazy
from treadle.model.text import REDACT

Options: TypeAlias = dict[str, Any] | None
Arguments: TypeAlias = tuple[Sequence[Any], dict[str, Any]]
Body: TypeAlias = tuple[list[Any], dict[str, Any] | None, Options]
Form: TypeAlias = tuple[type | str, ...]
_MAX_REMEMBERED = 256
_EXACT = Mode.EXACT


split_body = msgpack.Decoder(tuple[Raw, Raw, dict[str, Raw] | None]).decode
"""Gives a body's three parts with their values still encoded, for code that compares or extends it."""


class _Parameter(NamedTuple):
    name: str
    shape: Shape


class _Compiled(NamedTuple):
    shapes: dict[str, Shape]
    codec: Codec
    result_codec: Codec


def _takes_anything(*args: Any, **kwargs: Any) -> Any: ...


def _form(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Form:
    """Return a call's form: its arguments' types and its keywords, which is the key for remembered checks."""
    return (*map(type, args), *kwargs, *map(type, kwargs.values()))


class Signature:
    """A task's parameters and annotations, which check, encode and decode its calls.

    Without a `function`, it accepts any call. That serves a producer that knows a task only by its name.
    `injected` names the parameters that get their values from the worker, which a call leaves out.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any] = _takes_anything,
        injected: Callable[[], Collection[str]] = tuple,
        redact: Collection[str] = (),
    ) -> None:
        self._name = name
        self._function = function
        self._injected = injected
        self._annotations = Annotations(function)
        self.known = function is not _takes_anything
        self._bindings: dict[tuple[Any, ...], list[_Parameter]] = {}
        # These forms of call are known to fit from their types alone, so most calls need just one look-up.
        self._valid_to_send: dict[Form, bool] = {}  # The value says whether all the types are scalars.
        self._valid_to_run: set[Form] = set()
        self._redact = redact
        for parameter in redact:
            self._check_redactable(parameter)

    def _check_redactable(self, name: str) -> None:
        parameters = self.whole.parameters.values()
        named = {each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
        takes_any = any(each.kind is each.VAR_KEYWORD and each.name != name for each in parameters)
        if name not in named and not takes_any:
            raise InvalidOption(
                f"{self._name} cannot redact {name!r}, since no single argument has that name."
            )

    @lazy
    def redacted(self) -> list[str | int]:
        """The names in `redact`, and the positions at which those arguments can be given."""
        positional = positional_names(self.python.parameters.values()) if self._redact else []
        return [
            *self._redact,
            *(position for position, name in enumerate(positional) if name in self._redact),
        ]

    @lazy
    def whole(self) -> inspect.Signature:
        """The function's parameters as its callers see them, which leaves out those that a decorator supplies."""
        return as_called(self._function, self._annotations.signature)

    @lazy
    def _injected_positions(self) -> list[tuple[int, str]]:
        names = positional_names(self.whole.parameters.values())
        return [(position, name) for position, name in enumerate(names) if name in self._injected()]

    @lazy
    def python(self) -> inspect.Signature:
        """The parameters that a job has arguments for."""
        parameters = [each for name, each in self.whole.parameters.items() if name not in self._injected()]
        return self.whole.replace(parameters=parameters)

    @lazy
    def _compiled(self) -> _Compiled:
        """Compile the annotations. This waits for the first use, when forward references can be resolved."""
        shapes = Shapes(self._annotations.local_types)
        by_name = {name: shapes.of(self.hint(name)) for name in self.python.parameters}
        shapes.of(returned := self._annotations.result())
        result, models = shapes.of(self._of_one_job(returned)), shapes.models.values()
        # A process that lacks the task never runs it, so a stand-in will do for a type that it lacks as well.
        codec = Codec(models, shapes.unresolved) if self.known else Codec(None, lenient=True)
        return _Compiled(by_name, codec, ResultCodec(models, shapes.unresolved, result))

    @lazy
    def codec(self) -> Codec:
        return self._compiled.codec

    @lazy
    def result_codec(self) -> Codec:
        """The codec that writes what the task returns."""
        return self._compiled.result_codec

    @lazy
    def _unpack(self) -> Callable[[bytes], Body]:
        return self.codec.unpacker(tuple[list[Any], Any, Options])  # The keywords may be a tagged dict.

    def hint(self, parameter: str) -> Any:
        """Return a parameter's evaluated annotation, or Any if it has none."""
        return self._of_one_job(self._annotations.parameter(parameter))

    def _of_one_job(self, hint: Any) -> Any:
        """Return the part of one of the function's annotations that describes a single job's value."""
        return hint

    def encode(self, args: Sequence[Any], kwargs: dict[str, Any], options: Options = None) -> bytes:
        """Check a call, and return it as a job's body."""
        if self._redact:
            options = self._marked(options)
        scalars = self._valid_to_send.get(_form(args, kwargs) if kwargs else tuple(map(type, args)))
        try:  # Encoding comes first, because only it limits the size and depth of a value.
            body = self.codec.encode_call(args, kwargs, options, scalars)
        except UnstorableType:
            # The check may replace the value with a storable one. Or its error is better, as it says what was expected.
            body = None
        if body is None or scalars is None:
            fitted, keywords = self.conform(args, kwargs, _EXACT)
            same = all(map(is_, fitted, args)) and (not kwargs or has_same_items(keywords, kwargs))
            if body is None or not same:
                return self.codec.encode_call(fitted, keywords, options)
        return body

    def encode_rest(self, args: Sequence[Any], kwargs: dict[str, Any], options: Options) -> bytes:
        """Check and encode a call whose first argument will be added later, as a workflow does."""
        return self.codec.encode_call(*self.conform(args, kwargs, _EXACT, skipped=1), self._marked(options))

    def _marked(self, options: Options) -> Options:
        """Add what is redacted to a job's options, for viewers that lack the task's code."""
        return {**(options or {}), REDACT: self.redacted} if self._redact else options

    def as_sent(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """Return a call's arguments as `encode` stores them, with lookalikes as their annotated types."""
        return (
            (args, kwargs)
            if _form(args, kwargs) in self._valid_to_send
            else self.conform(args, kwargs, _EXACT)
        )

    def arguments(self, args: Sequence[Any], kwargs: dict[str, Any] | None) -> Arguments:
        """Check and convert stored arguments for the task, since a producer without its code may send anything."""
        if (_form(args, kwargs) if kwargs else tuple(map(type, args))) in self._valid_to_run:
            return args, kwargs or {}
        return self.conform(args, kwargs or {}, Mode.PLAIN)

    def inject(self, args: Sequence[Any], kwargs: dict[str, Any], values: dict[str, Any]) -> Arguments:
        """Add the injected values to a job's arguments. One that stands before a positional one is positional too."""
        for position, name in self._injected_positions:
            if position < len(args):
                args = [*args[:position], values.pop(name), *args[position:]]
        return args, kwargs | values if kwargs else values

    def read(self, body: bytes) -> Body:
        """Decode a body into its arguments, keyword arguments and options, without checking them."""
        try:
            call = self._unpack(body)
            if call[1] is None or type(call[1]) is dict:
                return call
        except ValidationError:
            self.codec.decode(body)  # This raises a better error if one of the values is at fault.
        except Exception as error:
            raise unreadable(error) from error
        raise UnreadableValue("The stored job does not hold a call.")

    def conform(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], mode: Mode, skipped: int = 0
    ) -> Arguments:
        """Check a call's arguments, convert them as far as `mode` allows, and return them.

        `skipped` is the number of leading arguments that will be added later. If the types alone prove that the
        call fits, its form is remembered, and later calls of that form skip this check.
        """
        values, inspected = [*args, *kwargs.values()], []
        try:
            positional = skipped + len(args)
            parameters = self._bindings.get((positional, *kwargs)) or self._bind(positional, *kwargs)
            for index, value in enumerate(values):
                name, shape = parameters[skipped + index]
                if type(value) not in shape.types:
                    inspected.append(type(value) not in shape.models)
                values[index] = (
                    self._admit(shape, value, mode, name) if self.redacted else shape.admit(value, mode, name)
                )
        except TypeError as error:
            raise InvalidArguments(f"Wrong arguments for {self._name}: {error}.") from None
        except RecursionError:
            raise InvalidArguments(f"An argument of {self._name} is nested too deeply.") from None
        if (
            not (skipped or (inspected and (mode is _EXACT or any(inspected))))
            and len(self._valid_to_run) < _MAX_REMEMBERED
        ):
            self._valid_to_run.add(form := _form(args, kwargs))
            if not inspected:
                self._valid_to_send[form] = SCALARS.issuperset(map(type, (*args, *kwargs.values())))
        return (
            (values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True)))
            if kwargs
            else (values, {})
        )

    def _admit(self, shape: Shape, value: Any, mode: Mode, name: str) -> Any:
        """Check one argument, with an error that does not show it if it is redacted."""
        try:
            return shape.admit(value, mode, name)
        except TypeError:
            if name in self._redact:
                raise TypeError(f"{name} does not fit its annotation, and is redacted") from None
            raise

    @property
    def unresolved(self) -> list[str]:
        """The parameters' annotations that cannot be evaluated now, and so may hide a dependency."""
        parts = map(unresolved_part, map(self.hint, self._annotations.signature.parameters))
        return [part.text for part in parts if part]

    def _doubts(self) -> str:
        """Say what may have given a wrong idea of the parameters, to add to an error."""
        if unresolved := self.unresolved:
            return f". If {unresolved[0]} stands for a dependency, it must be importable at run time"
        if hasattr(self._function, "__wrapped__") and not hasattr(self._function, "__signature__"):
            return ". If a decorator changes the task's parameters, give its wrapper a __signature__"
        return ""

    def _bind(self, positional: int, *keywords: str) -> list[_Parameter]:
        """Return the parameter that each argument goes to, in a call with these positional and keyword arguments."""
        call = (positional, *keywords)
        numbers = {keyword: positional + index for index, keyword in enumerate(keywords)}
        try:
            self.python.bind_partial(
                *range(positional), **numbers
            )  # so that a misspelt name is reported first
            arguments = self.python.bind(*range(positional), **numbers).arguments
        except TypeError as error:
            raise TypeError(f"{error}{self._doubts()}") from None
        found: dict[int, _Parameter] = {}
        for name, bound in arguments.items():
            indexes = (
                bound.values() if isinstance(bound, dict) else bound if isinstance(bound, tuple) else [bound]
            )
            found |= dict.fromkeys(indexes, _Parameter(name, self._compiled.shapes[name]))
        parameters = [found[index] for index in sorted(found)]
        if len(self._bindings) < _MAX_REMEMBERED:
            self._bindings[call] = parameters
        return parameters


class ItemSignature(Signature):
    """The signature of one item of a batch task, whose function takes a list of such items."""

    def _of_one_job(self, hint: Any) -> Any:
        if unresolved := unresolved_part(hint):
            return next(iter(unresolved.arguments), hint)
        return next(iter(get_args(get_args(hint)[0] if get_origin(hint) is Annotated else hint)), Any)
