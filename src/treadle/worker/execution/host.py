"""What a running job can ask of its worker."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

import msgspec

from treadle.client.client import Client
from treadle.engines.ops import Op, Sleep
from treadle.engines.records import ConditionFailed, SaveStep
from treadle.model.errors import StoreFull, StoreUnavailable
from treadle.tasks.context import CurrentJob
from treadle.worker.context import WorkerContext
from treadle.worker.execution.run import Run

T = TypeVar("T")


class Host:
    """Serves running jobs: it collects their progress, saves their steps, and lends their slots while they wait."""

    def __init__(self, context: WorkerContext, client: Client, wake: Callable[[], None]) -> None:
        self.client = client
        self.progress: dict[int, CurrentJob] = {}
        self.burst = False
        self.now = context.clock.now
        self.session = context.session
        self._engine = context.engine
        self._slots = context.slots
        self._wake = wake

    def progressed(self, job: CurrentJob) -> None:
        if job.key not in self.progress:
            self.progress[job.key] = job
            self._wake()

    def take_progress(self) -> dict[int, str]:
        if not self.progress:
            return {}
        jobs = [self.progress.pop(key) for key in list(self.progress)]
        return {job.key: msgspec.json.encode(job.last_progress).decode() for job in jobs}

    def waiting(self, job: CurrentJob) -> AbstractContextManager[None]:
        assert isinstance(job, Run)
        return self._slots.lent_by(job)

    def load_steps(self, job: CurrentJob, name: str | None) -> Op[dict[str, bytes | None]]:
        return _retry_during_outage(job, lambda: self._engine.steps(job.key, name))

    def save_step(self, job: CurrentJob, name: str, value: bytes) -> Op[None]:
        assert isinstance(job, Run)
        try:
            yield from _retry_during_outage(
                job, lambda: self._engine.save_step(SaveStep(self.session, job.key, name, value))
            )
        except ConditionFailed:
            job.revoke()
            job.raise_if_cancelled()


def _retry_during_outage(job: CurrentJob, operation: Callable[[], Op[T]]) -> Op[T]:
    """Retry until the operation works or the job is told to stop. An outage or a full disk is not the job's fault."""
    while True:
        try:
            return (yield from operation())
        except (StoreUnavailable, StoreFull):
            job.raise_if_cancelled()
        yield Sleep(0.1)
