"""A step in a user's transaction is saved with their rows or not at all."""

import asyncio
import threading
from contextlib import suppress

import asyncpg
import psycopg
import pytest
import sqlalchemy
from sqlalchemy.orm import Session

import treadle
import treadle.integrations.sqlalchemy
from tests.support import drain, eventually
from treadle.client import relay
from treadle.engines import ops

one_store = pytest.mark.parametrize("app", ["postgres"], indirect=True)


@pytest.fixture
def write(table):
    """Takes a step that adds a row, and gives what that step returns."""

    def write(connection, value):
        def insert():
            connection.execute(f"INSERT INTO {table} VALUES (%s)", [value])
            return treadle.current_job().attempt

        return treadle.current_job().using(connection=connection).step(value, insert)

    return write


def test_a_step_is_repeated_after_a_rollback_and_skipped_after_a_commit(app, connect, write, rows):
    @app.task
    def work():
        attempt, connection = treadle.current_job().attempt, connect()
        values = [write(connection, name) for name in "ab"]
        connection.rollback() if attempt == 1 else connection.commit()
        if attempt < 3:
            raise treadle.Retry(delay=0)
        return values

    job = work.enqueue()
    with app.worker():
        assert job.result(10) == [2, 2] and rows() == ["a", "b"]


@one_store
def test_a_transaction_that_is_tried_again_meets_the_same_steps(app, connect, write, rows):
    @app.task
    def work():
        connection = connect()
        for end in (connection.rollback, connection.commit):
            write(connection, "once")
            end()
        if treadle.current_job().attempt == 1:
            raise treadle.Retry(delay=0)

    with app.worker():
        work.enqueue().result(10)
    assert rows() == ["once"]


@one_store
def test_a_step_that_raises_leaves_nothing_in_a_transaction_that_commits(app, connect, table, write, rows):
    @app.task
    def work():
        def half():
            connection.execute(f"INSERT INTO {table} VALUES ('half')")
            raise KeyError

        with connect() as connection:
            with suppress(KeyError):
                treadle.current_job().using(connection=connection).step("whole", half)
            write(connection, "whole")

    work.enqueue()
    drain(app)
    assert rows() == ["whole"]


