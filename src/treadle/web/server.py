"""Serves the app with uvicorn, on a thread of its own."""

import os
import socket
import threading
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from treadle.model.errors import CannotListen
from treadle.web.application import assemble
from treadle.web.site import Site

DEFAULT_PORT = 8379
_TIME_TO_ANSWER = 5
# This is longer than clients and proxies keep an idle connection, so none sends on one as the server closes it.
_KEEP_ALIVE = 75


class _Unlogged(HttpToolsProtocol):
    """The HTTP protocol without its access log. Uvicorn's `access_log=False` would silence the whole process."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.access_log = False


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket, or raise CannotListen."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except (OSError, TypeError) as error:
        code = getattr(error, "errno", None) or 0
        cause = os.strerror(code) if code > 0 else error
        raise CannotListen(f"Cannot listen on {host}, port {port}: {cause}. Choose another.") from None
    # Accepted connections inherit this option. Plain asyncio sets it only on sockets that it creates itself.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server:
    """An HTTP server for one site, which runs on a thread of its own.

    It binds its port as soon as it is created, so a port that is taken raises at once. Port 0 picks any free port.
    """

    def __init__(self, site: Site, host: str, port: int) -> None:
        self.app = assemble(site)
        self._site = site
        config = uvicorn.Config(
            self.app,
            log_config=None,
            http=_Unlogged,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE,
            timeout_graceful_shutdown=_TIME_TO_ANSWER,
        )
        self._uvicorn = uvicorn.Server(config)
        self._socket = listen(host, port)
        self.port: int = self._socket.getsockname()[1]
        reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = f"http://{f'[{reachable}]' if ':' in reachable else reachable}:{self.port}"
        self._thread = threading.Thread(
            target=self._uvicorn.run, args=([self._socket],), name="treadle-http", daemon=True
        )

    def start(self) -> None:
        if self._site.access.exposed:
            self._site.access.token()
        self._thread.start()
        while not self._uvicorn.started:
            self._thread.join(0.001)
            if not self._thread.is_alive():
                raise CannotListen("The HTTP server failed to start. Its log has the cause.")

    def stop(self) -> None:
        """Take no more requests, and wait for those that are being answered."""
        self._site.closing = self._uvicorn.should_exit = True
        if self._thread.is_alive():
            self._thread.join()
        self._socket.close()
