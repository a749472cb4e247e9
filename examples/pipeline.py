"""Stream a feed, download the files that it announces, parse them, and flush their rows to JSON Lines.

    python -m examples.pipeline [FOLDER]

It serves its own feed on a loopback port. The feed breaks off every few lines, and the stream resumes.
"""

import csv
import json
import sys
import tempfile
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import treadle
from treadle.ingest import sources
from treadle.ingest.sinks.jsonl import JsonLinesSink

STATIONS, READINGS, LINES_BEFORE_A_BREAK = 12, 250, 5


@dataclass
class Announcement:
    station: int
    url: str


@dataclass
class Reading:
    station: int
    minute: int
    celsius: float


class Feed(BaseHTTPRequestHandler):
    """/feed/N announces the stations after N, and /readings/N is one station's CSV."""

    def do_GET(self) -> None:
        _, kind, number = self.path.split("/")
        if kind == "feed":
            stations = range(int(number) + 1, STATIONS + 1)
            lines = [
                json.dumps({"station": n, "url": f"http://{self.headers['Host']}/readings/{n}"})
                for n in stations
            ]
            sent = lines[:LINES_BEFORE_A_BREAK]
        else:
            sent = lines = ["minute,celsius", *(f"{n},{int(number) + n / 100}" for n in range(READINGS))]
        self.send_response_only(200)
        self.send_header("Content-Length", str(sum(len(line) + 1 for line in lines)))
        self.end_headers()
        self.wfile.write("".join(f"{line}\n" for line in sent).encode())


def build(folder: Path, server: str) -> treadle.App:
    app = treadle.App(f"sqlite:///{folder}/treadle.db")
    sink = JsonLinesSink(folder / "readings.jsonl")

    @app.batch_task(size=500, every=1.0)
    def flush(readings: list[Reading]) -> None:
        sink.write(readings)

    @app.task
    def parse(station: int, path: Path) -> None:
        with path.open(newline="") as file:
            flush.map(
                Reading(station, int(row["minute"]), float(row["celsius"])) for row in csv.DictReader(file)
            )

    @app.task
    async def fetch(announced: Announcement) -> None:
        path = folder / f"station-{announced.station}.csv"
        await treadle.adownload(announced.url, path)
        await parse.aenqueue(announced.station, path)

    @app.stream(into=fetch, backoff=treadle.linear(0.1))
    def announcements(cursor: int | None):
        return sources.json_lines(f"{server}/feed/{cursor or 0}", checkpoint=lambda item: item["station"])

    return app


def main(folder: Path) -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), Feed) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        build(folder, f"http://127.0.0.1:{server.server_port}").worker().run(burst=True)
        server.shutdown()
    output = folder / "readings.jsonl"
    print(f"{len(output.read_text().splitlines()):,} readings are in {output}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else tempfile.mkdtemp()).absolute())
