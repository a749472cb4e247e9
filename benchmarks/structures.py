"""The store, priority queues and pipes, beside decentral-service, diskcache, redis-py and rpq."""

import argparse
import contextlib
import itertools
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import redis

import treadle
from benchmarks.harness import medians, rate, redis_server
from benchmarks.rows import Row, print_rows

PEERS = ("decentral-service==1.1.0", "diskcache", "rpq", "setuptools<80")  # rpq imports pkg_resources
PEERS_FOLDER = Path(__file__).resolve().parents[1] / ".venv-bench" / "structures"
VALUES = {"text": "{:050}".format, "dict": lambda number: {"id": number, "name": "Ada", "admin": False}}


def install_peers():
    if not PEERS_FOLDER.exists():
        uv = Path(sys.executable).with_name("uv")
        subprocess.run(
            [uv, "pip", "install", "-q", "-p", sys.executable, "--target", PEERS_FOLDER, *PEERS], check=True
        )
    sys.path.append(str(PEERS_FOLDER))


def each(call, arguments):
    def work():
        for argument in arguments:
            call(argument)

    return partial(rate, len(arguments), work)


def setting(call, keys, make_value):
    """Each round writes new values, since SQLite skips a write that changes nothing."""
    numbers = itertools.count(1)

    def work(pairs):
        for key, value in pairs:
            call(key, value)

    return lambda: rate(len(keys), partial(work, [(key, make_value(next(numbers))) for key in keys]))


def compare(what, ours, against, theirs, target):
    rates = medians({"ours": ours, "theirs": theirs}, rounds=5)
    return Row(what, rates["ours"], against, rates["theirs"], target)


def stores(where, store, against, peer, fill_peer, targets, size, calls, values=VALUES):
    """Both hold `size` keys, of which `calls` are picked at random."""
    keys = [f"key:{number}" for number in range(size)]
    store.set_many(filling := dict.fromkeys(keys, VALUES["text"](0)))
    fill_peer(filling)
    picked = random.Random(1).choices(keys, k=calls)
    for kind, value in values.items():
        sets = setting(store.set, picked, value), against, setting(peer.set, picked, value)
        yield compare(f"{where}: set {kind}/s", *sets, targets[1])
        yield compare(
            f"{where}: get {kind}/s", each(store.get, picked), against, each(peer.get, picked), targets[0]
        )
    yield Row.limit(
        f"{where}: slowest page of keys, ms", max(map(partial(slowest_page, store), ("*", "*:77"))), 100
    )


def slowest_page(store, pattern):
    slowest, cursor = 0, None
    for _ in range(50):
        started = time.perf_counter()
        cursor = store.scan(pattern, cursor).cursor
        slowest = max(slowest, time.perf_counter() - started)
    return 1000 * slowest


def memory(size):
    from decentral_service import StorageEngine

    peer, store = StorageEngine(), treadle.App("memory://").store

    def fill(values):
        for key, value in values.items():
            peer.set(key, value)

    yield from stores("memory", store, "decentral-service", peer, fill, (0.6, 0.6), size, 100_000)


def sqlite(size):
    import diskcache

    with tempfile.TemporaryDirectory() as folder, diskcache.Cache(f"{folder}/cache") as peer:

        def fill(values):
            with peer.transact():
                peer.reset("cull_limit", 0)
                for key, value in values.items():
                    peer.set(key, value)
                peer.reset("cull_limit", diskcache.DEFAULT_SETTINGS["cull_limit"])

        store = treadle.App(f"sqlite:///{folder}/treadle.db?sync=normal").store
        yield from stores("SQLite", store, "diskcache", peer, fill, (1.7, 3), size, 4000)


def redis_store(size):
    with redis_server() as url, redis.Redis.from_url(url) as peer:
        text = {"text": VALUES["text"]}
        yield from stores(
            "Redis", treadle.App(url).store, "redis-py", peer, peer.mset, (1.2, 1.2), size, 5000, text
        )


def queue(size):
    from rpq.RpqQueue import RpqQueue

    with redis_server() as url, redis.Redis.from_url(url) as client:
        ours, theirs = treadle.App(url).priority_queue("ours"), RpqQueue(client, "theirs")
        rng = random.Random(1)

        def fresh(count):
            return [(f"item:{rng.getrandbits(48)}", rng.randrange(1000)) for _ in range(count)]

        def pushing(push):
            items = fresh(3000)
            return rate(len(items), lambda: [push(*pair) for pair in items])

        def in_bulk():
            return rate(40_000, partial(ours.push_many, fresh(40_000)))

        def popping_hundreds(pop):
            return lambda: rate(40_000, lambda: [pop() for _ in range(400)])

        ours.push_many(fresh(size))
        client.copy("ours", "theirs")
        one_by_one = partial(pushing, theirs.push)
        yield compare("queue: push/s", partial(pushing, ours.push), "rpq", one_by_one, 1.3)
        yield compare(
            "queue: pop/s", each(ours.pop, [1] * 3000), "rpq", each(theirs.pop, ["desc"] * 3000), 1.3
        )
        yield compare("queue: push_many, items/s", in_bulk, "rpq's push", one_by_one, 15)
        client.copy("ours", "theirs", replace=True)
        hundreds = partial(ours.pop, 100), partial(theirs.popMany, "desc", 100)
        yield compare(
            "queue: pop of 100, items/s",
            popping_hundreds(hundreds[0]),
            "rpq",
            popping_hundreds(hundreds[1]),
            1.5,
        )


def pipe(size):
    """Calls of 10,000 messages for 1,000 receivers, until the pipe holds `size`. The last calls are timed."""
    with contextlib.ExitStack() as stack:
        folder, url = stack.enter_context(tempfile.TemporaryDirectory()), stack.enter_context(redis_server())
        for where, address in {"SQLite": f"sqlite:///{folder}/treadle.db", "Redis": url}.items():
            orders, rates = treadle.App(address).pipe("orders"), []
            for start in range(0, max(size, 50_000), 10_000):
                messages = [
                    {
                        "receiver": {"name": "shop", "id": n % 1000},
                        "action": {"type": "add", "payload": {"sku": n}},
                    }
                    for n in range(start, start + 10_000)
                ]
                rates.append(rate(10_000, partial(orders.register_messages, messages)))
            yield Row(f"pipe on {where}: messages/s", sorted(rates[-5:])[2], "goal", 100_000, 1)


PARTS = {"memory": memory, "sqlite": sqlite, "redis": redis_store, "queue": queue, "pipe": pipe}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    parser.add_argument("--size", type=int, default=10_000, help="keys, items or messages held meanwhile")
    options = parser.parse_args()
    install_peers()
    print_rows([ratio for part in options.only for ratio in PARTS[part](options.size)])


if __name__ == "__main__":
    main()
