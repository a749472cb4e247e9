"""Works out how a decorated function is really called.

`functools.wraps` makes a wrapper claim the signature of the function inside it, even if the wrapper supplies some of
that function's arguments. Only the wrapper's source tells which.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from inspect import Parameter
from types import FunctionType
from typing import Any

from treadle.codec.annotations import signature_of

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def as_called(function: Callable[..., Any], claimed: inspect.Signature) -> inspect.Signature:
    """Return the signature that the function's callers must follow, given the one that it claims."""
    wrappers = list(_wrappers_of(function))
    if not wrappers:
        return claimed
    # These are the names that each wrapper's positional arguments reach, including the `self` of a bound method.
    positional = positional_names(signature_of(wrappers[0]).parameters.values())
    parameters = dict(claimed.parameters)
    for wrapper in map(_Wrapper, reversed(wrappers)):
        supplied = {
            name for position, name in enumerate(positional) if position in wrapper.supplied_positions
        }
        positional = [name for name in positional if name not in supplied]
        parameters = {name: each for name, each in parameters.items() if name not in supplied}
        parameters |= {name: each for name, each in wrapper.own_keywords.items() if name not in parameters}
        parameters = _with_optional(parameters, wrapper.supplied_keywords(parameters))
    return claimed.replace(parameters=sorted(parameters.values(), key=lambda parameter: parameter.kind))


def _wrappers_of(function: Any) -> Iterator[FunctionType]:
    """Give each plain function that wraps another, from the outside in."""
    function = getattr(function, "__func__", function)
    while hasattr(function, "__wrapped__") and not hasattr(function, "__signature__"):
        if isinstance(function, FunctionType):
            yield function
        function = function.__wrapped__


def positional_names(parameters: Iterable[Parameter]) -> list[str]:
    return [parameter.name for parameter in parameters if parameter.kind in _POSITIONAL]


def _with_optional(parameters: dict[str, Parameter], names: set[str]) -> dict[str, Parameter]:
    """Let a call leave out these keywords. A required parameter after one of them can then only be a keyword too."""
    changed, has_gap, keywords_only = dict(parameters), False, False
    for name, parameter in parameters.items():
        is_required = parameter.default is Parameter.empty and parameter.kind not in _VARIADIC
        if is_required and name in names:
            changed[name], has_gap = parameter.replace(default=None), has_gap or parameter.kind in _POSITIONAL
        elif is_required and has_gap:
            keywords_only = True
        if keywords_only and parameter.kind in _POSITIONAL:
            changed[name] = changed[name].replace(kind=Parameter.KEYWORD_ONLY)
    return changed


class _Wrapper:
    """What one wrapper adds to the arguments that it passes on."""

    def __init__(self, function: FunctionType) -> None:
        code = function.__code__
        defaults = function.__kwdefaults__ or {}
        keyword_only = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        self.own_keywords = {
            name: Parameter(name, Parameter.KEYWORD_ONLY, default=defaults.get(name, Parameter.empty))
            for name in keyword_only
        }
        self.supplied_positions: set[int] = set()
        names, varargs, self._kwargs = inspect.getargs(code)
        self._given = {*names, varargs, self._kwargs}
        self._inner = _names_of_wrapped(function)
        # None stands for a keyword whose name is worked out at run time.
        self._keywords: set[str | None] = set()
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
        except (OSError, SyntaxError):
            self._keywords.add(None)
        else:
            for node in ast.walk(tree):
                self._look_at(node)

    def supplied_keywords(self, parameters: Iterable[str]) -> set[str]:
        """Return those of the parameters that the wrapper may pass by keyword."""
        return {name for name in parameters if name in self._keywords or None in self._keywords}

    def _look_at(self, node: ast.AST) -> None:
        match node:
            case ast.Subscript(ast.Name(self._kwargs), key, ast.Store()):
                self._keywords.add(_constant(key))
            case ast.AugAssign(ast.Name(self._kwargs)) | ast.Assign([ast.Name(self._kwargs)]):
                self._keywords.add(None)
            case ast.Call(ast.Attribute(ast.Name(self._kwargs), "setdefault" | "update"), args, keywords):
                self._keywords.update(map(_constant, args[:1]), (keyword.arg for keyword in keywords))
            case ast.Call(callee, args, keywords):
                # The wrapped function may also be the first argument of another, as in `to_thread(function, *args)`.
                parts = [callee, *args]
                for at, part in enumerate(parts):
                    if isinstance(part, ast.Name) and part.id in self._inner:
                        self._look_at_call(parts[at + 1 :], keywords)

    def _look_at_call(self, args: list[ast.expr], keywords: list[ast.keyword]) -> None:
        for position, argument in enumerate(args):
            if isinstance(argument, ast.Starred):
                # The position of a later argument depends on the call, so any parameter may be the one supplied.
                if any(not self._is_passed_on(later) for later in args[position + 1 :]):
                    self._keywords.add(None)
                break
            if not self._is_passed_on(argument):
                self.supplied_positions.add(position)
        for keyword in keywords:
            if not (isinstance(keyword.value, ast.Name) and keyword.value.id in self._given):
                self._keywords.add(keyword.arg)

    def _is_passed_on(self, argument: ast.expr) -> bool:
        return any(isinstance(node, ast.Name) and node.id in self._given for node in ast.walk(argument))


def _names_of_wrapped(wrapper: FunctionType) -> set[str]:
    """Return the names by which a wrapper's code knows the function that it wraps."""
    names = set()
    for name, cell in zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            if cell.cell_contents is inspect.getattr_static(wrapper, "__wrapped__"):
                names.add(name)
    return names


def _constant(node: ast.expr) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
