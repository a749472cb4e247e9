"""What a worker process says about itself."""

from msgspec import Struct, field


class TaskDefaults(Struct, frozen=True, array_like=True):
    """The queue and priority that a task's jobs get unless an enqueue gives others."""

    queue: str
    priority: int


class Profile(Struct, frozen=True):
    """What a worker process stores about itself, so that producers can tell which tasks and queues it serves."""

    host: str
    pid: int
    started: float
    concurrency: int
    queues: list[str] | None
    tasks: list[str]
    schedules: dict[str, str] = {}  # the version of each schedule that its code declares
    limits: dict[str, str] = {}  # by task, in words
    task_defaults: dict[str, TaskDefaults] = field(default={}, name="homes")  # by task

    def serves(self, queue: str, task: str) -> bool:
        return task in self.tasks and (self.queues is None or queue in self.queues)
