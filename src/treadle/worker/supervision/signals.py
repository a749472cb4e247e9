"""What signals mean to a supervisor, and how its children are kept from acting on them too."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker

from treadle.worker.forks import handle_signal


def handle_signals(stop: Callable[[], None], restart: Callable[[], None]) -> None:
    """Stop on SIGINT and SIGTERM, and restart on SIGHUP. Call this on the main thread.

    A terminal that closes also sends SIGHUP. That stops the worker, which would otherwise run on unseen.
    """
    for number in (signal.SIGINT, signal.SIGTERM):
        handle_signal(number, stop)
    if sys.platform != "win32":
        terminals = [descriptor for descriptor in (0, 1, 2) if os.isatty(descriptor)]
        handle_signal(signal.SIGHUP, lambda: restart() if all(map(os.isatty, terminals)) else stop())


@contextmanager
def group_signals_blocked() -> Iterator[None]:
    """Block SIGINT and SIGHUP while a child starts. It inherits that, so neither can end it before it has handlers."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
            resource_tracker.ensure_running()  # Starting the tracker later would unblock SIGINT.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        yield


def leave_group_signals_to_supervisor() -> None:
    """Make a child disregard SIGINT and SIGHUP. They often reach the whole group, and the supervisor decides."""
    handle_signal(signal.SIGINT, lambda: None)
    if sys.platform != "win32":
        handle_signal(signal.SIGHUP, lambda: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT, signal.SIGHUP])
