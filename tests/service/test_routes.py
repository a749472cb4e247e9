"""The routes outside /api/v1, on a running Service."""

import threading
from urllib.parse import quote

import pytest

from tests.support import eventually


def answer(response):
    return response.status_code, response.json()


def test_storage(service, http):
    assert http.put("/storage/k", json={"value": {"a": [1]}, "ttl": 300}).json() == {
        "success": True,
        "key": "k",
    }
    assert (http.get("/storage/k").json(), service.get("k")) == (
        {"key": "k", "value": {"a": [1]}},
        {"a": [1]},
    )
    assert http.get("/storage/k/exists").json() == {"key": "k", "exists": True}
    assert 290 < http.get("/storage/k/ttl").json()["ttl"] <= 300
    assert http.get("/storage/keys?pattern=?").json() == {"keys": ["k"], "pattern": "?"}
    assert [http.delete("/storage/k").json()["success"] for _ in range(2)] == [True, False]
    assert answer(http.get("/storage/k")) == (404, {"error": "Key not found"})
    assert answer(http.put("/storage/k", json={"value": None})) == (400, {"error": "Value is required"})
    assert http.put("/storage/k", json={"value": 1, "ttl": "5"}).status_code == 400
    http.put("/storage/brief", json={"value": 1, "ttl": -1})
    http.put("/storage/a/b", json={"value": 0})
    assert http.get("/storage/keys").json() == {"keys": ["a/b"], "pattern": "*"}
    assert (http.get("/storage/flush").status_code, service.keys()) == (404, ["a/b"])
    assert (http.post("/storage/flush").json(), service.keys()) == ({"success": True}, [])


@pytest.mark.parametrize("key", ["keys", "flush", "a/ttl", "/", "..", "a b?c#d%2F", "ключ🔑"])
def test_a_key_may_hold_any_character(service, http, key):
    path = "/storage/" + {"keys": "%6Beys", "..": "%2E%2E"}.get(key, quote(key, safe=""))
    http.put(path, json={"value": 1})
    assert (service.keys(), http.get(path).json()) == ([key], {"key": key, "value": 1})
    assert (http.get(f"{path}/exists").json()["exists"], http.delete(path).json()["success"]) == (True, True)


def test_tasks(service, http, ended):
    sum_ = {"type": "math", "data": {"operation": "add", "values": [1, 2]}, "priority": 3, "task_id": "sum"}
    assert http.post("/tasks", json=sum_).json() == {
        "task_id": "sum",
        "type": "math",
        "priority": 3,
        "success": True,
    }
    queued = http.post("/queue/tasks", json={"id": "b", "data": 5, "max_retries": 1})
    assert queued.json() == {"task_id": "b", "success": True}
    assert (ended("b")["result"], ended("sum")["result"]["result"]) == (5, 3)
    assert http.get("/tasks/b").json()["max_retries"] == 1
    for path, expected in {
        "/queue/tasks/sum": service.get_task_status("sum"),
        "/tasks/sum": service.get_task_detail("sum"),
        "/tasks?sort_by=priority&limit=1": service.list_tasks(1, sort_by="priority"),
        "/tasks/search?status=completed&type=math": service.search_tasks("completed", "math"),
        "/tasks/check-id/sum": service.get_task_id_status("sum"),
        "/tasks/check-id/none": {"exists": False, "available": True},
        "/queue/size": {"size": 0},
        "/queue/stats": service.task_queue.get_stats(),
    }.items():
        assert answer(http.get(path)) == (200, expected)
    assert http.get("/queue/stats").json()["total_enqueued"] == 2
    assert http.get("/stats").json().keys() == service.get_stats().keys()
    assert http.get("/workers/stats").json()["total_tasks_processed"] == 2
    assert http.get("/workers/3/stats").json()["worker_id"] == 3
    assert answer(http.get("/workers/4/stats")) == (404, {"error": "Worker not found"})
    for method, path in [
        ("GET", "/tasks/none"),
        ("GET", "/queue/tasks/none"),
        ("DELETE", "/queue/tasks/none"),
    ]:
        assert answer(http.request(method, path)) == (404, {"error": "Task not found"})


def test_mistakes_are_4xx(service, http):
    assert answer(http.post("/tasks", json={"type": "echo"})) == (400, {"error": "Task data is required"})
    assert answer(http.post("/tasks", content=b"null")) == (400, {"error": "JSON data required"})
    assert "'nope'" in http.post("/tasks", json={"type": "nope", "data": 1}).json()["error"]
    assert http.post("/tasks", json={"data": 1, "priority": "high"}).status_code == 400
    assert http.get("/tasks?limit=many").status_code == http.get("/tasks/search?status=x").status_code == 400
    assert service.list_tasks()["total_count"] == 0


def test_a_running_task_keeps_its_id_and_stays_cancelled(service, http):
    slow = {"type": "delay", "data": {"delay": 60}, "task_id": "slow"}
    http.post("/tasks", json=slow)
    eventually(lambda: any(each["current_task"] for each in service.worker_pool.get_stats()["workers"]))
    assert http.post("/tasks", json=slow | {"overwrite": False}).status_code == 409
    assert [http.delete("/queue/tasks/slow").json()["success"] for _ in range(2)] == [True, False]
    eventually(lambda: not any(each["current_task"] for each in service.worker_pool.get_stats()["workers"]))
    assert service.get_task_status("slow")["status"] == "cancelled"


def test_stopping_ends_a_long_wait_at_once(service, http):
    job = service.app.task_named("echo").using(delay=3600).enqueue(1)
    statuses = []
    waiter = threading.Thread(
        target=lambda: statuses.append(
            http.get(f"/api/v1/jobs/{job.id}/result?timeout=60", timeout=60).status_code
        )
    )
    waiter.start()
    eventually(service.app.client.engine.wakeups.awaited)
    service.stop()
    waiter.join()
    assert statuses == [202]
