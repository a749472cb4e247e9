"""What a worker asks of the garbage collector."""

import asyncio
import gc
import weakref

import pytest

import treadle
from tests.support import drain


def test_a_job_is_freed_without_the_collector(app, caplog):
    caplog.set_level("CRITICAL", "treadle")
    held = []

    class Witness:
        pass

    def divide(by):
        treadle.current_job().steps = witness = Witness()
        held.append(weakref.ref(witness))
        return 1 / by

    async def pause_and_divide(by):
        await asyncio.sleep(0)
        return divide(by)

    for function in (divide, pause_and_divide):
        app.task(name=function.__name__, retries=0)(function).map([0, 1] * 20)
    gc.disable()
    try:
        drain(app)
        assert app.queue().counts()["failed"] == 40
        assert sum(witness() is not None for witness in held) < 10
    finally:
        gc.enable()


def test_many_slots_make_collections_rarer_only_while_the_worker_has_the_process(app):
    usual, seen = gc.get_threshold(), []
    app.task(name="look")(lambda: seen.append(gc.get_threshold()[0])).enqueue()
    app.worker(concurrency=1000).run(burst=True)
    assert seen[0] > usual[0]
    assert gc.get_threshold() == usual


@pytest.mark.parametrize(("has_middleware", "kept"), [(False, ()), (True, (7,))])
def test_a_completed_job_lets_go_of_its_arguments_unless_a_hook_has_seen_it(app, ran, has_middleware, kept):
    if has_middleware:

        @app.middleware
        def look(job):
            yield

    app.task(name="keep")(lambda number: ran.append(treadle.current_job())).enqueue(7)
    drain(app)
    assert [job.args for job in ran] == [kept]
