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
    frame = None
    while inspect.iscoroutine(awaited) and awaited.cr_frame:
        frame, awaited = awaited.cr_frame, awaited.cr_await
        # `sleep` waits for no task, and `wait_for` may be given any awaitable.
        may_join = frame.f_code not in (asyncio.sleep.__code__, asyncio.wait_for.__code__)
        if may_join and frame.f_globals.get("__name__") in _MODULES_THAT_JOIN_TASKS:
            return True
    if frame and frame.f_code is asyncio.wait_for.__code__:
        return _is_task_or_gather(frame.f_locals.get("fut"))
    # A coroutine awaits a future through an iterator, which has no attribute for that future.
    return any(map(_is_task_or_gather, gc.get_referents(awaited)))


def _is_task_or_gather(future: object) -> bool:
    is_gather = asyncio.isfuture(future) and type(future).__module__ == asyncio.gather.__module__
    return is_gather or isinstance(future, asyncio.Task)
