"""The key-value store, over HTTP."""

from typing import Any

from treadle.engines.ops import Op, twins
from treadle.model import errors, limits
from treadle.model.limits import Duration
from treadle.web.client.connection import Connection, escape
from treadle.web.schemas import KEY_NOT_FOUND


class RemoteStore:
    """The key-value store over HTTP. It is `client.store`. Values travel as JSON, and cannot be None."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _get(self, key: str, default: Any = None) -> Op[Any]:
        """Return a key's value, or `default` if the key is missing. A server that is down raises an error instead."""
        try:
            return (yield from self._ask("GET", escape(key)))["value"]
        except errors.RequestRefused as error:
            if str(error) != KEY_NOT_FOUND:
                raise
            return default

    def _set(self, key: str, value: Any, ttl: Duration | None = None) -> Op[None]:
        """Store a value under a key. It expires after `ttl`, or never if that is None."""
        body = {"value": value, "ttl": None if ttl is None else limits.seconds("ttl", ttl, positive=True)}
        yield from self._ask("PUT", escape(key), body)

    def _delete(self, key: str) -> Op[bool]:
        """Delete a key, and return whether it existed."""
        return bool((yield from self._ask("DELETE", escape(key)))["success"])

    def _exists(self, key: str) -> Op[bool]:
        """Return whether a key exists."""
        return bool((yield from self._ask("GET", f"{escape(key)}/exists"))["exists"])

    def _ttl(self, key: str) -> Op[int]:
        """Return the seconds until a key expires: -1 if it never does, and -2 if the key is missing."""
        return int((yield from self._ask("GET", f"{escape(key)}/ttl"))["ttl"])

    def _keys(self, pattern: str = "*") -> Op[list[str]]:
        """Return the keys that match a glob pattern, in sorted order."""
        return list((yield from self._ask("GET", "keys", pattern=pattern))["keys"])

    def _flush(self) -> Op[None]:
        """Delete every key. Jobs, priority queues and pipes are not affected."""
        yield from self._ask("POST", "flush")

    def _ask(self, method: str, path: str, body: object = None, **query: Any) -> Op[dict[str, Any]]:
        return self._connection.request(dict[str, Any], method, f"/storage/{path}", body, **query)

    get, aget = twins(_get)
    set, aset = twins(_set)
    delete, adelete = twins(_delete)
    exists, aexists = twins(_exists)
    ttl, attl = twins(_ttl)
    keys, akeys = twins(_keys)
    flush, aflush = twins(_flush)
