"""Lets one writer at a time, in any process, have a file."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

_HAS_FLOCK = find_spec("fcntl") is not None


@contextmanager
def locked(file: io.FileIO, *, wait: bool) -> Iterator[None]:
    """Hold a file's lock during the block, even if the file is closed meanwhile.

    If another writer has the lock and `wait` is false, it raises BlockingIOError.
    """
    with ExitStack() as stack:
        if _HAS_FLOCK:
            # filelock is not used here, since it adds hooks that can make the program's own forks fail.
            import fcntl

            descriptor = os.dup(file.fileno())
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked child shares the descriptor
        else:
            # On Windows, a lock on the file itself would keep readers out and stop it from being renamed.
            import filelock

            try:
                stack.enter_context(filelock.FileLock(f"{file.name}.lock", blocking=wait))
            except filelock.Timeout:
                raise BlockingIOError from None
        yield
