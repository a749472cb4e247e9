"""A new user's usual mistakes are named, and none of them hangs."""

import asyncio
import threading

import pytest

import treadle
from tests.support import eventually


@pytest.fixture
def double(app):
    @app.task(name="shop.double")
    async def double(number):
        return 2 * number

    return double


def test_a_blocking_wait_on_the_loop_that_the_job_needs(app, double, echo):
    async def main():
        async with app.worker():
            assert echo.enqueue("on a thread").result(timeout=20) == "on a thread"
            job = double.enqueue(2)
            with pytest.raises(treadle.LoopBlocked, match=r"shop\.double.*await job\.aresult"):
                job.result(timeout=20)
            assert await job.aresult(timeout=20) == job.result() == 4

    asyncio.run(main())


def test_a_blocking_wait_inside_an_async_task(app, double):
    @app.task(retries=0)
    async def outer():
        return double.enqueue(2).result()

    with app.worker(), pytest.raises(treadle.JobFailed, match="LoopBlocked"):
        outer.enqueue().result(timeout=20)


def test_a_blocked_loop_is_logged_with_its_place(app, caplog):
    gate = threading.Lock()

    @app.task
    async def stubborn():
        gate.acquire(timeout=20)

    with app.worker(), gate:
        job = stubborn.enqueue()
        eventually(lambda: "event loop has been blocked" in caplog.text)
    assert "in stubborn\n    gate.acquire(timeout=20)" in caplog.text
    assert (job.info().state, job.info().attempts) == ("completed", 1)


def test_a_missing_await(app):
    pending = app.store.aget("key")
    with pytest.raises(treadle.UnstorableValue, match=r"coroutine .*aget.*`await` missing"):
        app.store.set("copy", pending)
    pending.close()


def test_a_method_is_a_task_only_when_it_is_bound(app):
    class Mailer:
        def send(self, to):
            return to

    with pytest.raises(treadle.InvalidOption, match=r"Mailer\.send is a method"):
        app.task(Mailer.send)
    job = app.task(Mailer().send).enqueue("ann")
    app.worker().run(burst=True)
    assert job.result(timeout=0) == "ann"


def test_a_wait_for_a_misspelt_task_suggests_the_name(app, double):
    with pytest.raises(treadle.ResultTimeout, match=r"did you mean shop\.double\?"):
        app.task_named("shop.duoble").enqueue(1).result(timeout=0)
    for task in (double, app.task_named("shop.refund")):
        with pytest.raises(treadle.ResultTimeout) as caught:
            task.enqueue(1).result(timeout=0)
        assert "did you mean" not in str(caught.value)


def test_a_wait_for_a_workflow_with_no_worker_says_where_to_look(double):
    with pytest.raises(treadle.ResultTimeout, match=r"still waiting.*workflow\(\).*treadle queues"):
        double.prepare(1).then(double).enqueue().result(timeout=0)
