"""Registers Django's tasks with a Treadle app, and sends Django's signals when they run."""

import functools
import inspect
import threading
import time
from typing import Any

from treadle.app import App
from treadle.client.info import describe_job
from treadle.codec.annotations import signature_of
from treadle.codec.wrappers import as_called
from treadle.engines.records import MICRO, Details, Record
from treadle.integrations.django.connections import TidyConnections, closing_connections
from treadle.integrations.django.framework import Task, TaskContext, TaskResult, signals_named
from treadle.integrations.django.results import as_json, result_of, succeeded
from treadle.integrations.django.task import TASK_OPTIONS, options_of
from treadle.model.jobs import JobInfo, State
from treadle.tasks.context import current_job
from treadle.tasks.registry import Hook
from treadle.tasks.task import Enqueuer


class Registrar:
    """Registers one backend's Django tasks with its app.

    `sender` is the backend's class, which signals name as their sender. `defaults` are the default task options.
    """

    def __init__(self, app: App, alias: str, sender: type, defaults: dict[str, Any]) -> None:
        self.app = app
        self.declared: dict[str, Task] = {}
        self._enqueuers: dict[str, Enqueuer[..., Any]] = {}
        self._alias = alias
        self._sender = sender
        self._defaults = defaults
        self._adding = threading.Lock()
        app.registry.lifespans.append(Hook(closing_connections, False))
        app.registry.middleware.append(Hook(TidyConnections, False))
        app.on_failure(self._announce_failure)

    def add(self, task: Task) -> Enqueuer[..., Any]:
        """Register a task unless its name is already registered, and return its enqueuer.

        The first declaration wins, because Django creates another Task at each `using`.
        """
        name = task.module_path
        with self._adding:
            if name not in self._enqueuers:
                own = options_of(task, TASK_OPTIONS)
                declare = self.app.task(name=name, queue=task.queue_name, **self._defaults | own)
                self._enqueuers[name], self.declared[name] = declare(self._runner(task)), task
            return self._enqueuers[name]

    def _runner(self, task: Task) -> Any:
        """Wrap a Django task as a Treadle task's function, which sends the signals around the call."""

        def run(*args: Any, **kwargs: Any) -> Any:
            result = self._running(task)
            self._send("task_started", result)
            value = as_json(task.func(*_context(result), *args, **kwargs))
            current_job().raise_if_cancelled()
            self._send("task_finished", succeeded(result, value))
            return value

        async def arun(*args: Any, **kwargs: Any) -> Any:
            result = self._running(task)
            await self._asend("task_started", result)
            value = as_json(await task.func(*_context(result), *args, **kwargs))
            current_job().raise_if_cancelled()
            await self._asend("task_finished", succeeded(result, value))
            return value

        runner: Any = arun if inspect.iscoroutinefunction(task.func) else run
        functools.update_wrapper(runner, task.func, updated=())
        # Django passes JSON whatever the annotations say, so only the parameters' names are checked.
        parameters = list(as_called(task.func, signature_of(task.func)).parameters.values())[
            task.takes_context :
        ]
        runner.__signature__ = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
        return runner

    def _send(self, name: str, result: TaskResult) -> None:
        """Send a signal. A receiver's error is only logged, since it must not make a task that succeeded run again."""
        for signal in signals_named(name):
            signal.send_robust(self._sender, task_result=result)

    async def _asend(self, name: str, result: TaskResult) -> None:
        for signal in signals_named(name):
            await signal.asend_robust(self._sender, task_result=result)

    def _running(self, task: Task) -> TaskResult:
        """Build the running job's TaskResult from what the worker already has, without reading the store."""
        job = current_job()
        worker, details, now = getattr(job.host, "session", ""), job.details or Details(), time.time() * MICRO
        record = Record(
            job.key, job.line, State.PROCESSING, 0, job.created, details, job.body, None, worker, round(now)
        )
        return result_of(describe_job(record, self.app.client.signature_of(record)), task, self._alias)

    def _announce_failure(self, job: JobInfo, error: BaseException) -> None:
        if task := self.declared.get(job.task):
            traceback = error.__traceback__
            with TidyConnections():
                try:
                    raise error
                except BaseException:  # Django's log takes the traceback from the exception being handled
                    error.__traceback__ = traceback
                    self._send("task_finished", result_of(job, task, self._alias))


def _context(result: TaskResult) -> list[TaskContext]:
    return [TaskContext(task_result=result)] if result.task.takes_context else []
