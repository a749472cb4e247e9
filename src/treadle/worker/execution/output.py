"""Stores what jobs emit. A job only adds to a buffer, and one thread writes all the buffers in blocks."""

import threading
import time
from collections import deque
from contextlib import suppress
from contextvars import Context

from treadle.client.output import encode_block
from treadle.client.reads import read_job
from treadle.engines import ops
from treadle.engines.protocol import Engine
from treadle.engines.records import MAX_BATCH_BYTES, MAX_BATCH_JOBS, ConditionFailed, NewOutput
from treadle.model.errors import StoreError, StoreFull, StoreUnavailable
from treadle.worker.execution.run import Interrupted, Run, UnstoredOutput
from treadle.worker.threads import OnDeath, start_thread

_BETWEEN_ROUNDS = 0.005  # so that a job that emits quickly has many chunks in each write
_RETRY_AFTER = 0.1


class OutputBuffer:
    """The chunks of one run that have not been stored yet. Any thread may add to it or flush it."""

    def __init__(self, run: Run, engine: Engine, session: str, leaving: threading.Event) -> None:
        self.chunks: deque[bytes] = deque()
        self._run = run
        self._engine = engine
        self._session = session
        self._leaving = leaving
        self._flushing = threading.Lock()
        self._is_open = True
        self._attempt = run.attempt
        self._taken = 0
        self._offset: int | None = None
        self._unconfirmed: NewOutput | None = None  # After an error, this very block has to be sent again.

    def flush(self) -> None:
        """Store the chunks, waiting through any outage. If the job is no longer this worker's, they are dropped."""
        with self._flushing:
            # Chunks that come meanwhile are left for the next flush, or a busy job would keep this one going.
            wanted = self._taken + len(self.chunks)
            while self._is_open and not self._run.revoked and (self._taken < wanted or self._unconfirmed):
                try:
                    self._write_block()
                except ConditionFailed:
                    self._run.revoke()
                except (StoreUnavailable, StoreFull):
                    if self._leaving.wait(_RETRY_AFTER):
                        raise Interrupted("The worker stopped before the job's output was stored.") from None

    def close(self) -> None:
        """Store the last chunks. A thread that outlives the attempt can add no more."""
        try:
            self.flush()
        finally:
            with self._flushing:
                self._is_open = False

    def _write_block(self) -> None:
        if self._offset is None:
            # The claim may not have the latest size, if an earlier run of the job was still stopping at the time.
            record = ops.run(read_job(self._engine, self._run.key))
            self._offset = (record and record.details.output_bytes) or 0
        block = self._unconfirmed = self._unconfirmed or self._take_block(self._offset)
        ops.run(self._engine.add_output(block))
        self._offset, self._unconfirmed = block.offset + len(block.data), None

    def _take_block(self, offset: int) -> NewOutput:
        taken, size = list[bytes](), 0
        while self.chunks and len(taken) < MAX_BATCH_JOBS and size < MAX_BATCH_BYTES:
            taken.append(self.chunks.popleft())
            size += len(taken[-1])
        self._taken += len(taken)
        return NewOutput(self._session, self._run.key, offset, len(taken), encode_block(self._attempt, taken))


class OutputWriter:
    """Flushes buffers soon after they gain chunks. Its thread starts when a job first emits."""

    def __init__(self, engine: Engine, session: str, on_death: OnDeath) -> None:
        self._engine = engine
        self._session = session
        self._on_death = on_death
        self._waiting: dict[UnstoredOutput, None] = {}
        self._alarm = ops.Alarm(3600)
        self._leaving = threading.Event()
        self._setting_up = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, run: Run, chunk: bytes) -> None:
        buffer = run.output or self._new_buffer(run)
        buffer.chunks.append(chunk)
        if buffer not in self._waiting:
            self._waiting[buffer] = None
            self._alarm.ring()

    def _new_buffer(self, run: Run) -> UnstoredOutput:
        with self._setting_up:
            run.output = run.output or OutputBuffer(run, self._engine, self._session, self._leaving)
            if self._thread is None:
                # If the system has no thread to give, the output is stored with the job's next step or its outcome.
                with suppress(RuntimeError):
                    self._thread = Context().run(start_thread, "treadle-output", self._work, self._on_death)
            return run.output

    def _work(self) -> None:
        while not self._leaving.is_set():
            self._alarm.run()
            for buffer in list(self._waiting):
                del self._waiting[buffer]
                with suppress(StoreError, Interrupted):  # The job gets the error when it flushes for itself.
                    buffer.flush()
            time.sleep(_BETWEEN_ROUNDS)

    def close(self) -> None:
        self._leaving.set()
        self._alarm.ring()
