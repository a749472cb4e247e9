"""Ways to reach keys that may lie on any shard: a script on given keys, many commands at once, and SCAN."""

import re
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from redis import RedisError

from treadle.engines.ops import Op
from treadle.engines.redis import scripts
from treadle.engines.redis.link import NotSent
from treadle.engines.redis.node import Node
from treadle.engines.redis.packing import Command
from treadle.engines.redis.wire import Send, Wire
from treadle.model.interrupts import pass_on_interrupt

MAX_STRIDE = 5000  # A SCAN of this many keys takes a few milliseconds of the server's time.


def evaluate(wire: Wire, name: str, keys: Sequence[bytes], *args: Any, resend: bool = False) -> Op[Any]:
    """Run a script that writes. Its keys must share a slot."""
    script = scripts.load(name)
    command: Command = (b"EVALSHA", script.sha, len(keys), *keys, *args)
    return wire.call(keys[0], command, script=script, writes=True, resend=resend)


def query(wire: Wire, name: str, keys: Sequence[bytes], *args: Any) -> Op[Any]:
    """Run a script that only reads, and so may be sent again. Its keys must share a slot."""
    script = scripts.load(name)
    return wire.call(keys[0], (b"EVALSHA", script.sha, len(keys), *keys, *args), script=script)


def for_each(wire: Wire, commands: Sequence[Any], *, writes: bool = False) -> Op[list[Any]]:
    """Return the replies to commands that are safe to repeat, in about one round trip for each shard.

    Each command's second word is its key. A command that gets no good reply is sent again by `wire.call`, which deals
    with whatever went wrong.
    """
    if not commands:
        return []
    # The first command goes alone, because that call discovers the shards.
    replies: list[Any] = [(yield from wire.call(commands[0][1], commands[0], writes=writes))]
    if len(commands) == 1:
        return replies
    replies += [NotSent()] * (len(commands) - 1)
    by_node: defaultdict[Node | None, list[int]] = defaultdict(list)
    for index in range(1, len(commands)):
        by_node[wire.topology.node_for(commands[index][1])].append(index)
    for node, indexes in by_node.items():
        began = time.monotonic()
        try:
            answers = (yield Send(node, [commands[index] for index in indexes])) if node else ()
        except (NotSent, RedisError, OSError) as error:
            pass_on_interrupt(error)
            # Trying one of them now, in the time that is left, tells an outage from one broken connection.
            first = commands[indexes[0]]
            answers = [(yield from wire.call(first[1], first, writes=writes, since=began))]
        for index, answer in zip(indexes, answers, strict=False):
            replies[index] = answer
    for index, reply in enumerate(replies):
        if isinstance(reply, Exception):
            replies[index] = yield from wire.call(commands[index][1], commands[index], writes=writes)
    return replies


def scan_command(prefix: bytes, cursor: int, stride: int) -> Command:
    """Return the SCAN for the next keys that start with `prefix`, which is matched literally."""
    pattern = re.sub(rb"[\\*?\[]", rb"\\\g<0>", prefix) + b"*"
    return (b"SCAN", cursor, b"MATCH", pattern, b"COUNT", min(stride, MAX_STRIDE))
