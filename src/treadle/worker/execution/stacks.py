"""Finds where the code of a running job is, from another thread, and formats that as text.

Nothing is noted for this when a job starts. A job's thread is found by the executor's frame on it, and its subtasks
by their contexts.
"""

import asyncio
import gc
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextvars import Context
from functools import cached_property
from itertools import dropwhile
from pathlib import Path
from traceback import StackSummary, walk_stack
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from typing import Any, NamedTuple

from treadle.model.text import counted
from treadle.policy.history import shorten
from treadle.tasks.context import current
from treadle.worker.execution.executor import Executor
from treadle.worker.execution.loop import Loop
from treadle.worker.execution.run import Run

HEADING = "Stack (most recent call last):"

_ATTEMPTS = (Executor.call.__code__, Executor.acall.__code__)
_OUR_FOLDERS = tuple(
    f"{Path(__file__).parents[2] / package}{os.sep}" for package in ("worker", "tasks", "integrations")
)
# These objects stand between an `await` and a generator or coroutine, and have no attribute that leads to it.
_GO_BETWEENS = ("async_generator_asend", "async_generator_athrow", "coroutine_wrapper", "anext_awaitable")
_MOST_SUBTASK_STACKS = 10


class Place(NamedTuple):
    """One frame of a stack, as it was when it was looked at."""

    file: str
    line: int
    function: str


class Stacks:
    """The stacks of the jobs in this process. Make one for each moment, since it looks at every thread only once."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._subtasks: dict[asyncio.AbstractEventLoop, dict[object, list[asyncio.Task[Any]]]] = {}

    def of(self, run: Run) -> str | None:
        """Return the stack of a run that is not in a child process, or None if its code is not running."""
        task = run.asyncio_task
        frames = self._frames_of(task) if task else self._attempts.get(run)
        if not frames:
            return None
        text = format_stack(HEADING, _places(frames))
        if task:
            text += self._describe_loop(run, task)
        return shorten(text)

    def _describe_loop(self, run: Run, task: asyncio.Task[Any]) -> str:
        """Return the stacks of the job's subtasks, and of whatever else keeps the job from its turn on the loop."""
        loop = task.get_loop()
        if loop not in self._subtasks:
            self._subtasks[loop] = _tasks_by_job(loop)
        own = self._subtasks[loop].get(run, [])
        alike = Counter(_places(self._frames_of(each)) for each in own if each is not task)
        alike.pop((), None)  # These have ended since they were listed.
        shown = alike.most_common(_MOST_SUBTASK_STACKS)
        sections = [format_stack(f"{counted(count, 'subtask')} at:", places) for places, count in shown]
        if others := alike.total() - sum(count for _, count in shown):
            sections.append(f"{counted(others, 'more subtask')} elsewhere.\n")
        if self._loop.blocked_for and (blocker := asyncio.current_task(loop)) and blocker not in own:
            heading = "The event loop is blocked by other code, at:"
            sections.append(format_stack(heading, _places(self._frames_of(blocker))))
        return "".join(f"\n{section}" for section in sections)

    @cached_property
    def _threads(self) -> list[list[FrameType]]:
        """The frames of each thread, outermost first."""
        return [[frame for frame, _ in walk_stack(last)][::-1] for last in sys._current_frames().values()]

    @cached_property
    def _attempts(self) -> dict[object, list[FrameType]]:
        """The frames of each run whose code is on a thread. That includes a coroutine that has yet to await."""
        return {
            frame.f_locals.get("run"): frames[depth:]
            for frames in self._threads
            for depth, frame in enumerate(frames)
            if frame.f_code in _ATTEMPTS
        }

    def _frames_of(self, task: asyncio.Task[Any]) -> list[FrameType]:
        """Return a task's chain of awaits or, while it has its turn, its part of the loop's thread."""
        awaits = list(_chain_of_awaits(task.get_coro()))
        if awaits and asyncio.current_task(task.get_loop()) is task:
            for frames in self._threads:
                if awaits[0] in frames:
                    return frames[frames.index(awaits[0]) :]
        return awaits


def _chain_of_awaits(awaited: object) -> Iterator[FrameType]:
    """Yield the frame of a coroutine, then that of what it awaits, and so on. `Task.get_stack` gives only the first."""
    while True:
        if isinstance(awaited, CoroutineType):
            frame, awaited = awaited.cr_frame, awaited.cr_await
        elif isinstance(awaited, GeneratorType):
            frame, awaited = awaited.gi_frame, awaited.gi_yieldfrom
        elif isinstance(awaited, AsyncGeneratorType):
            frame, awaited = awaited.ag_frame, awaited.ag_await
        elif type(awaited).__name__ in _GO_BETWEENS:
            frame, awaited = None, next(iter(gc.get_referents(awaited)), None)
        else:
            return
        if frame:
            yield frame


def _tasks_by_job(loop: asyncio.AbstractEventLoop) -> dict[object, list[asyncio.Task[Any]]]:
    tasks = defaultdict[object, list[asyncio.Task[Any]]](list)
    for task in asyncio.all_tasks(loop):
        if sys.version_info >= (3, 12):
            context = task.get_context()
        else:
            context = next((each for each in gc.get_referents(task) if isinstance(each, Context)), Context())
        tasks[context.get(current)].append(task)
    return tasks


def _places(frames: list[FrameType]) -> tuple[Place, ...]:
    return tuple(Place(each.f_code.co_filename, each.f_lineno or 0, each.f_code.co_name) for each in frames)


def format_stack(heading: str, places: Sequence[Place]) -> str:
    """Format a stack as a traceback is, leaving out Treadle's frames above the task unless there are no others."""
    shown = list(dropwhile(lambda place: place.file.startswith(_OUR_FOLDERS), places)) or places
    summary = StackSummary.from_list([(*place, None) for place in shown])
    return f"{heading}\n{''.join(summary.format())}"
