"""Tells an exception that a signal handler raised from one that the interrupted code raised."""

from itertools import pairwise
from traceback import walk_tb
from types import FrameType


def pass_on_interrupt(error: BaseException) -> None:
    """Raise the signal handler's exception, if `error` is one or wraps one. Call this before handling `error`.

    A handler for SIGALRM often raises TimeoutError, just as a silent socket does, but it must end the call and not
    be retried. A handler is known by its arguments: Python passes it the frame that it interrupts.
    """
    raised: BaseException | None = error
    while raised is not None:
        frames = [frame for frame, _ in walk_tb(raised.__traceback__)]
        if any(_was_given(callee, caller) for caller, callee in pairwise(frames)):
            raise raised from None
        wrapped = raised.__context__
        # Follow only what was caught during the same call, and not what our caller was already handling.
        caught_in = wrapped and wrapped.__traceback__ and wrapped.__traceback__.tb_frame
        raised = raised.__cause__ or (wrapped if caught_in in frames else None)


def _was_given(callee: FrameType, caller: FrameType) -> bool:
    """Return whether a frame got its caller's frame as an argument, as a signal handler does."""
    return any(
        value is caller or (type(value) is tuple and any(item is caller for item in value[-2:]))
        for value in list(callee.f_locals.values())
    )
