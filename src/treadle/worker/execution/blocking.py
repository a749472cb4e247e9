"""Notices blocking calls that hold up a worker: on its event loop, or in a thread that a job has started."""

import logging
import sys
import threading
import time
import traceback
from types import CodeType

from treadle.model.errors import LoopBlocked
from treadle.tasks.context import current
from treadle.worker.execution.loop import Loop
from treadle.worker.execution.run import SETTLING, Run
from treadle.worker.execution.slots import Slots

log = logging.getLogger("treadle")

_STALLED_AFTER = 5.0


class LoopWatch:
    """Notices calls that block the event loop. `claimed` is the dispatcher's live dict of runs, by their keys."""

    def __init__(self, loop: Loop, claimed: dict[int, Run]) -> None:
        self._loop = loop
        self._claimed = claimed
        self._reported: set[CodeType] = set()

    def refuse_deadlock(self, key: int) -> None:
        """Raise if this thread is about to wait for a job that needs the event loop on this same thread."""
        if threading.get_ident() != self._loop.thread_id:
            return
        if (run := self._claimed.get(key)) and run.on_loop and run.phase < SETTLING:
            raise LoopBlocked(
                f"result() blocks the event loop that job {run.id} ({run.task}) needs, so it would never end. "
                "Use `await job.aresult()`."
            )

    def check(self) -> None:
        """Ask the loop for a sign of life while there are jobs, and log where it is if the last one is overdue."""
        if self._claimed:
            self._loop.ping()
        frame = sys._current_frames().get(self._loop.thread_id or 0) if self._loop.blocked_for else None
        if frame and frame.f_code not in self._reported:
            self._reported.add(frame.f_code)
            log.warning(
                "The event loop has been blocked for over 1 s, which holds up other jobs. Await an async form "
                "of this call, or make it in asyncio.to_thread or a plain `def` task:\n%s",
                "".join(traceback.format_stack(frame)).rstrip(),
            )


class HelperThreadWatch:
    """Warns of a job that waits for a result in a thread that it has started.

    A thread does not inherit the current job, so that wait cannot lend the job's slot.
    """

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._warned = False

    def warn_of_deadlock(self, key: int) -> None:
        """Warn once if every slot has been taken for a while. A thread calls this repeatedly as it waits for a job."""
        if self._warned or self._slots.free > 0 or current.get(None) is not None:
            return
        if all(run.started < time.monotonic() - _STALLED_AFTER for run in list(self._slots.running)):
            self._warned = True
            log.warning(
                "Every slot is taken while the thread %r waits for a job's result, so that job may never start. "
                "If a job started this thread, run the thread's function with contextvars.copy_context().run, "
                "and the job will lend its slot while it waits.",
                threading.current_thread().name,
            )
