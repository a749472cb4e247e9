"""Hides the arguments that a task has listed in `redact`.

They are named by keyword and also by position, since a viewer that lacks the task's code knows no parameter's name.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias
from urllib.parse import quote, quote_plus

from treadle.model.text import MASK, REDACT

Redacted: TypeAlias = Collection[str | int]

_SHORTEST_SCRUBBED = 4  # Anything shorter is likely to turn up in a message by chance.


def masked(
    args: Sequence[Any], kwargs: Mapping[str, Any] | None, options: Mapping[str, Any] | None, known: Redacted
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return a stored call's arguments without those that it marks as redacted, or that are `known` to be."""
    hidden = [*known, *(options or {}).get(REDACT, ())]
    first = 1 if options and "input" in options else 0  # A workflow's step gets its first argument later.
    return (
        tuple(MASK if position in hidden else value for position, value in enumerate(args, first)),
        {name: MASK if name in hidden else value for name, value in (kwargs or {}).items()},
    )


def secrets_in(args: Sequence[Any], kwargs: Mapping[str, Any], redacted: Redacted) -> list[str]:
    """Return the forms in which a call's redacted arguments may turn up in a message, the longest first."""
    values = [value for name, value in (*enumerate(args), *kwargs.items()) if name in redacted]
    forms = {form for text in _texts_in(values) for form in _forms_of(text)}
    return sorted((form for form in forms if len(form) >= _SHORTEST_SCRUBBED), key=len, reverse=True)


def scrubbed(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def _forms_of(text: str) -> list[str]:
    """Return a text as it is, line by line as a traceback may indent it, and in the usual escaped forms."""
    raw = text.encode(errors="replace")
    escaped = [repr(text)[1:-1], json.dumps(text)[1:-1], repr(raw)[2:-1], quote(raw), quote_plus(raw)]
    return [text, *map(str.strip, text.splitlines()), *escaped]


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, bytes):
        yield repr(value)[2:-1]
    elif isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, dict):
        yield from _texts_in(list(value.values()))
    elif fields := getattr(value, "__struct_fields__", None) or getattr(value, "__dataclass_fields__", None):
        yield from _texts_in([getattr(value, name, None) for name in fields])
    elif hasattr(value, "model_fields_set"):
        yield from _texts_in(vars(value))
    elif not isinstance(value, bool | None):
        yield str(value)
