"""A task that a caller takes out of the queue to run by hand.

It is held by a worker of its own, so that it has a lease and retries like any other.
"""

import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from msgspec import structs

from treadle.app import App
from treadle.model import limits
from treadle.model.limits import Duration
from treadle.service.pool import define
from treadle.tasks.context import CurrentJob, current
from treadle.tasks.registry import Registry
from treadle.worker.settings import Settings
from treadle.worker.worker import Worker

_LOOK_AGAIN = 0.05


class Loan:
    def __init__(self, app: App) -> None:
        self._app = app
        self._registry = Registry(app.client, ())
        settings = structs.replace(Settings.checked(None, 1, 10, 5, app.keep), max_jobs=1)
        self._worker = Worker(app.client, self._registry, settings)
        self._taken: Future[CurrentJob] = Future()
        self._outcome: Future[Any] = Future()

    def take(self, types: Callable[[], Iterable[str]], timeout: Duration | None) -> CurrentJob | None:
        """The next job of any of `types()`, or None if there was none in time."""
        deadline = time.monotonic() + (math.inf if timeout is None else limits.seconds("timeout", timeout))
        self._accept(types())
        self._worker.__enter__()
        try:
            while True:
                with suppress(TimeoutError):
                    return self._taken.result(_LOOK_AGAIN)
                if time.monotonic() >= deadline:
                    self.give_back()
                    return None
                self._accept(types())
        except BaseException:
            self.give_back()
            raise

    def _accept(self, types: Iterable[str]) -> None:
        for name in set(types) - self._registry.tasks.keys():
            task = self._app.registry.tasks.get(name) or define(name, self._hold)
            self._registry.add(structs.replace(task, function=self._hold, is_async=False, isolate=False))

    def _hold(self, *args: Any, **kwargs: Any) -> Any:
        self._taken.set_result(job := current.get())
        while not wait([self._outcome], _LOOK_AGAIN).done:
            job.raise_if_cancelled()
        return self._outcome.result()

    def complete(self, result: Any) -> None:
        self._outcome.set_result(result)
        self._worker.__exit__()

    def fail(self, error: str) -> None:
        self._outcome.set_exception(RuntimeError(error))
        self._worker.__exit__()

    def give_back(self) -> None:
        self._worker.stop(0)
        self._worker.__exit__()
