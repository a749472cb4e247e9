"""Has the installed release of Treadle write a SQLite file, a Redis dump and an export of each.

The fixtures go in a folder named for the release, and are never written again. To add those of a new release,
install it and pydantic in an empty environment, and run this from the project's root:

    python -m tests.upgrade.write_fixtures

`0.1.0/code.tar.xz` is that release's package, without the folders `web`, `cli` and `integrations`.
"""

import gzip
import json
import logging
import multiprocessing
import socket
import tempfile
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import redis

import treadle
from benchmarks.harness import redis_server
from tests.support import drain, eventually
from tests.upgrade.shop import CENTURY, FUTURE, HUGE, LARGE, ORDER, VALUES, Shop, contents
from treadle.moving import export_to, import_from


def open_shop(url):
    socket.gethostname = lambda: "shop"  # Workers store their host's name, which should not be published.
    return Shop(treadle.App(url, keep=CENTURY), writing=True)


def run_some_jobs(shop):
    """Leaves jobs that have completed, failed, gone to sleep or are waiting for a retry."""
    app, echo = shop.app, shop.echo
    echo.using(id="done", headers={"trace": "abc"}, priority=3).enqueue(VALUES, note="all types")
    echo.using(id="done large").enqueue(LARGE)
    echo.using(id="done huge").enqueue(HUGE)
    echo.map(["plain 1", "plain 2"])
    shop.ship.using(id="shipped").enqueue(ORDER)
    failed = shop.fragile.using(id="failed").enqueue()
    echo.using(id="blocked", after=[failed]).enqueue("blocked")
    shop.sleeper.using(id="asleep").enqueue()
    shop.rare.using(id="rare 1").enqueue()
    for number in range(3):
        shop.in_turn.using(id=f"turn {number}", lane="account").enqueue(number)
    members = [echo.prepare(1), echo.using(at=FUTURE).prepare(20)]
    treadle.gather(members).then(shop.total.using(id="workflow"), extra=300).enqueue()
    drain(app, queues=["default", "turns", "rare"], concurrency=1, id="first")


def work_until_killed(url):
    open_shop(url).app.worker(["crash"], lease=1, id="killed").run()


def kill_a_worker(shop, url):
    """Leaves a stream, and a job that holds a limit, a lane and a unique key, with a worker that is dead."""
    job = shop.stuck.using(unique="key", lane="account").enqueue("crashed")
    worker = multiprocessing.get_context("spawn").Process(target=work_until_killed, args=[url])
    worker.start()
    try:
        eventually(lambda: job.info().progress and shop.app.jobs(task="item").total == 5)
    finally:
        worker.kill()
        worker.join()
    shop.stuck.using(unique="key", lane="account").enqueue("successor")
    eventually(lambda: shop.app.fleet.worker("killed").status == "dead")


def enqueue_more_jobs(shop):
    """Leaves jobs that no worker has seen."""
    app, echo = shop.app, shop.echo
    echo.using(id="values").enqueue(VALUES)
    echo.using(id="large").enqueue(LARGE)
    echo.using(id="huge").enqueue(HUGE)
    shop.ship.using(id="order").enqueue(order=ORDER)
    app.task_named("total").using(id="by name").enqueue([1, 2], extra=3)
    echo.using(id="later", at=FUTURE).enqueue("later")
    echo.using(id="cancelled").enqueue("cancelled").cancel()
    echo.using(id="expired", expires=5).enqueue("expired")
    echo.using(id="unexpired", expires=CENTURY).enqueue("unexpired")
    echo.using(id="paused", queue="paused").enqueue("paused")
    app.queue("paused").pause()
    for name, priority in [("third", 0), ("first", 2**40), ("last", -5), ("second", 2**40), ("fourth", 0)]:
        echo.using(queue="ranked", priority=priority).enqueue(name)
    for name in ("a1", "a2", "b1", "b2"):
        echo.using(queue="lanes", lane=name[0]).enqueue(name)
    echo.using(queue="unique", unique=True).enqueue({"a": 1, "b": {2, 3}}, note="derived")
    echo.using(queue="unique", unique="edit", debounce=5).enqueue("first edit")
    shop.rare.using(id="rare 2").enqueue()
    shop.save.map(range(3))


def add_schedules(shop):
    schedules, echo = shop.app.schedules, shop.echo.using(queue="ticks")
    schedules.add("overdue", echo.prepare("overdue"), cron="0 0 1 1 *", tz="Asia/Tokyo")
    schedules.add("paused", echo.prepare("paused"), every=60)
    schedules.pause("paused")
    schedules.add("seldom", echo.prepare("seldom"), every=CENTURY)
    schedules.run_now("seldom")


def add_shared_state(shop):
    app = shop.app
    app.store.set_many({"values": VALUES, "huge": HUGE})
    app.store.set("lasting", "here", ttl=CENTURY)
    app.store.set("brief", "gone", ttl=5)
    app.store.incr("counter", 41)
    app.priority_queue("books").push_many({"Emma": 100, "Dune": 2**53, "Éloge": -3})
    pipe = app.pipe("orders", prefix="shop")
    pipe.add(1, "collector", "being processed")
    pipe.process(shop.collect)
    pipe.register_messages([{"receiver": {"name": "shop", "id": 2}, "action": {"type": "add"}}])
    pipe.add(3, "done", "finished")


def fill_another_namespace(url):
    app = treadle.App(url, namespace="other")
    app.task_named("echo").using(id="done").enqueue("other")
    app.store.set("counter", "other")
    app.priority_queue("books").push("other")
    app.close()


def write(url, folder, engine):
    """Fills the store, exports it, and records what this release reads back from the store and the export."""
    shop = open_shop(url)
    run_some_jobs(shop)
    kill_a_worker(shop, url)
    enqueue_more_jobs(shop)
    add_schedules(shop)
    add_shared_state(shop)
    fill_another_namespace(url)
    export, imported = folder / f"{engine}.jsonl.gz", Shop(treadle.App("memory://")).app
    export_to(shop.app, export)
    import_from(imported, export)
    expected = {"store": contents(shop.app), "export": contents(imported), "written": str(datetime.now(UTC))}
    (folder / f"{engine}.expected.json.gz").write_bytes(gzip.compress(json.dumps(expected).encode()))
    shop.app.close()


def main():
    logging.getLogger().addHandler(logging.NullHandler())
    folder = Path(__file__).with_name(version("treadle"))
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        write(f"sqlite:///{scratch}/treadle.db", folder, "sqlite")
        with redis_server("--dir", scratch, "--rdbcompression", "no") as url:
            write(url, folder, "redis")
            redis.Redis.from_url(url).save()
        for source, name in [("treadle.db", "sqlite.db.gz"), ("dump.rdb", "redis.rdb.gz")]:
            (folder / name).write_bytes(gzip.compress(Path(scratch, source).read_bytes()))


if __name__ == "__main__":
    main()
