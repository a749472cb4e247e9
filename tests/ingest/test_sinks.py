"""The sinks and the archive. MongoDB is a real mongod if one is on PATH, else mongomock; the tests' ids say which."""

import json
import logging
import re
import shutil
import socket
import warnings
import zlib
from array import array
from collections import deque
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from types import MappingProxyType, SimpleNamespace

import attrs
import bson
import mongomock
import msgspec
import numpy
import pydantic
import pymongo
import pytest

import treadle
from benchmarks.harness import running
from examples import pipeline
from tests.support import advance, drain, eventually
from treadle.client.ids import key_in
from treadle.engines import admin_of
from treadle.engines.ops import run
from treadle.engines.transfer import ExportedJob
from treadle.ingest.sinks.archive import MongoArchive
from treadle.ingest.sinks.jsonl import JsonLinesSink
from treadle.ingest.sinks.mongo import MongoSink
from treadle.moving import migrate


@dataclass
class Row:
    n: int
    day: datetime


@pytest.fixture(scope="module", params=["mongod" if shutil.which("mongod") else "mongomock"])
def mongo(request, tmp_path_factory):
    if request.param == "mongomock":
        warnings.warn("There is no mongod on PATH, so the MongoDB tests run on mongomock.", stacklevel=1)
        builder = mongomock.collection.BulkOperationBuilder
        with pytest.MonkeyPatch.context() as patch:  # it predates pymongo's `sort`
            for name in ("add_replace", "add_update"):
                add = getattr(builder, name)
                patch.setattr(builder, name, lambda *args, add=add, sort=None, **rest: add(*args, **rest))
            yield mongomock.MongoClient()
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["mongod", "--bind_ip", "127.0.0.1", "--port", str(port), "--nounixsocket"]
    with (
        running([*command, "--dbpath", str(tmp_path_factory.mktemp("mongo"))]),
        pymongo.MongoClient("127.0.0.1", port) as client,
    ):
        yield client


@pytest.fixture
def database(mongo, namespace):
    return mongo[namespace]


@contextmanager
def outage(collection, error=None):
    def refuse(*_):
        raise error or pymongo.errors.AutoReconnect("away")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(collection), "bulk_write", refuse)
        yield


def test_a_batch_that_runs_twice_adds_nothing(app, database):
    sink, day = MongoSink(database.rows), datetime(2030, 1, 2)

    @app.batch_task(name="save")
    async def save(rows: list[Row]):
        await sink.awrite(rows)
        if treadle.current_job().attempt == 1:
            raise treadle.Retry(delay=0)

    jobs = save.map(Row(n, day) for n in range(5))
    drain(app)
    assert {job.info().attempts for job in jobs} == {2}
    assert list(database.rows.find().sort("n")) == [
        {"_id": job.id, "n": n, "day": day} for n, job in enumerate(jobs)
    ]


def test_the_last_of_a_key_stays_and_a_bad_item_fails_alone(app, database):
    sink = MongoSink(database.rows, key="sku")
    save = app.batch_task(name="save", retries=0)(lambda rows: sink.write(rows))
    save.map(
        [
            {"sku": "a", "n": 1},
            {"sku": "a", "n": 2},
            {"n": 3},
            {"sku": {"$ne": None}},
            {"sku": "b", "n": 2**70},
        ]
    )
    drain(app, concurrency=1)
    assert list(database.rows.find()) == [{"_id": "a", "sku": "a", "n": 2}] and app.jobs("failed").total == 3


def test_items_wait_out_a_server_that_is_down(app):
    with socket.socket() as closed:  # bound, so that nothing else can answer there
        closed.bind(("127.0.0.1", 0))
        with pymongo.MongoClient(*closed.getsockname(), serverSelectionTimeoutMS=20) as client:
            sink = MongoSink(client.db.rows)
            jobs = app.batch_task(name="save", retries=0)(lambda rows: sink.write(rows)).map(range(4))
            drain(app)
    assert {(job.info().state.finished, job.info().failures) for job in jobs} == {(False, 0)}


