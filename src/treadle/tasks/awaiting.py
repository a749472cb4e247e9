"""Tells an asyncio task that only waits for certain other tasks from one that waits for something else."""

import asyncio
import gc
import inspect
from collections.abc import Container, Iterable, Iterator
from types import FrameType
from typing import Any

_IN_AS_COMPLETED = "_wait_for_one"


def awaits_only(task: asyncio.Task[Any], others: Container[object]) -> bool:
    """Whether the task awaits nothing but some of these other tasks, directly or as `gather` and `wait` do.

    The tasks of a `TaskGroup` or of `as_completed` are taken to be among them. It returns False for whatever it does
    not recognise.
    """
    futures: Iterable[object] = ()
    for frame, awaited in _calls_of(task.get_coro()):
        code = frame.f_code
        if (
            code.co_name == _IN_AS_COMPLETED
            or frame.f_globals.get("__name__") == asyncio.TaskGroup.__module__
        ):
            return True
        if code is asyncio.wait.__code__:
            members, is_race = frame.f_locals["fs"], frame.f_locals["return_when"] == asyncio.FIRST_COMPLETED
            return _are_among(members, others) and not (is_race and any(each.done() for each in members))
        # A future is awaited through an iterator, which has no attribute for that future.
        futures = (
            [frame.f_locals.get("fut")] if code is asyncio.wait_for.__code__ else gc.get_referents(awaited)
        )
    return _are_among(filter(asyncio.isfuture, futures), others)


def _calls_of(awaited: Any) -> Iterator[tuple[FrameType, object]]:
    """Give the frame of each suspended call, from the outermost inwards, with what it awaits."""
    while True:
        if inspect.iscoroutine(awaited) and awaited.cr_frame:
            frame, awaited = awaited.cr_frame, awaited.cr_await
        elif (
            generator := next(filter(inspect.isasyncgen, gc.get_referents(awaited)), None)
        ) and generator.ag_frame:
            frame, awaited = generator.ag_frame, generator.ag_await
        else:
            return
        yield frame, awaited


def _are_among(futures: Iterable[Any], others: Container[object]) -> bool:
    """Whether some of the futures are unfinished, and each of those is one of the others or only waits for them."""
    unfinished = [future for future in futures if not future.done()]
    return bool(unfinished) and all(future in others or _leads_to(future, others) for future in unfinished)


def _leads_to(future: object, others: Container[object]) -> bool:
    if isinstance(future, asyncio.Task):
        return awaits_only(future, others)
    return _are_among(getattr(future, "_children", ()), others)  # Only the future of a `gather` has those.
