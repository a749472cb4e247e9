"""Liveness and readiness probes for a supervisor, over HTTP."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from treadle.model.errors import InvalidOption
from treadle.worker.supervision.supervisor import Supervisor

_LIVE = ("/live", "/livez", "/healthz")
_READY = ("/ready", "/readyz", "/health", "/")
_HUNG_AFTER = 10.0


@contextmanager
def serve_health(supervisor: Supervisor, host: str, port: int) -> Iterator[None]:
    """Answer probes on a thread for as long as the context lasts.

    An outage of the store fails readiness but not liveness, since a restart would not mend it.
    """

    class Probe(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path not in _LIVE + _READY:
                return self.send_error(404, "Try /live or /ready")
            is_hung = time.monotonic() > supervisor.last_check + _HUNG_AFTER
            problems = ["the supervisor does not respond"] if is_hung else []
            if path in _READY:
                problems += supervisor.problems()
            body = json.dumps({"ok": not problems, "problems": problems}).encode()
            self.send_response(503 if problems else 200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
            return None

        def log_message(self, format: str, *args: object) -> None:
            pass

    try:
        server = ThreadingHTTPServer((host, port), Probe)
    except OSError as error:
        raise InvalidOption(f"Cannot serve health probes on {host}:{port}: {error.strerror}.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.2,), name="treadle-health", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
