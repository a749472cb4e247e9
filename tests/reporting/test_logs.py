"""The stored logs of jobs and workers, on every engine."""

import asyncio
import importlib
import logging
import sys

import pytest

import treadle
from tests.support import advance, drain, eventually
from treadle.engines import ops
from treadle.engines.reporting import ALL_JOURNALS_BYTES, JOURNAL_BYTES, Leaf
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
    assert ops.run(app.client.engine.journals.read(f"job:{deleted.key}"))[1] == ""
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
    assert 400 < len(numbers) < JOURNAL_BYTES / 200
    assert numbers == list(range(3000 - len(numbers), 3000))


def test_past_the_budget_the_journals_that_expire_first_go(app):
    journals, text = app.client.engine.journals, "x" * (JOURNAL_BYTES - 1) + "\n"
    fitting = ALL_JOURNALS_BYTES // JOURNAL_BYTES
    for n in range(fitting + 3):
        ops.run(journals.append("sender", n + 1, [Leaf(str(n), text, 10**12 if n == 0 else 10**9)]))
    assert [n for n in range(fitting + 3) if not ops.run(journals.read(str(n)))[1]] == [1, 2, 3]
    ops.run(journals.remove([str(n) for n in range(fitting + 3)]))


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
            patch.setattr(app.client.engine.journals, "append", refuse)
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
