"""The asyncio task that awaits a job. It tells a job that cancelled itself from one that a neighbour cancelled."""

import asyncio
from typing import Any

from treadle.tasks.context import current
from treadle.worker.execution.run import Interrupted, Run


class JobTask(asyncio.Task[None]):
    _cancelled_by_its_job = False

    def cancel(self, msg: Any = None) -> bool:
        job = current.get(None)
        self._cancelled_by_its_job = (
            isinstance(job, Run) and (job.asyncio_task or asyncio.current_task()) is self
        )
        return super().cancel(msg)

    def mark_if_interrupted(self, run: Run, raised: BaseException) -> None:
        """Mark the run as interrupted, so that it spends no retry, unless its own code is the cause of `raised`."""
        if isinstance(raised, GeneratorExit):  # Its loop has gone, and the coroutine is being collected.
            from_outside = asyncio.current_task(self.get_loop()) is not self
        else:
            was_cancelled = isinstance(raised, asyncio.CancelledError) and self.cancelling() > 0
            from_outside = was_cancelled and not self._cancelled_by_its_job
        if from_outside:
            run.stop(Interrupted("Its asyncio task was cancelled by another job, or by the loop's shutdown."))
