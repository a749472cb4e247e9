"""Downloads from a local server: parts against a throttle, memory for a large file, and speed beside curl."""

import contextlib
import math
import re
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.cases import NO_ENGINE, Case, Plan
from benchmarks.harness import paired, rate, seconds_and_peak
from benchmarks.rows import Row
from treadle.ingest.download import download

MB = 10**6
BLOCK = memoryview(bytes(range(256)) * 1024)
THROTTLED_MB, THROTTLE = 40, 16 * MB
LARGE_MB = 2000
DOWNLOAD = "import sys; from treadle.ingest.download import download; download(*sys.argv[1:])"


class Handler(BaseHTTPRequestHandler):
    """Answers /SIZE/SPEED with SIZE bytes, at up to SPEED bytes a second on each connection."""

    def do_GET(self):
        size, speed = map(float, self.path.split("/")[1:])
        first, last = map(int, re.findall(r"\d+", self.headers.get("Range", f"0-{size - 1:.0f}")))
        length = last + 1 - first
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", length)
        self.send_header("Content-Range", f"bytes {first}-{last}/{size:.0f}")
        self.end_headers()
        start = time.monotonic()
        with contextlib.suppress(ConnectionError):
            for sent in range(0, length, len(BLOCK)):
                block = BLOCK[: length - sent]
                if (early := start + (sent + len(block)) / speed - time.monotonic()) > 0:
                    time.sleep(early)
                self.wfile.write(block)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def served(megabytes: int, speed: float) -> Iterator[tuple[str, Path]]:
    """Yields a file's URL, and a path to save it at."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{megabytes * MB}/{speed}", Path(folder, "file")
        finally:
            server.shutdown()


def throttled(plan: Plan) -> Iterator[Row]:
    with served(THROTTLED_MB, THROTTLE) as (url, path):
        trials = (partial(rate, THROTTLED_MB, partial(download, url, path, parts)) for parts in (4, 1))
        four, one = paired(*trials, plan.rounds)
    yield Row(f"4 parts at {THROTTLE // MB} MB/s a connection, MB/s", four, "1 part", one, 3.5)


def large(plan: Plan) -> Iterator[Row]:
    with served(LARGE_MB, math.inf) as (url, path):
        seconds, peak = seconds_and_peak("-c", DOWNLOAD, url, str(path))
        path.unlink()
        command = ["sh", "-c", 'curl -sfo "$1" "$0" && sync "$1"', url, path]
        curl = rate(LARGE_MB, partial(subprocess.check_call, command)) if shutil.which("curl") else None
    yield Row(f"{LARGE_MB:,} MB with no throttle, MB/s", LARGE_MB / seconds, "curl and sync", curl)
    yield Row.limit(f"{LARGE_MB:,} MB, peak MB of memory", peak, 100)


CASES = [Case("throttled", throttled, NO_ENGINE), Case("large", large, NO_ENGINE)]
