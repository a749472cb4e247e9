"""A task's parameters, as a file's columns or keys name them."""

import difflib
import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from inspect import Parameter
from typing import Any

from treadle.codec.shapes import Mode, Shapes
from treadle.model.errors import InvalidArguments
from treadle.tasks.task import Enqueuer


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


class Parameters:
    """`named` are those that a file can fill: all but the constants, which every row gets."""

    def __init__(self, task: Enqueuer[..., Any], constants: Mapping[str, str]) -> None:
        self.task = task.converting(Mode.EXACT)
        every = task.signature.python.parameters.values()
        declared = {
            each.name: each for each in every if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        }
        self.rest = next((each.name for each in every if each.kind is each.VAR_KEYWORD), None)
        self.positional = [each for each in declared.values() if each.kind is not each.KEYWORD_ONLY]
        self.named = {name: each for name, each in declared.items() if name not in constants}
        self.required = [name for name, each in self.named.items() if each.default is Parameter.empty]
        self._declared = declared.keys()
        if not self.rest and (unknown := constants.keys() - declared):
            raise InvalidArguments(f"{task.name} has no parameter {min(unknown)!r}.")
        self.constants = {
            name: Shapes().of(self.hint(name)).conform(text, Mode.TEXT, name)
            for name, text in constants.items()
        }
        self.match = lru_cache(1024)(self._match)

    def hint(self, name: str) -> Any:
        return self.task.signature.hint(name if name in self._declared else self.rest or name)

    def _match(self, heading: str) -> str | None:
        """The parameter that a heading names, whatever its case, padding, spaces and hyphens."""
        if heading.strip() in self._declared:
            return heading.strip()
        alike = [name for name in self._declared if _folded(name) == _folded(heading)]
        return alike[0] if len(alike) == 1 else None

    def claim(self, heading: str, taken: Collection[str], ignore_extra: bool) -> str | None:
        """The name to pass a column under, or None to leave it out."""
        name = self.match(heading) or (heading.strip() if self.rest else None)
        if name is None and not ignore_extra:
            near = difflib.get_close_matches(heading.strip().lower(), self.named, 1)
            hint = f"Rename it to {near[0]}" if near else f"It takes {', '.join(self.named) or 'none'}"
            raise InvalidArguments(
                f"{self.task.name} has no such parameter. {hint}; --ignore-extra leaves it out"
            )
        if name in taken or name in self.constants:
            raise InvalidArguments(f"{name} is given twice")
        return name

    def arranged(self, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Positional as far as they go, which is the quickest form to store and to run."""
        keywords, args = values | self.constants, []
        for parameter in self.positional:
            if parameter.name in keywords:
                args.append(keywords.pop(parameter.name))
            elif parameter.kind is not Parameter.POSITIONAL_ONLY or parameter.default is Parameter.empty:
                break
            else:
                args.append(parameter.default)
        return args, keywords
