"""Stops the jobs whose code is running, when their worker cannot wait for them any longer."""

import time
from collections.abc import Callable
from functools import partial

from treadle.worker.execution.run import RUNNING, SETTLING, Interrupted, Run
from treadle.worker.execution.runners import HookThreads
from treadle.worker.execution.settler import Settler
from treadle.worker.execution.slots import Slots
from treadle.worker.execution.watchdog import TIME_TO_CLEAN_UP

_TIME_TO_STOP = 0.25  # for an interrupted job, once the grace period is over
SHUTTING_DOWN = "The worker is shutting down."


class RunningJobs:
    """The runs whose code has not returned, and that nobody has settled."""

    def __init__(self, slots: Slots, settler: Settler, hook_threads: HookThreads) -> None:
        self._slots = slots
        self._settler = settler
        self._hook_threads = hook_threads

    def snapshot(self) -> list[Run]:
        return [run for run in self._slots.running.copy() if run.phase < SETTLING]

    def interrupt(self, reason: str, only: Callable[[Run], object] = bool) -> None:
        """Ask jobs to stop. Those that do so go back to their queues with no retry spent."""
        for run in filter(only, self.snapshot()):
            run.stop(Interrupted(reason))

    def stop_all(self) -> list[Run]:
        """Interrupt every job, and kill the processes of isolated jobs that go on. Returns the jobs that still run."""
        began = time.monotonic()
        self.interrupt(SHUTTING_DOWN)
        _wait_while(lambda: any(run.phase is RUNNING for run in self.snapshot()), began + _TIME_TO_STOP)
        _wait_while(lambda: any(run.kill for run in self.snapshot()), began + TIME_TO_CLEAN_UP)
        for kill in [run.kill for run in self.snapshot() if run.kill]:
            kill()
        return self.snapshot()

    def give_up_on(self, run: Run) -> None:
        """Settle a job that will not stop, and free its slot. A hook thread does it, since failure hooks may block."""
        self._hook_threads.run(partial(self._settle_and_evict, run))

    def abandon(self, runs: list[Run], deadline: float) -> None:
        """Give up on these jobs, and wait for their failure hooks until the deadline, or briefly if that has passed."""
        for run in runs:
            run.stop(Interrupted(SHUTTING_DOWN))
            self.give_up_on(run)
        self._hook_threads.run_pending()
        deadline = max(deadline, time.monotonic() + _TIME_TO_STOP)
        _wait_while(lambda: any(run.phase <= SETTLING for run in runs), deadline)

    def _settle_and_evict(self, run: Run) -> None:
        self._settler.give_up_on(run)
        self._slots.evict(run)


def _wait_while(condition: Callable[[], bool], until: float) -> None:
    while condition() and time.monotonic() < until:
        time.sleep(0.005)
