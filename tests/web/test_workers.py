"""The fleet, jobs' progress and events over HTTP."""

import json
import logging
import os
import threading
import time

import treadle
from tests.support import drain, eventually

WORKER_FIELDS = [
    "_id",
    "name",
    "status",
    "isStopped",
    "startTime",
    "stopTime",
    "lastPing",
    "pid",
    "hostname",
    "memory",
    "uptime",
]


def test_a_worker_is_listed_scaled_and_stopped(app, http):
    def listed():
        return http.get("/api/v1/workers").json()["Result"]

    assert http.get("/api/v1/workers").json() == {
        "Result": [],
        "Total": 0,
        "StatusCode": 200,
        "Message": "OK",
    }
    with app.worker(concurrency=2):
        (worker,) = eventually(listed)
        path = f"/api/v1/workers/{worker['_id']}"
        assert worker.keys() >= set(WORKER_FIELDS)
        assert (worker["pid"], worker["isStopped"], worker["memory"]["rss"] > 0) == (os.getpid(), False, True)
        assert abs(worker["startTime"] / 1000 - time.time()) < 60
        assert http.get("/workers/0/stats").json()["running"] is True
        assert http.post(f"{path}/scale", json={"concurrency": 5}).json() == {"workers": [worker["_id"]]}
        eventually(lambda: http.get(path).json()["concurrency"] == 5)
        assert http.post(f"{path}/restart").status_code == http.delete(path).status_code == 409
        assert http.post("/api/v1/groups/none/stop").status_code == 404
        http.post(f"{path}/stop")
        eventually(lambda: all(each["isStopped"] for each in listed()))


def test_running_jobs_are_listed_with_their_progress(app, http):
    release = threading.Event()

    @app.task(name="slow")
    def slow():
        logging.getLogger("shop").warning("begun")
        treadle.current_job().progress(30, 120)
        release.wait(30)

    def shown(**query):
        return http.get("/api/v1/jobs", params=query).json()["Result"]

    job = slow.enqueue()
    unstarted = {"progress": 0, "startTime": None, "totalTime": 0, "done": False, "state": "pending"}
    assert shown() == []
    assert shown(state="pending") == [{"id": job.id, "type": "slow", "queue": "default"} | unstarted]
    slow.using(delay=3600).enqueue()
    with app.worker():
        eventually(lambda: [(each["progress"], each["totalTime"] > 0) for each in shown()] == [(25, True)])
        release.set()
    assert shown() == []
    assert [(each["progress"], each["done"]) for each in shown(state="completed")] == [(100, True)]
    assert [line["message"] for line in http.get(f"/api/v1/jobs/{job.id}/logs").json()] == ["begun"]


def test_events_are_streamed(app, http):
    assert http.get("/api/v1/events?kind=exploded").status_code == 400
    with http.stream("GET", "/api/v1/events?kind=enqueued&kind=failed&task=fail", timeout=30) as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        app.task_named("add").enqueue(1)
        job = app.task_named("fail").enqueue("one\n\nevent: two")
        drain(app)
        lines = (line.split(": ", 1) for line in stream.iter_lines() if line and line[0] != ":")
        (_, first), _, (_, second), (_, data) = (next(lines) for _ in range(4))
    assert (first, second, json.loads(data)["job_id"]) == ("enqueued", "failed", job.id)
    assert "event: two" in json.loads(data)["error"]
