"""PostgreSQL with its default durability: everyday rates, transactions, a large backlog and an old snapshot."""

import statistics
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import count

import psycopg

import treadle
from benchmarks.cases import Case, Plan, apart
from benchmarks.harness import medians, rate
from benchmarks.postgres import postgres_server
from benchmarks.rows import Row
from benchmarks.sections.flow import ROW, Trial, in_lanes

ARGUMENT = "x" * 16
SLICE, MILLION, SINGLES, GATED = 100_000, 1_000_000, 2000, 10_000


class Site:
    """An app with one task that notes when each of its jobs starts."""

    def __init__(self, url: str, namespace: str) -> None:
        self.app, self.starts = treadle.App(url, namespace=namespace, keep=treadle.Keep(jobs=SLICE)), []
        self.task = self.app.task(name="job")(lambda text: self.starts.append(time.perf_counter()))

    def fill(self, jobs: int) -> None:
        for _ in range(jobs // 10_000):
            self.task.map([ARGUMENT] * 10_000)

    def drain(self, jobs: int | None = None) -> float:
        """The rate at which a worker starts at least this many jobs, or else all of them."""
        self.starts.clear()
        if jobs is None:
            self.app.worker(concurrency=16).run(burst=True)
        else:
            with self.app.worker(concurrency=16):
                while len(self.starts) < jobs:
                    time.sleep(0.02)
        return len(self.starts) / (self.starts[-1] - self.starts[0])

    def flow(self, jobs: int) -> float:
        """The rate at which jobs are enqueued, run and pruned, a slice at a time."""
        return rate(jobs, lambda: [(self.fill(SLICE), self.drain()) for _ in range(jobs // SLICE)])


@contextmanager
def database(*settings: str):
    """Yield a connection that commits by itself, and a function that makes a site in a new namespace."""
    sites, numbers = [], count()

    def new_site() -> Site:
        sites.append(Site(server.url, f"site{next(numbers)}"))
        return sites[-1]

    with (
        postgres_server(*settings) as server,
        closing(psycopg.connect(server.url, autocommit=True)) as connection,
    ):
        yield connection, new_site
        for site in sites:
            site.app.close()


def backlog(plan: Plan) -> Iterator[Row]:
    with database() as (_, new_site):
        small, large = new_site(), new_site()
        large.fill(MILLION)
        rounds = []
        for _ in range(plan.rounds):
            small.fill(SLICE)
            rounds.append((small.drain(), large.drain(SLICE)))
            large.fill(SLICE)
    drain, deep_drain = map(statistics.median, zip(*rounds, strict=True))
    yield Row("drain and prune, jobs/s", drain)
    yield Row("drain with a backlog of a million, jobs/s", deep_drain, "that with 100,000", drain, 0.8)


def gated(plan: Plan) -> Iterator[Row]:
    def limited(url: str) -> float:
        return Trial(url, limit=treadle.Limit(running=100)).plain(GATED)

    def delayed(url: str) -> float:
        trial = Trial(url)
        trial.task.using(delay=0.001).enqueue_many([ROW] * GATED)
        return trial.drain(GATED)

    kinds = {
        "under a limit": limited,
        "in 1,000 lanes": partial(in_lanes, jobs=GATED, lanes=1000),
        "that were delayed": delayed,
    }
    with postgres_server() as server:
        rates = medians({kind: partial(trial, server.url) for kind, trial in kinds.items()}, plan.rounds)
    for kind, drained in rates.items():
        yield Row(f"drain of jobs {kind}, jobs/s", drained)


def single(plan: Plan) -> Iterator[Row]:
    with database() as (connection, new_site):
        site = new_site()
        connection.execute(
            "CREATE TABLE bare (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, text text)"
        )
        insert = partial(connection.execute, "INSERT INTO bare (text) VALUES (%s)", [ARGUMENT])
        in_transaction = partial(site.task.using(connection=connection).enqueue, ARGUMENT)

        def repeated(call) -> float:
            return rate(SINGLES, lambda: [call() and None for _ in range(SINGLES)])

        def committed(call) -> None:
            with connection.transaction():
                call()

        def moved() -> float:
            site.app.queues()
            site.task.using(connection=connection).map([ARGUMENT] * 10 * SINGLES)
            return rate(10 * SINGLES, site.app.queues)

        found = medians(
            {
                "insert": partial(repeated, insert),
                "one": partial(repeated, partial(site.task.enqueue, ARGUMENT)),
                "committed insert": partial(repeated, partial(committed, insert)),
                "committed": partial(repeated, partial(committed, in_transaction)),
                "moved": moved,
            },
            plan.rounds,
        )
    yield Row("one enqueue at a time, jobs/s", found["one"], "a bare insert", found["insert"])
    yield Row(
        "one enqueue in a transaction, jobs/s",
        found["committed"],
        "a bare insert in one",
        found["committed insert"],
    )
    yield Row("moving committed jobs from the outbox into the store, jobs/s", found["moved"])


def snapshot(plan: Plan) -> Iterator[Row]:
    """A million jobs flow through with no snapshot open, then beside one, and then after it has closed."""
    with database("autovacuum_naptime=5s") as (connection, new_site):
        site, sizes = new_site(), []

        def flow() -> float:
            flowed = site.flow(MILLION)
            sizes.append(
                connection.execute("SELECT pg_database_size(current_database()) / 1e6").fetchone()[0]
            )
            return flowed

        free = flow()
        with psycopg.connect(connection.info.dsn) as reader:
            reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            beside = flow()
        flow(), flow()
    yield Row("a million jobs beside an old snapshot, jobs/s", beside, "that with none", free, 0.5)
    yield Row(
        "the database's MB as that snapshot closes", float(sizes[1]), "that before it opened", float(sizes[0])
    )
    yield Row(
        "its MB after two million more jobs",
        float(sizes[3]),
        "that after one million more",
        float(sizes[2]),
        1.1,
        True,
    )


CASES = apart(*(Case(each.__name__, each, ("postgres",)) for each in (backlog, gated, single, snapshot)))
