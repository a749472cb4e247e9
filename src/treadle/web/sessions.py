"""The login sessions of browsers.

Sessions are kept in the store, so every server on that store accepts them, and a logout ends one for all servers.
"""

import hmac
import logging
import secrets
import time

from treadle.app import App
from treadle.model.errors import StoreError

log = logging.getLogger("treadle")

SESSION_SECONDS = 7 * 86_400
_LOCAL_SESSION_SECONDS = 3600


class LoginSessions:
    """The sessions that were started with one token. A browser's cookie holds the random id of its session."""

    def __init__(self, app: App, token: str) -> None:
        self._store = app.private_store
        self._token = token
        self._local_expiries: dict[str, float] = {}
        # Browsers send a cookie to every port of a host, so servers of different stores need different names.
        self.cookie_name = "treadle-" + self._digest(f"cookie {app.address} {app.namespace}")[:8]

    async def start(self) -> str:
        """Start a session, and return its id."""
        session_id = secrets.token_urlsafe(32)
        key = self._key(session_id)
        try:
            await self._store.aset(key, True, SESSION_SECONDS)
        except StoreError as error:
            # Someone has to be able to log in to empty a full store.
            log.warning("This login is valid for an hour, and on this server only: %s", error)
            self._local_expiries[key] = time.monotonic() + _LOCAL_SESSION_SECONDS
        return session_id

    async def is_active(self, session_id: str) -> bool:
        key = self._key(session_id)
        return self._local_expiries.get(key, 0) > time.monotonic() or await self._store.aexists(key)

    async def end(self, session_id: str) -> None:
        key = self._key(session_id)
        was_local = self._local_expiries.pop(key, None) is not None
        try:
            # A local session may be in the store too, if only the reply to its write was lost.
            await self._store.adelete(key)
        except StoreError:
            if not was_local:
                raise

    def _key(self, session_id: str) -> str:
        """Return the key under which a session is stored.

        The key is a digest, so an export holds no usable cookie, and a new token ends every session.
        """
        return "http-session:" + self._digest(f"session {session_id}")

    def _digest(self, text: str) -> str:
        return hmac.new(self._token.encode(), text.encode(), "sha256").hexdigest()
