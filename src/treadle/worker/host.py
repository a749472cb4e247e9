"""What a running job can ask of its worker."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from treadle.engines.ops import Op, Sleep
from treadle.engines.protocol import Engine
from treadle.engines.records import ConditionFailed, SaveStep
from treadle.model.errors import StoreUnavailable
from treadle.tasks.context import CurrentJob
from treadle.worker.outcomes import Outcomes
from treadle.worker.run import Revoked

T = TypeVar("T")


class Host:
    def __init__(self, engine: Engine, outcomes: Outcomes, wake: Callable[[], None]) -> None:
        self.progress: dict[int, CurrentJob] = {}
        self.burst = False
        self.now = outcomes.now
        self.session = outcomes.session
        self._engine = engine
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

    def load_steps(self, job: CurrentJob) -> Op[dict[str, bytes]]:
        return _patiently(job, lambda: self._engine.steps(job.key))

    def save_step(self, job: CurrentJob, name: str, value: bytes) -> Op[None]:
        try:
            yield from _patiently(
                job, lambda: self._engine.insert((), SaveStep(self.session, job.key, name, value))
            )
        except ConditionFailed:
            job.stop_reason = Revoked(f"Job {job.id} was cancelled, deleted or given to another worker.")
            raise job.stop_reason from None


def _patiently(job: CurrentJob, operation: Callable[[], Op[T]]) -> Op[T]:
    """An outage is not the job's failure, so it waits for the store until it is told to stop."""
    while True:
        try:
            return (yield from operation())
        except StoreUnavailable:
            job.raise_if_cancelled()
        yield Sleep(0.1)
