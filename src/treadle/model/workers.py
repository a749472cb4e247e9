"""What a worker process says about itself."""

from msgspec import Struct, field


class TaskDefaults(Struct, frozen=True, array_like=True):
    """Where a task's jobs go unless they are told otherwise."""

    queue: str
    priority: int


class Profile(Struct, frozen=True):
    host: str
    pid: int
    started: float
    concurrency: int
    queues: list[str] | None
    tasks: list[str]
    schedules: dict[str, str] = {}  # the version of each that its code declares
    limits: dict[str, str] = {}  # by task, in words
    task_defaults: dict[str, TaskDefaults] = field(default={}, name="homes")  # by task

    def serves(self, queue: str, task: str) -> bool:
        return task in self.tasks and (self.queues is None or queue in self.queues)
