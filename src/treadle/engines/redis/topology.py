"""Which server holds a key: the only one, the one that Sentinel names, or a cluster's shard."""

import encodings.idna  # noqa: F401 - else a first connection imports it, and a fork meanwhile hangs the child
import inspect
import math
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote, urlsplit

import redis
import redis.asyncio
from redis.crc import key_slot

from treadle.engines.redis.credentials import Tokens
from treadle.engines.redis.link import NotSent
from treadle.engines.redis.node import Node
from treadle.engines.redis.packing import pack
from treadle.engines.urls import options_of, redact, timeout_of
from treadle.model import limits
from treadle.model.errors import InvalidOption
from treadle.model.interrupts import pass_on_interrupt

Address: TypeAlias = tuple[str, int]

_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS = (*_TLS_FILES, "ssl_cert_reqs", "ssl_check_hostname")
_LOGIN_OPTIONS = ("username", "password")
_OPTIONS = ("db", *_LOGIN_OPTIONS, "timeout", "allow_eviction", "sentinel_username", "sentinel_password")
DEFAULT_TIMEOUT = 5.0
_LONGEST_TIMEOUT = 120  # A write is resent for at most this long, and the server remembers it for 300 s.
_TRUST_SENTINEL_FOR = 1.0
_RETRY_SILENT_SENTINELS_AFTER = 30.0
# Newer versions of redis-py would search the disk for their own version number at each new connection.
_NO_DRIVER_INFO = (
    {"driver_info": None}
    if "driver_info" in inspect.signature(redis.connection.AbstractConnection).parameters
    else {"lib_name": None, "lib_version": None}
)
_ASYNC_TLS_OPTIONS = inspect.signature(redis.asyncio.SSLConnection).parameters.keys()


