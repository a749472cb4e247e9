"""A sink that appends to a JSON Lines file."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import filelock

from treadle.codec.jsonable import strictly_jsonable
from treadle.engines.ops import Blocking, Op, twins
from treadle.ingest.folders import sync_folder
from treadle.ingest.sinks.items import checked_items
from treadle.ingest.sinks.outage import postponed

_LOCK_POLL = 0.002


class JsonLinesSink:
    """Several processes can share the file. It is opened for each batch, so it can be rotated at any time."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()

    def _write(self, items: Iterable[Any]) -> Op[None]:
        """Append a line for each item, and return once they are on disk."""
        plain = map(strictly_jsonable, checked_items(items))
        lines = "".join(json.dumps(item, separators=(",", ":")) + "\n" for item in plain)
        try:
            yield Blocking(self._append, lines.encode())
        except OSError as error:
            raise postponed(str(self.path), error) from error

    write, awrite = twins(_write)

    def _append(self, lines: bytes) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a+b", buffering=0) as file, _locked(file):
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 1, 0))
            if size and file.read(1) != b"\n":  # a crash cut the last line short
                lines = b"\n" + lines
            try:
                while lines:
                    lines = lines[file.write(lines) :]
                os.fsync(file.fileno())
                if not size:
                    sync_folder(self.path.parent)
            except OSError:
                file.truncate(size)
                raise


@contextmanager
def _locked(file: IO[bytes]) -> Iterator[None]:
    """Keep other writers out. On Windows a lock keeps readers out too, so there it is put on a second file."""
    if not filelock.has_fcntl:
        with filelock.FileLock(f"{file.name}.treadle-lock", poll_interval=_LOCK_POLL):
            yield
        return
    filelock.lock_descriptor(file.fileno(), poll_interval=_LOCK_POLL)
    try:
        yield
    finally:
        filelock.unlock_descriptor(file.fileno())  # closing is not enough while a forked child has the file
