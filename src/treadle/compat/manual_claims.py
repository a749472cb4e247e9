"""Manual claims: jobs that a caller takes with `dequeue`, runs by itself, and then reports as completed or failed.

One worker holds all of a Service's manual claims, so each has a lease and retries like any other job. In place of
a task's function, that worker runs `_hold`, which passes the job to a waiting caller and waits for the outcome.
The worker has one slot for each held job and each waiting caller, so it claims only the jobs that were asked for.
"""

import math
import threading
import time
from collections import deque
from concurrent.futures import Future, wait
from typing import Any

from msgspec import structs

from treadle.app import App
from treadle.compat.pool import GRACE, define
from treadle.engines.ops import run
from treadle.model import limits
from treadle.model.jobs import State
from treadle.model.limits import Duration
from treadle.policy.retries import Retry
from treadle.tasks.context import CurrentJob, current_job
from treadle.tasks.registry import Definition, Registry
from treadle.web.catalog import Catalog
from treadle.worker.settings import Settings
from treadle.worker.worker import Worker

_POLL = 0.05
_TIME_TO_CLAIM = 1.0


class ManualClaims:
    """The jobs that callers hold or wait for, and the worker that claims them. It starts at the first claim."""

    def __init__(self, app: App, catalog: Catalog) -> None:
        self._app = app
        self._catalog = catalog
        self._registry = Registry(app.client, ())
        self._worker: Worker | None = None
        self._callers: deque[Future[CurrentJob]] = deque()
        # Each held job maps to the outcome that its caller will give.
        self._held: dict[CurrentJob, Future[Any]] = {}
        self._lock = threading.RLock()

    def claim(self, timeout: Duration | None) -> CurrentJob | None:
        """Wait for the next job of any known task, and return it. Returns None if `timeout` passes first."""
        patience = math.inf if timeout is None else limits.seconds("timeout", timeout)
        # Even with a timeout of 0, the caller expects to get a job that is already pending.
        if patience < _TIME_TO_CLAIM and run(self._app.client.counts())[State.PENDING]:
            patience = _TIME_TO_CLAIM
        deadline, caller, known = time.monotonic() + patience, Future[CurrentJob](), None
        self._callers.append(caller)
        try:
            while True:
                self._ensure_worker()
                if (names := self._catalog.names()) != known:
                    self._ask_for(known := names)
                if wait([caller], _POLL).done or time.monotonic() >= deadline:
                    break
        except BaseException:
            if job := self._stop_waiting(caller):
                self.finish(job.key, error=Retry(delay=0))
            raise
        return self._stop_waiting(caller)

    def finish(self, key: int, result: Any = None, error: Exception | None = None) -> bool:
        """Give a held job its outcome, and wait until the store has that. Returns False if the job is not held."""
        with self._lock:
            held = [job for job, outcome in self._held.items() if job.key == key and not outcome.done()]
            if not held:
                return False
            if error:
                self._held[held[0]].set_exception(error)
            else:
                self._held[held[0]].set_result(result)
        deadline, pause = time.monotonic() + GRACE, 0.0005
        while self._is_unreported(held[0]) and time.monotonic() < deadline:
            time.sleep(pause := min(2 * pause, _POLL))
        return True

    def release_all(self) -> None:
        """Stop the worker, which puts every held job back in its queue."""
        with self._lock:
            worker, self._worker = self._worker, None
        if worker:
            worker.stop(0)
            worker.__exit__()

    def _is_unreported(self, job: CurrentJob) -> bool:
        found = run(self._app.client.read([job.key], with_args=False))
        return any(info.state is State.PROCESSING and info.attempts == job.attempt for _, info in found)

    def _ensure_worker(self) -> None:
        with self._lock:
            if self._worker is None or self._worker.stopping:
                settings = Settings.checked(None, self._slots_needed(), 10, GRACE, self._app.keep)
                self._worker = Worker(self._app.client, self._registry, settings).__enter__()

    def _ask_for(self, names: list[str]) -> None:
        """Have the worker claim jobs of these tasks. It looks for work at once whenever its tasks are replaced."""
        with self._lock:
            self._resize()
            if self._callers:
                self._registry.replace_tasks({name: self._holding_task(name) for name in names})

    def _slots_needed(self) -> int:
        return max(1, len(self._held) + len(self._callers))

    def _holding_task(self, name: str) -> Definition:
        task = self._app.registry.tasks.get(name) or define(name, self._hold)
        task = structs.replace(task, is_async=False, isolate=False, batch=None, singleton=None)
        return structs.replace(task, function=self._hold, no_prefetch=True)

    def _stop_waiting(self, caller: Future[CurrentJob]) -> CurrentJob | None:
        with self._lock:
            if caller.done():
                return caller.result()
            self._callers.remove(caller)
            self._resize()
            return None

    def _resize(self) -> None:
        """Give the worker a slot for each held job and each waiting caller.

        A worker cannot have zero slots, so its tasks are also taken away while no caller is waiting.
        """
        if not self._callers and self._registry.tasks:
            self._registry.replace_tasks({})
        if self._worker:
            self._worker.scale(self._slots_needed())

    def _hold(self, *args: Any, **kwargs: Any) -> Any:
        """Run in place of a task's function: pass the job to the longest-waiting caller, and wait for its outcome."""
        job, outcome = current_job(), Future[Any]()
        with self._lock:
            if not self._callers:
                raise Retry(delay=0)  # The caller's timeout passed while this job was being claimed.
            self._held[job] = outcome
            self._callers.popleft().set_result(job)
            self._resize()
        try:
            while not wait([outcome], _POLL).done:
                job.raise_if_cancelled()
            return outcome.result()
        finally:
            with self._lock:
                del self._held[job]
                self._resize()
