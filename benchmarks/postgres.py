"""Throw-away PostgreSQL servers, standbys and poolers, on free loopback ports."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.harness import free_port, listening, running, wait_until

NO_DURABILITY = (
    "fsync=off",
    "full_page_writes=off",
    "wal_level=minimal",
    "max_wal_senders=0",
    "autovacuum_naptime=1d",
)

# PostgreSQL refuses to run as root.
_AS_OWNER = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}


def _program(name: str) -> str:
    """Debian keeps the server's programs off the PATH."""
    folders = [*map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)), "/usr/sbin"]
    if found := shutil.which(name) or shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise RuntimeError(f"{name} is not installed. Run: make postgres")


def _run(name: str, *words: object) -> str:
    return subprocess.check_output(
        [_program(name), *map(str, words)], text=True, cwd="/", **_AS_OWNER
    ).strip()


@contextlib.contextmanager
def _folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        if _AS_OWNER:
            shutil.chown(folder, "postgres", "postgres")
        yield Path(folder)


class Server:
    """One server. `url` names the database "app" and the ordinary role that owns it, and `admin_url` a superuser."""

    def __init__(self, folder: Path, settings: tuple[str, ...]) -> None:
        self.data, self.log, self.port, self._settings = (
            folder / "data",
            folder / "log",
            free_port(),
            settings,
        )
        self.url = f"postgresql://app@127.0.0.1:{self.port}/app"
        self.admin_url = f"postgresql://admin@127.0.0.1:{self.port}/app"
        self.login = ("-h", "127.0.0.1", "-p", str(self.port), "-U", "admin")
        self.process: subprocess.Popen | None = None

    def start(self) -> None:
        command = [_program("postgres"), "-D", self.data, "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        command += [word for setting in self._settings for word in ("-c", setting)]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stderr=log, cwd="/", start_new_session=True, **_AS_OWNER)
        is_ready = [_program("pg_isready"), "-q", "-d", "postgres", *self.login]
        wait_until(lambda: subprocess.run(is_ready).returncode == 0, self.process, timeout=60)

    def kill(self) -> None:
        """End all of its processes at once, so that whatever was only in their memory is lost."""
        self.process.send_signal(signal.SIGSTOP)
        children = psutil.Process(self.process.pid).children()
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        self.process.send_signal(signal.SIGCONT)
        self.stop()

    def stop(self) -> None:
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait(30)

    def run_sql(self, *statements: str) -> str:
        return _run(
            "psql",
            "-XAtq",
            "-v",
            "ON_ERROR_STOP=1",
            "-d",
            "postgres",
            *self.login,
            *(f"-c{each}" for each in statements),
        )


@contextlib.contextmanager
def _started(server: Server) -> Iterator[Server]:
    try:
        server.start()
        yield server
    finally:
        server.stop()


@contextlib.contextmanager
def postgres_server(*settings: str) -> Iterator[Server]:
    """Yield an empty server that has these settings, each as NAME=VALUE, and otherwise the default ones."""
    with _folder() as folder:
        server = Server(folder, settings)
        _run(
            "initdb",
            "-D",
            server.data,
            "-U",
            "admin",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        )
        with _started(server):
            server.run_sql("CREATE ROLE app LOGIN", "CREATE DATABASE app OWNER app")
            yield server


@contextlib.contextmanager
def synchronous_standby(primary: Server) -> Iterator[Server]:
    """Yield a standby for whose disk each of the primary's commits waits. `SELECT pg_promote()` promotes it."""
    with _folder() as folder:
        standby = Server(folder, ())
        _run("pg_basebackup", "-D", standby.data, "-R", "-c", "fast", "--no-sync", *primary.login)
        with _started(standby):
            primary.run_sql("ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()")
            wait_until(
                lambda: primary.run_sql("SELECT sync_state FROM pg_stat_replication") == "sync",
                standby.process,
            )
            yield standby


@contextlib.contextmanager
def pgbouncer(server_url: str) -> Iterator[str]:
    """Yield the URL of a PgBouncer in transaction mode, in front of a server's database."""
    port, server_port = free_port(), server_url.rpartition(":")[2].partition("/")[0]
    with _folder() as folder:
        (settings := folder / "pgbouncer.ini").write_text(
            f"[databases]\napp = host=127.0.0.1 port={server_port} user=app\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n"
        )
        with running([_program("pgbouncer"), "-q", str(settings)], cwd="/", **_AS_OWNER) as process:
            wait_until(lambda: listening(port), process, timeout=10)
            yield f"postgresql://app@127.0.0.1:{port}/app"
