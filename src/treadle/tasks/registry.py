"""An app's tasks and hooks."""

import importlib
import inspect
import os
import sys
import weakref
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any, ClassVar

from msgspec import Struct

from treadle.client.client import Client
from treadle.client.timetable import ScheduleSpec
from treadle.codec.signature import Signature
from treadle.engines.ops import Op
from treadle.engines.records import Placement, split_line
from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.model.workers import TaskDefaults
from treadle.policy.retries import RetryPolicy
from treadle.policy.throttling import Limit, TaskLimits
from treadle.tasks.dependencies import Needs
from treadle.tasks.functions import as_context, is_generator
from treadle.tasks.places import Place
from treadle.tasks.supply import SharedValues

MAIN_MODULES = ("__main__", "__mp_main__")


class Batching(Struct, frozen=True):
    """The most items in one call of a batch task, and the most seconds that an item waits for a call."""

    size: int
    every: float


class Definition(Struct, frozen=True):
    """A task as it was declared."""

    name: str
    function: Callable[..., Any]
    is_async: bool
    signature: Signature
    placement: Placement
    policy: RetryPolicy
    timeout: float | None = None
    isolate: bool = False
    limit: Limit | None = None
    lane_limit: Limit | None = None
    batch: Batching | None = None
    # A singleton task, such as a stream, has one job that runs for good. That job takes no slot, and gets no grace at
    # shutdown. The value is the operation that enqueues the job if it is missing.
    singleton: Callable[[], Op[None]] | None = None
    no_prefetch: bool = False  # If true, a worker claims a job only when it can start that job at once.
    aliases: tuple[str, ...] = ()
    needs: Needs | None = None  # None if it is known to have no dependencies
    place: Place | None = None
    # A worker fills this with the limits that operators have set for single lanes.
    lanes: dict[str, Limit] = {}

    @property
    def limits(self) -> TaskLimits:
        batch = (self.batch.size, self.batch.every) if self.batch else None
        return TaskLimits(self.name, self.limit, self.lane_limit, self.lanes, batch)

    @property
    def defaults(self) -> TaskDefaults:
        return TaskDefaults(split_line(self.placement.line)[0], self.placement.priority)


class Hook(Struct, frozen=True):
    """A lifespan, a middleware, or a hook for failures or enqueues, that an app has declared."""

    function: Callable[..., Any]
    is_async: bool
    place: Place | None = None


def importable_name(name: str) -> str:
    """Return the name under which another process would import a module. Only `__main__` needs a new name."""
    if name not in MAIN_MODULES:
        return name
    main = sys.modules[name]
    if main.__spec__:
        return main.__spec__.name
    file = Path(getattr(main, "__file__", None) or "__main__")
    root, dotted = module_at(file)
    # A script that is run from inside its package is imported by its neighbours under its bare name.
    return file.stem if Path.cwd().is_relative_to(root / dotted.partition(".")[0]) else dotted


def module_at(file: Path) -> tuple[Path, str]:
    """Return the folder above a file's packages, and the name under which the file is imported from there."""
    file = Path(os.path.normpath(file.absolute()))
    root = next((folder for folder in file.parents if not (folder / "__init__.py").exists()), file.parent)
    return root, ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


def import_path() -> list[str]:
    """Return the `sys.path` that another process needs to find the modules that `importable_name` names."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    return [os.fspath(entry) for entry in (*sys.path, *(module_at(Path(script))[:1] if script else ()))]


def wrapping_hook(kind: str, function: Callable[..., Any]) -> Hook:
    """Make a hook that is a context manager, from a generator function or from one that is already decorated."""
    if not is_generator(inspect.unwrap(function)):
        raise InvalidOption(f"A {kind} function must yield once: what it wraps runs at the yield.")
    return Hook(*as_context(function), Place.of(function))


def add_hook(hooks: list[Hook], hook: Hook) -> None:
    """Add a hook to a list, or replace the one of its name from an earlier run of its module."""
    # Lambdas, and the functions that a factory makes, share a name though they differ.
    if hook.place and "<" not in hook.place.name:
        for position, earlier in enumerate(hooks):
            if hook.place.is_rerun_of(earlier.place):
                hooks[position] = hook
                return
    hooks.append(hook)


class Registry:
    """What an app has declared for its workers: tasks, schedules and hooks."""

    # Every registry in this process, so that an isolated job's process can find its task.
    everywhere: ClassVar["weakref.WeakSet[Registry]"] = weakref.WeakSet()

    def __init__(self, client: Client, include: Iterable[str]) -> None:
        self.client = client
        self.include = [
            limits.name("include", name) for name in ([include] if isinstance(include, str) else include)
        ]
        self.tasks: dict[str, Definition] = {}
        self.schedules: dict[str, ScheduleSpec] = {}
        self.lifespans: list[Hook] = []
        self.middleware: list[Hook] = []
        self.failure_hooks: list[Hook] = []
        self.enqueue_hooks: list[Hook] = []
        # The modules that have added a `Tasks` or registered a type, which an isolated job has to import.
        self.set_up_by: list[str] = []
        self.overrides: dict[Hashable, Callable[..., Any]] = {}
        self.process_values = SharedValues()
        # A job that carries an option of one of these names calls that hook just before it completes or fails for
        # good. The hook gets the option's value, and whether the job succeeded.
        self.completion_hooks: dict[str, Callable[[Any, bool], Op[None]]] = {}
        # An archive sets this. It gives the store's time after which finished jobs must not be pruned yet.
        self.archived_until: Callable[[], int] | None = None
        self.on_change: list[Callable[[], None]] = []
        Registry.everywhere.add(self)

    def add(self, task: Definition) -> None:
        """Add a task under its name and its aliases. It replaces one that was declared in the same place."""
        others = {name: other for name, other in self.tasks.items() if not _replaces(task, other)}
        names = (task.name, *task.aliases)
        if taken := others.keys() & names:
            raise InvalidOption(
                f"The task name {min(taken)!r} is used twice. Give one of them another name=."
            )
        for other in others.values():
            for ours, theirs in ((task.limit, other.limit), (task.lane_limit, other.lane_limit)):
                if ours and theirs and ours.name and ours.name == theirs.name and str(ours) != str(theirs):
                    raise InvalidOption(
                        f"{task.name} and {other.name} share the limit {ours.name!r}, but differ on it."
                    )
        self.client.signatures |= dict.fromkeys(names, task.signature)
        self.client.declared_limits |= dict.fromkeys(names, task.limits)
        self.replace_tasks(others | dict.fromkeys(names, task))

    def add_enqueue_hook(self, hook: Hook) -> None:
        add_hook(self.enqueue_hooks, hook)
        self.client.enqueue_hooks = [each.function for each in self.enqueue_hooks]

    def remove(self, name: str) -> None:
        self.replace_tasks({other: task for other, task in self.tasks.items() if other != name})

    def declare(self, name: str, schedule: ScheduleSpec) -> None:
        self.schedules[name] = schedule
        self.replace_tasks(dict(self.tasks))

    def replace_tasks(self, tasks: dict[str, Definition]) -> None:
        """Swap in a new dict of tasks. A running worker may be reading the old one, and notices the swap."""
        self.tasks = tasks
        for notify in list(self.on_change):
            notify()

    def import_includes(self) -> None:
        for module in self.include:
            importlib.import_module(module)


def _replaces(task: Definition, other: Definition) -> bool:
    return task.name == other.name and bool(task.place and task.place.is_rerun_of(other.place))
