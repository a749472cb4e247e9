"""Programs that use a client while signals, forks or gevent disturb it. Each exits with 0 if nothing went wrong.

Run one as `python -m tests.faults.hosts NAME [ARGUMENT]`.
"""

import asyncio
import faulthandler
import itertools
import os
import random
import signal
import sys
import threading
import time
from contextlib import contextmanager, suppress

import treadle

app = treadle.App(namespace=os.environ["NAMESPACE"])
echo = app.task(name="echo")(lambda value: value)
ranked, pipe = app.priority_queue("ranked"), app.pipe("pipe", states=["done"])
chance = random.Random(7)
numbers = itertools.count()
accepted = []  # Each job whose enqueue returned, with its argument.
counted = []  # Each total that an increment returned.


def enqueue(**options):
    accepted.append((echo.using(**options).enqueue(number := next(numbers)), number))
    return accepted[-1][0]


def enqueue_many():
    values = [next(numbers) for _ in range(3)]
    accepted.extend(list(zip(echo.map(values), values, strict=True)))


def wait_briefly():
    with suppress(treadle.ResultTimeout):
        enqueue().result(0)


def use_the_store():
    app.store.set(key := f"key-{next(numbers)}", key, ttl=chance.choice([None, 600]))
    assert app.store.get(key) == key
    assert app.store.delete(key)
    counted.append(app.store.incr("count"))


def use_the_structures():
    assert ranked.push(name := f"item-{next(numbers)}", 1)
    assert pipe.add(name, "done", name)
    assert pipe.members(name, "done") == [name]


def listen():
    with app.events() as events:
        events.get(0)


CALLS = [
    *[enqueue] * 3,
    lambda: enqueue(id=f"id-{next(numbers)}", on_conflict="error"),
    enqueue_many,
    wait_briefly,
    use_the_store,
    use_the_structures,
    listen,
]


def check_everything():
    """Every answer was the caller's own, and the client still works on another thread and on a loop."""
    for call in CALLS:
        call()
    with other_threads(1):
        asyncio.run(echo.aenqueue(-1))
    stored = [(job.id, job.args[0]) for job in app.jobs(limit=10**6)]
    assert {(job.id, number) for job, number in accepted} <= set(stored)
    assert len({number for _, number in stored}) == len(stored)
    assert len(set(counted)) == len(counted) <= app.store.get("count")


@contextmanager
def other_threads(count):
    """They make calls meanwhile, and none of those may fail."""
    stop, finished = [], []

    def work():
        for call in itertools.cycle(CALLS):
            call()
            if stop and call is CALLS[-1]:
                finished.append(True)
                return
            time.sleep(0.001)

    threads = [threading.Thread(target=work, daemon=True) for _ in range(count)]
    for thread in threads:
        thread.start()
    yield
    stop.append(True)
    for thread in threads:
        thread.join()
    assert len(finished) == count


def ring_soon():
    signal.setitimer(signal.ITIMER_REAL, 10 ** chance.uniform(-5, -2.7))


def interrupted(kind):
    """A signal handler raises, at any point of any call."""
    error = {"KeyboardInterrupt": KeyboardInterrupt, "TimeoutError": TimeoutError}[kind]
    rounds, raised, caught = int(os.environ.get("ROUNDS", 600)), [], 0

    def interrupt(*_):
        raised.append(None)
        raise error("from the handler")

    signal.signal(signal.SIGALRM, interrupt)
    sys.unraisablehook = lambda _: None
    with other_threads(2):
        for done in range(rounds):
            if done % 50 == 0:
                app.close()  # So that opening connections is interrupted too.
            try:
                ring_soon()
                while len(raised) == done:
                    chance.choice(CALLS)()
            except (error, treadle.TreadleError) as caught_error:  # Decoding a value wraps any Exception.
                assert "from the handler" in str(caught_error)
                assert not isinstance(caught_error, treadle.StoreError)
                caught += 1
    assert caught > 0.97 * rounds, caught  # Python drops an exception that is raised inside a finalizer.
    check_everything()


def calls_with(handler, rounds):
    """Makes calls until a signal has run `handler` in the middle of that many."""
    handled = []
    signal.signal(signal.SIGALRM, lambda *_: handled.append(handler()))
    for done in range(int(os.environ.get("ROUNDS", rounds))):
        ring_soon()
        while len(handled) == done:
            chance.choice(CALLS)()


def reentered():
    """A signal handler makes calls of its own, and waits for a worker's threads."""

    def handler():
        chance.choice(CALLS)()
        if chance.random() < 0.1:
            assert double.enqueue(4).result(20) == 8

    double = app.task(name="double", queue="served")(lambda value: 2 * value)
    with app.worker("served"), other_threads(1):
        assert double.enqueue(1).result(20) == 2
        calls_with(handler, 300)
    app.queue("served").purge("completed")
    check_everything()


def forked():
    """Signal handlers and other threads fork in the middle of calls, and each child uses the client."""
    children = []

    def fork():
        if pid := os.fork():
            return children.append(pid)
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(25)
            job = echo.enqueue(-os.getpid())
            with suppress(treadle.ResultTimeout):
                job.result(0)
            app.store.set(f"child-{os.getpid()}", 1, ttl=600)
            os._exit(job.info().args[0] != -os.getpid())
        finally:
            os._exit(2)

    forker = threading.Thread(target=lambda: [(fork(), time.sleep(0.01)) for _ in range(10)])
    with other_threads(2):
        forker.start()
        calls_with(fork, 20)
        forker.join()
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * len(children)
    if app.address != "memory://":
        assert {-pid for pid in children} <= {job.args[0] for job in app.jobs(limit=10**6)}
    check_everything()


def forked_and_carried_on():
    """A signal handler forks and returns, so both processes finish the enqueue that it interrupted."""
    parent, children = os.getpid(), []
    signal.signal(signal.SIGALRM, lambda *_: children.append(os.fork()))
    for done in range(int(os.environ.get("ROUNDS", 30))):
        ring_soon()
        while len(children) == done:
            enqueue()
        if os.getpid() != parent:
            values = [f"{os.getpid()}-{each}" for each in range(5)]
            os._exit([echo.enqueue(value).info().args[0] for value in values] != values)
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * len(children)
    assert all(job.info().args[0] == number for job, number in accepted)


def patched(when):
    """gevent patches the process, and then greenlets make calls, some of which time out."""
    if when != "before use":
        with other_threads(3):  # This starts the client's own threads.
            for call in CALLS:
                call()
            with suppress(treadle.ResultTimeout):
                enqueue().result(0.01)
    if when == "after a fork" and (pid := os.fork()):
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    import gevent.util
    from gevent import monkey

    monkey.patch_all()

    def call_everything():
        for call in CALLS:
            call()

    def give_up_early():
        for _ in range(20):
            with gevent.Timeout(chance.uniform(0, 0.002), False):
                enqueue().result()

    gevent.joinall([gevent.spawn(each) for each in [call_everything, give_up_early] * 10], raise_error=True)
    gevent.get_hub().threadpool.apply(call_everything)
    jobs = [enqueue() for _ in range(20)]
    waiters = [gevent.spawn(gevent.util.wrap_errors(treadle.JobCancelled, job.result)) for job in jobs]
    gevent.sleep(0.01)
    for job in jobs:
        job.cancel()
    gevent.joinall(waiters)
    assert {type(waiter.value) for waiter in waiters} == {treadle.JobCancelled}
    check_everything()


if __name__ == "__main__":
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)  # To show where a program hangs.
    globals()[sys.argv[1]](*sys.argv[2:])
