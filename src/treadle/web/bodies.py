"""Reads a request's body, within the size limit, into a checked type."""

from typing import Any, get_origin
from urllib.parse import parse_qsl

import msgspec
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from treadle.model.limits import MAX_DEPTH, MAX_VALUE_BYTES

MAX_BODY_BYTES = MAX_VALUE_BYTES + 2**16  # the largest value, and what wraps it
MAX_FORM_BYTES = 2**20
FORM = "application/x-www-form-urlencoded"
_MAX_FIELDS = 2000


def expect_type(scope: Scope, expected: str) -> None:
    given = Headers(scope=scope).get("content-type")
    if given and given.partition(";")[0].strip().lower() != expected:
        raise HTTPException(415, f"The Content-Type must be {expected}, not {given[:100]!r}.")


async def read_body(scope: Scope, receive: Receive, limit: int = MAX_BODY_BYTES) -> bytes:
    declared = Headers(scope=scope).get("content-length", "")
    chunks, size = [], 0
    while max(size, float(declared) if declared.isdecimal() else 0) <= limit:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if size <= limit and not message.get("more_body"):
            return b"".join(chunks)
    raise HTTPException(413, f"The body is over the limit of {limit / 2**20:.2g} MiB.")


def parse_json(body: bytes, decoder: "msgspec.json.Decoder[Any]") -> Any:
    if body in (b"", b"null"):
        raise HTTPException(400, "JSON data required")
    try:
        return decoder.decode(body)
    except msgspec.ValidationError as error:
        raise HTTPException(400, f"The body is not valid: {error}") from None
    except ValueError as error:
        raise HTTPException(400, f"The body is not valid JSON: {error}") from None
    except RecursionError:
        raise HTTPException(400, f"The body is nested over {MAX_DEPTH} levels deep.") from None


class Fields:
    """Reads a query string or a form into a Struct. A field that is a list may be repeated."""

    def __init__(self, kind: type[msgspec.Struct], what: str, *, keep_empty: bool = False) -> None:
        self.kind = kind
        self._keep_empty = keep_empty
        self._what = what
        self._lists = {field.name for field in msgspec.structs.fields(kind) if get_origin(field.type) is list}

    def parse(self, encoded: bytes) -> msgspec.Struct:
        """Parse and check the fields, or raise a 400.

        An empty field counts as absent unless `keep_empty` is set, because a form sends untouched fields as empty.
        """
        given: dict[str, Any] = {}
        try:
            for name, value in parse_qsl(
                encoded.decode(), self._keep_empty, errors="strict", max_num_fields=_MAX_FIELDS
            ):
                if name in self._lists:
                    given.setdefault(name, []).append(value)
                else:
                    given[name] = value
            return msgspec.convert(given, self.kind, strict=False)
        except ValueError as error:
            raise HTTPException(400, f"The {self._what} is not valid: {error}") from None
