"""The store, priority queues and pipes, beside decentral-service, diskcache, redis-py and rpq."""

import itertools
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial

import redis

import treadle
from benchmarks.cases import DURABLE, ENGINES, Case, Plan, apart
from benchmarks.environments import folder_with
from benchmarks.harness import empty_store, paired, rate
from benchmarks.rows import Row

PEERS = "decentral-service==1.1.0 diskcache rpq setuptools<80"  # rpq imports pkg_resources
SIZES = {"10k": 10_000, "1M": 1_000_000}
ROUNDS, CALLS = 30, 300  # for what is bound by a round trip
VALUES = {"text": "{:050}".format, "dict": lambda number: {"id": number, "name": "Ada", "admin": False}}


def add_peers_to_path():
    sys.path.append(str(folder_with("structures", PEERS)))


def compare(what, ours, against, theirs, target, rounds=ROUNDS):
    mine, other = paired(ours, theirs, rounds)
    return Row(what, mine, against, other, target)


def getting(call, batches):
    def work(keys):
        for key in keys:
            call(key)

    left = iter(batches)
    return lambda: rate(len(keys := next(left)), partial(work, keys))


def setting(call, batches, make_value):
    """Every value is new, since SQLite skips a write that changes nothing."""

    def work(pairs):
        for key, value in pairs:
            call(key, value)

    left, numbers = iter(batches), itertools.count(1)

    def trial():
        pairs = [(key, make_value(next(numbers))) for key in next(left)]
        return rate(len(pairs), partial(work, pairs))

    return trial


def stores(store, against, peer, fill_peer, size, *, get_target, set_target, rounds, calls):
    """Both hold `size` keys, of which each round picks `calls` at random. redis-py takes only text."""
    keys, rng = [f"key:{number}" for number in range(size)], random.Random(1)
    store.set_many(filling := dict.fromkeys(keys, VALUES["text"](0)))
    fill_peer(filling)
    batches = [rng.choices(keys, k=calls) for _ in range(rounds)]
    for kind in ["text"] if against == "redis-py" else VALUES:
        sets = setting(store.set, batches, VALUES[kind]), against, setting(peer.set, batches, VALUES[kind])
        yield compare(f"store of {size:,}: set {kind}, calls/s", *sets, set_target, rounds)
        gets = getting(store.get, batches), against, getting(peer.get, batches)
        yield compare(f"store of {size:,}: get {kind}, calls/s", *gets, get_target, rounds)
    slowest = max(slowest_page(store, pattern) for pattern in ("*", "*:77"))
    yield Row.limit(f"store of {size:,}: slowest page of keys, ms", slowest, 100)


def slowest_page(store, pattern):
    slowest, cursor = 0, None
    for _ in range(50):
        started = time.perf_counter()
        cursor = store.scan(pattern, cursor).cursor
        slowest = max(slowest, time.perf_counter() - started)
    return 1000 * slowest


def in_memory(url, size):
    from decentral_service import StorageEngine

    peer, store = StorageEngine(), treadle.App(url).store

    def fill(values):
        for key, value in values.items():
            peer.set(key, value)

    yield from stores(
        store, "decentral-service", peer, fill, size, get_target=0.6, set_target=0.6, rounds=9, calls=50_000
    )


def on_sqlite(url, size):
    """Neither syncs each write. Rounds are long, so that each holds its share of checkpoints."""
    import diskcache

    with tempfile.TemporaryDirectory() as folder, diskcache.Cache(folder) as peer:

        def fill(values):
            with peer.transact():
                peer.reset("cull_limit", 0)
                for key, value in values.items():
                    peer.set(key, value)
                peer.reset("cull_limit", diskcache.DEFAULT_SETTINGS["cull_limit"])

        store = treadle.App(f"{url}?sync=normal").store
        yield from stores(
            store, "diskcache", peer, fill, size, get_target=1.7, set_target=3, rounds=5, calls=4000
        )


