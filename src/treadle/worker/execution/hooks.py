"""Calls an app's hooks, sync or async, from a thread or from the loop."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
)
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from msgspec import structs

from treadle.client.info import describe_job
from treadle.engines.records import Details, Record
from treadle.model.errors import LoopBlocked
from treadle.model.jobs import State
from treadle.tasks.registry import Hook, Registry
from treadle.tasks.supply import SharedValues, Supplier
from treadle.worker.execution.loop import Loop
from treadle.worker.execution.run import Run

log = logging.getLogger("treadle")

_WAIT_FOR_BLOCKED_LOOP = 2.0


def enter_lifespans(
    stack: ExitStack, hooks: list[Hook], loop: Loop, on_early_end: Callable[[], None]
) -> None:
    """Enter each lifespan. `on_early_end` is called if an async one ends early, as when its task group fails."""
    for hook in hooks:
        manager = hook.function()
        stack.enter_context(_on_loop(manager, loop, on_early_end) if hook.is_async else manager)


def enter_supplier(
    stack: ExitStack, registry: Registry, loop: Loop, on_early_end: Callable[[], None]
) -> Supplier:
    """Return what fills in dependencies for a worker's jobs. Closing `stack` tidies up those that last."""
    lasting = stack.enter_context(closing(SharedValues(_Bridge(loop, on_early_end))))
    return Supplier(
        registry.overrides, {"process": registry.process_values, "worker": lasting}, _Bridge(loop)
    )


class _Bridge:
    """Runs a thread's async providers on the worker's loop."""

    def __init__(self, loop: Loop, on_early_end: Callable[[], None] | None = None) -> None:
        self.call = loop.call
        self.hold = partial(_on_loop, loop=loop, on_early_end=on_early_end)


def for_thread(hook: Hook, loop: Loop, run: Run) -> AbstractContextManager[Any]:
    """Return a middleware's context manager for this run, in a form that a thread can enter."""
    manager = hook.function(run)
    return _on_loop(manager, loop) if hook.is_async else manager


@contextmanager
def _on_loop(
    manager: AbstractAsyncContextManager[Any], loop: Loop, on_early_end: Callable[[], None] | None = None
) -> Iterator[Any]:
    """Enter and leave an async context manager in one asyncio task, as task groups and context variables require."""
    entered: Future[tuple[Any, Context]] = Future()
    left: Future[BaseException | None] = Future()

    async def hold() -> None:
        async with manager as value:
            entered.set_result((value, copy_context()))
            if (thrown := await asyncio.shield(asyncio.wrap_future(left))) is not None:
                raise thrown

    holding = loop.start(hold())
    wait(list[Future[Any]]([entered, holding]), return_when="FIRST_COMPLETED")
    if not entered.done():
        holding.result().get()
    if on_early_end:
        holding.add_done_callback(lambda _: left.done() or on_early_end())
    # What the hook set there must be seen by what it wraps here.
    given, context = entered.result()
    tokens = [variable.set(value) for variable, value in context.items()]
    try:
        yield given
    except BaseException as error:
        left.set_result(error)
    else:
        left.set_result(None)
    for token in tokens:
        token.var.reset(token)
    # A lifespan ends after the last job, so whatever blocks the loop by then will never let go of it.
    while on_early_end and not wait([holding], _WAIT_FOR_BLOCKED_LOOP / 4).done:
        loop.ping()
        if loop.dead or loop.blocked_for > _WAIT_FOR_BLOCKED_LOOP:
            raise LoopBlocked("An async lifespan cannot end, since its event loop is blocked or closed.")
    holding.result().get()


def report_failure(
    hooks: list[Hook], loop: Loop, run: Run, details: Details, priority: int, error: BaseException
) -> None:
    """Call the `on_failure` hooks with the job as it will be once its failure is recorded.

    It blocks, so it is for threads. A hook's own error is logged, and changes nothing.
    """
    record = Record(
        run.key, run.line, State.FAILED, priority, run.created, details, run.body, None, None, None
    )
    job = structs.replace(describe_job(record, run.definition.signature), progress=run.last_progress)
    for hook in hooks:
        try:
            if inspect.isawaitable(returned := hook.function(job, error)):
                # The job may have failed by blocking the usual loop for good.
                with closing(Loop()) as spare:
                    (spare if loop.blocked_for or loop.dead else loop).call(returned)
        except BaseException:
            log.exception("An on_failure hook raised for job %s", job.id)
