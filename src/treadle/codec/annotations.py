"""Reads the annotations of callables and classes, and evaluates as much of each as exists at run time."""

import ast
import functools
import inspect
import re
import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter
from types import UnionType
from typing import Annotated, Any, NamedTuple

import msgspec

from treadle.codec.scopes import LocalTypes, Scope, local_types_around, module_names, scope_of

# Python 3.14 writes a lambda like this when it turns an annotation into text.
_LAMBDA = re.compile(r"<function \S+ at 0x\w+>")


class Unresolved(NamedTuple):
    """A part of an annotation that cannot be evaluated. `Annotated[Any, Unresolved(...)]` stands in its place.

    `arguments` are what it had in brackets, which may name classes that can be stored.
    """

    text: str
    arguments: tuple[Any, ...] = ()


def unresolved_part(hint: Any) -> Unresolved | None:
    mark = typing.get_args(hint)[1] if typing.get_origin(hint) is Annotated else None
    return mark if isinstance(mark, Unresolved) else None


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Like `inspect.signature`, but it also works where an annotation names something that is not defined."""
    if isinstance(function, type) and issubclass(function, msgspec.Struct):
        return _struct_signature(function)
    if sys.version_info >= (3, 14):
        import annotationlib

        with suppress(Exception):
            return inspect.signature(function)
        return inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    return inspect.signature(function)


def _struct_signature(cls: type[msgspec.Struct]) -> inspect.Signature:
    """Build a Struct's signature. The one that msgspec gives needs every annotation to be defined."""
    annotations = {name: hint for base in cls.__mro__[::-1] for name, hint in _own_annotations(base).items()}
    defaults = dict(zip(cls.__struct_fields__[::-1], cls.__struct_defaults__[::-1], strict=False))
    parameters = []
    for name in cls.__struct_fields__:
        kind = Parameter.POSITIONAL_OR_KEYWORD if name in cls.__match_args__ else Parameter.KEYWORD_ONLY
        parameter = Parameter(name, kind, annotation=annotations[name])
        default = defaults.get(name, msgspec.NODEFAULT)
        parameters.append(parameter if default is msgspec.NODEFAULT else parameter.replace(default=default))
    return inspect.Signature(parameters)


def _own_annotations(cls: type) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        with suppress(Exception):
            return annotationlib.get_annotations(cls)
        return annotationlib.get_annotations(cls, format=annotationlib.Format.STRING)
    return inspect.get_annotations(cls)


class Annotations:
    """The annotations of a callable of any kind. Each is evaluated only when it is asked for."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.signature = signature_of(function)
        self._function, self._class, self._made = _source_of(function)
        written = [each.annotation for each in self.signature.parameters.values()]
        annotated = any(each is not Parameter.empty for each in (*written, self.signature.return_annotation))
        self.local_types = local_types_around(self._function, self._class, self._made) if annotated else {}

    def parameter(self, name: str) -> Any:
        """The annotation of a parameter, or Any if it has none."""
        parameter = self.signature.parameters.get(name)  # One that only a wrapper has is missing here.
        if parameter is None or (annotation := parameter.annotation) is parameter.empty:
            return Any
        # A generated constructor copies each field's annotation from the class that declares the field.
        bases = self._made.__mro__ if self._made else ()
        if declarer := next((base for base in bases if name in _own_annotations(base)), None):
            hint = resolve(annotation, scope_of(declarer, self.local_types))
            if not unresolved_part(hint):
                return hint
        return resolve(annotation, scope_of(self._function, self.local_types, self._class))

    def result(self) -> Any:
        """The annotation of what a call returns, or Any if it has none."""
        if self._made:
            return self._made
        if (annotation := self.signature.return_annotation) is self.signature.empty:
            return Any
        return resolve(annotation, scope_of(self._function, self.local_types, self._class))


def _source_of(function: Any) -> tuple[Any, type | None, type | None]:
    """The function that has a callable's annotations, the class that defines it, and the class that a call makes."""
    receiver = made = None
    while True:
        if inspect.ismethod(function):
            receiver = function.__self__ if isinstance(function.__self__, type) else type(function.__self__)
            function = function.__func__
        elif isinstance(function, type) and not made:
            receiver = made = function
            constructors = (vars(base).get(name) for base in made.__mro__ for name in ("__new__", "__init__"))
            function = next(filter(inspect.isfunction, map(_unwrapped, constructors)), made)
        elif (inner := _unwrapped(function)) is not function:
            function = inner
        elif isinstance(function, functools.partial):
            function = function.func
        elif not isinstance(function, type) and inspect.isfunction(
            call := _unwrapped(type(function).__call__)
        ):
            receiver, function = type(function), call
        else:
            name = getattr(function, "__name__", "")
            bases = receiver.__mro__ if receiver else ()
            return function, next((base for base in bases if name in vars(base)), receiver), made


