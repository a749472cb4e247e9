"""Notices blocking calls on the event loop that runs a worker's async jobs."""

import asyncio
import logging
import sys
import threading
import time
import traceback
from types import CodeType

from treadle.model.errors import LoopBlocked
from treadle.worker.holdings import Holdings
from treadle.worker.run import Run
from treadle.worker.runners import Loop

log = logging.getLogger("treadle")

_PATIENCE = 1.0


class LoopWatch:
    def __init__(self, loop: Loop, holdings: Holdings) -> None:
        self._loop = loop
        self._holdings = holdings
        self._asked_at: float | None = None
        self._reported: set[CodeType] = set()

    def refuse_deadlock(self, key: int) -> None:
        """Called by a thread that is about to block until this job ends."""
        if threading.get_ident() != self._loop.thread_id:
            return
        if (run := self._holdings.runs.get(key)) and run.on_loop and not run.returned:
            raise LoopBlocked(
                f"result() blocks the event loop that job {run.id} ({run.task}) needs, so it would never end. "
                "Use `await job.aresult()`."
            )

    def look(self, runs: list[Run]) -> None:
        """Asks the loop for a sign of life, and says what it is doing if the last one is overdue."""
        if (asked_at := self._asked_at) is None:
            if any(run.on_loop for run in runs):
                self._asked_at = time.monotonic()
                self._loop.soon(self._answer)
        # With no task running, the loop is only waiting for its turn, as after a pause of the whole process.
        elif time.monotonic() >= asked_at + _PATIENCE and asyncio.current_task(self._loop.get()):
            self._report()

    def _answer(self) -> None:
        self._asked_at = None

    def _report(self) -> None:
        frame = sys._current_frames().get(self._loop.thread_id or 0)
        if frame and frame.f_code not in self._reported:
            self._reported.add(frame.f_code)
            log.warning(
                "The event loop has been blocked for over %g s, which holds up other jobs. Await an async form "
                "of this call, or make it in asyncio.to_thread or a plain `def` task:\n%s",
                _PATIENCE,
                "".join(traceback.format_stack(frame)).rstrip(),
            )
