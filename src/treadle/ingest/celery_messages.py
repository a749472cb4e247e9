"""Reads the messages that Celery puts in a Redis list, as calls for a stream.

A message is a JSON envelope around a body in base64. In Celery's protocol 2, the envelope's headers describe the call
and the body holds its arguments. In protocol 1, the body holds both.
"""

import base64
import bz2
import json
import lzma
import zlib
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from msgspec import Struct, convert, field

from treadle.ingest.streams.items import Malformed, NamedCall
from treadle.model.limits import MAX_VALUE_BYTES
from treadle.tasks.options import Using

LOWEST_PRIORITY = 9
_MAX_BODY_BYTES = 4 * MAX_VALUE_BYTES  # JSON can be a few times larger than the same value in a job.

_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "application/x-gzip": zlib.decompressobj,  # Despite the name, kombu writes zlib's format.
    "application/x-bz2": bz2.BZ2Decompressor,
    "application/x-lzma": lambda: lzma.LZMADecompressor(memlimit=2 * _MAX_BODY_BYTES),
}
_TYPED_VALUES: dict[str, Callable[[Any], Any]] = {
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "decimal": Decimal,
    "uuid": lambda value: UUID(value["hex"]),
    "bytes": str.encode,
    "base64": base64.b64decode,
}
# What a Celery worker does after a task, by the field that asks for it.
_FOLLOW_UPS = {
    "chord": "is part of a chord",
    "chain": "is part of a chain",
    "callbacks": "has a link callback, or is part of a chain",
    "errbacks": "has a link_error callback",
}
_CELERYS_TASKS = frozenset(
    f"celery.{name}"
    for name in ("accumulate", "backend_cleanup", "chain", "chord", "chord_unlock", "chunks", "group", "map", "starmap")
)  # fmt: skip
_OWN_HEADERS = frozenset({
    "argsrepr", "compression", "eta", "expires", "group", "group_index", "id", "ignore_result", "kwargsrepr", "lang",
    "meth", "origin", "parent_id", "redelivered", "replaced_task_nesting", "retries", "root_id", "shadow",
    "stamped_headers", "stamps", "task", "timelimit",
})  # fmt: skip
# What the parsers and decompressors raise for data of the wrong form.
_CORRUPT = (
    ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, OSError, zlib.error,
    lzma.LZMAError,
)  # fmt: skip


class _Unsupported(Exception):
    """The message is sound, but no job can stand for it."""


class _Properties(Struct):
    body_encoding: str | None = None
    priority: Any = None


class _Envelope(Struct):
    body: str
    content_type: str = field(name="content-type")
    properties: _Properties
    headers: dict[str, Any] | None = None


class _Description(Struct):
    """The fields that describe a call, in either protocol."""

    task: str
    id: Any
    args: list[Any] | None = None
    kwargs: dict[str, Any] | None = None
    eta: str | None = None
    expires: str | None = None
    timelimit: list[float | None] | None = None
    stamps: dict[str, Any] | None = None


def read_message(message: bytes) -> NamedCall | Malformed:
    """Return the call that a message asks for, or else the message with the reason why it cannot become a job."""
    # This fills up as the message is read, so that a failure can name what is known.
    fields: dict[str, Any] = {}
    try:
        envelope = convert(_load_json(message), _Envelope)
        headers = envelope.headers or {}
        fields = {name: headers[name] for name in headers.keys() & _OWN_HEADERS}
        fields = _body_fields(envelope) | fields
        call = convert(fields, _Description)
        _refuse_workflows(fields)
        options: Using = {
            "at": _moment(call.eta),
            "timeout": min(filter(None, call.timelimit or ()), default=None),
            "id": _text(call.id),
            "priority": _priority(envelope.properties.priority),
            "headers": _custom_headers(headers | (call.stamps or {})),
        }
        return NamedCall(
            call.task, call.args or (), call.kwargs or {}, options, _moment(call.expires), message
        )
    except _Unsupported as error:
        problem = str(error)
    except _CORRUPT as error:
        problem = f"is corrupt ({type(error).__name__}: {error})"
    subject = f"The Celery message for {fields['task']}" if "task" in fields else "The Celery message"
    return Malformed(message, f"{subject} {problem}.", _text(fields.get("id")))


def _body_fields(envelope: _Envelope) -> dict[str, Any]:
    """Decode the body, and return what it holds under the names that protocol 1 uses."""
    if envelope.content_type != "application/json":
        kind = (
            "a pickle" if envelope.content_type == "application/x-python-serialize" else envelope.content_type
        )
        raise _Unsupported(f'is {kind}, and only JSON is read. Send it with serializer="json"')
    data = envelope.body.encode()
    if envelope.properties.body_encoding == "base64":
        data = base64.b64decode(data)
    if compression := (envelope.headers or {}).get("compression"):
        data = _decompress(data, compression)
    body = _load_json(data)
    if isinstance(body, dict):
        return body
    args, kwargs, follow_ups = body
    return {**(follow_ups or {}), "args": args, "kwargs": kwargs}


def _decompress(data: bytes, compression: str) -> bytes:
    if compression not in _DECOMPRESSORS:
        raise _Unsupported(f"is compressed as {compression}, and only gzip, zlib, bzip2 and lzma are read")
    body: bytes = _DECOMPRESSORS[compression]().decompress(data, _MAX_BODY_BYTES + 1)
    if len(body) > _MAX_BODY_BYTES:
        raise _Unsupported(f"is over {_MAX_BODY_BYTES >> 20} MiB once it is decompressed")
    return body


def _typed_value(value: dict[str, Any]) -> Any:
    """Return the value that kombu has wrapped because JSON has no such type, or else the dict as it is."""
    if len(value) != 2 or "__type__" not in value or "__value__" not in value:
        return value
    if value["__type__"] not in _TYPED_VALUES:
        raise _Unsupported(f"holds a value of the type {value['__type__']!r}, which only its sender knows")
    return _TYPED_VALUES[value["__type__"]](value["__value__"])


# kombu writes with the standard library, so its JSON may hold NaN and lone surrogates, which msgspec refuses.
_JSON = json.JSONDecoder(object_hook=_typed_value)


def _load_json(data: bytes) -> Any:
    return _JSON.decode(data.decode())


def _refuse_workflows(fields: dict[str, Any]) -> None:
    """Refuse a call that is only a part of some work, since running it alone would silently drop the rest."""
    if fields["task"] in _CELERYS_TASKS:
        raise _Unsupported("calls one of Celery's own tasks, which only a Celery worker can run")
    for name, words in _FOLLOW_UPS.items():
        if fields.get(name):
            raise _Unsupported(f"{words}, which only a Celery worker can carry on")


def _moment(text: str | None) -> datetime | None:
    """Parse a time. Like a Celery worker, it takes one without a zone to be in UTC."""
    if not text:
        return None
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _priority(given: Any) -> int | None:
    """Turn a priority around, since Celery on Redis runs 0 first. Celery's default of 0 keeps the task's own."""
    with suppress(TypeError, ValueError):
        return -min(max(int(given), 0), LOWEST_PRIORITY) or None
    return None


def _custom_headers(headers: dict[str, Any]) -> dict[str, str] | None:
    texts = ((name, _text(value)) for name, value in headers.items() if name not in _OWN_HEADERS)
    return {name: text for name, text in texts if text is not None} or None


def _text(value: Any) -> str | None:
    """Return a header's value as text, which is all that a job's headers hold."""
    if isinstance(value, list | dict | bool):
        return json.dumps(value, default=str)
    return None if value is None else str(value)
