"""Logs each request for a change: who made it, what it named, and how it was answered."""

import logging
from collections.abc import Mapping
from urllib.parse import unquote

from msgspec import Struct, structs
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from treadle.model.text import cut, printable
from treadle.web.paths import own_path
from treadle.web.roles import Caller

log = logging.getLogger("treadle.audit")

# Only these fields are logged. They say what a change is aimed at, while any other field may hold a secret.
_NAMING_FIELDS = {
    *("verb", "all", "state", "processes", "concurrency", "running", "rate", "duration", "seconds"),
    *("id", "ids", "job", "task_id", "task", "type", "queue", "tag", "lane", "signal"),
    *("name", "schedule", "stream", "worker", "key"),
}
_TARGET = "treadle.target"
_MOST_CHARACTERS = 1000


def note_target(scope: Scope, given: Mapping[str, object]) -> None:
    """Add to a request's record those of its checked fields that name what it changes."""
    if (target := scope.get(_TARGET)) is None:
        return
    for name, value in given.items():
        if name in ("form", "query", "body") and isinstance(value, Struct):
            note_target(scope, structs.asdict(value))
        elif name in _NAMING_FIELDS and (text := _as_text(value)):
            target[name] = text


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(_as_text, value))
    return str(value) if isinstance(value, str | int | float) and value is not False else ""


async def serve_and_log(app: ASGIApp, caller: Caller, scope: Scope, receive: Receive, send: Send) -> None:
    """Let `app` answer a request for a change, and log it before the answer is sent."""
    if not log.isEnabledFor(logging.INFO):
        return await app(scope, receive, send)
    scope[_TARGET] = {}
    is_logged = False

    async def log_and_send(message: Message) -> None:
        nonlocal is_logged
        if message["type"] == "http.response.start":
            is_logged = True
            _log(caller, scope, message["status"])
        await send(message)

    try:
        await app(scope, receive, log_and_send)
    finally:
        if not is_logged:  # A request that broke off may still have changed something.
            _log(caller, scope, 500)


def _log(caller: Caller, scope: Scope, status: int) -> None:
    """Write the record. Text that a caller chose is escaped and quoted, so it cannot pass for another field."""
    # A proxy adds the last address. Any before it are only what the caller claimed.
    forwarded = ",".join(Headers(scope=scope).getlist("x-forwarded-for")).rpartition(",")[2].strip()
    who = {
        "role": caller.role,
        "user": caller.name,
        "client": (scope.get("client") or [None])[0],
        "forwarded_for": forwarded,
    }
    who, target = _safe(who), _safe(scope[_TARGET])
    request = _safe({"method": scope["method"], "path": unquote(own_path(scope))})
    fields = " ".join(f"{name}={value!r}" for name, value in (who | target).items())
    log.info(
        "%s %r answered %d: %s",
        request["method"],
        request.get("path", ""),
        status,
        fields,
        extra={"audit": {**request, "status": status, **who, "target": target}},
    )


def _safe(fields: Mapping[str, str | None]) -> dict[str, str]:
    return {name: printable(cut(value, _MOST_CHARACTERS)) for name, value in fields.items() if value}
