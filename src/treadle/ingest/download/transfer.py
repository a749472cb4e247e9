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

from treadle.ingest.download.partial import PartialFile
from treadle.ingest.download.ranges import Span, Version, joinable_part
from treadle.ingest.download.source import Setback, Source, place

T = TypeVar("T")

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 30


class NotJoinable(Exception):
    """A part does not fit the others: the file changed, or the server stopped honouring ranges."""


class Transfer:
    def __init__(
        self,
        source: Source,
        file: PartialFile,
        parts: int,
        retries: int,
        progress: Callable[[int, int | None], object],
    ) -> None:
        self._source, self._file = source, file
        self._parts, self._retries, self._progress = parts, retries, progress
        self._paused_until = 0.0

    async def run(self) -> None:
        try:
            if version := await self._retrying(self._probe):
                await self._fetch_parts(version)
        except NotJoinable:
            await self._retrying(self._fetch_whole)
        await self._file.finish()

    async def _probe(self) -> Version | None:
        """Learn what to fetch in parts. A server that ignores ranges sends it all here, which gives None."""
        async with self._source.get({"Range": "bytes=0-0"}) as response:
            if response.status_code == 200:
                await self._save_whole(response)
                return None
            return _part_in(response)[0]

    async def _fetch_whole(self) -> None:
        async with self._source.get({}) as response:
            await self._save_whole(response)

    async def _save_whole(self, response: httpx2.Response) -> None:
        length = response.headers.get("content-length")
        size = None if length is None or "transfer-encoding" in response.headers else int(length)
        await self._file.restart(size)
        self._progress(0, size)
        await self._copy(response, Span(0, sys.maxsize), sys.maxsize, size)
        if size is None:
            self._progress(self._file.done, self._file.done)

    async def _fetch_parts(self, version: Version) -> None:
        await self._file.resume(str(self._source.url), version, self._parts)
        self._progress(self._file.done, version.size)
        unclaimed = iter(self._file.gaps)
        try:
            async with asyncio.TaskGroup() as connections:
                for _ in range(self._parts):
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
        async with self._source.get(headers) as response:
            sent_version, sent = _part_in(response)
            if sent_version != version or sent.start != gap.start or sent.end > gap.end:
                raise NotJoinable
            await self._copy(response, gap, sent.end, version.size)
            if gap.start < sent.end:
                raise Setback("the server ended a part early")

    async def _copy(self, response: httpx2.Response, gap: Span, end: int, total: int | None) -> None:
        async with contextlib.aclosing(response.aiter_raw()) as chunks:
            async for chunk in chunks:
                if gap.start + len(chunk) > end:
                    raise NotJoinable
                await self._file.write(gap, chunk)
                self._progress(self._file.done, total)

    async def _retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Give up only after `retries` further tries during which the download got no further."""
        failures, furthest = 0, self._file.done
        while True:
            while (pause := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            try:
                return await attempt()
            except Setback as setback:
                if self._file.done > furthest:
                    failures, furthest = 0, self._file.done
                if failures == self._retries:
                    raise self._source.failure(str(setback), setback.status) from setback.__cause__
                self._paused_until = max(self._paused_until, time.monotonic() + setback.retry_after)
            await asyncio.sleep(
                min(FIRST_PAUSE * 2 ** min(failures, 16), LONGEST_PAUSE) * random.uniform(0.5, 1)
            )
            failures += 1


def _part_in(response: httpx2.Response) -> tuple[Version, Span]:
    if response.status_code == 206 and (part := joinable_part(place(response.url), response.headers)):
        return part
    raise NotJoinable
