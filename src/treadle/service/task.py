"""The task that handlers and callbacks are given."""

from collections.abc import Callable
from typing import Any, TypeAlias

from msgspec import Struct

from treadle.engines.records import MICRO, created_at
from treadle.tasks.context import CurrentJob
from treadle.web.simple.shapes import Detail, TaskStatus

Callback: TypeAlias = Callable[["Task"], object]


class Task(Struct, frozen=True):
    """A task as it was when it was read. Times are epoch seconds."""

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
        fields: dict[str, Any] = {**detail, "status": TaskStatus(detail["status"])}
        return cls(**fields, callback=callback)


class RunningTask(Struct):
    """A `Task` that costs nothing until it is used: the fields that are not below are read from the store."""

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
    def created_at(self) -> float:
        return created_at(self.job.key, self.job.details) / MICRO

    @property
    def retry_count(self) -> int:
        return self.job.history.failures

    def __getattr__(self, name: str) -> Any:
        if name not in Task.__struct_fields__:
            raise AttributeError(f"A task has no attribute {name!r}.")
        return getattr(self.read(self.job.key), name)
