"""Makes a process that a job forks behave as it would in a plain script.

A fork copies the worker's signal handlers, pipes and call stack, and the forked process must use none of them.
"""

import os
import signal
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, NoReturn

_original_handlers: dict[signal.Signals, Any] = {}
_private_pipes: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()
_forking = threading.local()
# Hold this while starting a process. A fork made meanwhile would keep the pipe open on which `Popen` waits.
no_forks = threading.RLock()


def handle_signal(number: signal.Signals, handler: Callable[[], object]) -> Callable[[], None]:
    """Handle a signal in this process, but not in its forks. Returns a function that undoes this."""
    before = signal.signal(number, lambda *_: handler())
    outermost = number not in _original_handlers
    _original_handlers.setdefault(number, before)

    def undo() -> None:
        signal.signal(number, before)
        if outermost:
            _original_handlers.pop(number, None)

    return undo


def keep_from_forks(pipe: IO[bytes]) -> None:
    """Replace this pipe with the null device in every forked process.

    The other end learns of this process's death only if no fork keeps the pipe open.
    """
    _private_pipes.add(pipe)


def exit_fork(raised: BaseException | None) -> NoReturn:
    """End a fork that has left its task's function, before it can carry on as a second worker."""
    code = raised.code if isinstance(raised, SystemExit) else int(raised is not None)
    with suppress(Exception):
        if not isinstance(code, int | None):
            print(code, file=sys.stderr)
        elif raised is not None and not isinstance(raised, SystemExit):
            traceback.print_exception(raised)
    flush_output()
    os._exit(code if isinstance(code, int) else int(code is not None))


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):  # A job may have closed or replaced it.
            stream.flush()


def _before_fork() -> None:
    no_forks.acquire()
    # A signal that reached the fork before its original handler was restored would be lost, so it is blocked.
    _forking.mask = (
        signal.pthread_sigmask(signal.SIG_BLOCK, _original_handlers) if _original_handlers else None
    )


def _after_fork() -> None:
    if _forking.mask is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)
    no_forks.release()


def _in_fork() -> None:
    while _original_handlers:
        signal.signal(*_original_handlers.popitem())
    for pipe in [pipe for pipe in _private_pipes if not pipe.closed]:
        with open(os.devnull, "r+b") as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), pipe.fileno(), inheritable=False)
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_fork)
