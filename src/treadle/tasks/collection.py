"""`Tasks`: tasks and schedules that are declared before there is an app for them."""

from collections.abc import Callable
from datetime import tzinfo
from typing import Any, ClassVar, Unpack
from weakref import WeakSet

from msgspec import Struct, field

from treadle.model.limits import Duration
from treadle.tasks.declaration import Declaration, Settings, SharedOptions
from treadle.tasks.decorator import Decorators
from treadle.tasks.no_app import NoApp
from treadle.tasks.places import ModuleRun
from treadle.tasks.registry import Registry
from treadle.tasks.task import DefinedTask, task_for
from treadle.tasks.workflows import Flow


class DeclaredSchedule(Struct, frozen=True):
    """The arguments of `cron` or `every`, and the run of the module that gave them."""

    call: Flow[Any]
    cron: str | None
    every: Duration | None
    tz: str | tzinfo | None
    name: str | None
    overlap: bool
    catch_up: int
    run: ModuleRun | None = field(default_factory=ModuleRun.current)


class Owner(Struct, frozen=True):
    """The app that a `Tasks` has been added to, as far as that needs one."""

    registry: Registry
    defaults: SharedOptions
    schedule: Callable[[DeclaredSchedule], object]


class Tasks(Decorators):
    """A collection of tasks and schedules that a package can declare without importing an app.

    `app.add(tasks)` adds the collection to an app. The options are defaults for the collection's tasks, and they
    override the app's defaults.
    """

    _added: ClassVar["WeakSet[Tasks]"] = WeakSet()

    def __init__(self, **defaults: Unpack[SharedOptions]) -> None:
        Settings.checked(defaults, "Tasks()")
        self._defaults = defaults
        self._no_app = NoApp()
        self._owner: Owner | None = None
        self._tasks: list[tuple[Declaration, DefinedTask[..., Any]]] = []
        self._schedules: list[DeclaredSchedule] = []

    def __repr__(self) -> str:
        return f"<Tasks {', '.join(dict.fromkeys(task.name for _, task in self._tasks))}>"

    def cron(
        self,
        expression: str,
        call: Flow[Any],
        *,
        tz: str | tzinfo | None = None,
        name: str | None = None,
        overlap: bool = False,
        catch_up: int = 1,
    ) -> None:
        """Enqueue `call` at the times that match, once an app has added these tasks. See `App.cron` for the options."""
        self._schedule(DeclaredSchedule(call, expression, None, tz, name, overlap, catch_up))

    def every(
        self,
        interval: Duration,
        call: Flow[Any],
        *,
        name: str | None = None,
        overlap: bool = False,
        catch_up: int = 1,
    ) -> None:
        """Enqueue `call` at a fixed interval, once an app has added these tasks. See `App.every` for the options."""
        self._schedule(DeclaredSchedule(call, None, interval, None, name, overlap, catch_up))

    def is_in(self, registry: Registry) -> bool:
        """Whether its tasks enqueue on the app that has this registry. It is internal."""
        return self._owner is not None and self._owner.registry is registry

    def give_to(self, owner: Owner) -> None:
        """Declare the tasks in this app, and enqueue them there from now on. It is internal."""
        self._owner = owner
        Tasks._added.add(self)
        for declaration, task in self._tasks:
            self._register(owner, declaration, task)
        self._no_app.remake_all()

    def give_schedules(self) -> None:
        """Declare the schedules in the app. It is a step of its own, as they may call others' tasks. It is internal."""
        assert self._owner
        for schedule in self._schedules:
            self._owner.schedule(schedule)

    def _declare(self, declaration: Declaration) -> object:
        task = task_for(self._no_app, declaration.define(self._defaults))
        if not self._owner:
            self._succeed_if_rerun(declaration)
        if self._owner:
            self._register(self._owner, declaration, task)
        self._tasks.append((declaration, task))
        return task

    def _succeed_if_rerun(self, declaration: Declaration) -> None:
        """Join the app of the `Tasks` that an earlier run of this module made, since a reload calls no `add`."""
        for earlier in list(Tasks._added):
            if earlier._owner and any(
                declaration.place.is_rerun_of(each.place) for each, _ in earlier._tasks
            ):
                Tasks._added.discard(earlier)
                self.give_to(earlier._owner)
                self.give_schedules()
                return

    def _register(self, owner: Owner, declaration: Declaration, task: DefinedTask[..., Any]) -> None:
        definition = declaration.define(owner.defaults | self._defaults)
        owner.registry.add(definition)
        task.move_to(owner.registry, definition)

    def _schedule(self, schedule: DeclaredSchedule) -> None:
        if self._owner:
            self._owner.schedule(schedule)
        self._schedules.append(schedule)