class Settings:
    """The checked contents of a Redis URL: its servers, logins, TLS options and timeout."""

    def __init__(self, url: str) -> None:
        # The rest would be dropped as a fragment, and the start of a password taken for the host.
        if "#" in url:
            raise InvalidOption("The Redis URL holds a #. In a password, write it as %23.")
        self.address = redact(url)
        try:
            parts = urlsplit(url)
            base, _, self.kind = parts.scheme.partition("+")
            hosts = [urlsplit(f"//{host}") for host in parts.netloc.rpartition("@")[2].split(",")]
            default_port = 26379 if self.kind == "sentinel" else 6379
            self.addresses = [(host.hostname or "localhost", host.port or default_port) for host in hosts]
        except ValueError:
            raise InvalidOption(
                f"{self.address} has a bad host or port. Percent-encode any password."
            ) from None
        self.tls, self.socket_path = base == "rediss", unquote(parts.path) if base == "unix" else None
        options = options_of(parts.query, _OPTIONS + (_TLS_OPTIONS if self.tls else ()))
        path = [] if base == "unix" else [unquote(part) for part in parts.path.split("/") if part]
        self.service = path.pop(0) if path and self.kind == "sentinel" else None
        db = options.get("db", "/".join(path) or "0")
        if not db.isdecimal() or (self.kind == "cluster" and int(db)):
            raise InvalidOption(f"{self.address} must end in a database number, and on a cluster in none.")
        if self.kind == "sentinel" and not self.service:
            raise InvalidOption("Name the service too: redis+sentinel://host1:26379,host2:26379/service.")
        if not self.kind and (len(hosts) > 1 or self.socket_path == ""):
            raise InvalidOption(
                f"{self.address} must name one host or socket. For more, use redis+sentinel://."
            )
        self.timeout = timeout_of(options, DEFAULT_TIMEOUT)
        if self.timeout > _LONGEST_TIMEOUT:
            raise limits.refuse("The URL's timeout", f"at most {_LONGEST_TIMEOUT} seconds", self.timeout)
        self.allow_eviction = _flag("allow_eviction", options.get("allow_eviction", "false"))
        self.login = {
            "db": int(db),
            "username": options.get("username") or unquote(parts.username or "") or None,
            "password": options.get("password") or unquote(parts.password or "") or None,
        }
        self.sentinel_login = {name: options.get(f"sentinel_{name}") for name in _LOGIN_OPTIONS}
        self.tls_options: dict[str, Any] = {name: options[name] for name in _TLS_FILES if name in options}
        for name, file in self.tls_options.items():
            if not Path(file).is_file():
                raise InvalidOption(f"The URL's {name} names {file}, which is not a file.")
        self.check_certificates(
            options.get("ssl_cert_reqs", "required"),
            hostname=_flag("ssl_check_hostname", options.get("ssl_check_hostname", "true")),
        )

    def check_certificates(self, requirement: str, *, hostname: bool) -> None:
        """Set how the server's certificate is checked.

        `requirement` may be spelled as in redis-py (`required`), or as in Celery and the ssl module
        (`CERT_REQUIRED`).
        """
        spelled = requirement.lower().removeprefix("ssl.").removeprefix("cert_")
        level = limits.one_of("The URL's ssl_cert_reqs", spelled, ("required", "optional", "none"))
        self.tls_options |= {"ssl_cert_reqs": level, "ssl_check_hostname": hostname and level != "none"}

    def node(self, address: Address, login: dict[str, Any], timeout: float | None = None) -> Node:
        """Return a node for the server at this address. It does not connect yet."""
        timeout = timeout or self.timeout / 2  # Half leaves time for another try after a silent connection.
        common: dict[str, Any] = {**login, **_NO_DRIVER_INFO, "protocol": 2}
        if self.socket_path:
            kind = "UnixDomainSocketConnection"
            common["path"] = self.socket_path
        else:
            kind = "SSLConnection" if self.tls else "Connection"
            common |= {"host": address[0], "port": address[1], "socket_keepalive": True}
        if self.tls:
            common |= self.tls_options
        if "ssl_certfile" in common:  # On a loop, redis-py 5 ignores a certificate that has no separate key.
            common.setdefault("ssl_keyfile", common["ssl_certfile"])
        blocking, on_loop = getattr(redis, kind), getattr(redis.asyncio, kind)
        has_async_form = all(name in _ASYNC_TLS_OPTIONS for name in common if name.startswith("ssl_"))
        connect_async = partial(on_loop, **common, socket_timeout=None, socket_connect_timeout=None)
        return Node(
            lambda wait: blocking(**common, socket_timeout=wait, socket_connect_timeout=wait),
            connect_async if has_async_form else None,
            timeout,
        )


def _flag(option: str, text: str) -> bool:
    return limits.one_of(f"The URL's {option}", text.lower(), ("true", "false", "1", "0")) in ("true", "1")


class Topology:
    """Says which server holds a key. This class serves a single server, and its subclasses discover theirs."""

    sharded = False
    tokens: Tokens | None = None

    def __init__(self, node: Node | None) -> None:
        self._known = [node] if node else []

    def node_for(self, key: bytes) -> Node | None:
        """Return the server that holds this key, or None if `discover` has to be called first."""
        return known[0] if (known := self._known) else None

    def primaries(self) -> list[Node]:
        return list(dict.fromkeys(self._known))

    def discover(self, deadline: float = math.inf) -> None:
        """Find out which servers hold the keys. It blocks until `deadline` at the latest, and raises NotSent on
        failure.
        """

    def renew_logins(self) -> None:
        """If the credential provider has a new token, make every connection log in with it. This may block."""
        if self.tokens and self.tokens.have_changed():
            for node in self._every_node():
                node.retire()

    def invalidate(self) -> None:
        """Forget what was discovered, because a call has failed and the servers may have changed."""

    def node_at(self, address: Address) -> Node:
        """Return the node for an address that Sentinel or a cluster has named."""
        raise InvalidOption("This Redis is a cluster. Use a redis+cluster:// URL.")

    def close(self) -> None:
        for node in self._every_node():
            node.close()

    def _every_node(self) -> list[Node]:
        return self.primaries()


