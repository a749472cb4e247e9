"""The stores behind one protocol, and the URLs that choose them."""

import re
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeAlias

from treadle.engines.admin import Admin
from treadle.engines.protocol import Engine
from treadle.engines.urls import redact, split_query
from treadle.model.errors import InvalidOption

if TYPE_CHECKING:
    import redis
    import redis.asyncio

Location: TypeAlias = (
    "str | redis.Redis | redis.RedisCluster | redis.asyncio.Redis | redis.asyncio.RedisCluster"
)
"""A store's URL, or a redis-py client whose settings lead to it."""

_REDIS_URL = r"(unix|rediss?(\+sentinel|\+cluster)?)://"
POSTGRES_URL = r"postgres(ql)?(\+\w+)?://"


def anchored(url: Location, engine: Engine) -> Location:
    """Return the location in a form that still leads to this engine's store if the working directory changes."""
    if not isinstance(url, str) or not url.startswith("sqlite:"):
        return url
    query = split_query(url)[1]
    return f"{engine.address}?{query}" if query or "?" in engine.address else engine.address


def open_engine(url: Location, namespace: str) -> Engine:
    """Check a store's location, and return its engine. The engine connects at its first call."""
    if not isinstance(url, str) or re.match(_REDIS_URL, url):
        from treadle.engines.redis.engine import RedisEngine

        return RedisEngine(url, namespace)
    if re.match(POSTGRES_URL, url):
        require_psycopg()
        from treadle.engines.postgres.engine import PostgresEngine

        return PostgresEngine(url, namespace)
    if url.startswith(("sqlite://", "memory://")):
        from treadle.engines.sqlite.database import Database
        from treadle.engines.sqlite.engine import SQLiteEngine
        from treadle.engines.sqlite.memory import MemoryEngine

        database = Database.from_url(url, namespace)
        return SQLiteEngine(database) if database.path else MemoryEngine(database)
    raise InvalidOption(
        f"{redact(url)!r} is not a store's URL. "
        "Use sqlite:///jobs.db, memory://, redis://host:6379 or postgresql://user@host/database."
    )


def require_psycopg() -> None:
    if not find_spec("psycopg"):
        raise InvalidOption("PostgreSQL needs psycopg. Run: pip install 'treadle[postgres]'")


def admin_of(engine: Engine) -> Admin:
    """Return the part of an engine that exports, checks and backs up its store. It is loaded only when it is needed."""
    from treadle.engines.sqlite.admin import SQLiteAdmin
    from treadle.engines.sqlite.engine import SQLiteEngine

    if isinstance(engine, SQLiteEngine):
        return SQLiteAdmin(engine)
    if re.match(POSTGRES_URL, engine.address):
        from treadle.engines.postgres.admin import PostgresAdmin
        from treadle.engines.postgres.engine import PostgresEngine

        assert isinstance(engine, PostgresEngine)
        return PostgresAdmin(engine.wire)
    from treadle.engines.redis.admin import RedisAdmin
    from treadle.engines.redis.engine import RedisEngine

    assert isinstance(engine, RedisEngine)
    return RedisAdmin(engine)
