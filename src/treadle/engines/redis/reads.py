"""Runs the scripts that read from structures."""

from collections.abc import Sequence
from typing import Any

from treadle.engines.ops import Op
from treadle.engines.redis import scripts
from treadle.engines.redis.wire import Wire


def query(wire: Wire, name: str, keys: Sequence[bytes], *args: Any) -> Op[Any]:
    """Run a script that only reads, and so may be sent again. Its keys must share a slot."""
    script = scripts.load(name)
    return wire.call(keys[0], (b"EVALSHA", script.sha, len(keys), *keys, *args), script=script)
