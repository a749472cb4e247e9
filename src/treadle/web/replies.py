"""Values and errors as HTTP responses."""

import json
from collections.abc import Mapping

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from treadle.codec.jsonable import jsonable
from treadle.model import errors
from treadle.web.schemas import ERROR_HEADER, REASON_HEADER, Changed, Error

_STATUSES: dict[type[Exception], int] = {
    errors.JobNotFound: 404,
    errors.ScheduleNotFound: 404,
    errors.StreamNotFound: 404,
    errors.FailureGroupNotFound: 404,
    errors.WorkerNotFound: 404,
    errors.JobRefused: 422,
    errors.DuplicateJob: 409,
    errors.WrongStatus: 409,
    errors.JobNotRunning: 409,
    errors.WorkerUnresponsive: 504,
    errors.RestartFailed: 409,
    errors.UnreadableValue: 422,
    errors.StoreFull: 507,
    errors.StoreError: 503,
    errors.TreadleError: 400,
}
_DETAILS = ("job_id", "schedule", "traceback")
JSON_TYPE = (b"content-type", b"application/json")
_dump = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def to_json(value: object) -> bytes:
    """Encode a value as JSON. msgspec's own encoder would turn NaN into null and refuse lone surrogates."""
    try:
        return _dump(msgspec.to_builtins(value, enc_hook=jsonable)).encode()
    except (TypeError, ValueError):
        return _dump(jsonable(value)).encode()


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(value), status, headers, "application/json")


def refusal(status: int, cause: str, headers: Mapping[str, str] | None = None) -> Response:
    return json_response(Error(error=cause), status, headers)


def nothing_changed(reason: str) -> Response:
    return json_response(Changed(0), headers={REASON_HEADER: reason.encode("unicode_escape").decode()})


def changed_unless(changed: int, reason: str) -> Response:
    """Answer with how many jobs were changed, and with `reason` if none was."""
    return json_response(Changed(changed)) if changed else nothing_changed(reason)


def status_of(error: errors.TreadleError) -> int:
    return next(status for kind, status in _STATUSES.items() if isinstance(error, kind))


async def explain(request: Request, error: Exception) -> Response:
    """Turn any exception into a JSON response that names its cause."""
    match error:
        case HTTPException():
            return refusal(error.status_code, error.detail, error.headers)
        case errors.TreadleError():
            answer = Error(str(error), *(getattr(error, name, None) for name in _DETAILS))
            return json_response(answer, status_of(error), {ERROR_HEADER: type(error).__name__})
        case ClientDisconnect():
            return refusal(400, "The request was cut short.")
    return refusal(500, "Internal server error. The server's log has the cause.")
