"""Treadle's own tasks inside `atomic`, on a database that is neither the store nor an outbox."""

import asyncio
from contextlib import suppress
from contextvars import ContextVar

import httpx2
import pytest
from asgiref.sync import async_to_sync
from django.core.asgi import get_asgi_application
from django.db import connections, transaction
from django.test import override_settings
from django.urls import include, path

import treadle
from benchmarks.harness import redis_server
from tests.integrations.django_suite.framework import task
from treadle.integrations.django import enqueue_on_commit, get_app
from treadle.web.django import urls

app = get_app()
urlpatterns = [path("jobs/", include(urls(app, auth=lambda request: True)))]


@app.task
def double(number: int) -> int:
    return 2 * number


@app.task
def total(numbers: list[int]) -> int:
    return sum(numbers)


@task
def djangos(number): ...


async def amap():
    return (await double.amap([0, 3]))[-1]


WAYS = {
    "enqueue": lambda: double.enqueue(3),
    "aenqueue": lambda: async_to_sync(double.prepare(3).aenqueue)(),
    "enqueue_many": lambda: double.enqueue_many([(0,), double.prepare(3)])[-1],
    "amap": async_to_sync(amap),
    "workflow": lambda: treadle.gather([double.prepare(1), double.prepare(2)]).then(total).enqueue(),
    "async workflow": lambda: async_to_sync(total.prepare([1, 2]).then(double).aenqueue)(),
    "after": lambda: double.using(after=double.enqueue(0)).enqueue(3),
    "custom id": lambda: double.using(id="mine").enqueue(3),
    "unique": lambda: double.using(unique=True).enqueue(3),
    "tag": lambda: app.tag("t").then(double.prepare(3)),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_an_enqueue_waits_for_the_commit_and_is_dropped_by_a_rollback(treadle_jobs, way):
    with suppress(KeyError), transaction.atomic():
        undone = way()
        raise KeyError
    with transaction.atomic(), suppress(KeyError), transaction.atomic():
        way()
        raise KeyError
    with transaction.atomic():
        job = way()
        job_id = job.id
        assert app.jobs().total == 0
        with pytest.raises(treadle.JobNotFound, match="in a transaction"):
            job.info()
    treadle_jobs.drain()
    assert (job.id, job.result(0), app.job(job_id).result(0)) == (job_id, 6, 6)
    with pytest.raises(treadle.JobNotFound):
        undone.info()


@pytest.fixture(params=["sqlite", "redis"])
def real_store(request, tmp_path):
    if request.param == "sqlite":
        yield app.bind(f"sqlite:///{tmp_path}/jobs.db")
    else:
        with redis_server() as url:
            yield app.bind(url)
    app.bind("memory://")


def test_duplicates_and_large_workflows_on_a_real_store(real_store):
    first = double.using(unique=True).enqueue(1), double.using(id="taken").enqueue(2)
    with transaction.atomic():
        merged = double.using(unique=True).enqueue(1), double.using(id="taken").enqueue(0)
        with pytest.raises(treadle.DuplicateJob):
            double.using(id="taken", on_conflict="error").enqueue(0)
        large = treadle.gather(double.prepare(1) for _ in range(1100)).then(total).enqueue()
    assert [app.job(job.id) for job in merged] == list(first)
    with app.worker():
        assert [job.result(30) for job in (*merged, large)] == [2, 4, 2200]


def test_a_job_whose_parent_was_rolled_back_is_cancelled(treadle_jobs):
    with transaction.atomic():
        with transaction.atomic():
            parent = double.enqueue(1)
            transaction.set_rollback(True)
        orphan, other = double.using(after=parent).enqueue(2), double.enqueue(3)
    later = double.using(after=other).enqueue(4)
    treadle_jobs.drain(check=False)
    assert [job.info().state for job in (orphan, other, later)] == ["cancelled", "completed", "completed"]


def test_the_wait_can_be_left_out(treadle_jobs):
    now = double.using(on_commit=False)
    with transaction.atomic():
        jobs = [
            now.using(priority=1).enqueue(1),
            *now.map([1]),
            async_to_sync(now.prepare(1).aenqueue)(),
            double.prepare(1).then(now).enqueue(),
            double.prepare(1).using(on_commit=False).enqueue(),
            get_app("eager").task_named("any").enqueue(),
        ]
        with pytest.raises(treadle.InvalidOption, match="give on_commit once"):
            double.enqueue_many([now.prepare(1)])
        transaction.set_rollback(True)
    assert all(job.info().state in ("pending", "waiting") for job in jobs)
    with pytest.raises(treadle.InvalidOption, match="on_commit must be False"):
        double.using(on_commit=True)


def test_another_app_waits_only_when_it_is_asked_to():
    other = treadle.App("memory://")
    with transaction.atomic():
        enqueue_on_commit(other.task_named("asked").prepare())
        other.task_named("unasked").enqueue()
        assert [job.task for job in other.jobs()] == ["unasked"]
    assert other.jobs().total == 2


@pytest.mark.parametrize("enqueue", [double.enqueue, djangos.enqueue], ids=["Treadle's", "Django's"])
def test_hooks_run_once_at_the_call_and_can_refuse_there(treadle_jobs, monkeypatch, enqueue):
    user, calls = ContextVar("user"), []
    monkeypatch.setattr(app.client, "enqueue_hooks", hooks := [])
    monkeypatch.setattr(app.registry, "enqueue_hooks", hooks)

    @app.on_enqueue
    def stamp(job):
        calls.append(job.args)
        if job.args == (13,):
            raise treadle.JobRefused("unlucky")
        job.headers["user"] = user.get()

    with transaction.atomic():
        user.set("ada")
        job = enqueue(1)
        user.set("someone else")
        with pytest.raises(treadle.JobRefused):
            enqueue(13)
    assert [(each.id, each.headers["user"]) for each in app.jobs()] == [(job.id, "ada")]
    assert calls == [(1,), (13,)]


def test_a_store_that_fails_after_the_commit_says_so(treadle_jobs, tmp_path):
    (tmp_path / "file").touch()
    app.bind(f"sqlite:///{tmp_path}/file/jobs.db")
    with pytest.raises(treadle.StoreError, match="The transaction was committed"), transaction.atomic():
        double.enqueue(1)


def test_the_http_api_enqueues_at_once_under_asgi_and_atomic_requests(treadle_jobs, monkeypatch):
    monkeypatch.setitem(connections.settings["default"], "ATOMIC_REQUESTS", True)

    async def post():
        transport = httpx2.ASGITransport(get_asgi_application())
        async with httpx2.AsyncClient(transport=transport, base_url="http://shop.example") as client:
            return await client.post("/jobs/api/v1/jobs", json={"task": double.name, "args": [1]})

    with override_settings(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["shop.example"]):
        response = asyncio.run(post())
    assert response.json()["id"] == treadle_jobs.assert_enqueued(double, 1).id
