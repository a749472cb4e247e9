"""Downloads from a local server: parts against a throttle, memory for a large file, and speed beside curl."""

import argparse
import contextlib
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.harness import figure, medians, print_table, rate
from benchmarks.rows import Row, print_rows
from treadle.ingest.download import download

MB = 10**6
BLOCK = memoryview(bytes(range(256)) * 1024)
THROTTLED_MB, THROTTLE = 40, 16 * MB
MEASURED = """
import resource, sys
from treadle.ingest.download import download
download(*sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=2000, help="size of the large file")
    large = parser.parse_args().megabytes
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        base, path = f"http://127.0.0.1:{server.server_port}", Path(folder, "file")
        fetch = partial(download, f"{base}/{THROTTLED_MB * MB}/{THROTTLE}", path)
        speeds = medians(
            {f"throttled, parts={n}": partial(rate, THROTTLED_MB, partial(fetch, n)) for n in (1, 4)}
        )
        url, start = f"{base}/{large * MB}/inf", time.perf_counter()
        peak = int(subprocess.check_output([sys.executable, "-c", MEASURED, url, path])) / MB
        speeds[f"{large:,} MB, parts=4"] = large / (time.perf_counter() - start)
        path.unlink()
        if shutil.which("curl"):
            curl = partial(
                subprocess.run, ["sh", "-c", 'curl -sfo "$1" "$0" && sync "$1"', url, path], check=True
            )
            speeds[f"{large:,} MB, curl and sync"] = rate(large, curl)
        server.shutdown()
    print_table(["", "MB/s"], ([name, figure(speed)] for name, speed in speeds.items()))
    print_rows(
        [
            Row(
                "4 parts, throttled, MB/s",
                speeds["throttled, parts=4"],
                "1 part",
                speeds["throttled, parts=1"],
                3.5,
            ),
            Row.limit(f"peak MB of memory for {large:,} MB", peak, 100),
        ]
    )


if __name__ == "__main__":
    main()
