"""Calls an app's hooks, sync or async, from a thread or from the loop."""

import asyncio
import logging
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, contextmanager
from contextvars import Context, copy_context
from typing import Any

from treadle.model.jobs import JobInfo
from treadle.tasks.registry import Hook
from treadle.worker.runners import Loop

log = logging.getLogger("treadle")


def enter_all(stack: ExitStack, hooks: list[Hook], loop: Loop, *args: Any) -> None:
    for hook in hooks:
        manager = hook.function(*args)
        stack.enter_context(_on_loop(manager, loop) if hook.is_async else manager)


async def aenter_all(stack: AsyncExitStack, hooks: list[Hook], *args: Any) -> None:
    for hook in hooks:
        manager = hook.function(*args)
        if hasattr(manager, "__aenter__"):
            await stack.enter_async_context(manager)
        else:
            stack.enter_context(manager)


@contextmanager
def _on_loop(manager: AbstractAsyncContextManager[Any], loop: Loop) -> Iterator[None]:
    """Enters and leaves it in one asyncio task, as task groups and context variables require."""
    entered: Future[Context] = Future()
    left: Future[BaseException | None] = Future()

    async def hold() -> BaseException | None:
        try:
            async with manager:
                entered.set_result(copy_context())
                if thrown := await asyncio.wrap_future(left):
                    raise thrown
        except BaseException as error:  # returned, since SystemExit raised in a task would stop the loop
            if not entered.done():
                entered.set_exception(error)
            return error
        return None

    holding = asyncio.run_coroutine_threadsafe(hold(), loop.get())
    # What the hook set there must be seen by what it wraps here.
    tokens = [variable.set(value) for variable, value in entered.result().items()]
    outcome = None
    try:
        yield
    except BaseException as error:
        outcome = error
    for token in tokens:
        token.var.reset(token)
    if not left.done():
        left.set_result(outcome)
    if raised := holding.result():
        raise raised


def report_failure(hooks: list[Hook], loop: Loop, job: JobInfo, error: BaseException) -> None:
    """It blocks, so it is for threads. A hook's own error is logged, and changes nothing."""
    for hook in hooks:
        try:
            returned = hook.function(job, error)
            if hook.is_async:
                loop.call(returned)
        except BaseException:
            log.exception("An on_failure hook raised for job %s", job.id)
