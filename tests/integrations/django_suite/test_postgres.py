"""The backend and steps in the transactions of a database that is also the store."""

from contextlib import suppress

import pytest
from asgiref.sync import async_to_sync
from django.db import connections, transaction

import treadle
from benchmarks.postgres import NO_DURABILITY, postgres_server
from tests.integrations.django_suite.framework import task
from treadle.integrations.django import enqueue_on_commit, get_app


@task
def ship(order): ...


@pytest.fixture(scope="module")
def shop():
    """A connection to a new database, to which the default backend's app is bound."""
    app = get_app()
    with postgres_server(*NO_DURABILITY) as server:
        settings = {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": "app",
            "USER": "app",
            "HOST": "127.0.0.1",
        }
        connections.settings["shop"] = connections.configure_settings(
            {"default": settings | {"PORT": server.port}}
        )["default"]
        app.bind(server.url)
        yield connections["shop"]
        app.bind("memory://")
        connections["shop"].close()
        del connections["shop"], connections.settings["shop"]


def test_jobs_exist_once_the_commit_is_made_and_before_any_callback(shop):
    app, seen = get_app(), []
    with transaction.atomic("shop"):
        transaction.on_commit(lambda: seen.extend(job.args for job in app.jobs(order="asc")), "shop")
        result = ship.enqueue(1)
        enqueue_on_commit(app.task_named("own").prepare(2))
        own = app.task_named("own")
        own.enqueue(3), own.map([4]), async_to_sync(own.prepare(5).aenqueue)()
        with suppress(KeyError), transaction.atomic("shop"):
            ship.enqueue(0), own.enqueue(0)
            raise KeyError
        assert app.jobs().total == 0
    assert seen == [(1,), (2,), (3,), (4,), (5,)] and ship.get_result(result.id).args == [1]


@pytest.mark.parametrize("on_the_connection", [True, False], ids=["on the connection", "plain"])
def test_a_step_is_undone_with_its_transaction(shop, on_the_connection):
    app = get_app()
    before = app.jobs(task=ship.module_path).total
    shop.cursor().execute("DROP TABLE IF EXISTS charges; CREATE TABLE charges ()")

    @app.task(name=f"bill {on_the_connection}")
    def bill():
        job, connection = treadle.current_job(), connections["shop"]
        with transaction.atomic("shop"):
            stepping = job.using(connection=connection) if on_the_connection else job
            stepping.step(
                "charge", lambda: connection.cursor().execute("INSERT INTO charges DEFAULT VALUES") and None
            )
            stepping.step("ship", lambda: ship.enqueue(1).id)
            transaction.set_rollback(job.attempt == 1, "shop")
        if job.attempt < 3:
            raise treadle.Retry(delay=0)

    with app.worker():
        bill.enqueue().result(10)
    assert shop.cursor().execute("SELECT FROM charges").rowcount == 1
    assert app.jobs(task=ship.module_path).total - before == 1
