"""Jobs and queues over HTTP."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from urllib.parse import quote

import pytest

import treadle
from tests.support import drain
from treadle.web.bodies import MAX_BODY_BYTES
from treadle.web.client import Client

every_engine = pytest.mark.parametrize("url", ["memory", "sqlite", "redis", "postgres"], indirect=True)


def enqueue(http, task, *args, **options):
    response = http.post("/api/v1/jobs", json={"task": task, "args": args, **options})
    assert response.status_code == 200, response.text
    return response.json()["id"]


@every_engine
def test_a_job_is_enqueued_awaited_and_shown(app, http):
    job = enqueue(http, "norm", {"x": 3, "y": -4}, priority=7, headers={"trace": "t"})
    waiting = http.get(f"/api/v1/jobs/{job}/result", params={"timeout": 0.01})
    assert (waiting.status_code, waiting.json()["state"]) == (202, "pending")
    with app.worker():
        done = http.get(f"/api/v1/jobs/{job}/result", params={"timeout": 30})
    assert (done.status_code, done.json()["result"]) == (200, 7)
    shown = http.get(f"/api/v1/jobs/{job}").json()
    assert (shown["args"], shown["queue"], shown["priority"]) == ([{"x": 3, "y": -4}], "geometry", 7)
    assert shown["headers"] == {"trace": "t"}


@every_engine
def test_jobs_are_listed_cancelled_retried_and_deleted(app, http):
    calls = [{"task": "add", "args": [n]} for n in range(5)] + [{"task": "fail", "kwargs": {"reason": "no"}}]
    *sums, failing = [each["id"] for each in http.post("/api/v1/bulk/enqueue", json={"jobs": calls}).json()]
    assert http.post(f"/api/v1/jobs/{sums[0]}/cancel").json() == {"changed": 1}
    assert http.post(f"/api/v1/jobs/{sums[0]}/cancel").json() == {"changed": 0}
    drain(app)
    assert http.get(f"/api/v1/jobs/{failing}/result?timeout=5").json()["error"] == "RuntimeError: no"
    page = http.get("/api/v1/search?state=completed&state=cancelled&limit=2&offset=1").json()
    assert ([job["id"] for job in page["items"]], page["total"]) == ([sums[3], sums[2]], 5)
    assert http.post(f"/api/v1/jobs/{sums[0]}/retry").json() == {"changed": 1}
    assert http.post("/api/v1/bulk/retry", json={"state": "failed"}).json() == {"changed": 1}
    assert http.post("/api/v1/bulk/cancel", json={"state": ["pending"], "task": "add"}).json() == {
        "changed": 1
    }
    assert http.post("/api/v1/bulk/delete", json={"state": "completed"}).json() == {"changed": 4}
    assert http.delete(f"/api/v1/jobs/{failing}").json() == {"changed": 1}
    assert http.get(f"/api/v1/jobs/{failing}").status_code == 404


def test_a_queue_is_paused_resumed_and_purged(app, http):
    enqueue(http, "add", 1, queue="a/b")
    assert http.post("/api/v1/queues/a%2Fb/pause").json()["paused"] is app.queue("a/b").is_paused() is True
    assert [(each["name"], each["counts"]["pending"]) for each in http.get("/api/v1/queues").json()] == [
        ("a/b", 1)
    ]
    assert http.post("/api/v1/queues/a%2Fb/resume").json()["paused"] is False
    assert http.post("/api/v1/queues/a%2Fb/purge").json() == {"changed": 1}
    assert http.get("/api/v1/queues/a%2Fb").json()["counts"]["pending"] == 0


@pytest.mark.parametrize("id", ["a/result", "50% of ü?#", "%2F"])
def test_an_id_may_hold_any_character(http, id):
    enqueue(http, "add", 1, id=id)
    assert http.get(f"/api/v1/jobs/{quote(id, safe='')}").json()["id"] == id
    again = {"task": "add", "args": [2], "id": id}
    assert http.post("/api/v1/jobs", json=again).json() == {"id": id, "created": False}
    assert http.post("/api/v1/jobs", json=again | {"on_conflict": "error"}).status_code == 409


def test_values_that_json_lacks_are_still_shown(app, http):
    values = [
        float("nan"),
        b"\x00",
        {(1, 2): {3}},
        Decimal("1.10"),
        "\ud800",
        datetime(2030, 1, 2, tzinfo=UTC),
    ]
    job = app.task_named("echo").enqueue(values)
    assert json.loads(http.get(f"/api/v1/jobs/{job.id}").text)["args"] == [
        ["nan", "AA==", {"[1, 2]": [3]}, "1.10", "\ud800", "2030-01-02T00:00:00+00:00"]
    ]


def test_a_task_that_only_a_worker_knows_is_accepted(tmp_path, app, http):
    app.bind(f"sqlite:///{tmp_path}/shared.db")
    elsewhere = treadle.App(app.address, namespace=app.namespace)
    elsewhere.task(name="double")(lambda n: 2 * n)
    assert http.post("/api/v1/jobs", json={"task": "double"}).status_code == 400
    with elsewhere.worker():
        assert "double" in http.get("/api/v1/tasks").json()
        assert app.job(enqueue(http, "double", 4)).result(10) == 8
    elsewhere.close()


def test_bad_requests_name_their_cause_and_store_nothing(app, http):
    def too_long():
        yield from [b" " * 2**20] * (MAX_BODY_BYTES // 2**20 + 1)

    for body, status, cause in [
        (b"", 400, "JSON data required"),
        (b"{", 400, "not valid JSON"),
        (b'{"task": "\xff"}', 400, "not valid JSON"),
        (b"[]", 400, "Expected `object`"),
        (b'{"task": "ad"}', 400, "Unknown task type 'ad'. Did you mean 'add'?"),
        (b'{"task": "add", "args": ["1"]}', 400, "a: expected int"),
        (b'{"task": "add", "args": [1], "priority": "high"}', 400, "$.priority"),
        (b'{"task": "add", "args": [1], "dealy": 5}', 400, "unknown field `dealy`"),
        (b'{"task": "echo", "args": %s}' % (b"[" * 200 + b"]" * 200), 400, "nested"),
        (b'{"task": "echo", "args": %s}' % (b"[" * 10**5 + b"]" * 10**5), 400, "nested"),
        (b" " * (MAX_BODY_BYTES + 1), 413, "16 MiB"),
        (too_long(), 413, "16 MiB"),
    ]:
        response = http.post("/api/v1/jobs", content=body, headers={"content-type": "application/json"})
        assert (response.status_code, cause in response.json()["error"]) == (status, True), response.text
    one_bad = http.post("/api/v1/bulk/enqueue", json={"jobs": [{"task": "echo"}, {"task": "add"}]})
    assert one_bad.json()["error"].startswith("jobs[1]: Wrong arguments for add")
    assert "$.limit" in http.get("/api/v1/search?limit=1001").json()["error"]
    assert http.get("/api/v1/jobs/%FF").status_code == 400
    assert http.get("/nowhere").json() == {"error": "Endpoint not found"}
    assert http.get("/api/v1/bulk/delete").status_code == 405
    assert app.jobs().total == 0


def test_input_that_a_route_does_not_take_is_refused_rather_than_ignored(app, http):
    app.task_named("add").enqueue(1)
    purge = "/api/v1/queues/default/purge"
    assert "states" in http.post(f"{purge}?states=failed").json()["error"]
    assert http.post(f"{purge}?state=").status_code == 400
    assert "no body" in http.post(purge, json={"state": "failed"}).json()["error"]
    assert "task" in http.post("/api/v1/bulk/delete?task=echo", json={"state": "pending"}).json()["error"]
    assert "status" in http.get("/api/v1/search?status=failed").json()["error"]
    assert [http.post(purge + query).json()["changed"] for query in ("?state=failed", "")] == [0, 1]
    assert http.post("/api/v1/bulk/retry", json={}).json() == {"changed": 0}


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_task_that_only_a_worker_has_goes_to_its_own_queue(url, namespace, http):
    elsewhere = treadle.App(url, namespace=namespace)
    send = elsewhere.task(name="send", queue="mail", priority=7)(lambda: "sent")
    with elsewhere.worker(["mail"]):
        send.enqueue().result(15)
        job = elsewhere.job(http.post("/api/v1/jobs", json={"task": "send"}).json()["id"])
        assert (job.info().queue, job.info().priority, job.result(15)) == ("mail", 7, "sent")
    elsewhere.close()


def test_a_change_that_reaches_no_job_says_why(app, http, caplog):
    job = app.task_named("add").enqueue(1)
    drain(app)
    for path, body, reason in [
        (
            f"jobs/{job.id}/retry",
            None,
            "It is completed. Only scheduled, failed or cancelled jobs can be retried.",
        ),
        (f"jobs/{job.id}/cancel", None, "It is completed."),
        ("bulk/cancel", {"state": "failed"}, "Only scheduled, waiting, pending or processing jobs"),
        ("bulk/delete", {"state": "failed"}, "No job matches."),
        ("queues/default/purge", None, "The queue has no jobs to delete"),
    ]:
        response = http.post(f"/api/v1/{path}", json=body)
        assert response.json() == {"changed": 0} and response.headers["treadle-reason"].startswith(reason)
    with Client(str(http.base_url)) as client, caplog.at_level("INFO", "treadle"):
        assert client.job(job.id).retry() is False
    assert "changed nothing. It is completed." in caplog.text


def test_retry_reaches_the_failed_job_that_blocks_one_or_says_why_it_cannot(app, http):
    parent = app.task_named("fail").enqueue(reason="no")
    child = app.task_named("add").using(after=[parent]).enqueue(1)
    drain(app)
    assert http.post(f"/api/v1/jobs/{child.id}/retry").json() == {"changed": 1}
    assert (parent.info().state, child.info().state) == ("pending", "waiting")
    parent.delete()
    response = http.post(f"/api/v1/jobs/{child.id}/retry")
    assert (response.json(), child.info().state) == ({"changed": 0}, "cancelled")
    assert response.headers["treadle-reason"].startswith(f"It waits for job {parent.id}")
