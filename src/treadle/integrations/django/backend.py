"""The `django.tasks` backend, and the app behind each alias."""

import threading
import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone

from treadle.app import App
from treadle.integrations.django.database import after_commits, open_transactions, store_transaction
from treadle.integrations.django.registrar import TASK_OPTIONS, Registrar, TreadleTask
from treadle.integrations.django.results import (
    ENQUEUED_AT,
    PRIORITY,
    RUN_AFTER,
    as_json,
    project_time,
    result_of,
)
from treadle.model.errors import InvalidOption, JobNotFound
from treadle.tasks.calls import Call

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
        args, kwargs, at = as_json(args), as_json(kwargs), task.run_after
        headers = {PRIORITY: str(int(task.priority))} if task.priority else {}
        if at:
            headers[RUN_AFTER], at = at.isoformat(), at if timezone.is_aware(at) else timezone.make_aware(at)
        transactions = open_transactions() if self.options.get("on_commit", True) else []
        connection = store_transaction(self.app.client, transactions)
        job_id = uuid.uuid4().hex if transactions and not connection else None
        options: dict[str, Any] = {"queue": task.queue_name, "priority": int(task.priority), "at": at}

        def prepare(now: datetime) -> Call[Any]:
            headers[ENQUEUED_AT] = now.isoformat()
            enqueuer = self.registrar.add(task).using(
                id=job_id, connection=connection, headers=headers, **options
            )
            return enqueuer.prepare(*args, **kwargs)

        if transactions and not connection:
            prepare(datetime.now(UTC))  # Wrong arguments must raise while a rollback is still possible.
        result = TaskResult(
            task=task,
            id=job_id,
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

        def store() -> None:
            job = prepare(now := datetime.now(UTC)).enqueue()
            object.__setattr__(result, "id", job.id)
            object.__setattr__(result, "enqueued_at", project_time(now))

        after_commits([] if connection else transactions, store)
        after_commits(transactions, lambda: task_enqueued.send(type(self), task_result=result))
        return result

    def get_result(self, result_id: str) -> TaskResult:
        """Read a task's current result from the store, or raise TaskResultDoesNotExist."""
        try:
            job = self.app.job(str(result_id)).info()
        except JobNotFound:
            raise TaskResultDoesNotExist(result_id) from None
        if job.task not in self.registrar.declared:
            self.app.registry.import_includes()
        if job.task not in self.registrar.declared:
            raise TaskResultDoesNotExist(f"{result_id} is a job of {job.task}, which is no Django task here.")
        return result_of(job, self.registrar.declared[job.task], self.alias)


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
        registrar = Registrar(
            app, alias, sender, {key: options[key] for key in TASK_OPTIONS if key in options}
        )
        _registrars.append((alias, options, registrar))
        return registrar