def _unwrapped(function: Any) -> Any:
    return inspect.unwrap(function, stop=inspect.ismethod)


def class_hints(cls: type, local_types: LocalTypes) -> dict[str, Any]:
    """The annotations of a class's fields, each evaluated where the class that declares it was defined."""
    declared = {
        name: (base, hint) for base in cls.__mro__[::-1] for name, hint in _own_annotations(base).items()
    }
    for field in getattr(cls, "__attrs_attrs__", ()):
        declared.setdefault(field.name, (cls, field.type or Any))
    if hasattr(cls, "model_fields"):  # Pydantic has filled in the arguments of a generic model.
        declared = {
            name: (declared.get(name, (cls,))[0], field.annotation)
            for name, field in cls.model_fields.items()
        }
    scopes = {base: scope_of(base, local_types) for base in {base for base, _ in declared.values()}}
    hints = {name: resolve(hint, scopes[base]) for name, (base, hint) in declared.items()}
    # A TypedDict has no bases at run time, so the text of an inherited key would be read in the wrong module.
    for parent in filter(typing.is_typeddict, getattr(cls, "__orig_bases__", ())):
        inherited = class_hints(parent, local_types)
        hints |= {name: hint for name, hint in inherited.items() if isinstance(declared[name][1], str)}
    return hints


def defined_as(owner: Any, attribute: str, local_types: LocalTypes) -> Any:
    """The value of a type alias or the bound of a type variable, which Python evaluates only when it is read."""
    try:
        hint = getattr(owner, attribute)
    except Exception as error:
        hint = Annotated[Any, Unresolved(getattr(error, "name", None) or owner.__name__)]
        if sys.version_info >= (3, 14):
            import annotationlib

            evaluate = getattr(owner, f"evaluate_{attribute.strip('_')}")
            hint = annotationlib.call_evaluate_function(evaluate, annotationlib.Format.STRING)
    return resolve(hint, scope_of(owner, local_types))


def resolve(hint: Any, scope: Scope, within: frozenset[str] = frozenset()) -> Any:
    """Evaluate the text in an annotation, at any depth. `within` has the texts that are being evaluated."""
    if isinstance(hint, typing.ForwardRef):
        module = hint.__forward_module__  # A TypedDict sets it, since it may inherit from another module.
        if module and scope.maps[-1] is not module_names(module):
            scope = Scope(module_names(module))
        hint = hint.__forward_arg__
    if isinstance(hint, str):
        if hint in within:  # The alias refers to itself.
            return Any
        try:
            tree = ast.parse(_LAMBDA.sub("...", hint.strip()), mode="eval")
        except (SyntaxError, ValueError):
            return Annotated[Any, Unresolved(hint)]
        return _evaluate(tree.body, scope, within | {hint})
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return hint
    types = 1 if origin is Annotated else len(parts)
    resolved = (*(resolve(part, scope, within) for part in parts[:types]), *parts[types:])
    if all(new is old for new, old in zip(resolved, parts, strict=True)):
        return hint
    return _subscripted(origin, resolved, str(origin))


def _evaluate(node: ast.expr, scope: Scope, within: frozenset[str]) -> Any:
    """Evaluate an expression whole if that is possible, and otherwise part by part."""
    if values := _values([node], scope):
        return resolve(values[0], scope, within)
    match node:
        case ast.BinOp(left, ast.BitOr(), right):
            options = (_evaluate(left, scope, within), _evaluate(right, scope, within))
            return _subscripted(typing.Union, options, ast.unparse(node))
        case ast.Subscript(generic, index):
            first, *rest = index.elts or [index] if isinstance(index, ast.Tuple) else [index]
            origin = next(iter(_values([generic], scope)), None)
            if origin is Annotated:
                inner, metadata = _evaluate(first, scope, within), _values(rest, scope)
                return _subscripted(Annotated, (inner, *metadata), "Annotated") if metadata else inner
            if origin is not typing.Literal and not any(type(each) is ast.Starred for each in (first, *rest)):
                parts = tuple(_evaluate(each, scope, within) for each in (first, *rest))
                return _subscripted(origin, parts, ast.unparse(generic))
    return Annotated[Any, Unresolved(ast.unparse(node))]


def _values(nodes: list[ast.expr], scope: Scope) -> list[Any]:
    """The values of those expressions that can be evaluated."""
    values = []
    for node in nodes:
        with suppress(Exception):  # An annotation is arbitrary code, which Python itself never ran.
            values.append(eval(compile(ast.Expression(node), "<annotation>", "eval"), {}, scope))
    return values


def _subscripted(origin: Any, parts: tuple[Any, ...], text: str) -> Any:
    with suppress(TypeError):  # It is missing, or it is generic only for type checkers.
        return (typing.Union if origin is UnionType else origin)[parts if len(parts) > 1 else parts[0]]
    return Annotated[Any, Unresolved(text, parts)]
