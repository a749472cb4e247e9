"""The stored logs of jobs and workers, on every engine."""

import asyncio
import importlib
import logging
import sys

import pytest

import treadle
from tests.support import advance, drain, eventually
from treadle.engines import ops
from treadle.engines.primitives import Chunk, WriteId
from treadle.engines.records import MAX_BATCH_JOBS, MAX_LOG_BYTES
from treadle.model.errors import StoreFull

log = logging.getLogger("shop")


@pytest.fixture(autouse=True)
def _at_info(caplog):
    caplog.set_level(logging.INFO)


def messages(lines):
    return [line.message for line in lines if line.logger == "shop"]


def test_each_job_has_its_own_lines_as_soon_as_it_has_ended(app):
    @app.task(name="plain")
    def plain(n):
        log.debug("hidden")
        log.info("plain %s", n)

    @app.task(name="on_loop")
    async def on_loop(n):
        await asyncio.sleep(0)
        log.warning("loop %s \ud800", n)

    with app.worker() as worker:
        first, second = plain.map(range(20)), on_loop.map(range(20))
        log.info("outside")
        second[-1].result(15)
        (line,) = asyncio.run(second[-1].alogs())
    assert (line.level, line.job_id, line.task, line.attempt) == ("WARNING", second[-1].id, "on_loop", 1)
    assert (line.message, line.worker) == ("loop 19 \\ud800", worker.id)
    assert [messages(job.logs()) for job in first] == [[f"plain {n}"] for n in range(20)]
    assert len(messages(app.fleet.logs(worker.id))) == 40


def test_records_carry_ids_and_logging_is_left_as_it_was(app, caplog):
    @app.task
    def talk():
        log.info("ours")
        log.info("theirs", extra={"job_id": 7})

    handlers, job = list(logging.root.handlers), talk.enqueue()
    with app.worker() as worker:
        job.result(15)
        assert logging.root.handlers == handlers
    ours, theirs = (record for record in caplog.records if record.name == "shop")
    assert (ours.job_id, ours.job_attempt, ours.worker_id, theirs.job_id) == (job.id, 1, worker.id, 7)


def test_logging_is_restored_when_the_last_worker_stops(app):
    talk, original = app.task(name="talk")(lambda: log.info("hello")), logging.Logger.callHandlers
    with app.worker():
        drain(app)
        (job := talk.enqueue()).result(15)
        assert logging.Logger.callHandlers is not original
    assert logging.Logger.callHandlers is original
    assert messages(job.logs()) == ["hello"]


def test_a_wrapper_that_another_library_adds_meanwhile_stays_and_no_line_is_doubled(app, monkeypatch):
    def theirs(logger, record):
        seen.append(record.msg)
        ours(logger, record)

    seen = []
    monkeypatch.setattr(logging.Logger, "callHandlers", logging.Logger.callHandlers)  # so that it is put back
    with app.worker():
        ours, logging.Logger.callHandlers = logging.Logger.callHandlers, theirs
    job = app.task(name="talk")(lambda: log.info("hello")).enqueue()
    drain(app)
    assert logging.Logger.callHandlers is theirs
    assert (messages(job.logs()), seen.count("hello")) == (["hello"], 1)


def test_a_log_of_more_chunks_than_one_page_is_read_whole(app):
    job = app.task(name="talk")(lambda: log.info("hello")).enqueue()
    drain(app)
    logs, name = app.client.engine.logs, f"job:{job.key}"
    (stored,) = ops.run(logs.read({name: 0}))[1]
    ops.run(logs.append(WriteId("sender", 1), [Chunk(name, stored.text, 10**9)] * MAX_BATCH_JOBS))
    assert messages(job.logs()) == ["hello"] * (MAX_BATCH_JOBS + 1)


def test_what_filters_remove_or_redact_is_not_stored(app, monkeypatch):
    def redact(record):
        record.msg = record.msg.replace("hunter2", "***")
        return "private" not in record.msg

    monkeypatch.setattr(log, "filters", [redact])
    job = app.task(name="talk")(lambda: (log.info("key hunter2"), log.info("private"))).enqueue()
    drain(app)
    assert messages(job.logs()) == ["key ***"]


def test_lines_go_with_their_job_and_a_failure_keeps_them_longer(app):
    @app.task(retries=0)
    def talk(fails):
        log.info("hello")
        assert not fails

    fine, failed, deleted = talk.map([False, True, False])
    drain(app)
    deleted.delete()
    assert ops.run(app.client.engine.logs.read({f"job:{deleted.key}": 0}))[1] == []
    with pytest.raises(treadle.JobNotFound):
        deleted.logs()
    advance(app, 2 * 86_400)
    assert (messages(fine.logs()), messages(failed.logs())) == ([], ["hello"])
    assert "AssertionError" in failed.logs()[-1].message


def test_a_chatty_job_keeps_its_last_lines(app):
    @app.task
    def chatter():
        for n in range(3000):
            log.info("%s %s", n, "é" * 100)

    job = chatter.enqueue()
    drain(app)
    numbers = [int(message.split()[0]) for message in messages(job.logs())]
    assert 400 < len(numbers) < MAX_LOG_BYTES / 200
    assert numbers == list(range(3000 - len(numbers), 3000))


def test_a_full_store_stops_no_job_and_lines_past_a_bound_are_dropped(app, monkeypatch):
    def refuse(*args):
        raise StoreFull("Full.")

    @app.task
    def flood():
        for _ in range(1500):
            log.info("x" * 15_000)

    monkeypatch.setattr(logging.root, "handlers", [logging.NullHandler()])
    with app.worker() as worker:
        with monkeypatch.context() as patch:
            patch.setattr(app.client.engine.logs, "append", refuse)
            flood.enqueue().result(15)
        eventually(lambda: any("were not kept" in line.message for line in app.fleet.logs(worker.id)))


def test_an_isolated_job_logs_through_its_worker(app, tmp_path, monkeypatch, caplog):
    (tmp_path / "apart.py").write_text(
        "import logging, treadle\n"
        "app = treadle.App('memory://')\n"
        "@app.task(isolate=True)\n"
        "def talk():\n"
        "    logging.getLogger('shop').info('100%% %s', 'apart', exc_info=ValueError('why'))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    apart = importlib.import_module("apart")
    try:
        apart.app.client.bind(app.client.engine)
        job = apart.talk.enqueue()
        drain(apart.app)
    finally:
        del sys.modules["apart"]
    (line,) = job.logs()
    assert (line.message, line.job_id, line.traceback.strip()) == ("100% apart", job.id, "ValueError: why")
    assert caplog.messages.count("100% apart") == 1
