"""A job that is enqueued in a user's transaction exists exactly when that commits."""

import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import chain, count

import asyncpg
import psycopg
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Session

import treadle
from tests.support import advance, drain, eventually
from treadle.engines import ops
from treadle.engines.records import Fence, NewJobs
from treadle.integrations.sqlalchemy import enqueue_on_commit
from treadle.tasks.sending import send_jobs

one_store = pytest.mark.parametrize("app", ["postgres"], indirect=True)


def stored(app):
    return [job.args[0] for job in app.jobs(task="echo", order="asc", limit=10_000)]


def test_a_job_follows_its_commit_rollback_and_savepoint(app, echo, connect):
    task = echo.using(connection=(connection := connect(row_factory=psycopg.rows.dict_row)))
    dropped = task.enqueue("rolled back")
    connection.rollback()
    job = task.enqueue("committed")
    with connection.transaction():
        task.enqueue("in a savepoint")
        raise psycopg.Rollback
    with pytest.raises(treadle.JobNotFound, match="open still"):
        job.info()
    assert stored(app) == []
    connection.commit()
    with app.worker():
        assert job.result(10) == app.job(job.id).result(10) == "committed"
    assert stored(app) == ["committed"] and job.info().id == job.id and not dropped.cancel()


def test_a_worker_runs_committed_jobs_that_nobody_asks_about(app, connect):
    ran = []
    task = app.task(name="note")(lambda value: ran.append(value)).using(connection=connect(autocommit=True))
    task.map(range(2500))
    drain(app, concurrency=1)
    assert ran == list(range(2500))
    with app.worker():
        task.enqueue("later")
        eventually(lambda: "later" in ran)


def test_options_work_in_a_transaction(app, echo, connect):
    existing, connection = echo.using(unique="key").enqueue("first"), connect()
    echo.using(id="taken").enqueue("first"), echo.using(id="replaced").enqueue("first")
    task = echo.using(connection=connection)
    merged, kept = task.using(unique="key").enqueue("second"), task.using(id="taken").enqueue("second")
    replacing = task.using(id="replaced", on_conflict="replace").enqueue("second")
    delayed = task.using(delay=60, priority=3, queue="other", lane="a").enqueue("delayed")
    following = task.using(after=[merged, delayed]).enqueue("following")
    with pytest.raises(treadle.DuplicateJob):
        task.using(id="taken", on_conflict="error").enqueue()
    connection.commit()
    outside = echo.using(after=following).enqueue("outside")
    drain(app)
    assert merged.info().id == existing.id and app.job(merged.id).result(0) == "first"
    assert (kept.result(0), replacing.result(0)) == ("first", "second")
    info = delayed.info()
    assert (info.state, info.priority, info.queue, outside.info().state) == (
        "scheduled",
        3,
        "other",
        "waiting",
    )
    advance(app, 61)
    drain(app)
    assert outside.result(0) == "outside"


@pytest.mark.parametrize("members", [3, 1200])
def test_a_workflow_commits_whole(app, echo, connect, members):
    total, connection = app.task(name="total")(lambda values: sum(values)), connect()
    flow = treadle.gather(map(echo.prepare, range(members))).then(total)
    flow.using(connection=connection).enqueue()
    connection.rollback()
    job = flow.then(echo.using(connection=connection)).enqueue()
    connection.commit()
    drain(app)
    assert job.result(0) == sum(range(members)) and app.jobs(task="total").total == 1


def test_a_job_whose_parent_is_gone_or_was_rolled_back_is_cancelled(app, echo, connect):
    task, deleted = echo.using(connection=(connection := connect())), echo.enqueue()
    rolled_back = task.enqueue()
    connection.rollback()
    orphans, other = (
        [task.using(after=parent).enqueue() for parent in (deleted, rolled_back)],
        task.enqueue(1),
    )
    deleted.delete()
    connection.commit()
    assert other.info().state == "pending"
    drain(app)
    assert [job.info().state for job in (*orphans, other)] == ["cancelled", "cancelled", "completed"]


