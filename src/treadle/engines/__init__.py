"""The stores behind one protocol, and the URLs that choose them."""

import re
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeAlias, cast

from treadle.engines.admin import Admin
from treadle.engines.protocol import Engine
from treadle.engines.urls import redact, split_query
from treadle.model.errors import InvalidOption

if TYPE_CHECKING:
    import redis
    import redis.asyncio

    from treadle.engines.postgres.engine import PostgresEngine
    from treadle.engines.postgres.outbox import Outbox

Location: TypeAlias = (
    "str | redis.Redis | redis.RedisCluster | redis.asyncio.Redis | redis.asyncio.RedisCluster"
)
"""A store's URL, or a redis-py client whose settings lead to it."""

_REDIS_URL = r"(unix|rediss?(\+sentinel|\+cluster)?)://"
_POSTGRES_URL = r"postgres(ql)?(\+\w+)?://"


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
    if re.match(_POSTGRES_URL, url):
        return _open_postgres(url, namespace)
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


def _open_postgres(url: str, namespace: str) -> "PostgresEngine":
    if not find_spec("psycopg"):
        raise InvalidOption("PostgreSQL needs psycopg. Run: pip install 'treadle[postgres]'")
    from treadle.engines.postgres.engine import PostgresEngine

    return PostgresEngine(url, namespace)


def postgres_of(engine: Engine) -> "PostgresEngine | None":
    """Return the engine if it is the PostgreSQL one. Asking does not import psycopg."""
    return cast("PostgresEngine", engine) if re.match(_POSTGRES_URL, engine.address) else None


def open_outbox(url: str | None, engine: Engine, namespace: str) -> "Outbox | None":
    """Return the outbox at `url`, or else the one that a PostgreSQL store has in its own database.

    A store in memory has none, since the jobs that it took from an outbox would be lost with its process.
    """
    if url is not None and not (isinstance(url, str) and re.match(_POSTGRES_URL, url)):
        raise InvalidOption("outbox must be a PostgreSQL URL, such as postgresql://user@host/database.")
    holder = postgres_of(engine)
    if url is not None and redact(url) != engine.address:
        holder = _open_postgres(url, namespace)
    if holder is None or not engine.shared:
        return None
    from treadle.engines.postgres.outbox import Outbox

    return Outbox(holder)


def admin_of(engine: Engine) -> Admin:
    """Return the part of an engine that exports, checks and backs up its store. It is loaded only when it is needed."""
    from treadle.engines.sqlite.admin import SQLiteAdmin
    from treadle.engines.sqlite.engine import SQLiteEngine

    if isinstance(engine, SQLiteEngine):
        return SQLiteAdmin(engine)
    if postgres := postgres_of(engine):
        from treadle.engines.postgres.admin import PostgresAdmin

        return PostgresAdmin(postgres.wire)
    from treadle.engines.redis.admin import RedisAdmin
    from treadle.engines.redis.engine import RedisEngine

    assert isinstance(engine, RedisEngine)
    return RedisAdmin(engine)
