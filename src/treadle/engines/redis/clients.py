"""Reads the settings of a user's redis-py client.

Its connections are not borrowed: they may decode replies, and may send a write again after a lost reply.
"""

import ssl
from typing import Any
from urllib.parse import quote

import redis
import redis.asyncio

from treadle.engines.redis.topology import Settings
from treadle.model.errors import InvalidOption

_LOGIN_OPTIONS = ("username", "password", "credential_provider", "client_name")
_TLS_ONLY_WHEN_BLOCKING = ("ssl_validate_ocsp", "ssl_validate_ocsp_stapled")


def settings_of(client: Any) -> Settings:
    """Return a client's settings. Their `address` is a URL that holds no secret."""
    if isinstance(client, redis.RedisCluster | redis.asyncio.RedisCluster):
        options = client.get_connection_kwargs()
        kind: Any = options.get(
            "connection_class", redis.SSLConnection if options.get("ssl") else redis.Connection
        )
        nodes = [(node.host, int(node.port)) for node in client.nodes_manager.startup_nodes.values()]
        _refuse_custom(kind, options, hook=client.nodes_manager.address_remap)
        return _settings(f"{_scheme(kind)}+cluster://{_hosts(nodes)}", options)
    if not isinstance(client, redis.Redis | redis.asyncio.Redis):
        raise InvalidOption(f"A store must be a URL or a redis-py client, not {type(client).__name__}.")
    pool: Any = client.connection_pool
    kind, options = pool.connection_class, pool.connection_kwargs
    _refuse_custom(kind, options, hook=options.get("redis_connect_func"))
    db = options.get("db") or 0
    if manager := getattr(pool, "sentinel_manager", None):
        sentinels = [each.connection_pool.connection_kwargs for each in manager.sentinels]
        hosts = _hosts([(each["host"], each["port"]) for each in sentinels])
        url = f"{_scheme(kind)}+sentinel://{hosts}/{quote(pool.service_name, safe='')}/{db}"
        return _settings(url, options, manager.sentinel_kwargs)
    if "path" in options:
        return _settings(f"unix://{quote(str(options['path']))}?db={db}", options)
    host = _hosts([(options.get("host", "localhost"), options.get("port", 6379))])
    return _settings(f"{_scheme(kind)}://{host}/{db}", options)


def _settings(url: str, options: dict[str, Any], sentinel: dict[str, Any] | None = None) -> Settings:
    settings = Settings(url)
    if settings.tls:
        settings.tls_options |= {
            name: value
            for name, value in options.items()
            if name.startswith("ssl_") and value not in (None, False)
        }
        requirement = options.get("ssl_cert_reqs", "required") or "none"
        settings.check_certificates(
            requirement if isinstance(requirement, str) else ssl.VerifyMode(requirement).name,
            hostname=bool(options.get("ssl_check_hostname", True)),
        )
    for login, given in ((settings.login, options), (settings.sentinel_login, sentinel or {})):
        login.update({name: given[name] for name in _LOGIN_OPTIONS if given.get(name)})
    return settings


def _refuse_custom(kind: type, options: dict[str, Any], hook: object) -> None:
    """Refuse a client whose settings cannot be copied.

    Without such a setting, Treadle could reach another server than the client does, or trust it on other terms.
    """
    if hook or not kind.__module__.startswith("redis.") or any(map(options.get, _TLS_ONLY_WHEN_BLOCKING)):
        raise InvalidOption(
            "Treadle opens its own connections with the client's settings, and cannot copy a custom connection "
            "class, a connect function, an address_remap or OCSP checks. Give it a URL instead."
        )


def _scheme(kind: type) -> str:
    return "rediss" if issubclass(kind, redis.SSLConnection | redis.asyncio.SSLConnection) else "redis"


def _hosts(addresses: list[tuple[str, int]]) -> str:
    return ",".join(f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in addresses)
