"""What a running job can ask of its worker."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import msgspec

from treadle.client.client import Client
from treadle.engines.ops import Blocking, Op
from treadle.engines.records import ConditionFailed, SaveStep
from treadle.tasks.context import CurrentJob, raise_if_settled, retry_during_outage
from treadle.worker.context import WorkerContext
from treadle.worker.execution.output import OutputWriter
from treadle.worker.execution.run import Run


class Host:
    """Serves running jobs: it takes their progress, output and steps, and lends their slots while they wait."""

    def __init__(
        self, context: WorkerContext, client: Client, wake: Callable[[], None], output: OutputWriter
    ) -> None:
        self.client = client
        self.progress: dict[int, CurrentJob] = {}
        self.burst = False
        self.now = context.clock.now
        self.session = context.session
        self._engine = context.engine
        self._slots = context.slots
        self._wake = wake
        self._output = output

    def progressed(self, job: CurrentJob) -> None:
        if job.key not in self.progress:
            self.progress[job.key] = job
            self._wake()

    def take_progress(self) -> dict[int, str]:
        if not self.progress:
            return {}
        jobs = [self.progress.pop(key) for key in list(self.progress)]
        return {job.key: msgspec.json.encode(job.last_progress).decode() for job in jobs}

    def emitted(self, job: CurrentJob, chunk: bytes) -> None:
        assert isinstance(job, Run)
        self._output.add(job, chunk)

    def waiting(self, job: CurrentJob) -> AbstractContextManager[None]:
        assert isinstance(job, Run)
        return self._slots.lent_by(job)

    def load_steps(self, job: CurrentJob, name: str | None) -> Op[dict[str, bytes | None]]:
        return retry_during_outage(job, lambda: self._engine.steps(job.key, name))

    def save_step(self, job: CurrentJob, name: str, value: bytes) -> Op[None]:
        assert isinstance(job, Run)
        raise_if_settled(job)
        if job.output:  # A replay skips the step, so what the step has emitted must be stored first.
            yield Blocking(job.output.flush)
        try:
            yield from retry_during_outage(
                job, lambda: self._engine.save_step(SaveStep(self.session, job.key, name, value))
            )
        except ConditionFailed:
            job.revoke()
            job.raise_if_cancelled()