@pytest.mark.parametrize("isolation", list(psycopg.IsolationLevel)[1:])
@one_store
def test_an_open_transaction_holds_up_nobody_and_may_commit_last(app, echo, connect, isolation):
    slow, quick = connect(), connect(autocommit=True)
    slow.isolation_level = isolation
    slow.execute("SELECT 1")  # Its snapshot is older than the schema.
    with app.worker():
        late = echo.using(connection=slow, unique="key", lane="a").enqueue("late")
        assert echo.using(connection=quick, unique="key", lane="a").enqueue("quick").result(10) == "quick"
        assert echo.using(unique="key").enqueue("plain").result(10) == "plain"
        later = echo.using(connection=slow).enqueue("later")
        slow.commit()
        assert (late.result(10), later.result(10)) == ("late", "later")


def test_a_child_that_commits_after_its_parent_completed_runs(app, echo, connect):
    parent, connection = echo.enqueue(), connect()
    child = echo.using(connection=connection, after=parent).enqueue("child")
    drain(app)
    connection.commit()
    drain(app)
    assert child.result(0) == "child"


def test_one_unique_key_from_two_open_transactions_makes_one_job(app, echo, connect):
    connections = [connect(), connect()]
    jobs = [echo.using(connection=each, unique="key").enqueue(n) for n, each in enumerate(connections)]
    for connection in reversed(connections):
        connection.commit()
    assert len({job.info().id for job in jobs}) == len(stored(app)) == 1


def test_a_relay_that_dies_at_any_step_moves_each_job_once(app, echo, connect):
    task, relay = echo.using(connection=connect(autocommit=True)), app.client.relay
    for steps in count():
        first = echo.using(unique=steps).enqueue("first")
        merged = task.using(unique=steps).enqueue("merged")
        child = task.using(after=merged).enqueue("child")
        task.using(unique=f"new {steps}").enqueue("new")
        moving, finished = relay.move_batch(), False
        try:
            step = next(moving)
            for _ in range(steps):
                step = moving.send(step.run())
            step.run()
            moving.close()
        except StopIteration:
            finished = True
        assert sorted(stored(app)) == ["child", "first", "new"]
        drain(app)
        assert merged.info().id == first.id and child.result(0) == "child"
        app.queue().purge(state="completed")
        if finished:
            break
    assert steps > 3


def test_relays_that_race_move_each_job_once(app, echo, connect):
    task = echo.using(connection=connect(autocommit=True))

    def produce_and_flush(start):
        for number in range(start, start + 20):
            task.enqueue(number)
            ops.run(app.client.relay.flush())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(produce_and_flush, range(0, 80, 20)))
    assert sorted(stored(app)) == list(range(80))


@one_store
@pytest.mark.parametrize("library", ["psycopg", "asyncpg", "sqlalchemy+asyncpg", "sqlalchemy+psycopg"])
def test_async_connections(app, echo, postgres_url, library):
    async def use(connection, commit, rollback):
        task = echo.using(connection=connection)
        with pytest.raises(treadle.InvalidOption, match="aenqueue"):
            task.enqueue()
        await task.aenqueue("dropped")
        await rollback()
        await task.amap(["one", "two"])
        assert stored(app) == []
        await commit()

    async def main():
        if library == "psycopg":
            async with await psycopg.AsyncConnection.connect(postgres_url) as connection:
                await use(connection, connection.commit, connection.rollback)
        elif library == "asyncpg":
            connection = await asyncpg.connect(postgres_url)
            await connection.execute("BEGIN")
            await use(
                connection,
                lambda: connection.execute("COMMIT"),
                lambda: connection.execute("ROLLBACK; BEGIN"),
            )
            await connection.close()
        else:
            engine = create_async_engine(postgres_url.replace("://", f"+{library.partition('+')[2]}://"))
            async with AsyncSession(engine) as session:
                await use(session, session.commit, session.rollback)
                enqueue_on_commit(session, echo.prepare("held"))
                await session.commit()
            await engine.dispose()

    asyncio.run(main())
    assert stored(app) == ["one", "two", *(["held"] if "+" in library else [])]


@pytest.fixture
def engine(postgres_url):
    engine = sqlalchemy.create_engine(postgres_url.replace("://", "+psycopg://"))
    yield engine
    engine.dispose()


@pytest.fixture
def row_class():
    class Base(DeclarativeBase):
        pass

    class Row(Base):
        __table__ = sqlalchemy.Table(
            "rows",
            Base.metadata,
            sqlalchemy.Column("id", sqlalchemy.Integer, primary_key=True),
            prefixes=["TEMP"],
        )

    return Row


