"""Makes a change to a folder last through a power cut."""

import os
from pathlib import Path


def sync_folder(folder: Path) -> None:
    """Syncing a new or renamed file saves its bytes, but not its name."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
