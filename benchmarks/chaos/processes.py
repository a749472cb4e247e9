"""Redis servers and workers that can be killed, paused and started again."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from benchmarks.harness import wait_until

ROOT = Path(__file__).parents[2]


def free_port() -> int:
    """Below the ports that the system hands out, so that nothing takes it while its server is down."""
    while True:
        port = random.SystemRandom().randrange(10_000, 30_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Program:
    """A command in a process group of its own, with its output in a file."""

    def __init__(self, command: list[str], log: Path, **options) -> None:
        self._command, self._log, self._options = command, log, options
        self.process = None

    def start(self):
        with self._log.open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | self._options
            self.process = subprocess.Popen(self._command, start_new_session=True, **options)
        return self

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def children(self) -> list[psutil.Process]:
        """Without multiprocessing's resource tracker."""
        found = []
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.Error):
                if "--multiprocessing-fork" in child.cmdline():
                    found.append(child)
        return found

    def signal_all(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    @contextlib.contextmanager
    def paused(self):
        self.signal_all(signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal_all(signal.SIGCONT)

    def kill(self) -> None:
        if self.process:
            self.signal_all(signal.SIGKILL)
            self.process.wait()
            self.process = None


class Server(Program):
    """A redis-server on loopback, with `settings` as the lines of its configuration."""

    def __init__(self, folder: Path, *settings: str, sentinel: bool = False) -> None:
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.admin = redis.Redis("127.0.0.1", self.port, retry=Retry(NoBackoff(), 1), protocol=2)
        home = folder / f"redis-{self.port}"
        home.mkdir()
        lines = ["bind 127.0.0.1", f"port {self.port}", *([] if sentinel else ['save ""']), *settings]
        (home / "redis.conf").write_text("\n".join(lines) + "\n")
        command = ["redis-server", str(home / "redis.conf"), *(["--sentinel"] if sentinel else [])]
        super().__init__(command, home / "log", cwd=home)

    def start(self):
        super().start()
        wait_until(self._listening, self.process, timeout=30)
        return self

    def _listening(self) -> bool:
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self) -> None:
        self.admin.close()
        super().kill()


class Machine(Program):
    """A Python program whose jobs use the store at `url`, and write to `ledger` under this `name`."""

    def __init__(self, name: str, url: str, ledger: Path, *arguments: object, env=(), **options) -> None:
        self.name = name
        variables = {"TREADLE_URL": url, "LEDGER": str(ledger), "MACHINE": name, "PYTHONPATH": str(ROOT)}
        super().__init__(
            [sys.executable, *map(str, arguments)],
            ledger.with_name(f"{name}.log"),
            cwd=ledger.parent,
            env=os.environ | variables | dict(env),
            **options,
        )
