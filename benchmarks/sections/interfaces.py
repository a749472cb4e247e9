"""Each feature through each interface, one call at a time, beside the least that the interface can do."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import apsw
import httpx2
import redis

from benchmarks.cases import ENGINES, Case, Plan, apart
from benchmarks.environments import PROJECT
from benchmarks.features import tasks
from benchmarks.features.operations import WITH_A_WORKER, WITHOUT_A_WORKER, Operation
from benchmarks.features.servers import TOKEN, seeded, serving
from benchmarks.harness import empty_store, paired, rate
from benchmarks.rows import Row
from treadle.web.client import Client

ROUND_SECONDS, MOST_CALLS = 0.008, 200
Trial = Callable[[int], float]  # makes so many calls, and gives calls a second


def bound(prefix: str, target: object, method: str, *arguments) -> Callable:
    keywords = arguments[-1] if arguments and isinstance(arguments[-1], dict) else {}
    return partial(
        getattr(target, prefix + method), *arguments[: len(arguments) - bool(keywords)], **keywords
    )


def last_job(made):
    return made[-1] if isinstance(made, list) else made


def check(answers: list) -> None:
    if any(answer in (False, []) for answer in answers):
        raise RuntimeError("a call found nothing to do")


def blocking(prepare: Callable[[], tuple], worked: bool, count: int) -> float:
    calls, start = [bound("", *prepare()) for _ in range(count)], time.perf_counter()
    answers = [last_job(call()).result(30) for call in calls] if worked else [call() for call in calls]
    took = time.perf_counter() - start
    check(answers)
    return count / took


def awaiting(runner: asyncio.Runner, prepare: Callable[[], tuple], worked: bool, count: int) -> float:
    async def trial() -> float:
        start = time.perf_counter()
        if worked:
            answers = [await last_job(await call()).aresult(30) for call in calls]
        else:
            answers = [await call() for call in calls]
        took = time.perf_counter() - start
        check(answers)
        return count / took

    calls = [bound("a", *prepare()) for _ in range(count)]
    return runner.run(trial())


def repeating(call: Callable[[], object], count: int) -> float:
    return rate(count, lambda: [call() for _ in range(count)])


def python(url: str, words: list[str], lines: str = "") -> float:
    """Runs a second."""
    environment = os.environ | {"TREADLE_URL": url, "TREADLE_APP": f"{tasks.__name__}:app"}
    start = time.perf_counter()
    ran = subprocess.run(
        [sys.executable, *words], input=lines, text=True, capture_output=True, cwd=PROJECT, env=environment
    )
    if ran.returncode:
        raise RuntimeError(f"{' '.join(words)}: {ran.stderr}")
    return 1 / (time.perf_counter() - start)


def commanding(url: str, operation: Operation) -> float:
    call, command = operation.call(tasks.app), operation.command.removesuffix(" <")
    lines = "" if command == operation.command else "\n".join(map(json.dumps, call[-1]))
    return python(url, ["-m", "treadle", *command.format(*call).split()], lines)


def drivers(url: str) -> dict[bool, tuple[str, Callable[[], object]]]:
    """The least that the engine's driver can do, by whether it only reads. The memory engine's is SQLite."""
    if url.startswith("redis"):
        return dict.fromkeys((True, False), ("redis-py PING", redis.Redis.from_url(url).ping))
    database = apsw.Connection(":memory:" if url == "memory://" else f"{url.removeprefix('sqlite:///')}.bare")
    database.execute(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON;"
        "CREATE TABLE bare (n); INSERT INTO bare VALUES (0)"
    ).fetchall()
    return {
        True: ("a one-row apsw read", lambda: database.execute("SELECT n FROM bare").fetchall()),
        False: ("a one-row apsw commit", partial(database.execute, "UPDATE bare SET n = n + 1")),
    }


def short(trial: Trial) -> Callable[[], float]:
    """Warmed up, and sized to a short round."""
    trial(1)
    return partial(trial, max(1, min(MOST_CALLS, round(ROUND_SECONDS * trial(2)))))


def features(worked: bool, plan: Plan) -> Iterator[Row]:
    """A worker, where there is one, is in the server's process. On memory each process has its own store."""
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(empty_store(plan.engine))
        address, bare_address = stack.enter_context(serving(url, worked))
        tasks.app.bind(url)
        if plan.engine == "memory":
            stack.enter_context(seeded(worked))
        runner, client = (
            stack.enter_context(asyncio.Runner()),
            stack.enter_context(Client(address, token=TOKEN)),
        )
        bare = stack.enter_context(httpx2.Client(base_url=bare_address, trust_env=False))
        least = {
            reads: (name, short(partial(repeating, call))) for reads, (name, call) in drivers(url).items()
        }
        route = "a bare Starlette route", short(partial(repeating, lambda: bare.get("/").json()))
        importing = "import treadle", partial(python, url, ["-c", "import treadle"])

        def row(operation: Operation, interface: str, ours: Callable, against: str, theirs: Callable) -> Row:
            mine, other = paired(ours, theirs, plan.rounds * (1 if interface == "CLI" else 3))
            return Row(f"{operation.what}, calls/s", mine, against, other, interface=interface)

        for operation in WITH_A_WORKER if worked else WITHOUT_A_WORKER:
            local = partial(operation.call, tasks.app)
            sync = short(partial(blocking, local, worked))
            yield row(operation, "sync", sync, *least[operation.reads])
            yield row(
                operation, "async", short(partial(awaiting, runner, local, worked)), "the sync call", sync
            )
            if operation.over_http:
                remote = partial(
                    operation.call if operation.over_http is True else operation.over_http, client
                )
                yield row(operation, "HTTP", short(partial(blocking, remote, worked)), *route)
            if operation.command and plan.engine != "memory":
                yield row(operation, "CLI", partial(commanding, url, operation), *importing)


CASES = apart(
    Case("calls", partial(features, False), ENGINES),
    Case("worked", partial(features, True), ENGINES),
)
