"""One download: probe, fetch in parts or as one stream, retry, and publish."""

import asyncio
import contextlib
import random
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TypeVar

import httpx2
from msgspec import Struct

from treadle.ingest.download.partial import PartialFile
from treadle.ingest.download.ranges import SMALLEST_PART, Span, Version, is_part_of, sent_range, version_in
from treadle.ingest.download.redaction import redacted
from treadle.ingest.download.source import HttpResource, TransientError

T = TypeVar("T")

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 30
SMALL_FILE = 2 * SMALLEST_PART


class NotJoinable(Exception):
    """A part does not fit the others: the file changed, or the server stopped honouring ranges."""


class Transfer(Struct):
    """Copies one URL into a partial file: in parallel parts if the server allows that, or else in one piece."""

    source: HttpResource
    file: PartialFile
    parts: int
    retries: int
    progress: Callable[[int, int | None], object]
    _paused_until: float = 0.0
    _version: Version | None = None  # set once the file is known to come in parts

    async def run(self) -> None:
        try:
            await self._retrying(self._probe)
            if self._version:
                await self._fetch_parts(self._version)
        except NotJoinable:
            await self._retrying(self._fetch_whole)
        await self.file.finish()

    async def _probe(self) -> None:
        """Learn whether the file can come in parts. If it cannot, or it is small, it is fetched here."""
        if self._version:  # a small file broke off, and its rest is fetched as a part
            return None
        async with self.source.get({"Range": f"bytes=0-{SMALL_FILE - 1}"}) as response:
            if response.status_code == 200:
                return await self._save_whole(response, _length_of(response))
            if (response.status_code, response.headers.get("content-range")) == (416, "bytes */0"):
                await self.file.restart(0)
                self.progress(0, 0)
                return None
            sent, size = _range_in(response)
            if version := version_in(redacted(response.url), size, response.headers):
                await self._begin_parts(version, 1 if len(sent) == size else self.parts)
                if self.file.gaps == [Span(0, size)] == [sent]:
                    await self._copy(response, self.file.gaps[0], size, size)
                return None
            if len(sent) == size:
                return await self._save_whole(response, size)
        # The server honours ranges but named no version. Some name it only when they send the whole file.
        async with self.source.get({}) as response:
            version = version_in(redacted(response.url), size, response.headers)
            if version and _length_of(response) == size:
                return await self._begin_parts(version, self.parts)
            return await self._save_whole(response, _length_of(response))

    async def _fetch_whole(self) -> None:
        async with self.source.get({}) as response:
            await self._save_whole(response, _length_of(response))

    async def _save_whole(self, response: httpx2.Response, size: int | None) -> None:
        await self.file.restart(size)
        self.progress(0, size)
        await self._copy(response, Span(0, sys.maxsize), sys.maxsize if size is None else size, size)
        if size is None:
            self.progress(self.file.done, self.file.done)
        elif self.file.done < size:
            raise TransientError("the server ended the file early")

    async def _begin_parts(self, version: Version, parts: int) -> None:
        await self.file.resume(str(self.source.url), version, parts)
        self._version = version
        self.progress(self.file.done, version.size)

    async def _fetch_parts(self, version: Version) -> None:
        unclaimed = iter(self.file.gaps)
        try:
            async with asyncio.TaskGroup() as connections:
                for _ in range(self.parts):
                    connections.create_task(self._fill(unclaimed, version))
        except BaseExceptionGroup as errors:
            first = errors.exceptions[0]
        else:
            return
        raise first

    async def _fill(self, gaps: Iterator[Span], version: Version) -> None:
        for gap in gaps:
            while gap:  # a server may send less than was asked for
                await self._retrying(partial(self._fetch_part, gap, version))

    async def _fetch_part(self, gap: Span, version: Version) -> None:
        if not gap:  # the connection broke just after the last byte
            return
        headers = {"Range": f"bytes={gap.start}-{gap.end - 1}", "If-Range": version.validator}
        async with self.source.get(headers) as response:
            sent, size = _range_in(response)
            fits = sent.start == gap.start and sent.end <= gap.end
            if not (fits and is_part_of(version, redacted(response.url), size, response.headers)):
                raise NotJoinable
            await self._copy(response, gap, sent.end, version.size)
            if gap.start < sent.end:
                raise TransientError("the server ended a part early")

    async def _copy(self, response: httpx2.Response, gap: Span, end: int, total: int | None) -> None:
        async with contextlib.aclosing(response.aiter_raw()) as chunks:
            async for chunk in chunks:
                if gap.start + len(chunk) > end:
                    raise NotJoinable
                await self.file.write(gap, chunk)
                self.progress(self.file.done, total)

    async def _retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Call `attempt` until it succeeds. It gives up after `retries` more tries that bring no new bytes."""
        failures, furthest = 0, self.file.done
        while True:
            while (pause := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            try:
                return await attempt()
            except TransientError as transient:
                if self.file.done > furthest:
                    failures, furthest = 0, self.file.done
                if failures == self.retries:
                    raise self.source.failure(str(transient), transient.status) from None
                self._paused_until = max(self._paused_until, time.monotonic() + transient.retry_after)
            await asyncio.sleep(
                min(FIRST_PAUSE * 2 ** min(failures, 16), LONGEST_PAUSE) * random.uniform(0.5, 1)
            )
            failures += 1


def _range_in(response: httpx2.Response) -> tuple[Span, int]:
    if response.status_code == 206 and (sent := sent_range(response.headers)):
        return sent
    raise NotJoinable


def _length_of(response: httpx2.Response) -> int | None:
    length = response.headers.get("content-length")
    return None if length is None or "transfer-encoding" in response.headers else int(length)
