"""The stores behind one protocol, and the URLs that choose them."""

from treadle.engines.protocol import Engine
from treadle.engines.urls import redact
from treadle.model.errors import InvalidOption

_REDIS_SCHEMES = (
    "redis",
    "rediss",
    "unix",
    "redis+sentinel",
    "rediss+sentinel",
    "redis+cluster",
    "rediss+cluster",
)


def open_engine(url: str, namespace: str) -> Engine:
    """Checks the URL. Nothing is opened until the first call."""
    if not isinstance(url, str):
        raise InvalidOption(f"A store's URL must be text, not {type(url).__name__}.")
    scheme, separator, _ = url.partition("://")
    if separator and scheme in ("sqlite", "memory"):
        from treadle.engines.sqlite.engine import SQLiteEngine

        return SQLiteEngine.from_url(url, namespace)
    if separator and scheme in _REDIS_SCHEMES:
        from treadle.engines.redis.engine import RedisEngine

        return RedisEngine.from_url(url, namespace)
    raise InvalidOption(
        f"{redact(url)!r} is not a store's URL. Use sqlite:///jobs.db, memory:// or redis://host:6379."
    )
