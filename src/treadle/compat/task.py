"""The task objects that handlers, callbacks and callers of `dequeue` receive."""

from collections.abc import Callable
from typing import Any, TypeAlias

from msgspec import Struct

from treadle.compat.shapes import Detail, TaskStatus
from treadle.tasks.context import CurrentJob

Callback: TypeAlias = Callable[["Task"], object]


class Task(Struct, frozen=True):
    """A snapshot of one of a Service's tasks, with the fields of `get_task_detail`. Times are epoch seconds."""

    id: str
    type: str
    data: Any
    status: TaskStatus
    priority: int
    created_at: float
    started_at: float | None
    completed_at: float | None
    execution_time: float | None
    result: Any
    error: str | None
    retry_count: int
    max_retries: int | None
    worker_id: str | None
    callback: Callback | None = None

    @classmethod
    def of(cls, detail: Detail, callback: Callback | None) -> "Task":
        """Make a task from the dict that `get_task_detail` returns."""
        fields: dict[str, Any] = {**detail, "status": TaskStatus(detail["status"])}
        return cls(**fields, callback=callback)


class RunningTask(Struct):
    """The task that a handler receives. It has all the fields of `Task`.

    Most handlers never look at it, so the fields that are not defined here are read from the store only when used.
    """

    job: CurrentJob
    data: Any
    worker_id: int
    read: Callable[[int], Task]

    @property
    def id(self) -> str:
        return self.job.id

    @property
    def type(self) -> str:
        return self.job.task

    @property
    def retry_count(self) -> int:
        return self.job.history.failures

    def __getattr__(self, name: str) -> Any:
        if name not in Task.__struct_fields__:
            raise AttributeError(f"A task has no attribute {name!r}.")
        return getattr(self.read(self.job.key), name)
