"""Checks how a Redis server is set up, and says what that means for jobs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from treadle.engines import ops
from treadle.engines.admin import Admin
from treadle.engines.redis.prefixes import DEFAULT_NAMESPACE
from treadle.engines.redis.server import read_info
from treadle.engines.redis.transfer import RedisTransfer
from treadle.engines.redis.wire import lacks_permission
from treadle.model.errors import InvalidOption, StoreError
from treadle.model.findings import Finding

_NEARLY_FULL = 0.9


class RedisAdmin(RedisTransfer, Admin):
    def examine(self) -> Iterator[Finding]:
        """Report on the server's version, role, eviction, persistence and memory.

        On a cluster, the server is the shard that holds this namespace's jobs.
        """
        info = ops.run(read_info(self._engine.wire, self._engine.prefix + b"meta"))
        if not info:
            yield Finding(
                "version", "warning", "INFO is denied, so eviction and persistence cannot be checked."
            )
            return
        name = "valkey" if "valkey_version" in info else "redis"
        yield Finding("version", "ok", f"{name.capitalize()} {info.get(f'{name}_version')}")
        if info.get("role") == "slave":
            yield Finding("role", "problem", "This is a replica, which takes no writes. Name the primary.")
        yield _eviction(info.get("maxmemory_policy", "unknown"))
        yield _persistence(info)
        yield _memory(int(info.get("used_memory", 0)), int(info.get("maxmemory", 0)))

    def examine_access(self) -> Iterator[Finding]:
        """Report whether the user can reach each kind of key that the namespace has, and its channels."""
        engine = self._engine
        work, sharded = engine.prefix + b"work", engine.wire.topology.sharded
        wake_up = engine.wire.call(work, (b"SPUBLISH" if sharded else b"PUBLISH", work, b""))
        advice = f"Give it these ACL rules: {acl_rules(engine.namespace, sharded=sharded)}"
        attempts: list[tuple[str, Literal["problem", "warning"], ops.Op[object]]] = [
            ("jobs cannot be used", "problem", engine.tallies()),
            ("workers and app.store cannot work", "problem", engine.keyspaces["store"].read(["doctor"])),
            ("priority queues and pipes cannot work", "warning", engine.priority_queues.names()),
            ("idle workers and results are found only by polling", "warning", wake_up),
        ]
        for lost, level, attempt in attempts:
            try:
                ops.run(attempt)
            except StoreError as error:
                if not lacks_permission(error.__cause__):
                    raise
                yield Finding("permissions", level, f"The user lacks a permission, so {lost}. {advice}")
                return
        yield Finding("permissions", "ok", "the user can reach the namespace's keys and channels")

    def back_up(self, target: Path, *, replace: bool) -> Path:
        raise InvalidOption("This copies SQLite stores. Redis has its own way: redis-cli --rdb FILE.")


def acl_rules(namespace: str, *, sharded: bool) -> str:
    """Return the ACL rules that let a Redis user do all that Treadle does in one namespace."""
    structures = f"~{{{namespace}/*" if sharded else f"~{{}}{namespace}|*"
    if namespace == DEFAULT_NAMESPACE and not sharded:
        structures = "~rpq|names ~treadle|*"  # Here priority queues and pipes have no namespace prefix.
    return f"~{{{namespace}}}:* ~{{}}{namespace}/* {structures} &{{{namespace}}}:* +@all -@dangerous +info"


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
