"""Tells an asyncio task that only waits for other tasks from one that waits for something else, such as a socket."""

import asyncio
import gc
import inspect
from typing import Any

_MODULES_THAT_JOIN_TASKS = (asyncio.wait.__module__, asyncio.TaskGroup.__module__)


def awaits_other_tasks(task: asyncio.Task[Any]) -> bool:
    """Whether the task is in `gather`, `wait`, `wait_for` or `as_completed`, ends a `TaskGroup`, or awaits a task.

    It returns False for whatever it does not recognise.
    """
    awaited: Any = task.get_coro()
    innermost = None
    while inspect.iscoroutine(awaited) and (frame := awaited.cr_frame):
        innermost, awaited = frame.f_code, awaited.cr_await
        # `sleep` waits for no task, and since Python 3.12 `wait_for` runs a coroutine in the caller's own task.
        may_join = innermost not in (asyncio.sleep.__code__, asyncio.wait_for.__code__)
        if may_join and frame.f_globals.get("__name__") in _MODULES_THAT_JOIN_TASKS:
            return True
    if innermost is asyncio.wait_for.__code__:
        return True
    # A coroutine awaits a future through an iterator, which has no attribute for that future.
    return any(map(_is_task_or_gather, gc.get_referents(awaited)))


def _is_task_or_gather(future: object) -> bool:
    is_gather = asyncio.isfuture(future) and type(future).__module__ == asyncio.gather.__module__
    return is_gather or isinstance(future, asyncio.Task)
