"""Runs a stream's job: it reads the source, stores its items with their checkpoints, and reconnects after errors."""

import asyncio
import logging
import math
import re
import time
from contextlib import suppress
from functools import partial

from msgspec import msgpack, structs

from treadle.client.inserts import together
from treadle.client.streams import POSITION, RECONNECTING, Position, Status
from treadle.engines.ops import Alarm, Op, arun
from treadle.engines.records import MAX_BATCH_JOBS, ConditionFailed, SaveStep
from treadle.ingest.streams.buffer import WAIT_FOR_CHECKPOINT, Buffer, NewJob, PendingWrite
from treadle.ingest.streams.deduplication import Deduplicator
from treadle.ingest.streams.definition import StreamDefinition
from treadle.ingest.streams.own_ids import settle_ids
from treadle.ingest.streams.reader import Reader
from treadle.ingest.streams.targets import TargetTasks
from treadle.model import limits
from treadle.model.errors import DuplicateJob, JobCancelled, StoreError
from treadle.policy.history import describe
from treadle.policy.retries import Fail, Retry
from treadle.tasks.context import CurrentJob
from treadle.tasks.sending import send_jobs

log = logging.getLogger("treadle")

_MAX_CRASHES = 5
_HEALTHY_AFTER = 60
_STORE_RETRY = 0.2
_REPORT_EVERY = 1.0
_WAIT_FOR_FIRST_CHECKPOINT = 1.0
_QUIET_ENDS_BURST = 5.0
_AFTER_A_BURST = 1.0
_LOGIN = re.compile(r"(?<=://)[^\s/]+@")
# A query may hold quotes, so it runs to the next space. A quote at its very end closes a quotation around the URL.
_QUERY = re.compile(r"(/[^\s?/]*\?)\S*[^\s'\"]")


