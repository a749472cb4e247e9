"""Jobs follow the fate of real transactions and savepoints."""

import asyncio
import random
import subprocess
import sys
from pathlib import Path

import pytest
from sqlalchemy import create_engine, event, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, scoped_session, sessionmaker

import treadle
from treadle.integrations.sqlalchemy import enqueue_on_commit


class Base(DeclarativeBase): ...


class Row(Base):
    __tablename__ = "rows"
    id: Mapped[int] = mapped_column(primary_key=True)


@pytest.fixture
def url():
    return "memory://"


@pytest.fixture
def engine(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db", connect_args={"isolation_level": None})
    # Left to itself, the driver begins no transaction before a savepoint.
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=OFF"))
    Base.metadata.create_all(engine)
    yield engine
    engine.dispose()


@pytest.fixture
def task(app):
    return app.task(name="t")(lambda row: None)


def enqueued(app):
    return [job.args[0] for job in app.jobs(order="asc", limit=1000)]


@pytest.mark.parametrize("seed", range(5))
def test_the_jobs_are_always_the_committed_rows(app, engine, task, seed):
    chance, session = random.Random(seed), Session(engine)
    for row in range(200):
        savepoint = session.get_nested_transaction() or session
        ends = [savepoint.commit, savepoint.rollback, session.commit, session.rollback, session.close]
        if step := chance.choice([None] * 6 + [session.begin_nested] * 4 + [session.flush, *ends]):
            step()
        else:
            enqueue_on_commit(session, task.prepare(row))
            session.add(Row(id=row))
        with Session(engine) as other:
            assert enqueued(app) == list(other.scalars(select(Row.id).order_by(Row.id)))
    session.close()
    assert enqueued(app)


def test_a_commit_that_fails_enqueues_nothing(app, engine, task):
    session = scoped_session(sessionmaker(engine))
    for row in (1, 2):
        session.add(Row(id=1))
        enqueue_on_commit(session, task.prepare(row))
        if row == 1:
            session.commit()
            session.expunge_all()
    with pytest.raises(IntegrityError):
        session.commit()
    session.rollback()
    session.commit()
    assert enqueued(app) == [1]


def test_a_refused_job_spares_the_others_and_the_session(app, engine, task):
    task.using(id="taken").enqueue(0)
    with Session(engine) as session:
        with pytest.raises(treadle.DuplicateJob, match="was committed, but 1 of its 2"), session.begin():
            session.add(Row(id=1))
            enqueue_on_commit(session, task.using(id="taken", on_conflict="error").prepare(1))
            enqueue_on_commit(session, task.prepare(2))
        assert session.get(Row, 1) and enqueued(app) == [0, 2]


def test_async_sessions_and_workflows(app, task, tmp_path):
    async def main():
        engine = create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/shop.db")
        async with AsyncSession(engine) as session:
            enqueue_on_commit(session, task.prepare(1))
            await session.rollback()
            async with session.begin():
                await session.execute(select(1))
                enqueue_on_commit(session, task.prepare(2).then(task.prepare(3)))
                assert enqueued(app) == []
        await engine.dispose()

    asyncio.run(main())
    assert enqueued(app) == [2, 3]


def test_each_scope_of_an_async_scoped_session_has_its_own_calls(app, task, tmp_path):
    async def request(session, row, end):
        enqueue_on_commit(session, task.prepare(row))
        await session.execute(select(1))
        await end()
        await session.remove()

    async def main():
        engine = create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/shop.db")
        session = async_scoped_session(async_sessionmaker(engine), asyncio.current_task)
        await asyncio.gather(request(session, 1, session.rollback), request(session, 2, session.commit))
        await engine.dispose()

    asyncio.run(main())
    assert enqueued(app) == [2]


def test_mistakes_are_named(engine, task):
    with pytest.raises(treadle.InvalidOption, match="prepared call"):
        enqueue_on_commit(Session(engine), task)
    for no_session in (engine, sessionmaker(engine)):
        with pytest.raises(treadle.InvalidOption, match="Session"):
            enqueue_on_commit(no_session, task.prepare(1))


def test_the_example(tmp_path):
    example = Path(__file__).parents[2] / "examples/integrations/orders_on_commit.py"
    assert subprocess.check_output([sys.executable, example], cwd=tmp_path, text=True) == "Shipping tea\n"