def test_the_archive_outlasts_retention_and_an_outage(app, database):
    archive = MongoArchive(app, database, every=3600)

    @app.task(name="shout", retries=0)
    def shout(text):
        logging.getLogger("shop").warning("got %s", text)
        assert text != "flaky" or treadle.current_job().attempt > 1
        return text

    def swept():
        app.schedules.run_now("treadle.archive")
        drain(app)
        return {each["id"]: each for each in archive.jobs.find()}

    done, flaky, odd = shout.map([{"a": 1}, "flaky", {"$set": 2**70}])
    late = shout.using(delay=86_400).enqueue("late")
    drain(app)
    with outage(archive.jobs):
        assert not swept()
        advance(app, 2 * 86_400)
        eventually(lambda: drain(app) or done.id not in {job.id for job in app.jobs()})
    advance(app, 60)
    found = swept()
    assert found[done.id]["result"] == {"a": 1} and found[done.id]["logs"][0]["message"] == "got {'a': 1}"
    assert json.loads(found[odd.id]["result"]["json"]) == {"$set": 2**70}
    assert (found[flaky.id]["state"], found[late.id]["state"]) == ("failed", "completed")
    flaky.retry()
    drain(app)
    assert swept()[flaky.id]["state"] == "completed" and archive.jobs.count_documents({}) == 4


def test_the_archive_keeps_workers_history_and_logs(app, database):
    archive = MongoArchive(app, database, every=0.05)
    with app.worker(report_interval=0.1):
        app.task(name="shout")(lambda: logging.getLogger("shop").warning("hello")).enqueue()
        eventually(lambda: archive.workers.count_documents({"rate": {"$gte": 0}}) > 1)
        eventually(lambda: archive.logs.count_documents({"message": "hello"}))
    assert archive.logs.count_documents({"message": "hello"}) == 1


def test_json_lines_wait_for_their_file_and_follow_a_torn_line(app, tmp_path):
    (path := tmp_path / "rows.jsonl").mkdir()
    sink = JsonLinesSink(path)
    app.batch_task(name="save", retries=0)(lambda rows: sink.write(rows)).map([{"text": "a\nb"}, (1, b"x")])
    drain(app)
    path.rmdir()
    path.write_text('{"torn":')
    advance(app, 60)
    drain(app)
    assert path.read_text().splitlines() == ['{"torn":', '{"text":"a\\nb"}', '[1,"eA=="]']


def test_the_example_pipeline(tmp_path):
    pipeline.main(tmp_path)
    rows = list(map(json.loads, (tmp_path / "readings.jsonl").read_text().splitlines()))
    assert (
        len(rows)
        == len({(row["station"], row["minute"]) for row in rows})
        == pipeline.STATIONS * pipeline.READINGS
    )


@pytest.mark.parametrize("keep", [0, treadle.Keep(jobs=3), treadle.Keep(bytes=0)])
def test_retention_waits_for_the_archive(url, namespace, database, keep):
    app = treadle.App(url, namespace=namespace, keep=keep)
    archive, echo = MongoArchive(app, database, every=3600), app.task(name="echo")(lambda value: value)
    echo.map(range(20))
    echo.using(delay=600).enqueue("never").cancel()
    drain(app)
    advance(app, 60)
    drain(app)
    assert app.jobs(task="echo").total == 21
    app.schedules.run_now("treadle.archive")
    drain(app)
    assert archive.jobs.count_documents({}) == 21 and app.jobs(task="echo").total <= 3
    app.close()


def sweep(app, archive):
    """Run a sweep, and return each archived job's result."""
    app.schedules.run_now("treadle.archive")
    drain(app)
    return sorted(each["result"] for each in archive.jobs.find())


