"""Export and checks of a Redis store."""

from collections.abc import Iterator
from pathlib import Path

from treadle.engines.redis import checkup
from treadle.engines.redis.engine import RedisEngine
from treadle.engines.redis.transfer import RedisTransfer
from treadle.engines.transfer import Transfer
from treadle.model.errors import InvalidOption
from treadle.model.findings import Finding


class RedisAdmin:
    def __init__(self, engine: RedisEngine) -> None:
        self.transfer: Transfer = RedisTransfer(engine)
        self._engine = engine

    def exists(self) -> bool:
        return True

    def examine_access(self) -> Iterator[Finding]:
        yield checkup.examine_permissions(self._engine)

    def examine(self) -> Iterator[Finding]:
        return checkup.examine(self._engine)

    def back_up(self, target: Path, *, replace: bool) -> Path:
        raise InvalidOption("This copies SQLite stores. Redis has its own way: redis-cli --rdb FILE.")