@pytest.mark.parametrize("is_in_the_step", [True, False], ids=["in the step", "after the sweep"])
def test_a_second_owner_does_not_repeat_a_step(app, connect, write, rows, monkeypatch, is_in_the_step):
    paused, resumed, ended = threading.Event(), threading.Event(), threading.Event()

    @app.task(retries=0)
    def work():
        if paused.is_set():
            with connect() as connection:
                return write(connection, "charge")
        try:
            with connect() as connection:
                if is_in_the_step:
                    write(connection, "charge")
                paused.set()
                resumed.wait(20)
                if not is_in_the_step:
                    monkeypatch.setattr(treadle.current_job(), "stop_reason", None)  # It has yet to hear.
                    write(connection, "charge")
        finally:
            ended.set()

    job, watcher = work.enqueue(), connect(autocommit=True)
    with app.worker() as first:
        eventually(paused.is_set)
        ops.run(app.client.engine.release(first.id, "", if_expired=False))
        with app.worker():
            if is_in_the_step:
                eventually(lambda: watcher.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
            else:
                job.result(10)
                monkeypatch.setattr(relay, "KEEP_STEPS", 0)
                ops.run(app.client.relay.sweep_steps())
                assert ops.run(app.client.relay.outbox.jobs_with_old_steps(0, 0)) == []
            resumed.set()
            job.result(10)
            eventually(ended.is_set)
    assert rows() == ["charge"]


@one_store
def test_the_steps_of_a_failed_job_outlast_a_sweep(app, connect, write, rows, monkeypatch):
    @app.task(retries=0)
    def work():
        with connect() as connection:
            write(connection, "charge")
        raise KeyError

    job = work.enqueue()
    drain(app)
    monkeypatch.setattr(relay, "KEEP_STEPS", 0)
    ops.run(app.client.relay.sweep_steps())
    job.retry()
    drain(app)
    assert (job.info().attempts, rows()) == (2, ["charge"])


@one_store
def test_a_job_stays_awake_until_an_async_step_has_finished(app, postgres_url):
    ran = []

    async def slow():
        await asyncio.sleep(0.1)
        ran.append("finished")

    @app.task
    async def work():
        job = treadle.current_job()
        async with (
            await psycopg.AsyncConnection.connect(postgres_url) as connection,
            asyncio.TaskGroup() as group,
        ):
            group.create_task(job.using(connection=connection).astep("slow", slow))
            await job.await_for("go")

    job = work.enqueue()
    drain(app)
    assert (job.info().state, ran) == ("scheduled", ["finished"])


@one_store
@pytest.mark.parametrize("library", ["psycopg", "asyncpg"])
def test_an_async_step(app, postgres_url, table, rows, library):
    @app.task
    async def work():
        job = treadle.current_job()
        connection = await (asyncpg.connect if library == "asyncpg" else psycopg.AsyncConnection.connect)(
            postgres_url
        )

        async def insert():
            await connection.execute(f"INSERT INTO {table} VALUES ('row')")
            return job.attempt

        async with connection.transaction():
            value = await job.using(connection=connection).astep("write", insert)
        await connection.close()
        if job.attempt == 1:
            raise treadle.Retry(delay=0)
        return value

    with app.worker():
        assert work.enqueue().result(10) == 1 and rows() == ["row"]


@one_store
@pytest.mark.parametrize("on_the_session", [True, False], ids=["on the session", "plain"])
def test_a_step_that_writes_to_a_session_is_undone_with_it(app, postgres_url, table, rows, on_the_session):
    engine, calls = sqlalchemy.create_engine(postgres_url.replace("://", "+psycopg://")), []

    @app.task
    def work():
        def insert():
            session.connection().exec_driver_sql(f"INSERT INTO {table} VALUES ('row')")

        def only_read():
            calls.append(session.scalar(sqlalchemy.text("SELECT 1")))

        job = treadle.current_job()
        with Session(engine) as session:
            job.step("read", only_read)
            (job.using(connection=session) if on_the_session else job).step("write", insert)
            session.rollback() if job.attempt == 1 else session.commit()
        if job.attempt < 3:
            raise treadle.Retry(delay=0)

    with app.worker():
        work.enqueue().result(10)
    engine.dispose()
    assert (rows(), calls) == (["row"], [1])


@one_store
def test_a_name_that_is_used_twice_is_refused(app, connect, write, rows):
    @app.task(retries=0)
    def work():
        with connect() as connection:
            write(connection, "charge"), write(connection, "charge")

    job = work.enqueue()
    drain(app)
    assert "a name of its own" in job.info().error and rows() == []


@one_store
@pytest.mark.parametrize("effect", ["commits by itself", "enqueues", "enqueues on commit"])
def test_a_plain_step_is_saved_exactly_if_its_effect_is(app, echo, postgres_url, table, rows, effect):
    engine = sqlalchemy.create_engine(postgres_url.replace("://", "+psycopg://"))

    @app.task
    def work():
        def act():
            if effect == "enqueues":
                echo.using(connection=session).enqueue()
            elif effect == "enqueues on commit":
                treadle.integrations.sqlalchemy.enqueue_on_commit(session, echo.prepare())
            else:
                session.execute(sqlalchemy.text(f"INSERT INTO {table} VALUES ('row')"))
                session.commit()
                session.scalar(sqlalchemy.text("SELECT 1"))

        job = treadle.current_job()
        with Session(engine) as session:
            job.step("act", act)
            session.rollback() if job.attempt == 1 else session.commit()
        if job.attempt < 3:
            raise treadle.Retry(delay=0)

    with app.worker():
        work.enqueue().result(10)
    engine.dispose()
    assert len(rows()) + app.jobs(task="echo").total == 1
