"""The ported shop does the same on Celery, on Treadle, and with Celery's producer in front of Treadle's worker."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from decimal import Decimal

import pytest

import treadle
from benchmarks.harness import redis_server, running
from tests.support import eventually

SHOP = "examples.from_celery"
CELERY_WORKER = f"celery -A {SHOP}.with_celery.app worker --pool solo --without-mingle --without-gossip"
RESULTS = ["10.00", "24.50", "5.50", "29.40", "40.00"]
KINDS = {
    1: [*["asked bank"] * 2, "charged 10.00", *["called mail service"] * 2, "receipt sent"],
    2: [*["asked bank"] * 2, "charged 24.50", *["called mail service"] * 2, "receipt sent"],
    3: [*["asked bank"] * 2, "charged 5.50", *["called mail service"] * 3, "gave up"],
}
EVENTS = [(order, kind, f"request-{order}") for order, kinds in KINDS.items() for kind in kinds]


@pytest.fixture
def shop(tmp_path):
    """Run a worker and a producer, check the shop's events, and give what the producer printed."""

    @contextmanager
    def run(worker, producer):
        with (
            redis_server() as broker,
            closing(sqlite3.connect(tmp_path / "shop.db")) as database,
            closing(treadle.App(f"sqlite:///{tmp_path}/jobs.db")) as app,
        ):
            database.execute("CREATE TABLE events (id INTEGER PRIMARY KEY, order_id, kind, request_id)")
            query = "SELECT order_id, kind, request_id FROM events ORDER BY order_id, id"
            env = {name: value for name, value in os.environ.items() if not name.startswith("CELERY_")} | {
                "CELERY_BROKER_URL": broker,
                "SHOP_DATABASE": f"sqlite:///{tmp_path}/shop.db",
                "TREADLE_URL": app.location,
            }
            with running([sys.executable, "-m", *worker.split()], env=env):
                printed = subprocess.check_output(
                    [sys.executable, "-m", *producer.split()], env=env, text=True
                )
                eventually(lambda: len(database.execute(query).fetchall()) >= len(EVENTS), 60)
                assert database.execute(query).fetchall() == EVENTS
                yield printed.split(), app

    return run


def test_on_celery(shop):
    with shop(CELERY_WORKER, f"{SHOP}.with_celery.web") as (printed, _):
        assert printed == RESULTS


def test_on_treadle(shop):
    with shop(f"treadle worker {SHOP}.with_treadle.app:app", f"{SHOP}.with_treadle.web") as (printed, app):
        assert printed == RESULTS
        assert app.schedules.get("tidy").next_run.hour == 3
        assert app.schedules.run_now("tidy").result(60) == 6


def test_through_the_bridge(shop):
    with shop(f"treadle worker {SHOP}.bridge:app", f"{SHOP}.with_celery.web --orders-only") as (ids, app):
        assert [app.job(each).result(60) for each in ids] == list(map(Decimal, RESULTS[:3]))
