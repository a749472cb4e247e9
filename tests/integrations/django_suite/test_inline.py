"""Inline drains inside the transaction that a TestCase keeps open."""

from contextlib import suppress

import pytest
from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.test import TestCase

import treadle
from tests.integrations.django_suite.framework import signals, task
from treadle.integrations.django import get_app
from treadle.integrations.pytest import sandbox

app = get_app()


def write(text):
    connection.cursor().execute("INSERT INTO notes VALUES (%s)", [text])


def notes():
    return [text for (text,) in connection.cursor().execute("SELECT * FROM notes").fetchall()]


@task
def read():
    return notes()


@task
async def aread():
    return await sync_to_async(notes)()


@task
async def afail():
    raise KeyError


@app.task
def note(text: str) -> None:
    write(text)


@app.task(retries=1)
def bill() -> list[str]:
    job = treadle.current_job()
    with transaction.atomic():
        job.step("charge", write, "charged")
        receipt = job.step("receipt", lambda: note.enqueue("receipt").id)
    if job.attempt == 1:
        raise ConnectionError
    app.job(receipt).result(10)
    job.call("child", note.prepare("child"))
    return notes()


@pytest.fixture(scope="module", autouse=True)
def table():
    connection.cursor().execute("CREATE TABLE notes (text)")


class InATestCase(TestCase):
    def setUp(self):
        self.jobs = self.enterContext(sandbox(app))

    def test_jobs_see_the_tests_rows_and_leave_its_connection_open(self):
        write("uncommitted")
        results, opened = [read.enqueue(), aread.enqueue()], connection.connection
        note.enqueue("from a job")
        self.jobs.drain(inline=True)
        assert [each.task.get_result(each.id).return_value for each in results] == [["uncommitted"]] * 2
        assert connection.connection is opened and notes() == ["uncommitted", "from a job"]

    def test_an_atomic_block_of_the_code_under_test_still_holds_and_drops_jobs(self):
        with transaction.atomic():
            with transaction.atomic():
                kept = note.enqueue("kept")
            with suppress(KeyError), transaction.atomic():
                note.enqueue("undone")
                raise KeyError
            self.jobs.assert_not_enqueued(note)
        assert kept.info().state == "pending"
        with suppress(KeyError), transaction.atomic():
            note.enqueue("undone")
            raise KeyError
        self.jobs.drain(inline=True)
        assert notes() == ["kept"]

    def test_captured_callbacks_enqueue_only_once(self):
        heard = []
        signals.task_enqueued.connect(listener := lambda task_result, **_: heard.append(task_result))
        self.addCleanup(signals.task_enqueued.disconnect, listener)
        with self.captureOnCommitCallbacks(execute=True), transaction.atomic():
            result = read.enqueue()
            transaction.on_commit(lambda: note.enqueue("by hand"))
        assert (app.jobs().total, heard) == (2, [result])

    def test_retries_steps_and_children(self):
        job = bill.enqueue()
        self.jobs.run_for(60, check=False, inline=True)
        assert job.result(0) == ["charged", "receipt", "child"]

    def test_the_failure_of_an_async_task_is_announced_in_the_transaction(self):
        signals.task_finished.connect(listener := lambda task_result, **_: write(task_result.status))
        self.addCleanup(signals.task_finished.disconnect, listener)
        afail.enqueue()
        with pytest.raises(KeyError):
            self.jobs.drain(inline=True)
        assert notes() == ["FAILED"]

    async def test_an_async_test(self):
        await sync_to_async(write)("uncommitted")
        await note.aenqueue("from a job")
        result = await aread.aenqueue()
        await sync_to_async(self.jobs.drain)(inline=True)
        assert (await aread.aget_result(result.id)).return_value == ["uncommitted", "from a job"]


def test_a_transaction_that_began_after_the_sandbox_is_the_tests_once_it_drains_inline(treadle_jobs):
    with transaction.atomic():
        write("uncommitted")
        result = read.enqueue()
        with transaction.atomic():
            note.enqueue("undone")
            transaction.set_rollback(True)
        treadle_jobs.drain(inline=True)
        assert (read.get_result(result.id).return_value, app.jobs().total) == (["uncommitted"], 1)
        transaction.set_rollback(True)
