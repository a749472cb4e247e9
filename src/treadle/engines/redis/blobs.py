"""Values too large for Lua, which copies and hashes every byte. They go by plain SET and GET."""

import secrets
from collections.abc import Sequence

from treadle.engines.ops import Op
from treadle.engines.redis.commands import for_each
from treadle.engines.redis.node import Command
from treadle.engines.redis.wire import Wire
from treadle.model.limits import MAX_VALUE_BYTES

INLINE_BYTES = 2048
_UNCLAIMED_SECONDS = (
    b"300"  # the script that takes a blob makes it permanent; one that is never taken expires
)


class Blobs:
    def __init__(self, wire: Wire, prefix: bytes) -> None:
        self._wire = wire
        self._prefix = prefix + b"blob:"

    def stage(
        self, values: list[bytes], writes: list[Command]
    ) -> tuple[list[bytes], dict[int, tuple[str, int]] | None]:
        """The values with the large ones emptied, and each of those as `position from 1: (name, size)`."""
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

    def read(self, names: Sequence[str]) -> Op[dict[str, bytes]]:
        """A blob whose job has just been deleted reads as empty."""
        if not names:
            return {}
        keys = [self._prefix + name.encode() for name in names]
        values = yield from self._wire.call(self._prefix, ("MGET", *keys), reply_bytes=MAX_VALUE_BYTES)
        return {name: value or b"" for name, value in zip(names, values, strict=True)}

    def heads(self, names: Sequence[str], size: int) -> Op[dict[str, bytes]]:
        """The first `size` bytes of each."""
        commands = [(b"GETRANGE", self._prefix + name.encode(), 0, size - 1) for name in names]
        return dict(zip(names, (yield from for_each(self._wire, commands)), strict=True))