def test_a_job_that_appears_late_under_a_low_key_is_archived(app, database):
    archive, echo = MongoArchive(app, database, every=3600), app.task(name="echo")(lambda value: value)
    echo.enqueue("early")
    drain(app)
    advance(app, 60)
    assert sweep(app, archive) == ["early"]
    call = echo.prepare("late")
    late = ExportedJob(key=10**15, line=call.placement.line, state=treadle.State.PENDING, body=call.body)
    run(admin_of(app.client.engine).import_jobs([late]))
    drain(app)
    advance(app, 60)
    assert sweep(app, archive) == ["early", "late"]


def test_a_sweep_reads_no_job_that_is_unfinished_or_archived(app, database, monkeypatch):
    archive, echo = MongoArchive(app, database, every=3600), app.task(name="echo")(lambda value: value)
    echo.using(queue="elsewhere", delay=3000).map(range(50))
    echo.map(range(30))
    drain(app, concurrency=1)
    assert sweep(app, archive) == list(range(30))
    read, summaries = [], archive._summaries
    monkeypatch.setattr(
        archive, "_summaries", lambda keys: (read.append(each) or each for each in summaries(keys))
    )
    for number, pause in ((30, 0), (31, 60), (32, 60)):
        advance(app, pause)
        echo.enqueue(number)
        drain(app)
        assert sweep(app, archive) == list(range(number + 1))
    assert sum(record.line.endswith("echo") for record in read) == 3


def test_a_bookmark_of_the_first_release_says_where_to_carry_on(app, database):
    archive, echo = MongoArchive(app, database, every=3600), app.task(name="echo")(lambda value: value)
    watched, archived = echo.using(delay=100).enqueue("watched"), echo.enqueue("archived")
    drain(app)
    advance(app, 60)
    bookmark = {
        "time": key_in(archived.id) / 1e6 + 50,
        "newest": key_in(archived.id),
        "watched": zlib.compress(msgspec.msgpack.encode([key_in(watched.id)])),
    }
    app.private_store.set("treadle.archive", msgspec.msgpack.encode(bookmark))
    echo.enqueue("new")
    advance(app, 60)
    drain(app)
    assert sweep(app, archive) == ["new", "watched"]


@pytest.mark.parametrize("later", [0, 700])
def test_jobs_that_finish_after_the_clock_is_set_back_are_archived(app, database, later):
    archive, echo = MongoArchive(app, database, every=3600), app.task(name="echo")(lambda value: value)
    advance(app, 600)
    assert sweep(app, archive) == []
    advance(app, -600)
    echo.enqueue("after")
    drain(app)
    advance(app, later)  # The clock may catch up by itself before the next sweep.
    assert sweep(app, archive) == ["after"]


def test_a_job_that_is_cancelled_after_the_clock_is_set_back_is_archived(app, database):
    archive, echo = MongoArchive(app, database, every=3600), app.task(name="echo")(lambda value: value)
    advance(app, 600)
    assert sweep(app, archive) == []
    advance(app, -600)
    echo.enqueue("unwanted").cancel()
    advance(app, 60)
    sweep(app, archive)
    assert [job["args"] for job in archive.jobs.find({"state": "cancelled"})] == [["unwanted"]]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_the_archive_carries_on_in_another_store_and_keeps_its_logs(app, database, redis_url):
    def define(app):
        shout = app.task(name="shout")(lambda text: logging.getLogger("shop").warning(text) or text)
        return MongoArchive(app, database, every=3600), shout

    archive, shout = define(app)
    shout.using(delay=100).enqueue("a")
    shout.map(["b"] * 600)
    drain(app)
    advance(app, 60)
    assert len(sweep(app, archive)) == 600
    advance(app, 60)
    drain(app)
    with closing(treadle.App(redis_url, namespace=app.namespace)) as new:
        advance(new, 120)
        migrate(app, new)
        assert sweep(new, define(new)[0]) == ["a"] + ["b"] * 600
    assert archive.jobs.count_documents({"logs.message": "b"}) == 600


