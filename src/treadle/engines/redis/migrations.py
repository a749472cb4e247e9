"""Brings a namespace in Redis up to this release's format, when a script has found it in an older one.

To add a migration, raise `scripts.FORMAT` to N and write `lua/migrations/N.lua`, as `lua/lib/migration.lua` describes.
"""

from collections.abc import Sequence

from treadle.engines.ops import Op
from treadle.engines.redis import scripts
from treadle.engines.redis.wire import Wire


def migrate(wire: Wire, keys: Sequence[bytes]) -> Op[None]:
    """Finish each migration in order. Processes that call this together share the work, and do no piece twice.

    `keys` is the number of keys and the keys that every script of the namespace takes.
    """
    for number in range(2, scripts.FORMAT + 1):
        script = scripts.load(f"migrations/{number}")
        while (yield from wire.call(keys[1], (b"EVALSHA", script.sha, *keys, number), script=script)):
            pass
