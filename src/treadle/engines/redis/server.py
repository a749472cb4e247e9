"""What Treadle needs of a Redis server, checked once before the first job operation."""

import logging

from treadle.engines.formats import check_format
from treadle.engines.ops import Op
from treadle.engines.redis import scripts
from treadle.engines.redis.wire import UNDECLARED_KEYS, Wire, lacks_permission
from treadle.model.errors import StoreError, StoreUnavailable

log = logging.getLogger("treadle")

_READ_AN_UNDECLARED_KEY = b"return redis.call('EXISTS', KEYS[1] .. ':undeclared')"


def read_info(wire: Wire, key: bytes) -> Op[dict[str, str]]:
    """INFO, since hosted servers often deny CONFIG. Empty if this is denied too."""
    try:
        text: bytes = yield from wire.call(key, ("INFO",))
    except StoreUnavailable:
        raise
    except StoreError:
        return {}
    return dict(line.split(":", 1) for line in text.decode(errors="replace").splitlines() if ":" in line)


def check_server(wire: Wire, meta_key: bytes, *, allow_eviction: bool) -> Op[None]:
    found = yield from wire.call(meta_key, ("HGET", meta_key, "format"))
    check_format(int(found or 1), scripts.FORMAT, wire.address)
    info = yield from read_info(wire, meta_key)
    version, policy = info.get("redis_version", "7"), info.get("maxmemory_policy", "")
    if info.get("cluster_enabled") == "1" and not wire.topology.sharded:
        raise StoreError(f"{wire.address} is part of a cluster. Use a redis+cluster:// URL.")
    yield from _check_scripts(wire, meta_key)
    if int(version.partition(".")[0]) < 7:
        raise StoreError(f"{wire.address} is Redis {version}. Treadle needs Redis 7 or later, or Valkey.")
    if policy.startswith("allkeys") and not allow_eviction:
        raise StoreError(
            f"{wire.address} has the eviction policy {policy}, so it drops jobs when memory is short. Set "
            "maxmemory-policy to noeviction, or accept the loss with ?allow_eviction=true in the URL."
        )
    if policy.startswith("volatile"):
        log.warning(
            "%s has the eviction policy %s. Jobs are safe, but keys with a TTL can vanish early: prefer noeviction.",
            wire.address,
            policy,
        )


def _check_scripts(wire: Wire, meta_key: bytes) -> Op[None]:
    """Each server words its refusal differently, so this asks with a script that can fail in no other way."""
    # With a missing key, a cluster waits until a moving slot has moved.
    keys = (
        meta_key,
        meta_key + b":absent",
    )
    try:
        yield from wire.call(meta_key, (b"EVAL", _READ_AN_UNDECLARED_KEY, 2, *keys))
    except StoreError as error:
        if type(error) is not StoreError or lacks_permission(error.__cause__) or not error.__cause__:
            raise
        raise StoreError(f"{wire.address} {UNDECLARED_KEYS} It said: {error.__cause__}") from None
