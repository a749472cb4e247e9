"""Stores large values in keys of their own, by plain SET and GET, because Lua copies and hashes every byte."""

import secrets
from collections.abc import Sequence
from typing import TypeAlias

from treadle.engines.ops import Op
from treadle.engines.redis.commands import for_each
from treadle.engines.redis.packing import Command
from treadle.engines.redis.wire import Wire
from treadle.model.errors import StoreFull
from treadle.model.limits import MAX_VALUE_BYTES

INLINE_BYTES = 2048
_UNCLAIMED_SECONDS = b"300"  # A blob expires after this long, unless a script gives it to a job.

Staged: TypeAlias = tuple[list[bytes], dict[int, tuple[str, int]] | None]


class Blobs:
    """Writes and reads one namespace's blobs, which are its values of more than `INLINE_BYTES`."""

    def __init__(self, wire: Wire, prefix: bytes) -> None:
        self._wire = wire
        self._prefix = prefix + b"blob:"

    def stage(self, values: list[bytes], writes: list[Command]) -> Staged:
        """Add a command to `writes` for each large value, to store it as a blob.

        Returns the values with the large ones emptied, and the name and size of each blob by its position, which
        counts from 1 as Lua does. The second is None if there are no blobs.
        """
        if not values or max(map(len, values)) <= INLINE_BYTES:
            return values, None
        inline, staged, batch = list(values), {}, secrets.token_hex(12)
        for position, value in enumerate(values, 1):
            if len(value) > INLINE_BYTES:
                name = f"{batch}{position:x}"
                # NX, or a write that is sent again would put an expiry on a blob that a job now owns.
                writes.append((b"SET", self._prefix + name.encode(), value, b"NX", b"EX", _UNCLAIMED_SECONDS))
                inline[position - 1], staged[position] = b"", (name, len(value))
        return inline, staged

    def store(self, values: list[bytes]) -> Op[Staged]:
        """Write the large values as blobs now, and return what `stage` does.

        If the server is full, all values stay inline. A script can still store them, so that running jobs can finish.
        """
        writes: list[Command] = []
        staged = self.stage(values, writes)
        try:
            if writes:
                yield from self._wire.call(self._prefix, writes[-1], before=writes[:-1])
        except StoreFull:
            return values, None
        return staged

    def read(self, names: Sequence[str]) -> Op[dict[str, bytes]]:
        """Return the blobs by name. A blob whose job has just been deleted reads as empty."""
        if not names:
            return {}
        keys = [self._prefix + name.encode() for name in names]
        values = yield from self._wire.call(self._prefix, ("MGET", *keys), reply_bytes=MAX_VALUE_BYTES)
        return {name: value or b"" for name, value in zip(names, values, strict=True)}

    def heads(self, names: Sequence[str], size: int) -> Op[dict[str, bytes]]:
        """Return the first `size` bytes of each blob, by name."""
        commands = [(b"GETRANGE", self._prefix + name.encode(), 0, size - 1) for name in names]
        return dict(zip(names, (yield from for_each(self._wire, commands)), strict=True))
