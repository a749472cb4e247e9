"""The backend, through Django's own API."""

import asyncio
import json
import threading
from contextlib import suppress
from datetime import datetime, timedelta

import pytest
from asgiref.sync import sync_to_async
from django.db import connections, transaction
from django.db.backends.signals import connection_created
from django.test import override_settings
from django.utils import timezone
from django.utils.safestring import mark_safe

import treadle
from tests.integrations.django_suite import framework
from tests.integrations.django_suite.framework import exceptions, task, tasks
from tests.support import eventually
from treadle.integrations.django import Backend, enqueue_on_commit, get_app

seen = []
queried, released = threading.Event(), threading.Event()


@task
def echo(value: tuple[int, int] | None = None):
    seen.append(value)
    return (value,)


@task(takes_context=True)
async def describe(context, suffix):
    result = context.task_result
    return [result.id, result.status, context.attempt, result.task.priority, result.task.queue_name, suffix]


@task(takes_context=True, retries=2)
def flaky(context, failures):
    if context.attempt <= failures:
        json.loads("{") if context.attempt == 1 else 1 / 0
    return len(context.task_result.errors)


@task(timeout=0.05)
async def stuck():
    await asyncio.Event().wait()


@task
def query():
    connections["default"].cursor().execute("SELECT 1")
    seen.append(connections["default"])


@task
async def aquery():
    await sync_to_async(query.func)()


@task
def outlast():
    query.func()
    queried.set()
    released.wait(30)


@task(takes_context=True, lane_limit=treadle.Limit(running=1), headers={"source": "shop"})
def sync_account(context, label):
    seen.append(label)
    return [context.task_result.task.lane, context.task_result.task.headers]


@task(backend="immediate", retries=5, lane_limit=treadle.Limit(running=1))
def at_once():
    return "ran"


@get_app().task
async def native():
    await sync_to_async(query.func)()


@pytest.fixture
def treadle_app():
    seen.clear()
    return get_app()


@pytest.fixture
def signals():
    heard = []

    def note(sender, task_result, **_):
        heard.append((sender, task_result.status))

    for signal in (
        framework.signals.task_enqueued,
        framework.signals.task_started,
        framework.signals.task_finished,
    ):
        signal.connect(note)
    yield heard


def test_a_result_from_ready_to_successful(treadle_jobs, signals):
    result = echo.enqueue((1, 2))
    treadle_jobs.assert_enqueued(get_app().task_named(echo.module_path), value=[1, 2])
    assert (echo.get_result(result.id).status, result.attempts) == ("READY", 0)
    treadle_jobs.drain()
    result.refresh()
    assert (result.return_value, result.attempts, result.errors, seen) == ([[1, 2]], 1, [], [[1, 2]])
    assert result.enqueued_at <= result.started_at + timedelta(seconds=0.01)
    assert result.started_at == result.last_attempted_at <= result.finished_at
    assert signals == [(Backend, "READY"), (Backend, "RUNNING"), (Backend, "SUCCESSFUL")]


@pytest.mark.parametrize("use_tz", [True, False])
def test_the_result_of_an_enqueue_equals_the_one_that_is_read_back(treadle_jobs, use_tz):
    treadle_jobs.advance(3600)  # The store's clock need not agree with this machine's.
    with override_settings(USE_TZ=use_tz, TIME_ZONE="Asia/Tokyo"):
        with transaction.atomic():
            held = echo.enqueue([1, 2])
        for result in (held, echo.using(priority=3).enqueue(value=None), asyncio.run(echo.aenqueue())):
            assert echo.get_result(result.id) == result


def test_async_tasks_calls_and_context(treadle_jobs):
    result = asyncio.run(describe.using(priority=-7, queue_name="slow").aenqueue(suffix="!"))
    treadle_jobs.drain()
    assert asyncio.run(describe.aget_result(result.id)).return_value == [
        result.id,
        "RUNNING",
        1,
        -7,
        "slow",
        "!",
    ]


@pytest.mark.parametrize("use_tz", [True, False])
def test_priorities_and_deferral(treadle_jobs, use_tz):
    with override_settings(USE_TZ=use_tz, TIME_ZONE="Asia/Tokyo"):
        later = timezone.now() + timedelta(hours=1)
        deferred = echo.using(run_after=later, priority=100).enqueue("later")
        for priority in (0, 100, -100):
            echo.using(priority=priority).enqueue(priority)
        treadle_jobs.run_for(3500)
        assert seen == [100, 0, -100]
        treadle_jobs.run_for(101)
        found = echo.get_result(deferred.id)
        assert (found.status, found.task, timezone.is_aware(found.finished_at)) == (
            "SUCCESSFUL",
            deferred.task,
            use_tz,
        )


