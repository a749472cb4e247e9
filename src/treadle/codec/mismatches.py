"""Words the error for a value that does not fit its annotation, without quoting what may be a secret."""

import reprlib
import typing
from typing import Any

from treadle.codec.annotations import class_hints, defined_as
from treadle.codec.errors import how_to_register
from treadle.codec.models import cached_model_of
from treadle.codec.secrets import secret_base
from treadle.model.errors import InvalidArguments
from treadle.model.lazy import lazy


class Mismatch:
    """Makes the errors for one annotation. Call it with the value that does not fit."""

    def __init__(self, hint: Any) -> None:
        self._hint = hint

    @lazy
    def _is_secret(self) -> bool:
        """Whether the annotation has a secret in it, so that a value which does not fit may be one in the clear."""
        return _names_secret(self._hint, set())

    def __call__(self, value: Any) -> InvalidArguments:
        hint, kind = self._hint, type(value)
        expected = hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "")
        message = f"expected {expected}, got {kind.__name__}"
        if expected == kind.__name__:
            message += (
                " (another class of that name: if it has been defined again, define the task again too)"
            )
        if not self._is_secret:
            message += f" {reprlib.repr(value)}"
        if any(base is hint for base in kind.__mro__[1:]):
            message += (
                ". This subclass would lose what it adds. "
                f"Name it in the annotation, or call {how_to_register(kind)}"
            )
        return InvalidArguments(message)

    def explained_by(self, error: Any) -> InvalidArguments:
        """Return the error for data that a model's own validation has refused."""
        if self._is_secret and hasattr(error, "error_count"):  # Pydantic's own text quotes its input.
            causes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            return InvalidArguments("; ".join(causes))
        return InvalidArguments(str(error))


def _names_secret(hint: Any, seen: set[Any]) -> bool:
    cls, parts = typing.get_origin(hint) or hint, list(typing.get_args(hint))
    if type(cls).__name__ == "TypeAliasType" and cls not in seen:
        seen.add(cls)
        parts.append(defined_as(cls, "__value__", {}))
    elif isinstance(cls, type) and cls not in seen:
        seen.add(cls)
        if secret_base(cls):
            return True
        if typing.is_typeddict(cls) or cached_model_of(cls):
            parts += class_hints(cls, {}).values()
    return any(_names_secret(part, seen) for part in parts)
