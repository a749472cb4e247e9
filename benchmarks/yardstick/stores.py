"""The empty stores that trials run on, and how to read what each one uses."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import psycopg
import redis

from benchmarks.harness import redis_server
from benchmarks.postgres import postgres_server


class Store:
    port = 0

    def size(self) -> int:
        """The bytes that it holds."""
        raise NotImplementedError

    def cpu(self) -> float:
        """The seconds of CPU that its server has used so far."""
        return 0

    def settle(self) -> None:
        """Do now what the store would do by itself within a minute of a burst."""


class SQLite(Store):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def size(self) -> int:
        """Counted in pages, since some of them may still be in the write-ahead log."""
        total = 0
        for path in self._folder.glob("*.db"):
            with contextlib.closing(sqlite3.connect(path)) as db:
                query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                total += db.execute(query).fetchone()[0]
        return total


class Redis(Store):
    def __init__(self, client: redis.Redis, port: int) -> None:
        self._client, self.port = client, port

    def size(self) -> int:
        return self._client.info("memory")["used_memory"]

    def cpu(self) -> float:
        used = self._client.info("cpu")
        return used["used_cpu_sys"] + used["used_cpu_user"]


class Postgres(Store):
    def __init__(self, connection: psycopg.Connection, pid: int) -> None:
        self._connection, self._pid, self.port = connection, pid, connection.info.port

    def size(self) -> int:
        return self._connection.execute("SELECT pg_database_size(current_database())").fetchone()[0]

    def cpu(self) -> float:
        return family_cpu(self._pid)

    def settle(self) -> None:
        self._connection.execute("ANALYZE")


@contextlib.contextmanager
def new_store(engine: str, folder: Path) -> Iterator[Store]:
    if engine == "redis":
        with redis_server() as url, redis.Redis.from_url(url) as client:
            yield Redis(client, urlsplit(url).port)
    elif engine == "postgres":
        with postgres_server() as server, psycopg.connect(server.admin_url, autocommit=True) as connection:
            yield Postgres(connection, server.process.pid)
    else:
        yield SQLite(folder)


def family_cpu(pid: int) -> float:
    """The seconds of CPU that a process and all of its descendants have used, including those that have ended."""
    parent, total = psutil.Process(pid), 0
    for process in [parent, *parent.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total
