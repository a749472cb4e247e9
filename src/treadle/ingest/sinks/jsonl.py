"""A sink that appends to a JSON Lines file."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from treadle.codec.jsonable import strictly_jsonable
from treadle.engines.ops import Blocking, Op, twins
from treadle.ingest.folders import sync_folder
from treadle.ingest.locks import locked
from treadle.ingest.sinks.items import checked_items
from treadle.ingest.sinks.outage import postponed


class JsonLinesSink:
    """Appends items to a JSON Lines file, which several processes can share.

    The file is opened for each batch, so it can be rotated at any time.
    """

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
        with self.path.open("a+b", buffering=0) as file, locked(file, wait=True):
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
