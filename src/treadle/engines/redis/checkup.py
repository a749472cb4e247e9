"""How a Redis server is set up, and what that means for jobs."""

from collections.abc import Iterator

from treadle.engines import ops
from treadle.engines.redis.engine import RedisEngine
from treadle.engines.redis.server import read_info
from treadle.model.findings import Finding

_NEARLY_FULL = 0.9


def examine(engine: RedisEngine) -> Iterator[Finding]:
    """On a cluster, of the shard that holds this namespace's jobs."""
    info = ops.run(read_info(engine.wire, engine.prefix + b"meta"))
    if not info:
        yield Finding("version", "warning", "INFO is denied, so eviction and persistence cannot be checked.")
        return
    name = "valkey" if "valkey_version" in info else "redis"
    yield Finding("version", "ok", f"{name.capitalize()} {info.get(f'{name}_version')}")
    if info.get("role") == "slave":
        yield Finding("role", "problem", "This is a replica, which takes no writes. Name the primary.")
    yield _eviction(info.get("maxmemory_policy", "unknown"))
    yield _persistence(info)
    yield _memory(int(info.get("used_memory", 0)), int(info.get("maxmemory", 0)))


def _eviction(policy: str) -> Finding:
    if policy == "noeviction":
        return Finding("eviction", "ok", policy)
    lost = "keys with a TTL" if policy.startswith("volatile") else "jobs"
    return Finding("eviction", "warning", f"{policy} can drop {lost}. Set maxmemory-policy to noeviction.")


def _persistence(info: dict[str, str]) -> Finding:
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        return Finding("persistence", "problem", "The server's last save failed. Check its disk and its log.")
    if info.get("aof_enabled") == "1":
        return Finding("persistence", "ok", "the append-only file is on")
    return Finding(
        "persistence",
        "warning",
        "A restart loses every job since the last snapshot, if any. Set appendonly yes.",
    )


def _memory(used: int, limit: int) -> Finding:
    usage = f"{used / 1e6:,.1f} MB used" + (f" of {limit / 1e6:,.1f} MB" if limit else ", with no maxmemory")
    if limit and used > _NEARLY_FULL * limit:
        advice = "At the limit, enqueues are refused: raise maxmemory, or purge jobs."
        return Finding("memory", "problem" if used >= limit else "warning", f"{usage}. {advice}")
    return Finding("memory", "ok", usage)
