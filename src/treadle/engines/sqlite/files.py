"""Checks that a path is a safe place for a database file."""

from functools import cache
from pathlib import Path

import psutil

from treadle.model.errors import StoreError

_NETWORK_TYPES = (
    "nfs",
    "cifs",
    "smb",
    "afp",
    "webdav",
    "ceph",
    "lustre",
    "glusterfs",
    "sshfs",
    "s3fs",
    "gcsfuse",
)


def check_location(path: Path) -> None:
    if path.is_dir():
        raise StoreError(f"{path} is a folder. Name a file in it, such as {path / 'treadle.db'}.")
    if not path.parent.is_dir():
        raise StoreError(f"The folder {path.parent} does not exist. Create it, or name another file.")
    if path.exists() and path.stat().st_size == 1:  # SQLite would take it for empty, and overwrite it.
        raise StoreError(f"{path} is not a Treadle database. Give Treadle a file of its own.")
    if kind := _network_type(path.resolve().parent):
        raise StoreError(
            f"{path} is on a network file system ({kind}), where SQLite's locks fail and the file gets "
            "corrupted. Put it on a local disk, or use Redis or PostgreSQL to share jobs between machines."
        )


@cache
def _network_type(folder: Path) -> str | None:
    """Return the kind of network file system that the folder is on, or None if it is on a local disk."""
    if folder.drive.startswith("\\\\"):
        return "a Windows share"
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    # The innermost mount counts, and of those on one mount point, the last.
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    kind = nearest.fstype.lower().removeprefix("fuse.") if nearest else ""
    return kind if kind.startswith(_NETWORK_TYPES) else None