def test_a_sweep_does_not_wait_behind_a_backlog(app, database):
    archive, order = MongoArchive(app, database, every=3600), []
    app.task(name="work")(lambda number: None).using(priority=9).map(range(3))
    app.middleware(lambda job: (yield order.append(job.task)))
    app.schedules.run_now("treadle.archive")
    drain(app, concurrency=1)
    assert order[0] == archive.sweep.name


def test_no_odd_job_stops_a_sweep(app, database):
    archive = MongoArchive(app, database, every=3600)

    @app.task(name="odd", retries=0)
    def odd(value):
        treadle.current_job().progress(2**70, 2**71, "\ud800\0")
        logging.getLogger("shop").warning("%s", "\0")
        raise ValueError("\ud800\0")

    odd.using(headers={"a.b": "\0"}).map([{"\0": 1}, "\ud800", float("nan")])
    drain(app)
    sweep = app.schedules.run_now("treadle.archive")
    drain(app)
    assert sweep.info().error is None and archive.jobs.count_documents({}) == 3


def test_an_old_state_of_a_job_never_replaces_a_later_one(app, database):
    archive = MongoArchive(app, database, every=3600)
    job = app.task(name="flaky", retries=0)(lambda: 1 / (treadle.current_job().attempt - 1)).enqueue()
    drain(app)
    with outage(archive.jobs):
        app.schedules.run_now("treadle.archive")
        drain(app)
    job.retry()
    drain(app)
    app.schedules.run_now("treadle.archive")
    drain(app)
    advance(app, 60)
    drain(app)
    assert [each["state"] for each in archive.jobs.find()] == ["completed"]


def test_items_whose_key_is_none_do_not_replace_each_other(database):
    MongoSink(database.rows).write([{"_id": None, "n": 1}, {"_id": None, "n": 2}])
    assert database.rows.count_documents({}) == 2
    with pytest.raises(treadle.InvalidArguments, match="lacks the sink's key"):
        MongoSink(database.rows, key="sku").write([{"sku": None}])


def test_a_pydantic_models_time_stays_a_time(database):
    model, day = pydantic.create_model("Model", day=datetime), datetime(2030, 1, 2)
    MongoSink(database.rows).write([model(day=day)], ids=[1])
    assert list(database.rows.find()) == [{"_id": 1, "day": day}]


def test_a_server_that_is_too_slow_costs_no_retry(database):
    slow = pymongo.errors.ExecutionTimeout("operation exceeded time limit", 50)
    with outage(database.rows, slow), pytest.raises(treadle.Retry):
        MongoSink(database.rows).write([{"n": 1}])


@pytest.fixture(params=["json lines", "mongo"])
def sink(request, tmp_path, database):
    """Either sink, with `stored()` to give the documents that it holds."""
    if request.param == "mongo":
        sink = MongoSink(database.rows)
        sink.stored = lambda: list(database.rows.find({}, {"_id": False}))
    else:
        sink = JsonLinesSink(tmp_path / "rows.jsonl")
        sink.path.touch()
        sink.stored = lambda: list(map(json.loads, sink.path.read_text().splitlines()))
    return sink


class Page(pydantic.BaseModel):
    url: pydantic.HttpUrl
    pattern: re.Pattern | None = None


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


def test_values_are_written_whole(sink):
    vector = numpy.linspace(0, 1, 1536)
    cases = [
        (vector, vector.tolist()),
        (numpy.eye(2, dtype="int8"), [[1, 0], [0, 1]]),
        ([numpy.float32(0.5), numpy.float64(2), numpy.bool_(True), numpy.str_("a")], [0.5, 2.0, True, "a"]),
        (attrs.make_class("Hidden", ["_n"])(1), {"_n": 1}),
        (MappingProxyType({1: range(2)}), {"1": [0, 1]}),
        ({1: "number", "1": "text"}, [[1, "number"], ["1", "text"]]),
        (Page(url="https://example.com/a"), {"url": "https://example.com/a", "pattern": None}),
    ]
    sink.write([{"value": value} for value, _ in cases])
    assert sink.stored() == [{"value": expected} for _, expected in cases]


