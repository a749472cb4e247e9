"""Django's Task, with the options that Treadle adds to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from treadle.integrations.django.framework import Task
from treadle.model.limits import Duration, headers
from treadle.policy.backoff import Backoff
from treadle.policy.retries import RetryOn
from treadle.policy.throttling import Limit

# A task is declared once with the first of these. The second can differ from job to job, so `using` takes them too.
TASK_OPTIONS = ("retries", "backoff", "retry_on", "timeout", "limit", "lane_limit", "isolate")
JOB_OPTIONS = ("lane", "headers", "on_commit")


@dataclass(frozen=True, slots=True, kw_only=True)
class TreadleTask(Task):
    """The task that Django's `@task` creates. It adds options of Treadle's own tasks, where None means the default."""

    retries: int | None = None
    backoff: Backoff | None = None
    retry_on: RetryOn | None = None
    timeout: Duration | None = None
    limit: Limit | None = None
    lane_limit: Limit | None = None
    isolate: bool | None = None
    # A result that is read back must equal the enqueue's, though the store has its lane as text and hooks add headers.
    lane: str | int | None = field(default=None, compare=False)
    headers: Mapping[str, str] | None = field(default=None, compare=False)
    on_commit: Literal[False] | None = field(default=None, compare=False)

    def using(self, **options: Any) -> Self:
        """Return the same task with other options: Django's own, or `lane`, `headers` and `on_commit`.

        Headers are added to those that the task has.
        """
        own = {name: value for name in JOB_OPTIONS if (value := options.pop(name, None)) is not None}
        if "headers" in own:
            own["headers"] = {**(self.headers or {}), **headers(own["headers"])}
        task: Self = Task.using(self, **options)
        return replace(task, **own) if own else task


def options_of(task: Task, names: tuple[str, ...]) -> dict[str, Any]:
    """Return those of these options that a task has set. One that was declared for another backend has none."""
    return {name: value for name in names if (value := getattr(task, name, None)) is not None}
