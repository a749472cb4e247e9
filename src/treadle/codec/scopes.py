"""Finds what the names in an annotation stand for, when Python has kept the annotation as text."""

import ast
import builtins
import inspect
import linecache
import pkgutil
import sys
import typing
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from types import ModuleType
from typing import Any, TypeAlias

# The types that running functions had in their local variables, by each function's module and qualified name.
LocalTypes: TypeAlias = Mapping[tuple[str, str], dict[str, Any]]

_LOCALS = ".<locals>."


class Scope(ChainMap[str, Any]):
    """The names that one function or class can see, innermost first. The last map is that of its module."""

    def __missing__(self, name: str) -> Any:
        if hasattr(builtins, name):
            return getattr(builtins, name)
        module = self.maps[-1]
        source = "".join(linecache.getlines(module.get("__file__") or "", dict(module)))
        return pkgutil.resolve_name(_imports_for_type_checkers(source)[name])


def scope_of(owner: Any, local_types: LocalTypes, cls: type | None = None) -> Scope:
    """The scope in which a function, class or type alias was defined. `cls` is the class of a method."""
    module = getattr(owner, "__globals__", None) or module_names(getattr(owner, "__module__", ""))
    enclosing = [local_types.get(function, {}) for function in _enclosing_functions(owner)]
    scope = Scope(_closure(getattr(owner, "__annotate__", None)), _closure(owner), *enclosing, module)
    for name in getattr(owner, "__qualname__", "").rpartition(_LOCALS)[2].split(".")[:-1]:
        if isinstance(outer := scope.get(name), type):
            scope = scope.new_child(_class_names(outer))
    for each in (cls, owner):
        if isinstance(each, type):
            scope = scope.new_child(_class_names(each))
    return scope.new_child(_type_parameters(owner))


def module_names(name: str) -> dict[str, Any]:
    return getattr(sys.modules.get(name), "__dict__", {})


def local_types_around(*owners: Any) -> LocalTypes:
    """Note the local types of the functions in which these were defined, while those functions are still running.

    Nothing else records that an annotation such as `"list[Box]"` refers to a local class.
    """
    wanted = {function for owner in owners for function in _enclosing_functions(owner)}
    found, frame = {}, inspect.currentframe()
    while wanted and frame:
        if (function := (frame.f_globals.get("__name__", ""), frame.f_code.co_qualname)) in wanted:
            wanted.remove(function)
            found[function] = _types_among(frame.f_locals)
        frame = frame.f_back
    return found


def _enclosing_functions(owner: Any) -> list[tuple[str, str]]:
    parts = getattr(owner, "__qualname__", "").split(_LOCALS)
    return [(owner.__module__, _LOCALS.join(parts[:end])) for end in range(len(parts) - 1, 0, -1)]


def _types_among(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Return the variables that hold types or modules.

    Other values are left out, so that none is kept alive, and a field's default cannot hide a type of the same
    name.
    """
    return {
        name: value
        for name, value in variables.items()
        if issubclass(type(value), type | ModuleType)
        or type(value).__module__ in (typing.__name__, "types", "typing_extensions", "collections.abc")
    }


def _class_names(cls: type) -> dict[str, Any]:
    return {cls.__name__: cls} | _type_parameters(cls) | _types_among(vars(cls))


def _type_parameters(owner: Any) -> dict[str, Any]:
    return {parameter.__name__: parameter for parameter in getattr(owner, "__type_params__", ())}


def _closure(function: Any) -> dict[str, Any]:
    variables = {}
    if inspect.isfunction(function):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has not been given a value.
                variables[name] = cell.cell_contents
    return variables


@lru_cache(32)
def _imports_for_type_checkers(source: str) -> dict[str, str]:
    """The full name behind each name that `if TYPE_CHECKING:` imports from the standard library.

    Other modules are never imported, since they may have been put there for being slow, circular or absent.
    """
    imports = {}
    for block in ast.walk(ast.parse(source)):
        if isinstance(block, ast.If) and ast.unparse(block.test).rpartition(".")[2] == "TYPE_CHECKING":
            for node in block.body:
                if isinstance(node, ast.Import):
                    for each in node.names:
                        top = each.name.partition(".")[0]
                        imports[each.asname or top] = each.name if each.asname else top
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    imports |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
    return {name: full for name, full in imports.items() if full.partition(".")[0] in sys.stdlib_module_names}
