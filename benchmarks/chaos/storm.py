"""One chaos run: a store, three machines, a producer, and faults drawn from a seed."""

import random
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import psycopg

from benchmarks.chaos import orders, tasks
from benchmarks.chaos.evidence import Evidence, Fault
from benchmarks.chaos.flow_control import one_job_a_tick
from benchmarks.chaos.ledger import Ledger
from benchmarks.chaos.processes import Machine, Server
from benchmarks.chaos.proxy import Proxy
from benchmarks.chaos.workloads import WORKLOADS
from benchmarks.harness import wait_until
from benchmarks.postgres import postgres_server, synchronous_standby

MACHINES = 3
_STUCK_AFTER = 30.0


class Storm:
    """With `outbox`, a store that is not PostgreSQL gets its orders through an outbox, which has faults of its own."""

    def __init__(
        self, engine: str, folder: Path, seed: int, lease: float, stack: ExitStack, *, outbox: bool = False
    ) -> None:
        self._chance, self._lease = random.Random(seed), lease
        self._ledger = Ledger(folder / "ledger")
        self._jobs, self._sent, self._faults = {}, {}, []
        self._names: dict[str, list[str]] = {kind: [] for kind in WORKLOADS}
        self._strikes = [self._kill_process, self._kill_machine, self._stop_machine]
        self._strikes += [self._pause_process, self._pause_machine]
        names = [f"machine-{each}" for each in range(MACHINES)]
        urls = dict.fromkeys([*names, "producer", "orders"], f"sqlite:///{folder}/treadle.db")
        self._stack, self._orders, self._outbox, env = stack, None, None, {}
        if engine != "sqlite":
            self._start_redis(folder) if engine == "redis" else self._start_postgres()
            self._proxies = {name: Proxy(self._server.port) for name in urls}
            for name, proxy in self._proxies.items():
                stack.callback(proxy.close)
                address = self._server.url.replace(f":{self._server.port}", f":{proxy.port}")
                urls[name] = f"{address}?timeout={lease if name in names else 60}"
            self._strikes += [self._cut_link, self._silence_link, self._lose_replies, self._kill_server]
        if engine == "postgres":
            env = {"DATABASE_URL": urls["orders"].partition("?")[0]}
        elif outbox:
            env = dict.fromkeys(("DATABASE_URL", "OUTBOX_URL"), self._start_outbox())
        if env:
            self._orders = Machine(
                "orders", urls["orders"], self._ledger.path, "-m", orders.__name__, env=env
            )
            stack.callback(self._orders.kill)
        tasks.app.bind(urls["producer"])
        stack.callback(tasks.app.close)
        command = ("-m", "treadle", "worker", "benchmarks.chaos.tasks:app", "--lease", lease, "--grace", 0.1)
        self._machines = [
            Machine(name, urls[name], self._ledger.path, *command, "--url", urls[name], env=env)
            for name in names
        ]
        for machine in self._machines:
            stack.callback(machine.kill)
            machine.start()

    def _start_redis(self, folder: Path) -> None:
        self._server = Server(folder, "appendonly yes", "appendfsync always")
        self._stack.callback(self._server.kill)
        self._server.start()
        self._reply_to_a_write = {"request": b"EVALSHA"}

    def _start_postgres(self) -> None:
        self._server = self._stack.enter_context(postgres_server())
        with psycopg.connect(self._server.url) as connection:
            connection.execute(orders.TABLE)
        self._standby = self._stack.enter_context(synchronous_standby(self._server))
        self._strikes.append(self._promote_standby)
        self._reply_to_a_write = {"reply": b"CALL"}

    def _start_outbox(self) -> str:
        """Returns the URL by which every process reaches it."""
        self._outbox = self._stack.enter_context(postgres_server())
        self._outbox_link = Proxy(self._outbox.port)
        self._stack.callback(self._outbox_link.close)
        with psycopg.connect(self._outbox.url) as connection:
            connection.execute(orders.TABLE)
        self._strikes += [self._kill_outbox, self._lose_outbox_reply]
        return self._outbox.url.replace(f":{self._outbox.port}", f":{self._outbox_link.port}")

    def run(self, jobs: int, faults: int) -> Evidence:
        """Every kind of fault strikes once before any strikes again, each in the middle of a share of the jobs."""
        strikes = []
        with ThreadPoolExecutor(1) as producer:
            for turn in range(faults):
                strikes = strikes or self._chance.sample(self._strikes, len(self._strikes))
                strike, victim = strikes.pop(), self._chance.choice(self._machines)
                wait_until(lambda victim=victim: self._is_up(victim), victim.process)
                numbers = range(jobs * turn // faults, jobs * (turn + 1) // faults)
                producing = producer.submit(self._produce, numbers, random.Random(self._chance.random()))
                if self._orders and not self._orders.process:
                    self._orders.start()
                time.sleep(self._chance.uniform(0.02, 0.3))
                began = time.monotonic()
                strike(victim)
                of_servers = (
                    self._kill_server,
                    self._promote_standby,
                    self._kill_outbox,
                    self._lose_outbox_reply,
                )
                machine = None if strike in of_servers else victim.name
                kind = strike.__name__.strip("_").replace("_", " ")
                self._faults.append(Fault(kind, machine, began, time.monotonic()))
                producing.result()
                if self._orders and (turn % 2 or turn == faults - 1):
                    self._orders.kill()
        tasks.app.schedules.pause(tasks.SCHEDULE)
        if self._outbox:
            orders.wait_for_jobs(self._outbox.url, _STUCK_AFTER)
        self._wait_for_calm()
        return Evidence(tasks.app, self._ledger, self._jobs, self._sent, self._faults)

    def violations(self, evidence: Evidence) -> Iterator[str]:
        yield from evidence.violations()
        yield from one_job_a_tick(evidence)
        if self._orders:
            yield from orders.violations((self._outbox or self._server).url)
        for kind, names in self._names.items():
            yield from WORKLOADS[kind].violations(evidence, names)

    def _produce(self, numbers: range, chance: random.Random) -> None:
        kinds = chance.choices(list(WORKLOADS), [each.share for each in WORKLOADS.values()], k=len(numbers))
        produced = {}
        for kind in sorted(WORKLOADS, key=lambda kind: WORKLOADS[kind].share):
            names = produced[kind] = [
                f"{kind}-{number}" for number, drawn in zip(numbers, kinds, strict=True) if drawn == kind
            ]
            self._sent |= dict.fromkeys(names, time.monotonic())
            if jobs := WORKLOADS[kind].enqueue(names):
                self._jobs |= zip(names, jobs, strict=True)
            self._names[kind] += names
        for kind, names in produced.items():
            WORKLOADS[kind].follow_up(names)

    def _is_up(self, machine: Machine) -> bool:
        return bool({child.pid for child in machine.children()} & {up.pid for up in self._ledger.lines("up")})

    def _wait_for_calm(self) -> None:
        """Until nothing is unfinished, or nothing has changed for so long that the rest is stuck."""
        last, deadline = None, float("inf")
        while time.monotonic() < deadline:
            counts = [each for queue in tasks.app.queues() for each in queue.counts.items()]
            if not (left := sum(count for state, count in counts if not state.finished)):
                return
            if last is None or left < last:
                last, deadline = left, time.monotonic() + _STUCK_AFTER
            time.sleep(0.1)

    def _a_while(self) -> None:
        """Either well within the lease or well past it."""
        time.sleep(self._lease * self._chance.choice([0.2, 1.7, 1.7]))

    def _signal_child(self, victim: Machine, *numbers: int) -> None:
        children = victim.children()
        for turn, number in enumerate(numbers):
            if turn:
                self._a_while()
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.send_signal(number)

    def _kill_process(self, victim: Machine) -> None:
        self._signal_child(victim, signal.SIGKILL)

    def _pause_process(self, victim: Machine) -> None:
        self._signal_child(victim, signal.SIGSTOP, signal.SIGCONT)

    def _kill_machine(self, victim: Machine) -> None:
        victim.kill()
        victim.start()

    def _stop_machine(self, victim: Machine) -> None:
        victim.process.terminate()
        if status := victim.process.wait(30):
            raise RuntimeError(f"{victim.name} answered SIGTERM with status {status}:\n{victim.output()}")
        victim.start()

    def _pause_machine(self, victim: Machine) -> None:
        with victim.paused():
            self._a_while()

    def _cut_link(self, victim: Machine) -> None:
        with self._proxies[victim.name].outage():
            self._a_while()

    def _silence_link(self, victim: Machine) -> None:
        self._proxies[victim.name].silence()
        time.sleep(self._lease / 2)  # until its calls time out

    def _lose_replies(self, victim: Machine) -> None:
        for name in (victim.name, "producer"):
            self._proxies[name].lose_reply(**self._reply_to_a_write)

    def _kill_server(self, _: Machine) -> None:
        self._server.kill()
        self._server.start()

    def _kill_outbox(self, _: Machine) -> None:
        self._outbox.kill()
        self._outbox.start()

    def _lose_outbox_reply(self, _: Machine) -> None:
        lost = threading.Event()
        self._outbox_link.lose_reply(reply=b"CALL", meanwhile=lost.set)
        wait_until(lost.is_set, self._orders.process)

    def _promote_standby(self, _: Machine) -> None:
        self._server.kill()
        self._server = self._standby
        self._server.run_sql("SELECT pg_promote()")
        self._standby = self._stack.enter_context(synchronous_standby(self._server))
        for proxy in self._proxies.values():
            proxy.server_port = self._server.port
