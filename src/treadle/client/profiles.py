"""What the worker processes on a store say about themselves."""

from msgspec import Struct, field, json

from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.model.workers import TaskDefaults
from treadle.policy.throttling import TaskLimits


class Profile(Struct, frozen=True):
    """What a worker process stores about itself, so that producers can tell which tasks and queues it serves."""

    host: str
    pid: int
    started: float
    concurrency: int
    queues: list[str] | None
    tasks: list[str]
    schedules: dict[str, str] = {}  # the version of each schedule that its code declares
    task_limits: dict[str, TaskLimits] = {}  # as its code declares them, by task
    task_defaults: dict[str, TaskDefaults] = field(default={}, name="homes")  # by task

    def serves(self, queue: str, task: str) -> bool:
        return task in self.tasks and (self.queues is None or queue in self.queues)


def read_profiles(engine: Engine, *, live_only: bool = True) -> Op[list[Profile]]:
    """Return the profile of each worker process, in the order that the processes started."""
    sessions = yield from engine.sessions()
    texts = [each.profile for each in sessions if each.profile and (each.live or not live_only)]
    return sorted((json.decode(text, type=Profile) for text in texts), key=lambda profile: profile.started)


def read_task_defaults(engine: Engine) -> Op[dict[str, TaskDefaults]]:
    """Return each task's queue and priority as workers declare them, for a producer that lacks the tasks' code.

    Where workers disagree, the one that started last wins.
    """
    profiles = yield from read_profiles(engine, live_only=False)
    return {task: defaults for profile in profiles for task, defaults in profile.task_defaults.items()}
