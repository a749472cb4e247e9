"""Keeps disk space in hand, so that a database on a full disk can still be drained and emptied.

SQLite needs room in its write-ahead log even to delete. So new data is refused while a margin of the disk is still
free. In case another program fills the rest, a disk that runs low gets a reserve file, which is deleted when a write
finds no room.
"""

import os
import shutil
from pathlib import Path

from treadle.model.interrupts import pass_on_interrupt

_LEAST, _MOST = 2**18, 2**23  # The bounds on the size of the reserve file.
_WIDEST_MARGIN = 2**25


class Reserve:
    """The reserve file of one database, and the checks on its disk's free space."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._file = Path(f"{database}-reserve")
        self._log = Path(f"{database}-wal")

    def top_up(self) -> None:
        """Make the reserve file large enough to fold the log into the database, with some to spare."""
        try:
            missing = min(_size(self._log) + _LEAST, _MOST) - _size(self._file)
            # If it could take all the room, it would undo a release that another process has just made.
            if _LEAST // 2 <= missing <= self.spare_bytes():
                with self._file.open("ab") as file:
                    file.write(os.urandom(missing))  # A file system may store zeros in no space at all.
        except OSError as error:  # SQLite will meet the same trouble, and report it.
            pass_on_interrupt(error)

    def release(self) -> bool:
        """Delete the reserve file. Returns False if there was none to delete."""
        try:
            self._file.unlink()
        except OSError as error:
            pass_on_interrupt(error)
            return False
        return True

    def spare_bytes(self) -> int:
        """Return the disk's free bytes beyond the margin. The number is negative once less than the margin is free."""
        disk = shutil.disk_usage(self._file.parent)
        return disk.free - min(_WIDEST_MARGIN, disk.total // 8)

    def growth_to(self, size: int) -> int:
        """Return by how many bytes the database's file must grow to reach this size."""
        return max(0, size - _size(self._database))

    def disk_is_full(self) -> bool:
        return self._file.parent.is_dir() and shutil.disk_usage(self._file.parent).free < _LEAST


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0
