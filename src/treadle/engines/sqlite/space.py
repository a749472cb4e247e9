"""Gives the pages that deletes have freed back to the disk, a piece at a time."""

from treadle.engines.sqlite.database import Database, read

_SPARE_BYTES = 16 * 2**20  # The file may always keep this much free, since new jobs will soon use it.
_SMALL_BYTES = 2 * 2**20  # A database with so little in it can be written anew in a few milliseconds.
_PAGES_AT_ONCE = 500
_INCREMENTAL = 2


def shrink(database: Database) -> bool:
    """Make the file smaller if much of it is free. Returns True if another call may make it smaller still."""
    used, spare = database.used_and_free_bytes()
    if spare <= max(_SPARE_BYTES, used // 2):
        return False
    channel = database.relaxed
    if used <= _SMALL_BYTES:
        # This also turns incremental vacuuming on, in a file that was made without it.
        channel.use(read, "PRAGMA auto_vacuum=INCREMENTAL; VACUUM; PRAGMA wal_checkpoint(PASSIVE)")
    elif channel.use(read, "PRAGMA auto_vacuum") == _INCREMENTAL:
        channel.use(read, f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE}); PRAGMA wal_checkpoint(PASSIVE)")
        return True
    return False
