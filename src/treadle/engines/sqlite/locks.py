"""Keeps a database's write-ahead log safe when other code in this process opens the database's files.

SQLite marks a database as in use with POSIX locks, and a process loses all of those on a file when it closes any
descriptor of it: after `open`, `shutil.copy` or the standard library's own copy of SQLite. The next process to leave
would then delete the log, and the next to arrive would empty the log's index. SQLite has no option to use another
kind of lock, so each connection takes the same two locks again as open-file-description locks, which survive.

Only Linux has those in this form. Windows does not need them, since its locks belong to one handle.
"""

import os
import struct
import sys
from contextlib import suppress
from pathlib import Path

import apsw

from treadle.model.interrupts import pass_on_interrupt

if sys.platform == "linux":
    import fcntl

# The first byte and the length of each lock, from https://www.sqlite.org/walformat.html#locks and os_unix.c.
DATABASE_IN_USE = (0x40000002, 510)
INDEX_IN_USE = (128, 1)
_WHOLE_FILE = (0, 0)
_FLOCK = struct.Struct("hhqqi4x")

# Closing one of these would drop this process's POSIX locks too, so they wait here until the file has no locks.
_spare: list[int] = []


class GuardedConnection(apsw.Connection):
    """A connection whose locks survive when other code closes the database's files.

    Whoever opens one must hold the lock that keeps other openers and forks out.
    """

    busy_timeout = 0

    def __init__(self, name: str) -> None:
        self._descriptors: list[int] = []
        self._process = os.getpid()
        super().__init__(name)

    def wait_at_most(self, milliseconds: int) -> None:
        """Set the busy timeout, which SQLite gives no cheap way to read back."""
        self.busy_timeout = milliseconds
        self.set_busy_timeout(milliseconds)

    def hold(self, suffix: str, region: tuple[int, int]) -> None:
        """Take a shared lock on a region of the file whose name is the database's with this suffix."""
        if sys.platform == "linux":
            try:
                self._descriptors.append(descriptor := _descriptor_of(Path(self.filename + suffix)))
                _lock(descriptor, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, region)
            except BlockingIOError:
                raise apsw.BusyError("Another process is opening or closing the database") from None
            except OSError as error:
                pass_on_interrupt(error)
                raise apsw.CantOpenError(error.strerror) from error

    def release_locks(self) -> None:
        """Release the locks that `hold` took. A forked child does not, since it shares them with its parent."""
        while sys.platform == "linux" and self._descriptors and self._process == os.getpid():
            _lock(self._descriptors[-1], fcntl.F_OFD_SETLK, fcntl.F_UNLCK, _WHOLE_FILE)
            _spare.append(self._descriptors.pop())

    def close(self, force: bool = False) -> None:
        self.release_locks()  # Otherwise SQLite could not fold the log into the file when the last user leaves.
        super().close(force)

    def __del__(self) -> None:
        self.release_locks()


def close_spare_descriptors(*, in_child: bool = False) -> None:
    """Close each spare descriptor whose file has no locks left.

    A newly forked child closes all of them. It has no POSIX locks to lose, and must not share a descriptor's locks
    with its parent.
    """
    if sys.platform == "linux":
        for descriptor in _spare.copy():
            with suppress(ValueError):  # A signal handler has taken it.
                _spare.remove(descriptor)
                if in_child or _is_unlocked(descriptor):
                    os.close(descriptor)
                else:
                    _spare.append(descriptor)


def _is_unlocked(descriptor: int) -> bool:
    return _lock(descriptor, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, _WHOLE_FILE) == fcntl.F_UNLCK


def _descriptor_of(file: Path) -> int:
    """Return a descriptor of the file, which is a spare one if there is any."""
    wanted, others = file.stat(), []
    try:
        while _spare:
            if os.path.samestat(os.fstat(descriptor := _spare.pop()), wanted):
                return descriptor
            others.append(descriptor)
    finally:
        _spare.extend(others)
    return os.open(file, os.O_RDONLY)


def _lock(descriptor: int, command: int, kind: int, region: tuple[int, int]) -> int:
    """Set, clear or test a lock. For F_OFD_GETLK, it returns the kind of a lock that is in the way, or F_UNLCK."""
    answer = fcntl.fcntl(descriptor, command, _FLOCK.pack(kind, os.SEEK_SET, *region, 0))
    return int(_FLOCK.unpack(answer)[0])
