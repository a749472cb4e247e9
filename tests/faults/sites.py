"""One test's store, workers and ledger."""

import http.client
import json
from contextlib import contextmanager

import psutil

import treadle
from benchmarks.chaos.ledger import Ledger
from benchmarks.chaos.processes import Machine, Server
from benchmarks.chaos.proxy import Proxy
from tests.support import eventually

LEASE = 1
PATIENCE = 30
DURABLE = ("appendonly yes", "appendfsync always")


class Site:
    """Whatever it starts is ended with the test."""

    def __init__(self, folder, namespace, stack):
        self.folder, self.namespace, self._stack = folder, namespace, stack
        self.ledger = Ledger(folder / "ledger")
        self.machines = []

    def use(self, url):
        self.url, self.app = url, self.connect(url)
        return self

    def connect(self, url):
        app = treadle.App(url, namespace=self.namespace)
        self._stack.callback(app.close)
        return app

    def server(self, *settings, **options):
        server = Server(self.folder, *settings, **options)
        self._stack.callback(server.kill)
        return server.start()

    def proxy(self, server):
        proxy = Proxy(server.port)
        self._stack.callback(proxy.close)
        return proxy

    def python(self, *arguments, url=None, env=(), **options):
        name, env = f"machine-{len(self.machines)}", {"NAMESPACE": self.namespace, **dict(env)}
        machine = Machine(name, url or self.url, self.ledger.path, *arguments, env=env, **options)
        self.machines.append(machine)
        self._stack.callback(machine.kill)
        return machine.start()

    def worker(self, *flags, target="tests.faults.jobs:app", **options):
        return self.python("-m", "treadle", "worker", target, "--lease", LEASE, *flags, **options)

    def bare_worker(self, concurrency=16, grace=25, lease=LEASE, **options):
        """One with no supervisor."""
        code = f"from tests.faults.jobs import app; app.worker(None, {concurrency}, {lease}, {grace}).run()"
        return self.python("-c", code, **options)

    @contextmanager
    def paused(self, machine):
        """It tries again if the pause came in the middle of a write, and so holds SQLite's lock."""
        while True:
            with machine.paused():
                try:
                    self.connect(f"{self.url}?timeout=0.5").queue("other").resume()
                except treadle.StoreUnavailable:
                    continue
                yield
                return

    def enqueue(self, task, *args, **options):
        return self.app.task_named(task).using(**options).enqueue(*args)

    def naps(self, count, seconds=0):
        return self.app.task_named("nap").enqueue_many((f"nap-{each}", seconds) for each in range(count))

    def open(self, name):
        (self.folder / f"{name}.open").touch()

    def saw(self, event, name=None, times=1):
        """Waits for that many lines in the ledger, and returns the last of them."""
        return eventually(lambda: self.ledger.lines(event, name)[times - 1 :], PATIENCE)[0]

    def starts(self, name=None):
        return len(self.ledger.lines("start", name))

    def counts(self):
        return {state: count for state, count in self.app.queue().counts().items() if count}

    def settles_at(self, **counts):
        try:
            eventually(lambda: self.counts() == counts, PATIENCE)
        except AssertionError:
            raise AssertionError(f"{self.counts()} never became {counts}") from None


def outcomes(job):
    return [attempt.outcome for attempt in job.info().history]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def probe(port, path):
    """The status, and the problems named. The status is None while nothing listens."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
    try:
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.status, "" if reply.status == 404 else " ".join(json.load(reply)["problems"])
    except ConnectionError:
        return None, ""
    finally:
        connection.close()
