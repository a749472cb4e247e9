"""Ready-made sources for streams. A stream's function can return any of them."""

from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import httpx2
import msgspec

from treadle.ingest.celery_messages import LOWEST_PRIORITY, read_message
from treadle.ingest.download.source import HttpResource, TransientError
from treadle.ingest.streams.items import Checkpoint, Malformed
from treadle.model import limits
from treadle.model.errors import DownloadFailed
from treadle.model.limits import MAX_VALUE_BYTES, Duration
from treadle.policy.retries import Retry

if TYPE_CHECKING:
    from redis import Redis

_KEPT_OF_A_LONG_LINE = 10_000


async def json_lines(
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    checkpoint: Callable[[Any], Any] | None = None,
    reconnect: bool = False,
    timeout: Duration = 90,
) -> AsyncIterator[Any]:
    """Yield the JSON value on each line of an HTTP response, as a source for a stream.

    `checkpoint(item)` returns the cursor to resume from after that item. The end of the response finishes the
    stream, unless `reconnect` is true. If the server is silent for `timeout`, the stream reconnects.
    """
    async with _get(url, headers or {}, timeout) as response:
        async for lines in _lines(response.aiter_bytes()):
            for line in lines:
                item = line if isinstance(line, Malformed) else _parse(line)
                try:
                    has_cursor = type(item) is not Malformed
                    mark = Checkpoint(checkpoint(item)) if checkpoint and has_cursor else None
                except (LookupError, TypeError) as error:
                    item, mark = Malformed(item, f"It has no cursor: {error!r}."), None
                yield item
                if mark:
                    yield mark
    if reconnect:
        raise Retry("The server ended its response.", delay=0)


async def server_sent_events(
    url: str,
    cursor: str | None,
    *,
    headers: Mapping[str, str] | None = None,
    events: Collection[str] | None = None,
    parse: Callable[[str], Any] = msgspec.json.decode,
    timeout: Duration = 90,
) -> AsyncIterator[Any]:
    """Yield the parsed data of each server-sent event, as a source for a stream.

    `events` limits it to events of those names. Each event's id is a checkpoint, and `cursor` is sent as
    Last-Event-ID. As in a browser, the end of a response means reconnect, and the status 204 means that the stream
    is finished.
    """
    sent = {"Accept": "text/event-stream", **(headers or {})} | ({"Last-Event-ID": cursor} if cursor else {})
    wanted, pause = [events] if isinstance(events, str) else events, 0
    try:
        async with _get(url, sent, timeout) as response:
            async for event in httpx2.EventSource(response, MAX_VALUE_BYTES):
                if event.data and (wanted is None or event.event in wanted):
                    yield _parse(event.data, parse)
                yield Checkpoint(cursor := event.id or cursor)  # an event with no id may never come again
                pause = pause if event.retry is None else min(max(event.retry, 0), 300_000)
    except DownloadFailed as failure:
        if failure.status == httpx2.codes.NO_CONTENT:
            return
        raise
    raise Retry("The server ended its response.", delay=pause / 1000)


def redis_list(url: "str | Redis", key: str, cursor: str | None) -> Iterator[Any]:
    """Yield the JSON items that producers RPUSH to the Redis list `key`, as a source for a stream.

    Pass on the stream's `cursor`. An item is removed from Redis only after its job has been stored.
    """
    from treadle.ingest.redis_lists import (
        read_lists,
    )  # It loads redis-py, which the HTTP sources do not need.

    return read_lists(url, [limits.name("key", key)], "LEFT", cursor, _parse)


def celery_queue(
    url: "str | Redis", queue: str, cursor: str | None, *, global_keyprefix: str = "", sep: str = "\x06\x16"
) -> Iterator[Any]:
    """Yield a call of the task that each message in a Celery queue on Redis names, as a source for a stream.

    Pass on the stream's `cursor`. A message is removed from Redis only after its job has been stored. Give
    `global_keyprefix` and `sep` if Celery's `broker_transport_options` has them.
    """
    from treadle.ingest.redis_lists import read_lists

    key = global_keyprefix + limits.name("queue", queue)
    # Celery has a list for each of its priority_steps. Reading all that it could have suits any such setting.
    keys = [key, *(f"{key}{sep}{priority}" for priority in range(1, LOWEST_PRIORITY + 1))]
    return read_lists(url, keys, "RIGHT", cursor, read_message)


def _parse(data: Any, parse: Callable[[Any], Any] = msgspec.json.decode) -> Any:
    try:
        return parse(data)
    except (ValueError, RecursionError) as error:
        return Malformed(data, f"It cannot be parsed: {error}.")


@asynccontextmanager
async def _get(url: str, headers: Mapping[str, str], timeout: Duration) -> AsyncIterator[httpx2.Response]:
    try:
        async with (
            HttpResource(url, headers, limits.seconds("timeout", timeout, positive=True)) as source,
            source.get({}) as response,
        ):
            yield response
    except TransientError as transient:
        raise Retry(str(transient), delay=max(transient.retry_after, 0)) from None


async def _lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[bytes | Malformed]]:
    """Yield the lines that each chunk completes, without blank lines. Only LF ends a line, as JSON may hold U+2028."""
    begun = bytearray()

    def finish() -> bytes | Malformed:
        line = bytes(begun).removeprefix(b"\xef\xbb\xbf")
        begun.clear()
        if len(line) > MAX_VALUE_BYTES:
            return Malformed(line[:_KEPT_OF_A_LONG_LINE], "The line is over 16 MiB long. This is its start.")
        return line

    def filled(lines: list[bytes | Malformed]) -> list[bytes | Malformed]:
        return [line for line in lines if isinstance(line, Malformed) or line.strip()]

    async for chunk in chunks:
        first, *others = chunk.split(b"\n")
        if len(begun) <= MAX_VALUE_BYTES:
            begun += first
        if others:
            yield filled([finish(), *others[:-1]])
            begun += others[-1]
    yield filled([finish()])
