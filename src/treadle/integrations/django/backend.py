"""The `django.tasks` backend, and the app behind each alias."""

import threading
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from django.conf import settings
from django.utils import timezone

from treadle.app import App
from treadle.client.tickets import Ticket
from treadle.integrations.django import framework
from treadle.integrations.django.database import after_commits, find_transaction, open_transactions
from treadle.integrations.django.framework import (
    BaseTaskBackend,
    Task,
    TaskResult,
    TaskResultStatus,
    no_such_result,
    signals_named,
    task_backends,
)
from treadle.integrations.django.registrar import Registrar
from treadle.integrations.django.results import (
    ENQUEUED_AT,
    OWN_HEADERS,
    PRIORITY,
    RUN_AFTER,
    as_json,
    project_time,
    result_of,
)
from treadle.integrations.django.task import JOB_OPTIONS, TASK_OPTIONS, TreadleTask, options_of
from treadle.model import limits
from treadle.model.errors import InvalidOption, JobNotFound

PROJECT = "treadle.integrations.django.project"

_APP_OPTIONS = ("url", "namespace", "keep", "include", "outbox")
_OPTIONS = (*_APP_OPTIONS, "on_commit", *TASK_OPTIONS)
# Django makes a backend for each thread. They share an app, for as long as their settings are the same.
_registrars: list[tuple[str, dict[str, Any], Registrar]] = []
_opening = threading.Lock()


class Backend(BaseTaskBackend):
    """The backend for `django.tasks` that stores tasks as Treadle jobs. Name it in the TASKS setting."""

    task_class = TreadleTask
    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        self.registrar = _registrar_for(alias, type(self), dict(self.options))
        self.app = self.registrar.app

    def validate_task(self, task: Task) -> None:
        """Check a task, and register it with the app. Django calls this whenever a Task is created."""
        super().validate_task(task)
        self.registrar.add(task)

    def enqueue(self, task: Task, args: Sequence[Any], kwargs: Mapping[str, Any]) -> TaskResult:
        """Enqueue a task, and return its result.

        Inside `atomic`, the job is written in the transaction if that database is the store or the outbox. Otherwise
        the arguments are checked now, and the job is stored after the commit.
        """
        super().validate_task(task)
        args, kwargs, at, now = as_json(args), as_json(kwargs), task.run_after, datetime.now(UTC)
        headers = {ENQUEUED_AT: now.isoformat()}
        if task.priority:
            headers[PRIORITY] = str(int(task.priority))
        if at:
            headers[RUN_AFTER], at = at.isoformat(), at if timezone.is_aware(at) else timezone.make_aware(at)
        options = options_of(task, JOB_OPTIONS)
        given = limits.headers(options.pop("headers", {}))
        if taken := given.keys() & OWN_HEADERS:
            raise InvalidOption(f"The header {min(taken)!r} is the backend's own.")
        enqueuer = self.registrar.add(task).using(
            queue=task.queue_name, priority=int(task.priority), at=at, headers=given | headers, **options
        )
        job = enqueuer.enqueue(*args, **kwargs)
        result = TaskResult(
            task=task,
            id=job.id,
            status=TaskResultStatus.READY,
            enqueued_at=None,
            started_at=None,
            last_attempted_at=None,
            finished_at=None,
            args=args,
            kwargs=kwargs,
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )

        def announce() -> None:
            object.__setattr__(result, "enqueued_at", project_time(now))
            for signal in signals_named("task_enqueued"):
                signal.send(type(self), task_result=result)

        after_commits(open_transactions() if isinstance(job.key, Ticket) else [], announce)
        return result

    def get_result(self, result_id: str) -> TaskResult:
        """Read a task's current result from the store, or raise TaskResultDoesNotExist."""
        try:
            job = self.app.job(str(result_id)).info()
        except JobNotFound:
            raise no_such_result(result_id) from None
        if job.task not in self.registrar.declared:
            self.app.registry.import_includes()
        if job.task not in self.registrar.declared:
            raise no_such_result(f"{result_id} is a job of {job.task}, which is no Django task here.")
        return result_of(job, self.registrar.declared[job.task], self.alias)


class ImmediateBackend(framework.ImmediateBackend):
    """Django's ImmediateBackend, for tasks that have Treadle's options. It accepts those options, and ignores them."""

    task_class = TreadleTask


def get_app(alias: str = "default") -> App:
    """Return the `App` behind a backend, to use for Treadle's own tasks, schedules, hooks, dashboard and tests."""
    backend = task_backends[alias] if alias in task_backends.settings else None
    if not isinstance(backend, Backend):
        raise InvalidOption(
            f'The setting TASKS["{alias}"]["BACKEND"] must be "treadle.integrations.django.Backend".'
        )
    return backend.app


def _registrar_for(alias: str, sender: type, options: dict[str, Any]) -> Registrar:
    with _opening:
        for known_alias, known_options, registrar in _registrars:
            if (known_alias, known_options) == (alias, options):
                return registrar
        if unknown := options.keys() - set(_OPTIONS):
            raise InvalidOption(
                f'TASKS["{alias}"]["OPTIONS"] has no option {min(unknown)!r}. It takes: {", ".join(_OPTIONS)}.'
            )
        app = App(**{key: options[key] for key in _APP_OPTIONS if key in options})
        app.registry.include.insert(0, PROJECT)
        app.schedules.default_tz = settings.TIME_ZONE or "UTC"
        if options.get("on_commit", True):
            app.client.find_transaction = partial(find_transaction, app.client)
        registrar = Registrar(
            app, alias, sender, {key: options[key] for key in TASK_OPTIONS if key in options}
        )
        _registrars.append((alias, options, registrar))
        return registrar