class _Discovered(Topology):
    """A topology that is found by asking seeds: the Sentinels, or any nodes of a cluster."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(None)
        self._settings = settings
        self._seeds = list(settings.addresses)
        self._nodes: dict[Address, Node] = {}

    def node_at(self, address: Address) -> Node:
        return self._nodes.get(address) or self._nodes.setdefault(
            address, self._settings.node(address, self._settings.login)
        )

    def invalidate(self) -> None:
        self._known = []

    def _ask_seeds(self, login: dict[str, Any], deadline: float, *command: str) -> tuple[Address, Any]:
        """Ask each seed in turn, and return the first answer with the address that gave it.

        A seed that gives no answer moves to the end of the list, so that the next search is quick.
        """
        failure: BaseException | None = TimeoutError()
        for address in list(self._seeds):
            if (left := deadline - time.monotonic()) <= 0:
                break
            seed = self._settings.node(address, login, min(1, self._settings.timeout / 2, left))
            try:
                (answer,) = seed.send(pack(command), 1)
                if answer and not isinstance(answer, Exception):
                    return address, answer
                failure = answer or redis.ConnectionError(
                    f"{address[0]}:{address[1]} does not know the service"
                )
            except (NotSent, redis.RedisError, OSError) as error:
                pass_on_interrupt(error)
                failure = error.__cause__ if isinstance(error, NotSent) else error
            finally:
                seed.close()
            self._seeds = [*(other for other in self._seeds if other != address), address]
        raise NotSent from failure

    def _every_node(self) -> list[Node]:
        return list(self._nodes.copy().values())


class SentinelTopology(_Discovered):
    """The primary that Sentinel names.

    Sentinel is asked again every second even when nothing fails, because a replaced primary goes on taking writes,
    which are then lost.
    """

    _ask_again_at = 0.0
    _primary: Node | None = None  # The last primary that was named. It may well outlive the Sentinels.

    def node_for(self, key: bytes) -> Node | None:
        return super().node_for(key) if time.monotonic() < self._ask_again_at else None

    def discover(self, deadline: float = math.inf) -> None:
        question = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._settings.service or "")
        # Other calls keep the known primary meanwhile, so that they need not wait for the answer.
        self._ask_again_at = time.monotonic() + _TRUST_SENTINEL_FOR
        try:
            _, (host, port) = self._ask_seeds(self._settings.sentinel_login, deadline, *question)
        except NotSent:
            self._ask_again_at = time.monotonic() + _RETRY_SILENT_SENTINELS_AFTER
            if not self._primary:
                raise
        else:
            self._primary = self.node_at((host.decode(), int(port)))
            self._ask_again_at = time.monotonic() + _TRUST_SENTINEL_FOR
        self._known = [self._primary]


class ClusterTopology(_Discovered):
    """The shards of a Redis Cluster, with the node for each hash slot."""

    sharded = True

    def node_for(self, key: bytes) -> Node | None:
        with suppress(IndexError):
            return self._known[key_slot(key)]
        return None

    def discover(self, deadline: float = math.inf) -> None:
        if self._known:  # Another call has found the shards while this one waited for a thread.
            return
        asked, ranges = self._ask_seeds(self._settings.login, deadline, "CLUSTER", "SLOTS")
        slots = [self.node_at(asked)] * redis.crc.REDIS_CLUSTER_HASH_SLOTS
        for first, last, *servers in ranges:
            addresses = [((host or b"").decode().strip("?") or asked[0], port) for host, port, *_ in servers]
            slots[first : last + 1] = [self.node_at(addresses[0])] * (last - first + 1)
            self._seeds += [address for address in addresses if address not in self._seeds]
        self._known = slots


def topology_of(settings: Settings) -> Topology:
    topology: Topology
    if settings.kind:
        topology = SentinelTopology(settings) if settings.kind == "sentinel" else ClusterTopology(settings)
    else:
        topology = Topology(settings.node(settings.addresses[0], settings.login))
    if hasattr(provider := settings.login.get("credential_provider"), "is_streaming"):
        topology.tokens = Tokens(provider)
    return topology