def test_retries_and_the_final_failure(treadle_jobs, signals, caplog):
    mended, broken = flaky.enqueue(2), flaky.enqueue(3)
    treadle_jobs.drain(check=False)
    broken.refresh()
    assert (broken.status, broken.attempts, broken.finished_at) == ("READY", 1, None)
    treadle_jobs.run_for(60, check=False)
    mended.refresh(), broken.refresh()
    assert (mended.return_value, mended.attempts, broken.status) == (2, 3, "FAILED")
    assert [error.exception_class for error in broken.errors] == [
        json.JSONDecodeError,
        *[ZeroDivisionError] * 2,
    ]
    assert signals.count((Backend, "FAILED")) == 1
    (logged,) = (each for each in caplog.records if each.name == framework.NAME and each.exc_info)
    assert logged.exc_info[0] is ZeroDivisionError


def test_timeouts_and_cancels_are_failures(treadle_jobs):
    results = [stuck.enqueue(), echo.enqueue()]
    get_app().job(results[1].id).cancel()
    treadle_jobs.drain(check=False)
    found = [tasks.default_task_backend.get_result(result.id) for result in results]
    assert [(each.status, each.errors[-1].exception_class) for each in found] == [
        ("FAILED", treadle.JobTimedOut),
        ("FAILED", treadle.JobCancelled),
    ]


def test_a_broken_receiver_does_not_fail_the_task(treadle_jobs):
    def broken(**_):
        raise RuntimeError

    framework.signals.task_finished.connect(broken)
    result = echo.enqueue()
    treadle_jobs.drain()
    framework.signals.task_finished.disconnect(broken)
    assert echo.get_result(result.id).status == "SUCCESSFUL"


def test_choices_and_safe_strings_arrive_as_plain_json(treadle_jobs):
    echo.enqueue({"status": tasks.TaskResultStatus.READY, "html": mark_safe("<b>")})
    treadle_jobs.drain()
    assert [(type(value), value) for value in seen[0].values()] == [(str, "READY"), (str, "<b>")]


def test_mistakes_are_refused(treadle_jobs):
    with pytest.raises(TypeError, match="Unsupported type"):
        echo.enqueue(datetime.now())
    with pytest.raises(treadle.InvalidArguments, match="valeu"):
        echo.enqueue(valeu=1)
    assert get_app().jobs().total == 0
    for unknown in ("nothing", "", native.enqueue().id):
        with pytest.raises(exceptions.TaskResultDoesNotExist):
            echo.get_result(unknown)
    with pytest.raises(exceptions.TaskResultMismatch):
        echo.get_result(query.enqueue().id)
    with pytest.raises(treadle.InvalidOption, match="no option 'URL'"):
        Backend("default", {"OPTIONS": {"URL": "memory://"}})
    with pytest.raises(treadle.InvalidOption, match="BACKEND"):
        get_app("missing")


def test_jobs_wait_for_every_open_transaction(treadle_jobs, signals):
    app = get_app()
    with transaction.atomic(using="other"):
        with transaction.atomic():
            result = echo.enqueue("kept")
            enqueue_on_commit(native.prepare())
            with suppress(KeyError), transaction.atomic():
                echo.enqueue("undone")
                raise KeyError
        assert (app.jobs().total, signals, result.enqueued_at) == (0, [], None)
        job_id = result.id
    with suppress(KeyError), transaction.atomic():
        echo.enqueue("undone")
        assert echo.get_result(job_id).args == ["kept"]
        raise KeyError
    assert [job.args for job in app.jobs(order="asc")] == [("kept",), ()]


def test_waiting_can_be_turned_off():
    with transaction.atomic():
        result = echo.using(backend="eager").enqueue()
        assert get_app("eager").job(result.id).info().state == "pending"


def test_one_job_can_leave_out_the_wait(treadle_jobs, signals):
    with transaction.atomic():
        result = echo.using(on_commit=False).enqueue()
        assert (echo.get_result(result.id), signals) == (result, [(Backend, "READY")])


def test_lanes_take_turns_and_headers_add_up(treadle_jobs):
    for label in ("a1", "a2", "a3"):
        sync_account.using(lane="a").enqueue(label)
    result = sync_account.using(lane=7, headers={"user": "ada"}).using(queue_name="default").enqueue("b1")
    treadle_jobs.drain()
    assert seen.index("b1") < seen.index("a3")
    assert sync_account.get_result(result.id).return_value == ["7", {"source": "shop", "user": "ada"}]
    assert get_app().job(result.id).info().headers["user"] == "ada"
    assert sync_account.headers == {"source": "shop"} and sync_account.lane is None


