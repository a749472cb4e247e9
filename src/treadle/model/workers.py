"""What a worker process says about its tasks."""

from msgspec import Struct


class TaskDefaults(Struct, frozen=True, array_like=True):
    """The queue and priority that a task's jobs get unless an enqueue gives others."""

    queue: str
    priority: int
