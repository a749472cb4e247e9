"""Makes a change to a folder last through a power cut."""

import os
from pathlib import Path


def sync_folder(folder: Path) -> None:
    """Save the names in a folder to disk. Syncing a new or renamed file saves its bytes, but not its name."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # Windows cannot open a folder, and nor can a user who may only write to it
        return
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