class Runner:
    """One attempt at a stream's job. It lasts until the source ends, fails for good, or is stopped."""

    def __init__(self, stream: StreamDefinition, job: CurrentJob, targets: TargetTasks) -> None:
        self._stream = stream
        self._job = job
        self._targets = targets
        self._alarm = Alarm()
        self._position = Position()
        self._crashes = job.history.crashes
        self._stopped = False
        self._room = 0
        self._reported = 0.0
        self._error: str | None = None  # This stays set until a later connection proves to work.
        self._note_activity()

    @property
    def _stopping(self) -> bool:
        self._stopped = self._stopped or time.monotonic() > self._quiet_at
        return self._stopped

    def _note_activity(self) -> None:
        """Put off the time at which a burst worker gives up on this stream.

        A burst cannot know whether a stream is endless, so it stays for as long as the stream makes progress.
        """
        in_burst = self._job.host and self._job.host.burst
        self._quiet_at = time.monotonic() + _QUIET_ENDS_BURST if in_burst else math.inf

    async def run(self) -> None:
        """Run the stream. A stop arrives as a cancellation, so the work is shielded to let a write finish."""
        work = asyncio.create_task(self._work())
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:
            self._stopped = True
            self._alarm.ring()
            await work
            raise

    async def _work(self) -> None:
        state = self._stream.state
        record = await arun(state.record())
        if record.status is Status.FINISHED:  # Two workers raced to start a short stream, and the other won.
            return
        saved = await arun(state.position(self._job.key))
        self._position = saved or structs.replace(record.position, crashes=0)
        if self._crashes - self._position.crashes >= _MAX_CRASHES:
            await arun(state.keep_position(self._job.key))
            raise Fail(f"Its worker died {_MAX_CRASHES} times with no progress between.")
        if record.status is Status.STOPPED:  # Someone retried the job of a stopped stream.
            await arun(state.update(Status.ACTIVE))
        try:
            finished = await self._connect_until_done()
        except ConditionFailed:
            raise JobCancelled(f"The stream {self._stream.name} is no longer this worker's.") from None
        finally:
            with suppress(StoreError):
                await arun(state.update(None, self._position, record.epoch))
        if finished:
            await arun(state.update(Status.FINISHED, self._position, record.epoch))
        elif time.monotonic() > self._quiet_at:
            log.info("The stream %s has gone quiet, so the burst does not wait for it", self._stream.name)
            raise Retry(delay=_AFTER_A_BURST)

    async def _connect_until_done(self) -> bool:
        """Read the source, and reconnect after each error. Returns True if it ended, and False if stopped."""
        failures = 0
        while not self._stopping:
            before, began = self._position, time.monotonic()
            error = await self._connect()
            if error is None or self._stopping:
                return error is None
            if isinstance(error, Fail):
                raise _safe_to_store(error)
            moved = (before.cursor, before.jobs) != (self._position.cursor, self._position.jobs)
            failures = 1 if moved or time.monotonic() > began + _HEALTHY_AFTER else failures + 1
            delay = limits.seconds("The backoff", self._stream.backoff(failures))
            if isinstance(error, Retry):
                delay = max(delay, error.delay)
            summary, trace = map(_without_secrets, describe(error))
            log.warning("The stream %s reconnects in %.3g s: %r", self._stream.name, delay, summary)
            log.debug("%s", trace)
            self._error = summary
            self._report()
            await self._sleep(delay)
        return False

    async def _connect(self) -> BaseException | None:
        """Read the source once, and store all that it gives. Returns the error that ended it, or None."""
        stream, healthy_at = self._stream, time.monotonic() + _HEALTHY_AFTER
        deduplicator, unsure = Deduplicator(), self._position.ahead and not self._position.cursor
        patience = _WAIT_FOR_FIRST_CHECKPOINT if unsure else WAIT_FOR_CHECKPOINT
        buffer = Buffer(min(MAX_BATCH_JOBS, stream.max_pending), patience, self._alarm.ring)
        reader = Reader(buffer, self._targets, stream.signature.codec, self._alarm.ring)
        reader.start(partial(stream.open, stream.cursor_at(self._position)), resumable=stream.takes_cursor)
        try:
            while not (reader.ended or self._stopping):
                if (wait := buffer.until_ready()) <= 0 and (write := buffer.take()):
                    await self._store(write, deduplicator)
                    buffer.stored(write)
                elif self._position.crashes != self._crashes and time.monotonic() > healthy_at:
                    await self._commit([], structs.replace(self._position, crashes=self._crashes))
                else:
                    self._alarm.timeout = min(wait, _REPORT_EVERY, self._quiet_at - time.monotonic())
                    await self._alarm.arun()
                if time.monotonic() > healthy_at:
                    self._error = None
                if time.monotonic() > self._reported + _REPORT_EVERY:
                    self._report()
        finally:
            await reader.close()
        error = reader.error if reader.ended else JobCancelled()
        while write := buffer.take():
            await self._store(write, deduplicator)
        if error is None:
            self._error = None
        self._report()
        return error

    async def _store(self, write: PendingWrite, deduplicator: Deduplicator) -> None:
        last = self._position
        jobs, ahead = (
            deduplicator.drop_duplicates(write, last) if self._stream.takes_cursor else (write.jobs, b"")
        )
        cursor = write.cursor or last.cursor
        crashes = last.crashes if cursor == last.cursor else self._crashes
        if (position := Position(cursor, last.jobs + len(jobs), crashes, ahead)) != last:
            await self._commit(jobs, position)
        if write.jobs or cursor != last.cursor:
            self._note_activity()
            self._error = None

    async def _commit(self, jobs: list[NewJob], position: Position) -> None:
        """Store jobs and the new position atomically.

        It keeps trying through an outage of the store, since a live source may not send these items again.
        """
        job = self._job
        assert job.host
        step = SaveStep(job.host.session, job.key, POSITION, msgpack.encode(position))
        by_line = sorted(jobs, key=lambda each: each[0].line)
        in_doubt = False
        while True:
            try:
                if not (in_doubt and await arun(self._stream.state.position(job.key)) == position):
                    await self._wait_for_room(len(jobs))
                    await arun(self._send(by_line, step))
                self._position, self._room = position, self._room - len(jobs)
                return
            except StoreError as error:
                self._note_activity()
                if self._stopping:
                    raise
                if not in_doubt:
                    log.warning("The stream %s waits for the store: %s", self._stream.name, error)
                in_doubt = True
                await self._sleep(_STORE_RETRY)

    def _send(self, jobs: list[NewJob], step: SaveStep) -> Op[object]:
        client = self._stream.client
        while True:
            try:
                return (
                    yield from send_jobs(
                        client, together(jobs), step, if_refused=self._targets.reject_refused
                    )
                )
            except DuplicateJob:
                jobs = yield from settle_ids(client.engine, jobs)

    async def _wait_for_room(self, jobs: int) -> None:
        """Wait until this many more jobs fit under the stream's `max_pending`."""
        pause = 0.0
        while self._room < min(jobs, self._stream.max_pending) and not self._stopping:
            await self._sleep(pause)
            room, self._room = self._room, self._stream.max_pending - await arun(self._targets.backlog())
            if room != self._room:
                self._note_activity()
            pause = min(2 * pause + 0.002, 0.1)

    async def _sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self._stopping and (left := min(until, self._quiet_at) - time.monotonic()) > 0:
            self._alarm.timeout = left
            await self._alarm.arun()

    def _report(self) -> None:
        message = "running" if self._error is None else RECONNECTING + self._error
        self._reported = time.monotonic()
        with suppress(JobCancelled):
            self._job.progress(self._position.jobs, message=message)


def _without_secrets(text: str) -> str:
    """Hide the login and the query of each URL. HTTP clients put the whole URL in their errors."""
    return _QUERY.sub(r"\1***", _LOGIN.sub("***@", text))


def _safe_to_store(error: Fail) -> Fail:
    """Return the error, or a copy without its causes if its traceback shows a secret."""
    _, trace = describe(error)
    if (hidden := _without_secrets(trace)) == trace:
        return error
    log.warning("%s", hidden)
    return Fail(_without_secrets(str(error)))