def test_enqueue_on_commit_writes_in_the_sessions_transaction(app, echo, engine):
    with engine.connect() as connection:
        for outcome, end in [("rolled back", connection.rollback), ("committed", connection.commit)]:
            connection.begin()
            echo.using(connection=connection).enqueue(f"{outcome} directly")
            with Session(connection) as session:  # Its commit leaves the connection's transaction open.
                enqueue_on_commit(session, echo.prepare(outcome))
                with suppress(KeyError), session.begin_nested():
                    enqueue_on_commit(session, echo.prepare("in a savepoint"))
                    raise KeyError
                session.commit()
            assert stored(app) == []
            end()
    assert stored(app) == ["committed directly", "committed"]


@one_store
@pytest.mark.parametrize("seed", range(3))
def test_held_calls_are_written_once_and_in_order_through_any_savepoints(app, echo, engine, seed):
    chance, levels, open_ones = random.Random(seed), [[]], []
    with engine.connect() as connection, Session(connection) as session:
        connection.begin()  # The session's commit leaves this open, so a call that it has not written shows too soon.
        outermost = session.begin()
        for number in range(150):
            match chance.choice(["call", "call", "begin", "begin", "commit", "rollback"]):
                case "call":
                    enqueue_on_commit(session, echo.prepare(number))
                    levels[-1].append(number)
                case "begin":
                    open_ones.append(session.begin_nested())
                    levels.append([])
                case end if open_ones:
                    depth = max(0, len(open_ones) - chance.choice([1, 1, 2]))
                    getattr(open_ones[depth], end)()
                    levels[depth] += chain(*levels[depth + 1 :]) if end == "commit" else ()
                    del open_ones[depth:], levels[depth + 1 :]
        session.begin_nested()
        outermost.commit()
        assert stored(app) == []
        connection.commit()
    assert stored(app) == list(chain(*levels)) != []


@one_store
@pytest.mark.parametrize("earlier", [[], ["direct"]])
@pytest.mark.parametrize("name", ["before_flush", "after_flush"])
def test_a_call_from_a_hook_of_the_last_flush_is_written_too(app, echo, engine, row_class, name, earlier):
    with engine.connect() as connection, Session(connection) as session:
        row_class.metadata.create_all(connection)  # The session's commit leaves this transaction open.
        sqlalchemy.event.listen(session, name, lambda *_: enqueue_on_commit(session, echo.prepare("hook")))
        session.add(row_class(id=1))
        for value in earlier:
            enqueue_on_commit(session, echo.prepare(value))
        session.commit()
        assert stored(app) == []
        connection.commit()
    assert stored(app) == [*earlier, "hook"]


@one_store
def test_an_enqueue_hook_that_changes_the_session_doubles_no_call(app, echo, engine, row_class):
    with engine.connect() as connection, Session(connection) as session:
        row_class.metadata.create_all(connection)
        numbers = count()
        app.on_enqueue(lambda job: session.add(row_class(id=next(numbers))))
        sqlalchemy.event.listen(
            session, "after_flush", lambda *_: enqueue_on_commit(session, echo.prepare("hook")), once=True
        )
        for value in "ab":
            enqueue_on_commit(session, echo.prepare(value))
        session.commit()
        assert stored(app) == []
        connection.commit()
    assert stored(app) == ["a", "b", "hook"]


def test_an_enqueue_that_waits_for_the_outbox_holds_up_no_other(app, echo, monkeypatch):
    async def enqueue_both():
        ordered = asyncio.create_task(app.task_named("unknown").using(lane="a").aenqueue())
        await asyncio.sleep(0)
        await asyncio.wait_for(echo.aenqueue(), 10)
        assert not ordered.done()
        outbox_answers.ring()
        await ordered

    def catch_up():
        yield outbox_answers

    outbox_answers = ops.Alarm(30)
    monkeypatch.setattr(app.client.relay, "catch_up", catch_up)
    asyncio.run(enqueue_both())


def test_concurrent_enqueues_keep_their_order_in_an_ordered_lane(app):
    async def enqueue_all():
        task = app.task_named("echo by name").using(lane="a")
        return await asyncio.gather(*map(task.aenqueue, range(20)))

    ids = [job.id for job in asyncio.run(enqueue_all())]
    assert ids == sorted(ids)


