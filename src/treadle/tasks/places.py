"""Tells a declaration that is being made again, as in a notebook or after a reload, from a clash of names."""

import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from msgspec import Struct

from treadle.tasks.functions import module_of, name_of


class ModuleRun(Struct, frozen=True, eq=False):
    """One run of a module's top-level code. An import, a reload and a notebook's cell are each a new one."""

    code: object
    names: dict[str, Any]

    @classmethod
    def current(cls, module: str | None = None) -> "ModuleRun | None":
        """Return the innermost run, of this module or of any, that the calling code is part of."""
        frame: FrameType | None = sys._getframe()
        while frame:
            is_top_level = frame.f_code.co_name[0] == "<" and not frame.f_code.co_flags & inspect.CO_NEWLOCALS
            if is_top_level and module in (None, frame.f_globals.get("__name__", "__main__")):
                return cls(frame.f_code, frame.f_globals)
            frame = frame.f_back
        return None

    @property
    def module(self) -> str:
        return str(self.names.get("__name__", "__main__"))

    def follows(self, earlier: "ModuleRun | None") -> bool:
        """Whether `earlier` is another run of the same module."""
        if earlier is None or earlier.module != self.module:
            return False
        return earlier.code is not self.code or earlier.names is not self.names


class Place(Struct, frozen=True, eq=False):
    """Where a function was declared. It has no `run` if its module had been imported by then."""

    module: str
    name: str
    line: int | None
    run: ModuleRun | None

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Place":
        code, module = getattr(inspect.unwrap(function), "__code__", None), module_of(function)
        return cls(module, name_of(function), code and code.co_firstlineno, ModuleRun.current(module))

    def is_rerun_of(self, earlier: "Place | None") -> bool:
        """Whether this declares a function of the same name in another run of its module."""
        return bool(earlier and earlier.name == self.name and self.run and self.run.follows(earlier.run))

    def repeats(self, earlier: "Place | None") -> bool:
        """Whether this is a rerun, or else the very same `def` in a function that has been called again."""
        if earlier is None or self.run or earlier.run or self.line is None:
            return self.is_rerun_of(earlier)
        return (self.module, self.name, self.line) == (earlier.module, earlier.name, earlier.line)
