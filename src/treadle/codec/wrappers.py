"""Works out how a decorated function is really called.

`functools.wraps` makes a wrapper claim the signature of the function inside it, even if the wrapper supplies some of
that function's arguments. Only the wrapper's source tells which.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator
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
    positional = positional_names(signature_of(getattr(function, "__func__", function)).parameters.values())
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
    """Give the Python code of each wrapper around a function, from the outside in."""
    function = getattr(function, "__func__", function)
    while hasattr(function, "__wrapped__") and not hasattr(function, "__signature__"):
        if isinstance(function, FunctionType):
            yield function
        elif isinstance(call := inspect.getattr_static(function, "__call__"), FunctionType):
            yield call
        function = function.__wrapped__


def positional_names(parameters: Iterable[Parameter]) -> list[str]:
    return [parameter.name for parameter in parameters if parameter.kind in _POSITIONAL]


def _with_optional(parameters: dict[str, Parameter], names: set[str]) -> dict[str, Parameter]:
    """Let a call leave out these keywords. Python then needs every later positional parameter to be optional too."""
    changed, has_gap = dict(parameters), False
    for name, parameter in parameters.items():
        is_positional = parameter.kind in _POSITIONAL
        is_required = parameter.default is Parameter.empty and parameter.kind not in _VARIADIC
        if is_required and (name in names or (has_gap and is_positional)):
            changed[name], has_gap = parameter.replace(default=None), has_gap or is_positional
    return changed


class _Wrapper:
    """What one wrapper adds to the arguments that it passes on.

    A doubt must never refuse a call that works. So a position counts as supplied only if every call proves it.
    """

    def __init__(self, function: FunctionType) -> None:
        code = function.__code__
        defaults = function.__kwdefaults__ or {}
        keyword_only = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        self.own_keywords = {
            name: Parameter(name, Parameter.KEYWORD_ONLY, default=defaults.get(name, Parameter.empty))
            for name in keyword_only
        }
        names, self._args, self._kwargs = inspect.getargs(code)
        self._positional = names[: code.co_argcount]
        self._inner = _names_of_wrapped(function)
        # None stands for a keyword whose name is worked out at run time.
        self._keywords: set[str | None] = set()
        self._positions_by_call: list[set[int]] = []
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
        except (OSError, SyntaxError):
            self._keywords.add(None)
        else:
            for node in ast.walk(tree):
                self._look_at(node)
            if not self._positions_by_call:  # It leaves the call to other code.
                self._note_doubt()

    @property
    def supplied_positions(self) -> set[int]:
        return set.intersection(*self._positions_by_call) if self._positions_by_call else set()

    def supplied_keywords(self, parameters: Iterable[str]) -> set[str]:
        """Return those of the parameters that the wrapper may pass by keyword."""
        return {name for name in parameters if name in self._keywords or None in self._keywords}

    def _look_at(self, node: ast.AST) -> None:
        match node:
            case ast.Subscript(ast.Name(self._kwargs), key, ast.Store()):
                self._keywords.add(_constant(key))
            case ast.Name(self._kwargs, ast.Store()):
                self._keywords.add(None)
            case ast.Name(self._args, ast.Store()):
                self._note_doubt()
            case ast.Call(ast.Attribute(ast.Name(self._kwargs), "setdefault" | "update"), args, keywords):
                self._keywords.update(map(_constant, args[:1]), (keyword.arg for keyword in keywords))
            case ast.Call(ast.Attribute(ast.Name(self._kwargs), "pop"), [ast.Constant(str(name)), *_]):
                self.own_keywords[name] = Parameter(name, Parameter.KEYWORD_ONLY, default=None)
            case ast.Call(ast.Name(name), args, keywords) if name in self._inner:
                self._look_at_call(args, keywords)
            case ast.Call(_, [ast.Name(name), *args], keywords) if name in self._inner:
                # This is a call too if it passes the arguments on, as in `to_thread(function, *args)`.
                if any(map(self._is_rest, args)):
                    self._look_at_call(args, keywords)

    def _look_at_call(self, args: list[ast.expr], keywords: list[ast.keyword]) -> None:
        passed_on = (self._kwargs, *self._positional)
        self._keywords.update(each.arg for each in keywords if not _is_name_in(each.value, passed_on))
        leading = args[:-1] if args and self._is_rest(args[-1]) else args
        added = {position for position, each in enumerate(leading) if not _mentions(each, self._positional)}
        drops_rest = self._args is not None and leading is args
        if drops_rest or any(isinstance(each, ast.Starred) for each in leading):
            self._note_doubt()
        elif len(leading) <= len(self._positional):
            self._positions_by_call.append(set())
        elif len(added) == len(leading) - len(self._positional):
            self._positions_by_call.append(added)
        else:
            self._note_doubt()

    def _note_doubt(self) -> None:
        """Take note that any parameter may be supplied, and that none is for certain."""
        self._keywords.add(None)
        self._positions_by_call.append(set())

    def _is_rest(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Starred) and _is_name_in(node.value, [self._args])


def _is_name_in(node: ast.AST, names: Collection[str | None]) -> bool:
    return isinstance(node, ast.Name) and node.id in names


def _mentions(node: ast.expr, names: Collection[str]) -> bool:
    return any(_is_name_in(each, names) for each in ast.walk(node))


def _names_of_wrapped(wrapper: FunctionType) -> set[str]:
    """Return the names by which a wrapper's code knows the function that it wraps."""
    names = set()
    for name, cell in zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            if cell.cell_contents is inspect.getattr_static(wrapper, "__wrapped__", None):
                names.add(name)
    return names


def _constant(node: ast.expr) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
