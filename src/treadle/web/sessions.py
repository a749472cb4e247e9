"""The login sessions of browsers.

Sessions are kept in the store, so every server on that store accepts them, and a logout ends one for all servers.
"""

import hmac
import logging
import secrets
import time

from treadle.app import App
from treadle.model.errors import StoreError
from treadle.web.roles import Role

log = logging.getLogger("treadle")

SESSION_SECONDS = 7 * 86_400
_LOCAL_SESSION_SECONDS = 3600


class LoginSessions:
    """The sessions that were started with a server's tokens. A browser's cookie holds its session's random id."""

    def __init__(self, app: App, token: str, read_token: str | None) -> None:
        self._store = app.private_store
        self._token, self._read_token = token, read_token
        self._local_expiries: dict[str, float] = {}
        # Browsers send a cookie to every port of a host, so servers of different stores need different names.
        self.cookie_name = "treadle-" + self._digest(f"cookie {app.address} {app.namespace}")[:8]

    async def start(self, role: Role) -> str:
        """Start a session, and return its id."""
        session_id = secrets.token_urlsafe(32)
        key = self._keys(session_id)[role]
        try:
            await self._store.aset(key, True, SESSION_SECONDS)
        except StoreError as error:
            # Someone has to be able to log in to empty a full store.
            log.warning("This login is valid for an hour, and on this server only: %s", error)
            self._local_expiries[key] = time.monotonic() + _LOCAL_SESSION_SECONDS
        return session_id

    async def role_of(self, session_id: str) -> Role | None:
        """Return the role that a session was started with, or None if it has ended."""
        keys = self._keys(session_id)
        for role, key in keys.items():
            if self._local_expiries.get(key, 0) > time.monotonic():
                return role
        for role, key in keys.items():
            if await self._store.aexists(key):
                return role
        return None

    async def end(self, session_id: str) -> None:
        keys = self._keys(session_id).values()
        local = [key for key in keys if self._local_expiries.pop(key, None) is not None]
        try:
            # A local session may be in the store too, if only the reply to its write was lost.
            for key in keys:
                await self._store.adelete(key)
        except StoreError:
            if not local:
                raise

    def _keys(self, session_id: str) -> dict[Role, str]:
        """Return the key under which a session is stored, for each role that it could have.

        A key is a digest, so an export holds no usable cookie, and a new token ends the sessions of the old one. The
        role is part of the key, so a server that has no read-only token cannot take a reader for a full user.
        """
        texts: dict[Role, str] = {"full": f"session {session_id}"}
        if self._read_token:
            texts["read"] = f"reader {self._read_token} {session_id}"
        return {role: "http-session:" + self._digest(text) for role, text in texts.items()}

    def _digest(self, text: str) -> str:
        return hmac.new(self._token.encode(), text.encode(), "sha256").hexdigest()
