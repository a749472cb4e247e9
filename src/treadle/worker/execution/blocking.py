"""Notices blocking calls on the event loop that runs a worker's async jobs."""

import logging
import sys
import threading
import traceback
from types import CodeType

from treadle.model.errors import LoopBlocked
from treadle.worker.dispatch.claimed import Holdings
from treadle.worker.execution.loop import Loop
from treadle.worker.execution.run import SETTLING

log = logging.getLogger("treadle")


class LoopWatch:
    def __init__(self, loop: Loop, holdings: Holdings) -> None:
        self._loop = loop
        self._holdings = holdings
        self._reported: set[CodeType] = set()

    def refuse_deadlock(self, key: int) -> None:
        """Called by a thread that is about to block until this job ends."""
        if threading.get_ident() != self._loop.thread_id:
            return
        if (run := self._holdings.runs.get(key)) and run.on_loop and run.phase < SETTLING:
            raise LoopBlocked(
                f"result() blocks the event loop that job {run.id} ({run.task}) needs, so it would never end. "
                "Use `await job.aresult()`."
            )

    def look(self) -> None:
        """Ask the loop for a sign of life while there are jobs, and log where it is if the last one is overdue."""
        if self._holdings.runs:
            self._loop.ping()
        frame = sys._current_frames().get(self._loop.thread_id or 0) if self._loop.blocked_for else None
        if frame and frame.f_code not in self._reported:
            self._reported.add(frame.f_code)
            log.warning(
                "The event loop has been blocked for over 1 s, which holds up other jobs. Await an async form "
                "of this call, or make it in asyncio.to_thread or a plain `def` task:\n%s",
                "".join(traceback.format_stack(frame)).rstrip(),
            )
