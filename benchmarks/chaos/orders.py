"""Orders that are written together with their jobs, by a producer that is killed again and again around its commits.

Run as a module, it is that producer.
"""

import os
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import psycopg

from benchmarks.chaos.tasks import UNCOUNTED, app, bill

TABLE = (
    "CREATE TABLE orders (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, charges int NOT NULL DEFAULT 0)"
)


def produce(url: str) -> None:
    with psycopg.connect(url) as connection:
        while True:
            (order,) = connection.execute("INSERT INTO orders DEFAULT VALUES RETURNING id").fetchone()
            bill.using(connection=connection).enqueue(order)
            time.sleep(random.uniform(0, 0.02))
            connection.rollback() if random.random() < 0.2 else connection.commit()
            time.sleep(random.uniform(0, 0.02))


def wait_for_jobs(url: str, seconds: float) -> None:
    """Give the workers this long to move every committed order's job out of the outbox."""
    with psycopg.connect(url) as connection:
        (committed,) = connection.execute("SELECT count(*) FROM orders").fetchone()
    deadline = time.monotonic() + seconds
    while app.jobs(task=bill.name, limit=0).total < committed and time.monotonic() < deadline:
        time.sleep(0.1)


def violations(url: str) -> Iterator[str]:
    with psycopg.connect(url) as connection:
        charges = dict(connection.execute("SELECT id, charges FROM orders"))
    jobs = Counter(job.args[0] for job in app.jobs(task=bill.name, queue=UNCOUNTED, limit=1_000_000))
    if not charges:
        yield "No order was committed, so nothing was checked"
    yield from (f"Order {order} has a job, but no row" for order in jobs.keys() - charges.keys())
    yield from (f"Order {order} has {jobs[order]} jobs" for order in charges if jobs[order] != 1)
    yield from (f"Order {order} was charged {times} times" for order, times in charges.items() if times != 1)


if __name__ == "__main__":
    app.bind(os.environ["TREADLE_URL"])
    while True:
        with suppress(psycopg.OperationalError, ConnectionError):
            produce(os.environ["DATABASE_URL"])
        time.sleep(0.05)
