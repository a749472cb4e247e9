"""Matches a file's columns or keys to a task's parameters, or to the fields of the one model that it takes."""

import difflib
import re
import typing
from collections.abc import Collection, Mapping
from functools import lru_cache
from inspect import Parameter
from typing import Any, NamedTuple

from treadle.codec.models import model_of
from treadle.codec.shapes import Mode, Shapes, field_hints
from treadle.model.errors import InvalidArguments
from treadle.tasks.task import Enqueuer


class Input(NamedTuple):
    """A parameter or a model's field, which a column can fill. For a field, `key` is the name that its model takes."""

    hint: Any
    required: bool
    key: str | None = None


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def _fields_of(hint: Any) -> dict[str, Input]:
    cls = typing.get_origin(hint) or hint
    if not (isinstance(cls, type) and (model := model_of(cls))):
        return {}
    hints, described = field_hints(cls, typing.get_args(hint)), getattr(cls, "model_fields", {})
    aliases = {
        name: each.validation_alias for name, each in described.items() if type(each.validation_alias) is str
    }
    return {
        name: Input(hints.get(name, Any), name in model.required, aliases.get(name, name))
        for name in model.fields
    }


class Parameters:
    """The parameters and fields that a file can fill for one task.

    `named` lists them, leaving out the constants that every row gets. If exactly one parameter is a model, `whole`
    is its name, and columns can fill that model's fields. `rest` stands for `**kwargs`, if the task has that.
    """

    def __init__(self, task: Enqueuer[..., Any], constants: Mapping[str, str]) -> None:
        self.task = task.converting(Mode.EXACT)
        every, hint = task.signature.python.parameters.values(), task.signature.hint
        declared = [each for each in every if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        self.rest = next(
            (Input(hint(each.name), True) for each in every if each.kind is each.VAR_KEYWORD), None
        )
        self._positional = [each for each in declared if each.kind is not each.KEYWORD_ONLY]
        self._own = {each.name: Input(hint(each.name), each.default is Parameter.empty) for each in declared}
        models = [
            name for name, target in self._own.items() if name not in constants and _fields_of(target.hint)
        ]
        self.whole = models[0] if len(models) == 1 and not self.rest else ""
        self._model = Shapes().of(hint(self.whole) if self.whole else Any)
        fields = _fields_of(hint(self.whole)) if self.whole else {}
        self._fields = {
            name: target for name, target in fields.items() if name == self.whole or name not in self._own
        }
        self._inputs = self._own | self._fields
        self.named = [name for name in self._inputs if name not in constants]
        if not self.rest and (unknown := constants.keys() - self._inputs):
            raise InvalidArguments(f"{task.name} has no parameter {min(unknown)!r}.")
        self.constants = {
            name: Shapes().of(self.input_for(name).hint).conform(text, Mode.TEXT, name)
            for name, text in constants.items()
        }
        self._aliases = {target.key: name for name, target in self._fields.items() if target.key}
        self.match = lru_cache(1024)(self._match)

    def input_for(self, name: str) -> Input:
        return self._inputs.get(name, self.rest or Input(Any, True))

    def missing(self, columns: Collection[str]) -> list[str]:
        given = {*columns, *self.constants}
        inputs = self._own
        if self._is_by_fields(given):
            inputs = {name: target for name, target in inputs.items() if name != self.whole} | self._fields
        return [name for name, target in inputs.items() if target.required and name not in given]

    def _is_by_fields(self, given: Collection[str]) -> bool:
        if any(name in self._fields for name in given):
            return True
        return bool(self.whole) and self.whole not in given and self._own[self.whole].required

    def _match(self, heading: str) -> str | None:
        """The parameter or field that a heading names, whatever its case, padding, spaces and hyphens."""
        names = self._aliases | {name: name for name in self._inputs}
        if heading.strip() in names:
            return names[heading.strip()]
        alike = {name for spelling, name in names.items() if _folded(spelling) == _folded(heading)}
        return alike.pop() if len(alike) == 1 else None

    def name_for(self, heading: str, taken: Collection[str], ignore_extra: bool) -> str | None:
        """Return the name to pass a column under, or None to leave the column out."""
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
        """Turn a row's values into arguments and keyword arguments.

        As many as possible are positional, since that form is the quickest to store and to run.
        """
        keywords, args = values | self.constants, []
        if self.whole and self._is_by_fields(keywords):
            content = {
                target.key: keywords.pop(name) for name, target in self._fields.items() if name in keywords
            }
            if self.whole in keywords:
                raise InvalidArguments(f"{self.whole} is given both whole and by its fields")
            keywords[self.whole] = self._model.conform(content, Mode.PLAIN, self.whole)
        for parameter in self._positional:
            if parameter.name in keywords:
                args.append(keywords.pop(parameter.name))
            elif parameter.kind is not Parameter.POSITIONAL_ONLY or parameter.default is Parameter.empty:
                break
            else:
                args.append(parameter.default)
        return args, keywords