def on_redis(url, size):
    with redis.Redis.from_url(url) as peer:
        store = treadle.App(url).store
        yield from stores(
            store,
            "redis-py",
            peer,
            peer.mset,
            size,
            get_target=1.2,
            set_target=1.2,
            rounds=ROUNDS,
            calls=CALLS,
        )


def store(size: int, plan: Plan) -> Iterator[Row]:
    add_peers_to_path()
    with empty_store(plan.engine) as url:
        yield from {"memory": in_memory, "sqlite": on_sqlite, "redis": on_redis}[plan.engine](url, size)


def queue(size: int, plan: Plan) -> Iterator[Row]:
    """Every round puts back what it takes, or takes out what it adds, so both queues stay at `size`."""
    add_peers_to_path()
    from rpq.RpqQueue import RpqQueue

    with empty_store(plan.engine) as url, redis.Redis.from_url(url) as client:
        app, rng = treadle.App(url), random.Random(1)
        ours, theirs = app.priority_queue("ours"), RpqQueue(client, "theirs")

        def fresh(count):
            return [(f"item:{rng.getrandbits(64)}", rng.randrange(1000)) for _ in range(count)]

        def adding(name, add, count):
            pairs = fresh(count)
            speed = rate(count, partial(add, pairs))
            if client.zrem(name, *dict(pairs)) != count:
                raise RuntimeError(f"{name} lacks items that were pushed")
            return speed

        def pushing(name, push):
            return partial(adding, name, lambda pairs: [push(*pair) for pair in pairs], CALLS)

        def taking(name, pop, calls, each):
            client.zadd(name, dict(fresh(calls * each)))
            speed = rate(calls * each, lambda: [pop() for _ in range(calls)])
            if client.zcard(name) != size:
                raise RuntimeError(f"{name} gave up the wrong number of items")
            return speed

        # A copy is allocated in order, which is far kinder to the cache, so neither may be the original.
        app.priority_queue("original").push_many(fresh(size))
        for name in ("ours", "theirs"):
            client.copy("original", name)
        title, rpq_push = f"priority queue of {size:,}", pushing("theirs", theirs.push)
        yield compare(f"{title}: push, items/s", pushing("ours", ours.push), "rpq", rpq_push, 1.3)
        for what, mine, other, calls, each, target in (
            ("pop", partial(ours.pop, 1), partial(theirs.pop, "desc"), CALLS, 1, 1.3),
            ("pop of 100", partial(ours.pop, 100), partial(theirs.popMany, "desc", 100), 30, 100, 1.5),
        ):
            pops = (
                partial(taking, "ours", mine, calls, each),
                "rpq",
                partial(taking, "theirs", other, calls, each),
            )
            yield compare(f"{title}: {what}, items/s", *pops, target)
        in_bulk = partial(adding, "ours", ours.push_many, 10_000)
        yield compare(f"{title}: push_many, items/s", in_bulk, "rpq's push", rpq_push, 15, rounds=15)


def pipe(size: int, plan: Plan) -> Iterator[Row]:
    """Calls of 10,000 messages for 1,000 receivers, until the pipe holds `size`. The last five calls count."""
    with empty_store(plan.engine) as url:
        orders, rates = treadle.App(url).pipe("orders"), []
        for start in range(0, max(size, 50_000), 10_000):
            messages = [
                {
                    "receiver": {"name": "shop", "id": n % 1000},
                    "action": {"type": "add", "payload": {"sku": n}},
                }
                for n in range(start, start + 10_000)
            ]
            rates.append(rate(10_000, partial(orders.register_messages, messages)))
    yield Row(f"pipe of {size:,}: register, messages/s", statistics.median(rates[-5:]), "goal", 100_000, 1)


PARTS = {store: ENGINES, queue: ("redis",), pipe: DURABLE}
CASES = apart(
    *(
        Case(f"{part.__name__}-{label}", partial(part, size), engines)
        for part, engines in PARTS.items()
        for label, size in SIZES.items()
    )
)
