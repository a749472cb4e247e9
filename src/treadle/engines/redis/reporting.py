"""What workers tell about themselves, in Redis. Each method is one script from `lua/`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from msgspec import msgpack

from treadle.engines.ops import Op
from treadle.engines.reporting import Addition

RunScript: TypeAlias = Callable[..., Op[Any]]


class RedisLedgers:
    def __init__(self, script: RunScript) -> None:
        self._script = script

    def add(self, sender: str, number: int, additions: Sequence[Addition]) -> Op[None]:
        yield from self._script("ledger_add", sender, number, msgpack.encode(additions))

    def read(self, ledger: str) -> Op[tuple[int, dict[str, list[float]]]]:
        now, rows = yield from self._script("ledger_read", ledger)
        return now, dict(zip(map(bytes.decode, rows[::2]), map(msgpack.decode, rows[1::2]), strict=True))
