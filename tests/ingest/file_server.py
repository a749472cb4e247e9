"""A local HTTP server of one file, whose answers a test can bend."""

import contextlib
import hashlib
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Answer:
    status: int
    headers: dict
    body: bytes = b""
    stall: bool = False  # after the body, keep the connection open and silent


class FileServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, content, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/file"
        self.content = content
        self.bend = lambda answer, number: None
        self.requests = []
        self.lock, self.closing = threading.Lock(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def ranges(self):
        """The (start, end) of every part that was asked for, the probe aside."""
        asked = (re.findall(r"\d+", request["Range"]) for request in self.requests if "If-Range" in request)
        return sorted((int(first), int(last) + 1) for first, last in asked)

    def answer(self, request):
        body, status = self.content, 200
        headers = {"ETag": f'"{hashlib.sha1(body).hexdigest()}"'}
        validator = request.get("If-Range", "")
        if "Range" in request and (not validator.startswith('"') or validator == headers["ETag"]):
            first, last = map(int, re.findall(r"\d+", request["Range"]))
            sent = f"{first}-{min(last, len(body) - 1)}" if first < len(body) else "*"
            headers["Content-Range"] = f"bytes {sent}/{len(body)}"
            body, status = body[first : last + 1], 206 if first < len(body) else 416
        answer = Answer(status, headers | {"Content-Length": len(body)}, body)
        with self.lock:
            self.requests.append(request)
            number = len(self.requests)
        return self.bend(answer, number) or answer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        answer = self.server.answer(self.headers)
        with contextlib.suppress(OSError):
            self.send_response(answer.status)
            for name, value in answer.headers.items():
                if value is not None:
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.body)
        if answer.stall:
            self.server.closing.wait(60)

    def log_message(self, *_):
        pass