def test_only_a_users_enqueue_in_an_ordered_lane_looks_at_the_outbox(app, monkeypatch):
    ordered = app.task(name="ordered", lane_limit=treadle.Limit(ordered=True))(lambda: None).using(lane="a")
    fair = app.task(name="fair")(lambda: None).using(lane="a")
    monkeypatch.setattr(app.client.relay, "catch_up", lambda: 1 / 0)
    assert fair.enqueue().created
    call = ordered.prepare()
    assert ops.run(send_jobs(app.client, NewJobs([call.placement], [call.body]), Fence("source", 1))).new == [
        True
    ]
    with pytest.raises(ZeroDivisionError):
        call.enqueue()


@pytest.mark.parametrize("way", ["one", "async", "bulk", "workflow", "by name"])
def test_a_plain_enqueue_does_not_overtake_a_committed_job_in_an_ordered_lane(app, connect, way):
    ran = []
    task = app.task(name="note", lane_limit=treadle.Limit(ordered=True))(
        lambda value: ran.append(value)
    ).using(lane="a")
    task.using(connection=connect(autocommit=True)).enqueue("committed")
    if way == "by name":
        del app.client.declared_limits["note"]
    match way:
        case "async":
            asyncio.run(task.aenqueue("plain"))
        case "bulk":
            task.map(["plain"])
        case "workflow":
            treadle.gather([task.prepare("plain")]).enqueue()
        case _:
            task.enqueue("plain")
    drain(app)
    assert ran == ["committed", "plain"]


@one_store
def test_a_connection_to_another_database_is_refused(app, echo, connect, postgres_url):
    elsewhere = postgres_url.rpartition("/")[0] + "/postgres"
    with pytest.raises(treadle.InvalidOption, match="another database"):
        echo.using(connection=(connection := connect(elsewhere))).enqueue()
    assert connection.execute("SELECT 1").fetchone() == (1,)
    for url in ("sqlite://", elsewhere.replace("://", "+psycopg://")):
        with Session(sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)) as session:
            with pytest.raises(treadle.InvalidOption, match="another database"):
                echo.using(connection=session).enqueue()
            session.rollback()
            enqueue_on_commit(session, echo.prepare("afterwards"))
            session.commit()
    assert stored(app) == ["afterwards"] * 2


def test_mistakes_are_named(tmp_path, connect, engine):
    app = treadle.App(f"sqlite:///{tmp_path}/treadle.db")
    echo = app.task_named("echo")
    task = echo.using(connection=connect())
    for mistake, words in [
        (task.enqueue, "outbox="),
        (lambda: echo.using(connection=engine), "not Engine"),
        (lambda: treadle.App("memory://", outbox="redis://host"), "PostgreSQL URL"),
        (lambda: app.every(5, task.prepare()), "A schedule"),
        (lambda: echo.enqueue_many([task.prepare()]), "once"),
        (task.prepare().then(echo.using(connection=connect())).enqueue, "different connections"),
    ]:
        with pytest.raises(treadle.InvalidOption, match=words):
            mistake()
    assert app.jobs().total == 0


@pytest.mark.parametrize("app", ["redis"], indirect=True)
def test_a_store_in_memory_leaves_the_outbox_alone(app, echo, connect):
    task, location = echo.using(connection=connect(autocommit=True)), app.location
    task.enqueue("real")
    app.bind("memory://")
    task.enqueue("in a test")
    assert stored(app) == ["in a test"]
    app.bind(location)
    assert stored(app) == ["real"]


def test_a_handle_with_a_custom_id_means_its_own_job(app, echo, connect):
    old, task = (
        echo.using(id="report").enqueue("old"),
        echo.using(id="report", connection=(connection := connect())),
    )
    drain(app)
    dropped = task.enqueue("dropped")
    connection.rollback()
    new = task.enqueue("new")
    assert not dropped.delete() and not new.cancel()
    connection.commit()
    drain(app)
    assert (old.result(0), new.result(0), new.id) == ("old", "new", "report")