def test_a_pydantic_model_writes_the_types_that_only_it_knows(tmp_path):
    JsonLinesSink(tmp_path / "rows").write([Page(url="https://example.com/a", pattern="a+")])
    assert json.loads((tmp_path / "rows").read_text()) == {"url": "https://example.com/a", "pattern": "a+"}


@pytest.mark.parametrize(
    "value",
    [
        object(),
        iter([1]),
        {object(): 1},
        Login(password="x"),
        numpy.array(["2030-01-01"], "datetime64[ns]"),
        numpy.zeros(1, [("x", "f4")]),
    ],
)
def test_a_value_that_cannot_be_written_whole_is_refused(sink, value):
    with pytest.raises(treadle.UnstorableValue, match="cannot be written whole"):
        sink.write([{"n": 1}, {"value": value}])
    assert sink.stored() == []


def test_one_item_is_not_taken_for_a_batch_of_its_keys(sink):
    with pytest.raises(treadle.InvalidArguments, match="list of items"):
        sink.write({"n": 1})


def test_bson_types_reach_the_driver_as_they_are():
    values = [
        bson.Timestamp(1, 2),
        bson.Regex("^a", "i"),
        re.compile("b"),
        bson.DBRef("rows", 7),
        bson.Int64(3),
        bson.Binary(b"x", 128),
        bson.Code("f()", {"n": 1}),
        bson.MinKey(),
        bson.MaxKey(),
        bson.DatetimeMS(-(2**60)),
        bson.ObjectId(),
        bson.Decimal128("1.10"),
    ]
    sent, document = [], {"_id": 1, "values": values}
    MongoSink(SimpleNamespace(bulk_write=sent.extend)).write([document])
    assert bson.encode(sent[0]._doc) == bson.encode(document)


def test_a_deque_or_an_array_reaches_the_driver_as_a_list_of_its_items_would():
    items, numbers = [bson.ObjectId(), datetime(2030, 1, 31)], [1.0, float("inf")]
    sent, given = [], [deque(items), numpy.array(numbers), array("d", numbers), numpy.float32("inf")]
    MongoSink(SimpleNamespace(bulk_write=sent.extend)).write([{"_id": 1, "values": given}])
    assert sent[0]._doc["values"] == [items, numbers, numbers, float("inf")]


def test_an_id_cannot_be_a_pattern_that_matches_other_documents(database):
    with pytest.raises(treadle.InvalidArguments, match="regular expression"):
        MongoSink(database.rows).write([{"_id": bson.Regex(".*")}])


@pytest.mark.parametrize(("code", "waits"), [(64, True), (91, True), (79, False), (100, False)])
def test_only_a_write_concern_that_can_be_met_is_waited_for(database, code, waits):
    error = pymongo.errors.BulkWriteError({"writeErrors": [], "writeConcernErrors": [{"code": code}]})
    with outage(database.rows, error), pytest.raises(treadle.Retry if waits else type(error)):
        MongoSink(database.rows).write([{"n": 1}])


@pytest.mark.parametrize("url", ["memory"], indirect=True)
def test_the_archive_keeps_a_large_value_whole(app, database):
    archive, result = MongoArchive(app, database, every=3600), "0123456" * 2**20
    app.task(name="large")(lambda: result).enqueue()
    drain(app)
    app.schedules.run_now("treadle.archive")
    drain(app)
    job = archive.jobs.find_one()
    parts = archive.parts.find({"job": job["_id"], "field": "result"}).sort("number")
    assert job["result"] == {"parts": 3} and json.loads("".join(part["json"] for part in parts)) == result


def test_a_struct_is_stored_under_its_own_names_for_its_fields(database):
    class Product(msgspec.Struct, rename={"sku": "_id"}):
        sku: str
        stock: int

    MongoSink(database.rows).write([Product("a", bson.Int64(2))])
    assert list(database.rows.find()) == [{"_id": "a", "stock": 2}]
