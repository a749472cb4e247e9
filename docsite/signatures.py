"""Writes signatures as a caller needs them."""

import inspect
import re
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager
from datetime import timedelta
from enum import Enum
from inspect import Parameter
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ForwardRef,
    Literal,
    Union,
    Unpack,
    get_args,
    get_origin,
    get_overloads,
    is_typeddict,
)

from treadle import State

_WIDTH = 88
# What to print for the internal types that public signatures use.
_PUBLIC_FORMS = {
    "EnqueueHook": "Callable[[OutgoingJob], object]",
    "HasClient": "App",
    "J": "Job | RemoteJob",
    "Location": "str | Redis",
    "PipeKey": "tuple[str, str]",
    "RunningTask": "Task",
    "Verdict": 'bool | Literal["read"] | tuple[bool | Literal["read"], str | None]',
}


def with_public_types(annotation: str) -> str:
    """Replace the names of internal types with types that a reader can look up."""
    return re.sub(r"\w+", lambda word: _PUBLIC_FORMS.get(word[0], word[0]), annotation)


def type_text(hint: Any) -> str:
    """Return an annotation without the names of modules."""
    origin, arguments = get_origin(hint), get_args(hint)
    if isinstance(hint, str | ForwardRef):
        return with_public_types(getattr(hint, "__forward_arg__", hint))
    if is_typeddict(hint):
        return "dict[str, Any]"
    if isinstance(hint, list | tuple):
        return f"[{', '.join(map(type_text, hint))}]"
    if hint is None or hint is NoneType:
        return "None"
    if hint is ...:
        return "..."
    if origin is Literal and set(arguments) == set(State):  # It always stands beside State, which lists them.
        return "str"
    if origin in (Union, UnionType):
        return " | ".join(map(type_text, arguments))
    if origin is Annotated:
        return type_text(arguments[0])
    if origin is Literal:
        return f"Literal[{', '.join(map(value_text, arguments))}]"
    if arguments:
        return f"{type_text(origin)}[{', '.join(map(type_text, arguments))}]"
    return with_public_types(getattr(hint, "__name__", None) or repr(hint))


def value_text(value: Any) -> str:
    """Return a default as a literal, or as `...` if it has no short one."""
    if isinstance(value, Enum):
        return value_text(value.value) if isinstance(value, str) else "..."
    if isinstance(value, str):
        return f'"{value}"' if value.isprintable() and '"' not in value else repr(value)
    if isinstance(value, timedelta):
        return repr(value).removeprefix("datetime.")
    if isinstance(value, tuple) and all(type(each) is str for each in value):
        return repr(value).replace("'", '"')
    return repr(value) if isinstance(value, int | float | bytes | None) else "..."


def _expanded(parameters: list[Parameter]) -> Iterator[Parameter]:
    """Put a keyword for each option in the place of `**options: Unpack[Options]`."""
    for parameter in parameters:
        if get_origin(parameter.annotation) is Unpack:
            for name, hint in get_args(parameter.annotation)[0].__annotations__.items():
                yield Parameter(name, Parameter.KEYWORD_ONLY, default=..., annotation=hint)
        else:
            yield parameter


def _parameter_texts(parameters: list[Parameter]) -> Iterator[str]:
    before = None
    for each in _expanded(parameters):
        if before is Parameter.POSITIONAL_ONLY and each.kind is not before:
            yield "/"
        if each.kind is Parameter.KEYWORD_ONLY and before not in (each.kind, Parameter.VAR_POSITIONAL):
            yield "*"
        stars = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}.get(each.kind, "")
        hint = "" if each.annotation is each.empty else f": {type_text(each.annotation)}"
        default = "" if each.default is each.empty else f" = {value_text(each.default)}"
        yield f"{stars}{each.name}{hint}{default}"
        before = each.kind
    if before is Parameter.POSITIONAL_ONLY:
        yield "/"


def laid_out(name: str, parameters: list[str], returns: str) -> str:
    """Return a call on one line if it fits, and otherwise with a line for each parameter."""
    end = f") -> {returns}" if returns else ")"
    line = f"{name}({', '.join(parameters)}{end}"
    if len(line) <= _WIDTH or not parameters:
        return line
    return "\n".join([f"{name}(", *(f"    {each}," for each in parameters), end])


def call_text(name: str, function: Callable[..., Any], *, method: bool = False) -> str:
    """Return how a function, a method or a class is called. A call that must be awaited starts with `await`."""
    signature = inspect.signature(function)
    returns = signature.return_annotation
    if get_origin(returns) is Coroutine:
        name, returns = f"await {name}", get_args(returns)[-1]
    elif inspect.iscoroutinefunction(function):
        name = f"await {name}"
    elif get_origin(returns) is Iterator and hasattr(function, "__wrapped__"):  # by @contextmanager
        returns = AbstractContextManager[get_args(returns)]
    # An overloaded function says that it returns Any, since its true type depends on its arguments.
    silent = (
        inspect.isclass(function)
        or returns is signature.empty
        or (returns is Any and get_overloads(function))
    )
    parameters = [
        each for each in list(signature.parameters.values())[method:] if not each.name.startswith("_")
    ]
    return laid_out(name, list(_parameter_texts(parameters)), "" if silent else type_text(returns))
