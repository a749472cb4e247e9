"""Says why a value's type cannot be stored, and what to do about it."""

import inspect
import io
from collections import deque
from collections.abc import Collection, Iterator, MappingView
from types import CoroutineType
from typing import Any

from treadle.codec import lookalikes
from treadle.codec.errors import UnstorableType, full_name, how_to_register
from treadle.codec.models import cached_model_of
from treadle.codec.registered import REGISTERED


def refusal(value: Any, annotated: bool, unresolved: Collection[str]) -> UnstorableType:
    """Return the error for a value of an unstorable type.

    `annotated` is whether annotations apply where the value is going. `unresolved` has the parts of those annotations
    that could not be evaluated.
    """
    kind: Any = type(value)
    if kind is CoroutineType:
        return UnstorableType(
            f"The coroutine {value.__qualname__}() cannot be stored. Is an `await` missing?"
        )
    advice = _advice_for_kind(value) or _advice_for_class(value, annotated, unresolved)
    return UnstorableType(f"A value of type {full_name(kind)} cannot be stored. {advice}")


def _advice_for_kind(value: Any) -> str | None:
    """Return advice for the familiar kinds of value that have a better way out than a registration."""
    # A proxy, such as Django's `request.user`, gives the class of what it stands for.
    bases = {full_name(base) for base in value.__class__.__mro__}
    if "django.db.models.base.Model" in bases or hasattr(value.__class__, "__mapper__"):
        return "It is a row of a database, and would be stale when it arrived. Pass its id, and load the row by that."
    if "django.db.models.query.QuerySet" in bases:
        return 'It is a query. Pass the ids of its rows, as in list(rows.values_list("pk", flat=True)).'
    if isinstance(value, io.IOBase):
        return "It is an open file. Pass its path or its contents."
    if isinstance(value, type) or inspect.isroutine(value) or inspect.ismodule(value):
        return "It is code, which is never stored. Pass a name, and look the code up by that."
    if isinstance(value, Iterator | MappingView | deque | range):
        return "Pass a list of its items."
    return None


def _advice_for_class(value: Any, annotated: bool, unresolved: Collection[str]) -> str:
    kind: Any = type(value)
    register = how_to_register(kind)
    if parent := next((base for base in kind.__mro__ if base in REGISTERED), None):
        return f"The registration of {parent.__name__} does not bring this subclass back. Call {register}."
    base = lookalikes.base_of(kind)
    extras = lookalikes.extras_of(value, base) if base else []
    if cached_model_of(kind) or (base and not extras):
        if not annotated:
            return f"Its class is known only where a task's annotations name it. Pass plain data, or call {register}."
        if unresolved:
            return (
                f"These parts of the annotations cannot be evaluated at run time: {', '.join(sorted(unresolved))}. "
                "Define or import the class at the top level of the module, outside `if TYPE_CHECKING:`. "
                f"If it is not among them, name it in the annotations, or call {register}."
            )
        return f"The task's annotations do not name this very class. Name it there, or call {register}."
    if base:
        return (
            f"A plain {base.__name__} would lack its {extras[0]!r}. Convert it yourself, or call {register}."
        )
    return (
        "It is not a dataclass, an enum or a model, so no annotation says how to rebuild it. "
        f"Call {register}, or pass plain data, an id or a path."
    )
