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
    def current(cls) -> "ModuleRun | None":
        """Return the innermost run that the calling code is part of."""
        frame: FrameType | None = sys._getframe()
        while frame:
            is_top_level = frame.f_code.co_name[0] == "<" and not frame.f_code.co_flags & inspect.CO_NEWLOCALS
            if is_top_level:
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
    """A function, and the run of a module that has declared it, whether by itself or through a call."""

    module: str
    name: str
    run: ModuleRun | None

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Place":
        return cls(module_of(function), name_of(function), ModuleRun.current())

    def is_rerun_of(self, earlier: "Place | None") -> bool:
        """Whether this declares the same function in another run of the same module."""
        if earlier is None or (earlier.module, earlier.name) != (self.module, self.name):
            return False
        return bool(self.run and self.run.follows(earlier.run))
