"""A job's output: every chunk, in order, from any position."""

import asyncio
import threading
from dataclasses import dataclass

import pytest

import treadle
from tests.support import advance, drain
from treadle.engines.ops import run


@dataclass
class Token:
    text: str


@pytest.fixture
def talk(define):
    @define(retries=0)
    def talk(chunks):
        for chunk in chunks:
            treadle.current_job().emit(chunk)

    return talk


def test_output_can_be_read_from_any_position_after_the_run(app, talk):
    chunks = [None, "", (1, 2), {"a": b"x"}, *range(2500)]
    job = talk.enqueue(chunks)
    drain(app)
    for after in (0, 1, 999, 1000, 1001, 2503, 2504, 9999):
        assert list(job.output(after=after)) == chunks[after:]

    async def read():
        return [chunk async for chunk in job.aoutput(after=2)]

    assert asyncio.run(read()) == chunks[2:]
    assert job.info().output_bytes > 2500


def test_chunks_arrive_while_the_job_runs(app):
    heard = threading.Semaphore(0)

    @app.task
    def slowly() -> Token:
        for text in "abc":
            treadle.current_job().emit(Token(text))
            assert heard.acquire(timeout=15)

    output, got = slowly.enqueue().output(timeout=15), []
    with app.worker():
        for chunk in output:
            got.append((output.position, chunk))
            heard.release()
    assert got == [(1, Token("a")), (2, Token("b")), (3, Token("c"))]


def test_a_reader_can_tell_where_an_attempt_began_and_a_saved_step_emits_once(app):
    @app.task(retries=1, backoff=treadle.constant(0))
    def twice():
        current = treadle.current_job()
        current.step("once", current.emit, "in a step")
        current.emit("outside")
        raise ValueError

    output = twice.enqueue().output()
    drain(app)
    assert [(output.attempt, chunk) for chunk in output] == [(1, "in a step"), (1, "outside"), (2, "outside")]


def test_what_a_step_has_emitted_is_stored_before_the_step_is(app):
    @app.task
    def careful():
        current = treadle.current_job()
        for number in range(5):
            current.step("emit", current.emit, number)
            assert run(app.client.engine.output(current.key, number))

    job = careful.enqueue()
    drain(app)
    assert job.info().state == "completed"


def test_silence_times_out_and_the_reader_can_go_on(app, talk):
    output = talk.enqueue([1]).output(timeout=0.05)
    with pytest.raises(treadle.ResultTimeout, match="emitted nothing"):
        next(output)
    drain(app)
    assert list(output) == [1]


def test_a_job_can_read_the_output_of_another_on_one_slot(app, talk):
    job = app.task(name="reader")(lambda: list(talk.enqueue([1, 2]).output(timeout=15))).enqueue()
    with app.worker(concurrency=1):
        assert job.result(20) == [1, 2]


def test_output_past_its_limits_is_refused_and_the_rest_is_kept(app):
    @app.task(retries=3)
    def loud(size):
        while True:
            treadle.current_job().emit(b"x" * size)

    much, large = loud.enqueue(10**6), loud.using(retries=0).enqueue(2**20)
    drain(app)
    assert (much.info().state, much.info().attempts) == ("failed", 1)
    assert "16 MiB" in much.info().error
    assert "1 MiB" in large.info().error
    much.retry()
    drain(app)
    assert sum(1 for _ in much.output()) == 16


@pytest.mark.parametrize("how", ["delete", "retention"])
def test_output_leaves_with_its_job(app, talk, how):
    job = talk.enqueue([1, 2, 3])
    drain(app)
    job.delete() if how == "delete" else advance(app, 400 * 86_400)
    for _ in range(2):
        drain(app)
    with pytest.raises(treadle.JobNotFound):
        list(job.output())
    assert run(app.client.engine.output(job.key, 0)) == []


def test_a_cancelled_job_adds_no_more(app):
    @app.task
    def endless():
        current = treadle.current_job()
        current.step("first", current.emit, "kept")
        app.job(current.id).cancel()
        current.emit("too late")

    job = endless.enqueue()
    drain(app)
    assert list(job.output()) == ["kept"]


def test_a_direct_call_drops_its_output_and_a_batch_has_none(app):
    def emit(items):
        treadle.current_job().emit(1)

    assert app.task(name="direct")(emit)(None) is None
    job = app.batch_task(name="batch", retries=0)(emit).enqueue(1)
    drain(app)
    assert "A batch task cannot have output" in job.info().error
