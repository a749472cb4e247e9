"""Measures how much of a store one job takes: `python -m benchmarks.footprint`."""

import tempfile
from collections.abc import Callable

import apsw
import redis

import treadle
from benchmarks.harness import redis_server

JOBS = 50_000


def measure(name: str, url: str, used: Callable[[], int]) -> None:
    app = treadle.App(url)

    @app.task(name="shop.resize")
    def resize(photo: str) -> None:
        pass

    app.jobs()  # which creates the tables
    empty = used()
    resize.map(f"{number:0100}" for number in range(JOBS))
    pending = used() - empty
    app.worker().run(burst=True)
    print(f"{name}: {pending / JOBS:.0f} bytes pending, {(used() - empty) / JOBS:.0f} completed")


def main() -> None:
    with redis_server() as url, tempfile.TemporaryDirectory() as folder:
        server, file = redis.Redis.from_url(url), apsw.Connection(f"{folder}/jobs.db")
        measure("Redis", url, lambda: server.info()["used_memory"])
        measure(
            "SQLite",
            f"sqlite:///{file.filename}",
            lambda: file.pragma("page_count") * file.pragma("page_size"),
        )


if __name__ == "__main__":
    main()