def test_a_batch_that_is_moved_again_leaves_each_ticket_with_its_job(app, echo, connect, monkeypatch):
    task, relay = echo.using(connection=connect(autocommit=True)), app.client.relay
    first, _ = (task.using(unique=name).enqueue(name) for name in "ab")
    with monkeypatch.context() as patch:
        patch.setattr(relay.outbox, "unstage", lambda number: iter(()))
        ops.run(relay.move_batch())
    assert first.delete() and stored(app) == ["b"]
    assert not app.job(first.id).delete()


@one_store
def test_a_large_workflow_does_not_start_until_all_of_it_has_been_moved(app, echo, connect):
    job = treadle.gather(map(echo.prepare, range(1200))).using(connection=connect(autocommit=True)).enqueue()
    ops.run(app.client.relay.move_batch())
    assert {tally.state for tally in ops.run(app.client.engine.tallies())[0]} == {"scheduled", "waiting"}
    drain(app)
    assert job.result(0) == list(range(1200))


@one_store
def test_a_bulk_enqueue_with_a_bad_item_writes_nothing(app, echo, connect):
    with pytest.raises(treadle.UnstorableValue):
        echo.using(connection=connect(autocommit=True)).map([*range(1500), object()])
    assert stored(app) == []


@pytest.mark.parametrize("app", ["sqlite"], indirect=True)
def test_a_reader_of_another_store_leaves_the_outbox_alone(app, echo, connect, postgres_url):
    task = echo.using(connection=connect(autocommit=True))
    task.enqueue(1)
    drain(app)
    job = task.enqueue(2)
    with closing(treadle.App(postgres_url, namespace=app.namespace)) as mistaken:
        assert mistaken.jobs().total == 0
    assert job.info().state == "pending"


@one_store
def test_a_session_whose_second_database_refuses_its_commit_makes_no_job(app, echo, engine):
    other = sqlalchemy.create_engine("sqlite://")
    sqlalchemy.event.listen(other, "commit", lambda connection: 1 / 0)
    for _ in range(10):  # The session commits its connections in no fixed order.
        with Session(engine) as session, pytest.raises(ZeroDivisionError):
            session.execute(sqlalchemy.text("SELECT 1"), bind_arguments={"bind": other})
            enqueue_on_commit(session, echo.prepare())
            session.commit()
    assert stored(app) == []


@one_store
@pytest.mark.parametrize("name", ["before_commit", "after_commit"])
def test_enqueue_on_commit_in_a_sessions_own_listener(app, echo, engine, name):
    with Session(engine) as session:
        sqlalchemy.event.listen(session, name, lambda session: enqueue_on_commit(session, echo.prepare(name)))
        session.commit()
    assert stored(app) == [name]


def test_a_tag_does_not_end_while_its_jobs_are_still_in_the_outbox(app, connect):
    connection, ran = connect(autocommit=True), []

    @app.task
    def chain(left):
        ran.append(left)
        if left:
            chain.using(connection=connection).enqueue(left - 1)

    chain.using(tags=["chain"], connection=connection).enqueue(10)
    report = app.tag("chain").then(app.task(name="report")(lambda: len(ran)).prepare())
    with app.worker():
        assert app.tag("chain").wait(30)["completed"] == report.result(30) == 11


def test_a_workflow_whose_first_job_was_done_long_ago_does_not_block_the_outbox(app, echo, connect):
    app.keep = treadle.Keep(60)
    once = echo.using(unique=True, unique_for=3600)
    once.enqueue("done")
    drain(app)
    advance(app, 120)
    drain(app)
    with connect() as connection:
        last = once.prepare("done").then(echo).using(connection=connection).enqueue()
        after = echo.using(connection=connection).enqueue("after")
    drain(app)
    assert (last.info().state, after.result(0)) == ("cancelled", "after")


def test_a_worker_does_not_leave_in_the_middle_of_moving_a_batch(app, echo, connect, monkeypatch):
    with connect() as connection:
        rolled_back = echo.using(connection=connection).enqueue()
        connection.rollback()
        orphan = echo.using(connection=connection, after=rolled_back).enqueue()
    change, is_changing = app.client.engine.change, threading.Event()

    def slow_change(*arguments):
        is_changing.set()
        yield ops.Sleep(0.3)
        return (yield from change(*arguments))

    monkeypatch.setattr(app.client.engine, "change", slow_change)
    with app.worker():
        assert is_changing.wait(10)
    assert orphan.info().state == "cancelled"
