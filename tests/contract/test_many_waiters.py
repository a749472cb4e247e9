"""Callers who wait for results share their trips to the store."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import treadle
from tests.support import drain, eventually
from treadle.engines.records import MAX_BATCH_BYTES


@pytest.fixture
def echo(app):
    return app.task(name="echo")(lambda value: value)


@pytest.fixture
def reads(app, monkeypatch):
    """The records that each read for a waiter has returned."""
    engine, seen = app.client.engine, []
    read = engine.read

    def recorded(keys, detail, *, watch=False):
        handled, records = yield from read(keys, detail, watch=watch)
        if watch:
            seen.append(records)
        return handled, records

    monkeypatch.setattr(engine, "read", recorded)
    return seen


def test_a_burst_of_waiters_shares_its_reads_and_one_poll(app, echo, reads, monkeypatch):
    monkeypatch.setattr("treadle.client.results._POLL", 0.01)
    jobs = echo.map(range(2000))

    async def main():
        waiters = [asyncio.create_task(job.aresult()) for job in jobs]
        await asyncio.to_thread(eventually, lambda: sum(map(len, reads)) >= 3 * len(jobs))
        assert sum(map(len, reads)) / len(reads) > 50
        await asyncio.to_thread(drain, app)
        return await asyncio.gather(*waiters)

    assert asyncio.run(main()) == list(range(2000))
    assert app.client.engine.wakeups.awaited() == []


def test_a_shared_read_is_bounded_by_bytes(app, echo, reads):
    size = MAX_BATCH_BYTES // 3
    jobs = echo.map(bytes([number]) * size for number in range(12))
    drain(app)
    jobs[5].delete()

    async def main():
        return await asyncio.gather(*(job.aresult() for job in jobs + jobs), return_exceptions=True)

    for number, value in enumerate(asyncio.run(main())):
        if number % 12 == 5:
            assert isinstance(value, treadle.JobNotFound)
        else:
            assert value == bytes([number % 12]) * size
    assert max(map(len, reads)) == 3


def test_the_poll_finds_jobs_whose_signals_were_lost(url, namespace, monkeypatch):
    monkeypatch.setattr("treadle.client.results._POLL", 0.01)
    app = treadle.App(url, namespace=namespace)
    monkeypatch.setattr(app.client.engine.wakeups._listener, "start", lambda: True)
    jobs = app.task(name="echo")(lambda value: value).map(range(8))
    with ThreadPoolExecutor(8) as pool:
        waiters = [pool.submit(job.result, 60) for job in jobs]
        eventually(lambda: len(app.client.engine.wakeups.awaited()) == 8)
        drain(app)
        assert [waiter.result(15) for waiter in waiters] == list(range(8))
    app.close()
