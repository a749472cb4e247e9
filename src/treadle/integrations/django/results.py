"""Describes a job as Django's TaskResult."""

import json
import re
from dataclasses import replace
from datetime import datetime
from typing import Any

from django.conf import settings
from django.utils import timezone

from treadle.integrations.django.framework import (
    Task,
    TaskError,
    TaskResult,
    TaskResultStatus,
    normalize_json,
)
from treadle.integrations.django.task import TreadleTask
from treadle.model.jobs import Attempt, JobInfo, Outcome, State

# These are kept in a job's headers, so that a TaskResult has the same values whoever builds it, and whenever.
PRIORITY, RUN_AFTER, ENQUEUED_AT = "django.priority", "django.run_after", "django.enqueued_at"
OWN_HEADERS = (PRIORITY, RUN_AFTER, ENQUEUED_AT)

_STATUSES = {
    State.PROCESSING: TaskResultStatus.RUNNING,
    State.COMPLETED: TaskResultStatus.SUCCESSFUL,
    State.FAILED: TaskResultStatus.FAILED,
    State.CANCELLED: TaskResultStatus.FAILED,
}


def as_json(value: Any) -> Any:
    """Convert a value to plain JSON types. Django's own check lets subclasses through, such as safe strings."""
    return json.loads(json.dumps(normalize_json(value)))


def result_of(job: JobInfo, declared: Task, alias: str) -> TaskResult:
    run_after, enqueued_at = job.headers.get(RUN_AFTER), job.headers.get(ENQUEUED_AT)
    headers = {name: value for name, value in job.headers.items() if name not in OWN_HEADERS}
    task = replace(
        declared,
        backend=alias,
        queue_name=job.queue,
        priority=int(job.headers.get(PRIORITY, 0)),
        run_after=datetime.fromisoformat(run_after) if run_after else None,
        **({"lane": job.lane, "headers": headers} if isinstance(declared, TreadleTask) else {}),
    )
    # Only the latest attempts are kept, but Django counts them by their workers.
    workers = [attempt.worker for attempt in job.history] + [job.worker] * (job.state is State.PROCESSING)
    errors = [_error(attempt) for attempt in job.history if attempt.error or attempt.outcome is Outcome.LOST]
    if job.state is State.CANCELLED:
        errors.append(TaskError(exception_class_path="treadle.JobCancelled", traceback=""))
    result = TaskResult(
        task=task,
        id=job.id,
        status=_STATUSES.get(job.state, TaskResultStatus.READY),
        enqueued_at=project_time(datetime.fromisoformat(enqueued_at) if enqueued_at else job.created_at),
        started_at=project_time((job.history and job.history[0].started_at) or job.started_at),
        last_attempted_at=project_time(job.started_at),
        finished_at=project_time(job.finished_at),
        args=job.args,
        kwargs=job.kwargs,
        backend=alias,
        errors=errors,
        worker_ids=[""] * (job.attempts - len(workers)) + workers,
    )
    return _returning(result, job.result)


def succeeded(running: TaskResult, value: Any) -> TaskResult:
    return _returning(replace(running, status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now()), value)


def _returning(result: TaskResult, value: Any) -> TaskResult:
    object.__setattr__(result, "_return_value", value)
    return result


def project_time(moment: datetime | None) -> datetime | None:
    """Return a time as aware or naive, as the project's USE_TZ setting requires."""
    return moment if moment is None or settings.USE_TZ else timezone.make_naive(moment)


def _error(attempt: Attempt) -> TaskError:
    """Describe a failed attempt as a TaskError. The exception's module has to be found in the traceback."""
    name, traceback = re.escape((attempt.error or "").partition(":")[0]), attempt.traceback or ""
    paths = re.findall(rf"^(?:  \| )?((?:[\w<>]+\.)*{name})(?::|$)", traceback, re.M) if name else []
    path = paths[-1] if paths else f"treadle.Job{'Crashed' if attempt.outcome is Outcome.LOST else 'Failed'}"
    return TaskError(exception_class_path=path if "." in path else f"builtins.{path}", traceback=traceback)