def test_wrong_lanes_and_headers_are_refused_before_the_commit(treadle_jobs):
    with transaction.atomic():
        for options, message in [
            ({}, "needs a lane"),
            ({"lane": 1.5}, "lane must be"),
            ({"lane": 1, "headers": {"user": 7}}, "text to text"),
            ({"lane": 1, "headers": {"django.priority": "x"}}, "the backend's own"),
        ]:
            with pytest.raises(treadle.InvalidOption, match=message):
                sync_account.using(**options).enqueue("x")
    with pytest.raises(TypeError, match="lain"):
        sync_account.using(lain=1)
    assert get_app().jobs().total == 0


def test_the_settings_can_give_every_task_a_lane_limit():
    backend = Backend("default", {"OPTIONS": {"url": "memory://", "lane_limit": treadle.Limit(running=1)}})
    with pytest.raises(treadle.InvalidOption, match="needs a lane"):
        backend.enqueue(echo, (), {})


def test_the_immediate_backend_accepts_the_options():
    assert at_once.using(lane="a", headers={"user": "ada"}).enqueue().return_value == "ran"


def test_connections_are_closed_after_jobs(treadle_jobs):
    query.enqueue(), aquery.enqueue(), native.enqueue()
    treadle_jobs.drain(concurrency=4)
    assert [connection.connection for connection in set(seen)] == [None] * 3


def test_the_time_of_an_enqueue_needs_no_read_and_does_not_come_from_the_key(treadle_jobs, monkeypatch):
    treadle_jobs.advance(3600)  # Keys follow the store's clock, so they are now an hour ahead.
    with monkeypatch.context() as patch:
        patch.delattr(treadle.Job, "info")
        before, result, after = timezone.now(), echo.enqueue(), timezone.now()
    assert before <= result.enqueued_at <= after
    assert echo.get_result(result.id) == result


def test_a_job_from_another_producer_was_enqueued_when_the_store_took_it(treadle_jobs):
    job = get_app().task_named(echo.module_path).enqueue()
    assert echo.get_result(job.id).enqueued_at == job.info().created_at


@pytest.fixture
def persistent_connections(monkeypatch):
    monkeypatch.setitem(connections.settings["default"], "CONN_MAX_AGE", 600)


def test_a_persistent_connection_serves_many_jobs_and_closes_with_the_worker(
    treadle_jobs, persistent_connections
):
    opened = []

    def note(connection, **_):
        opened.append(connection)

    connection_created.connect(note)
    query.enqueue(), query.enqueue()
    treadle_jobs.drain()
    assert len(opened) == 1 and seen == opened * 2
    assert opened[0].connection is None


def test_connections_of_hooks_close_with_the_worker(treadle_jobs, persistent_connections, monkeypatch):
    app = get_app()
    for hooks in ("lifespans", "failure_hooks"):
        monkeypatch.setattr(app.registry, hooks, list(getattr(app.registry, hooks)))
    app.on_failure(lambda job, error: query.func())

    @app.lifespan
    def warm_up():
        query.func()
        yield

    flaky.enqueue(3)
    treadle_jobs.run_for(60, check=False)
    assert len({id(each) for each in seen}) > 2 and all(each.connection is None for each in seen)


def test_a_job_that_outlasts_its_worker_keeps_its_connection_until_it_ends(
    treadle_jobs, persistent_connections
):
    with get_app().worker(grace=0):
        outlast.enqueue()
        assert queried.wait(30)
    assert seen[0].connection is not None
    released.set()
    eventually(lambda: seen[0].connection is None)


def test_threads_share_the_app(treadle_app):
    thread = threading.Thread(target=lambda: seen.append(get_app()))
    thread.start(), thread.join()
    assert seen == [treadle_app]


def test_cron_schedules_default_to_the_time_zone_of_the_project():
    options = {"url": "memory://", "namespace": "in-tokyo"}
    tasks = {"default": {"BACKEND": "treadle.integrations.django.Backend", "OPTIONS": options}}
    with override_settings(TIME_ZONE="Asia/Tokyo", TASKS=tasks):
        app = get_app()
    call = app.task_named("report").prepare()
    names = app.cron("0 3 * * *", call), app.cron("0 3 * * *", call, tz="UTC")
    assert [app.schedules.get(name).tz for name in names] == ["Asia/Tokyo", "UTC"]
