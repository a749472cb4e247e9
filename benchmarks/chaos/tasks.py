"""The app that the chaos run's workers load. Each run of a job is noted, and returns its attempt number."""

import asyncio
import contextlib
import os
import time

import psycopg

import treadle
from benchmarks.chaos import hostile
from benchmarks.chaos.ledger import note
from treadle import Limit

# It is bound to the real store by the command line, and by the producer.
app = treadle.App("memory://", outbox=os.environ.get("OUTBOX_URL"))
RUNNING, RATE, PERIOD, TICK = 2, 5, 0.2, 0.25
SIGNALS, CHILDREN = 5, ("a", "b", "c")
TAGGED = ("a", "aa", "ab", "aba")  # a tree, in which a part's name starts with that of the part above it
UNCOUNTED = "uncounted"  # the queue of jobs that are not one to a request


@app.lifespan
def life():
    note("up")
    yield


@contextlib.contextmanager
def noted(name: str):
    attempt = treadle.current_job().attempt
    note("start", name, attempt)
    yield attempt
    note("end", name, attempt)


@app.task(retries=0)
def in_thread(name: str, seconds: float = 0, padding: bytes = b"") -> int:
    with noted(name) as attempt:
        if seconds:
            time.sleep(seconds)
        return attempt


@app.task(retries=0, queue="async")
async def on_loop(name: str, seconds: float = 0) -> int:
    with noted(name) as attempt:
        await asyncio.sleep(seconds)
        return attempt


@app.task(retries=1, backoff=treadle.constant(0.2))
def fails_once(name: str) -> int:
    with noted(name) as attempt:
        if not treadle.current_job().history.failures:
            note("raised", name, attempt)
            raise OSError("planned")
        return attempt


def _should_misbehave(name: str) -> bool:
    """A hostile job misbehaves until that has been recorded as a failure, and then completes."""
    job = treadle.current_job()
    if not job.history.failures:
        note("raised", name, job.attempt)
    return not job.history.failures


def hostile_plainly(name: str, how: str) -> int:
    with noted(name) as attempt:
        if _should_misbehave(name):
            hostile.PLAIN[how]()
        return attempt


async def hostile_on_loop(name: str, how: str) -> int:
    with noted(name) as attempt:
        if _should_misbehave(name):
            await hostile.ASYNC[how]()
        return attempt


_ONCE_MORE = {"retries": 1, "backoff": treadle.constant(0.05)}
HOSTILE = [
    (app.task(name="hostile", **_ONCE_MORE)(hostile_plainly), hostile.PLAIN),
    (app.task(name="hostile_async", **_ONCE_MORE)(hostile_on_loop), hostile.ASYNC),
    (app.task(name="hostile_decorated", **_ONCE_MORE)(hostile.passthrough(hostile_on_loop)), hostile.ASYNC),
]
hostile_isolated = app.task(name="hostile_isolated", isolate=True, limit=Limit(running=1), **_ONCE_MORE)(
    hostile_plainly
)

limited = app.task(name="limited", retries=0, limit=Limit(running=RUNNING))(in_thread.definition.function)
rated = app.task(name="rated", retries=0, limit=Limit(rate=(RATE, PERIOD)))(in_thread.definition.function)


@app.task(retries=1, backoff=treadle.constant(0.05), lane_limit=Limit(ordered=True))
def in_order(name: str) -> int:
    return (fails_once if name.endswith("0") else in_thread).definition.function(name)


@app.task(retries=0)
def join(results: list[int], name: str, members: int) -> int:
    with noted(name) as attempt:
        if len(results) != members or not all(results):
            raise ValueError(f"{members} members gave {results}")
        return attempt


@app.task(retries=0, queue=UNCOUNTED)
def refresh(key: str) -> None:
    subject, attempt = f"{key}/{treadle.current_job().id}", treadle.current_job().attempt
    note("refresh", subject, attempt)
    time.sleep(0.01)
    note("refreshed", subject, attempt)


@app.task(retries=0, queue=UNCOUNTED)
def tick() -> None:
    job = treadle.current_job()
    note("tick", f"{job.scheduled_for.timestamp()}/{job.id}")


@app.task(retries=1000, backoff=treadle.constant(0.1), queue=UNCOUNTED)
def bill(order: int) -> None:
    """Charge an order in a step, and leave time for a fault both before and after the commit."""

    def charge() -> None:
        connection.execute("UPDATE orders SET charges = charges + 1 WHERE id = %s", [order])

    with psycopg.connect(os.environ["DATABASE_URL"]) as connection:
        treadle.current_job().using(connection=connection).step("charge", charge)
        time.sleep(0.05)
    time.sleep(0.1)


@app.task(retries=0, queue=UNCOUNTED)
def listener(name: str) -> None:
    """Note each signal with its position, on every replay."""
    for position in range(SIGNALS):
        note("heard", f"{name}/{position}={treadle.current_job().wait_for('next')}")
        time.sleep(0.01)


@app.task(retries=0, queue=UNCOUNTED)
def child(name: str, part: str) -> str:
    result = f"{name}/{part}={treadle.current_job().id}"
    note("child", result)
    time.sleep(0.02)
    return result


@app.task(retries=0, queue=UNCOUNTED)
def caller(name: str) -> None:
    """Call one child and then a workflow of the others, and note what they gave, on every replay."""
    current, (first, *others) = treadle.current_job(), (child.prepare(name, part) for part in CHILDREN)
    note("returned", current.call("one", first))
    for result in current.call("others", treadle.gather(others)):
        note("returned", result)


@app.task(retries=1, backoff=treadle.constant(0.2), queue=UNCOUNTED)
def tagged(name: str, part: str) -> None:
    """Enqueue the parts below this one, which inherit its tag. The last part fails once."""
    if part == TAGGED[-1] and not treadle.current_job().history.failures:
        raise OSError("planned")
    tagged.enqueue_many((name, below) for below in TAGGED if below[:-1] == part)
    time.sleep(0.02)
    note("tagged", f"{name}/{part}")


@app.task(retries=0, queue=UNCOUNTED)
def after_tag(name: str) -> None:
    note("then", f"{name}/{treadle.current_job().id}")


SCHEDULE = app.every(TICK, tick.prepare(), overlap=True)
