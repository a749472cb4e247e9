"""The Service as a library."""

import asyncio
import logging
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

import treadle
from tests.support import advance, eventually
from treadle.engines.records import Gate
from treadle.service import TaskStatus
from treadle.tasks.gates import gate_of
from treadle.worker.worker import Worker

SUMMARY = {"id", "type", "status", "priority", "created_at", "started_at", "completed_at", "retry_count"}


def refuse(data, task):
    raise ValueError(f"no: {data}")


def test_it_is_loaded_only_when_asked_for_and_leaves_root_logging_alone():
    program = """
import logging, sys, treadle
assert "starlette" not in sys.modules
with treadle.Service(port=0, log_level="INFO") as service:
    assert service.app.address == "memory://"
assert (treadle.Service().port, logging.root.handlers, logging.root.level) == (8379, [], logging.WARNING)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_storage(service):
    assert service.set("user:1", {"name": "Ada"}) is service.set("user:2", (1, b"x"), ttl=300) is True
    service.set("a.b", 1), service.set("axb", 2), service.set("brief", 3, ttl=0.9)
    assert (service.get("user:1"), service.get("user:2"), service.get("none")) == (
        {"name": "Ada"},
        (1, b"x"),
        None,
    )
    assert [service.ttl(key) for key in ("user:1", "none")] == [-1, -2]
    assert 290 < service.ttl("user:2") <= 300
    assert service.keys("user:*") == service.keys("user:[0-9]") == ["user:1", "user:2"]
    assert (service.keys("a.b"), service.keys("a(")) == (["a.b"], [])
    advance(service.app, 1)
    assert (service.exists("brief"), service.delete("brief"), service.delete("axb")) == (False, False, True)
    service.set("a.b", 1, ttl=0)
    with pytest.raises(treadle.InvalidOption):
        service.set("late", 1, ttl="5")
    assert list(service.storage.get_all_data()) == ["user:1", "user:2"]
    assert service.storage.get_stats() == {"total_keys": 2, "keys_with_ttl": 1, "memory_usage_estimate": 30}
    task = service.submit_task("echo", 1)
    assert (service.flush(), service.keys(), service.get_task_status(task)["status"]) == (True, [], "pending")


def test_the_built_in_handlers(service, ended):
    def result(task_type, data):
        return ended(service.submit_task(task_type, data))["result"]

    with service:
        assert result("default", {"a": (1,)}) == {"a": (1,)}
        echoed = result("echo", "hi")
        assert (echoed["original_data"], echoed["worker_id"] in range(4)) == ("hi", True)
        assert service.get_task_status(echoed["task_id"])["type"] == "echo"
        delayed = ended(service.submit_task("delay", {"delay": 0.05}))
        assert delayed["result"] == {"delayed_for": 0.05, "original_data": {"delay": 0.05}}
        assert delayed["completed_at"] - delayed["started_at"] >= 0.049
        assert "delay must be" in ended(service.submit_task("delay", {"delay": "long"}))["error"]
        for operation, answer in {"add": 15, "subtract": 3, "multiply": 72, "divide": 1.125}.items():
            data = {"operation": operation, "values": [9, 4, 2]}
            assert result("math", data) == data | {"result": answer}
        for bad in (
            None,
            {"operation": "divide", "values": [1, 0]},
            {"operation": "add", "values": ["a", "b"]},
        ):
            assert set(result("math", bad)) == {"error"}


def test_tasks_run_by_priority_then_in_order_and_none_is_lost(make_service):
    service, ran, same = make_service(max_workers=1), [], {"one": "object"}
    ids = [service.submit_task("note", same, priority=n % 3) for n in range(99)]
    service.worker_pool.add_task_handler("note", lambda data, task: ran.append(task.id))
    assert (service.queue_size(), service.queue_empty()) == (99, False)
    with service:
        eventually(lambda: len(ran) == 99)
    assert ran == ids[2::3] + ids[1::3] + ids[0::3]


def test_a_handler_sees_its_task(service, ended):
    async def describe(data, task):
        await asyncio.sleep(0)
        return [
            task.id,
            task.type,
            task.data,
            task.priority,
            task.status.value,
            task.retry_count,
            task.max_retries,
        ]

    with service:
        service.worker_pool.add_task_handler("describe", describe)
        service.submit_task("describe", "d", priority=5, task_id="mine")
        assert ended("mine")["result"] == ["mine", "describe", "d", 5, "processing", 0, 3]
        service.worker_pool.add_task_handler("describe", lambda data, task: "replaced")
        assert ended(service.submit_task("describe", "d"))["result"] == "replaced"


def test_mistakes_are_refused_and_nothing_is_stored(service):
    with service:
        with pytest.raises(treadle.UnknownTask, match="Did you mean 'echo'"):
            service.submit_task("ecko", 1)
        service.submit_task("echo", 1, priority=1)
        for options in ({"priority": "high"}, {"priority": True}, {"callback": 5}, {"task_id": ""}):
            with pytest.raises(treadle.InvalidOption):
                service.submit_task("echo", 1, **options)
        with pytest.raises(treadle.UnstorableValue):
            service.submit_task("echo", object())
        with pytest.raises(treadle.InvalidOption, match="priorty"):
            service.enqueue({"priorty": 1})
    assert service.list_tasks()["total_count"] == service.task_queue.get_stats()["total_enqueued"] == 1


def test_retries_back_off_and_the_callback_hears_of_the_final_failure(service, ended):
    times, heard = [], []
    service.worker_pool.add_task_handler(
        "bad", lambda data, task: times.append(time.monotonic()) or refuse(data, task)
    )
    with service:
        status = ended(service.submit_task("bad", "thanks", heard.append))
        assert ended(service.enqueue({"type": "bad", "max_retries": 0}))["retry_count"] == 0
    assert (status["status"], status["retry_count"], status["error"]) == ("failed", 3, "no: thanks")
    assert times[1] - times[0] >= 0.08 and times[3] - times[2] >= 0.35
    assert [(task.status, task.error) for task in heard] == [(TaskStatus.FAILED, "no: thanks")]
    assert service.task_queue.get_stats()["total_failed"] == 5


def test_each_callback_is_called_once_and_may_use_the_service(service, caplog):
    heard = []
    with service:
        service.submit_task("default", 0, lambda task: 1 / 0)
        service.submit_task("delay", {"delay": 60}, heard.append, task_id="dropped")
        assert service.task_queue.cancel_task("dropped")
        for n in range(300):
            service.submit_task(
                "default", n, lambda t: heard.append((t.result, service.get_task_status(t.id)["status"]))
            )
        eventually(lambda: len(heard) >= 300)
    assert sorted(heard) == [(n, "completed") for n in range(300)]
    assert "ZeroDivisionError" in caplog.text


def test_a_callback_hears_of_a_task_that_another_service_ran(make_service, app):
    heard = []
    make_service(app=app, max_workers=0).submit_task("default", 7, heard.append)
    with make_service(app=app):
        assert eventually(lambda: heard)[0].result == 7


def test_custom_ids_and_overwriting(service, ended):
    started, release = threading.Event(), threading.Event()
    service.worker_pool.add_task_handler(
        "slow", lambda data, task: (started.set(), release.wait(30), "old")[2]
    )
    assert service.get_task_id_status("a") == {"exists": False, "available": True}
    with service:
        assert service.submit_task("slow", 1, task_id="a") == "a"
        started.wait(30)
        taken = service.get_task_id_status("a")
        assert taken | {"created_at": 0} == {
            "exists": True,
            "available": False,
            "status": "processing",
            "created_at": 0,
        }
        assert [each["current_task"] for each in service.worker_pool.get_stats()["workers"]].count("a") == 1
        with pytest.raises(ValueError, match="'a'"):
            service.submit_task("default", "new", task_id="a", overwrite=False)
        service.submit_task("default", "new", task_id="a")
        release.set()
        assert ended("a")["result"] == "new"
        service.submit_task("default", "again", task_id="a", overwrite=False)
        assert ended("a")["result"] == "again"
    assert service.task_queue.get_stats()["total_cancelled"] == 1


def test_detail_search_and_list(service, ended):
    service.worker_pool.add_task_handler("bad", refuse)
    with service:
        done = ended(service.submit_task("echo", {"n": 1}, priority=2))["id"]
        failed = ended(service.enqueue({"type": "bad", "max_retries": 0, "priority": 9}))["id"]
    waiting = [service.submit_task("echo", n, priority=-n) for n in range(3)]
    service.task_queue.cancel_task(waiting[0])

    detail = service.get_task_detail(done)
    assert set(service.get_task_status(done)) == SUMMARY | {"error", "result"}
    assert set(detail) == SUMMARY | {"error", "result", "data", "execution_time", "max_retries", "worker_id"}
    assert (detail["data"], detail["max_retries"], detail["execution_time"] >= 0) == ({"n": 1}, 3, True)
    assert abs(detail["created_at"] - time.time()) < 60
    assert service.get_task_detail("none") is service.get_task_status("none") is None

    found = service.search_tasks(task_type="echo", limit=2, offset=1)
    assert set(found["tasks"][0]) == SUMMARY | {"execution_time"}
    assert [task["id"] for task in found.pop("tasks")] == [waiting[1], waiting[0]]
    assert found == {"total_count": 4, "limit": 2, "offset": 1, "has_more": True}
    assert service.search_tasks("pending")["total_count"] == 2

    def listed(**options):
        return [task["id"] for task in service.list_tasks(**options)["tasks"]]

    assert listed() == listed(sort_by="other", sort_order="DESC") == [*reversed(waiting), failed, done]
    assert listed(sort_by="priority") == [failed, done, *waiting]
    by_status = [waiting[0], done, failed, *waiting[1:]]
    assert listed(sort_by="status") == by_status[::-1]
    assert listed(sort_by="status", sort_order="asc", offset=1, limit=3) == by_status[1:4]


def test_statistics_clearing_and_cleaning_up(service, ended):
    service.set("k", 1)
    service.start()
    service.start()
    done = ended(service.submit_task("echo", 1))["id"]
    stats = service.get_stats()
    pool = stats.pop("workers")
    assert stats.pop("uptime") > 0 and stats == {"running": True, "queue_size": 0, "storage_size": 1}
    assert [worker["worker_id"] for worker in pool["workers"]] == [0, 1, 2, 3]
    assert (pool["active_workers"], pool["total_tasks_processed"], pool["success_rate"]) == (4, 1, 1)
    assert service.worker_pool.get_worker_stats(0)["tasks_processed"] == 1
    assert service.worker_pool.get_worker_stats(4) is None
    service.stop()
    service.stop()
    assert (service.is_running(), service.get_stats()["workers"]["active_workers"]) == (False, 0)

    waiting = service.submit_task("echo", 2)
    assert (service.task_queue.clear(), service.get_task_status(waiting)["status"]) == (1, "cancelled")
    counted = {name for name, count in service.task_queue.get_stats().items() if count == 1}
    assert counted == {"completed_tasks", "cancelled_tasks", "total_processed", "total_cancelled"}
    assert (service.task_queue.cleanup_old_tasks(), service.task_queue.cleanup_old_tasks(0)) == (0, 2)
    assert service.get_task_status(done) is None


def test_tasks_can_be_taken_and_ended_by_hand(service):
    queue = service.task_queue
    assert queue.dequeue(timeout=0) is None
    low, high = service.enqueue({"type": "manual", "data": 1}), service.enqueue({"data": 2, "priority": 1})
    first, second = service.dequeue(), service.dequeue()
    assert [(task.id, task.data, task.status) for task in (first, second)] == [
        (high, 2, "processing"),
        (low, 1, "processing"),
    ]
    assert (queue.complete_task(high, "done"), queue.complete_task(high), queue.fail_task(low, "oops")) == (
        True,
        False,
        True,
    )
    assert (queue.get_task(high).result, queue.get_task(low).status, queue.get_task(low).error) == (
        "done",
        "pending",
        "oops",
    )
    assert service.dequeue().retry_count == 1
    service.stop()
    assert queue.get_task(low).status == "pending"
    queue.cancel_task(service.dequeue().id)
    assert (queue.complete_task(low, "late"), queue.get_task(low).status) == (False, "cancelled")


def test_a_taken_port_is_an_error_and_stopping_frees_it(make_service):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        service = make_service(port=holder.getsockname()[1], enable_api=True)
        with pytest.raises(treadle.CannotListen, match=f"port {service.port}"):
            service.start()
        assert (service.is_running(), service.worker_pool.running, service.api_server) == (False, False, None)
    for _ in range(2):
        with service:
            socket.create_connection(("127.0.0.1", service.port)).close()
    socket.create_server(("127.0.0.1", service.port)).close()


def test_with_a_url_tasks_and_keys_outlive_it(make_service, tmp_path):
    first, second = (make_service(url=f"sqlite:///{tmp_path}/s.db") for _ in range(2))
    first.set("k", "v")
    task = first.submit_task("default", 5)
    first.stop()
    with second:
        assert (second.get("k"), second.app.job(task).result(10)) == ("v", 5)


def test_the_log_level_is_checked(make_service):
    with pytest.raises(treadle.InvalidOption, match="log_level"):
        make_service(log_level="loud")
    assert logging.getLogger("treadle").level == logging.NOTSET


def test_cleaning_up_keeps_recent_results_on_every_store(make_service, url, namespace):
    service = make_service(app=treadle.App(url, namespace=namespace))
    service.start()
    task = service.submit_task("echo", "kept")
    eventually(lambda: service.get_task_status(task)["status"] == "completed")
    assert service.task_queue.cleanup_old_tasks(3600) == 0
    assert service.task_queue.cleanup_old_tasks(0) == 1


def test_a_whole_program_with_every_option_and_keyword_spelt_out(make_service, caplog):
    caplog.set_level(logging.NOTSET, "treadle")  # so that the level is put back afterwards
    service = make_service(host="localhost", max_workers=2, enable_api=True, log_level="INFO")
    service.worker_pool.add_task_handler("label", lambda data, task: {"sku": data["sku"], "by": task.id})
    with service:
        labels = [service.submit_task("label", {"sku": sku}, priority=sku % 2) for sku in range(6)]
        product = service.submit_task(
            task_type="math", data={"operation": "multiply", "values": [6, 7]}, priority=2
        )
        eventually(lambda: service.task_queue.get_stats()["completed_tasks"] == 7)
        assert (service.queue_size(), service.queue_empty()) == (0, True)
        assert service.get_task_status(product)["result"]["result"] == 42
        assert service.get_task_status(labels[4])["result"] == {"sku": 4, "by": labels[4]}
        assert service.worker_pool.get_stats()["total_tasks_processed"] == 7
        health = httpx2.get(f"{service.api_server.url}/health", trust_env=False)
        assert (health.status_code, health.json()["status"]) == (200, "healthy")


def test_dequeue_claims_only_what_is_asked_for_and_on_one_worker(make_service, app, monkeypatch):
    started, enter = [], Worker.__enter__
    monkeypatch.setattr(Worker, "__enter__", lambda worker: started.append(worker) or enter(worker))
    service = make_service(app=app, max_workers=0)
    queue, ids = service.task_queue, [service.submit_task(("echo", "manual")[n % 2], n) for n in range(40)]
    for n, task_id in enumerate(ids[:30]):
        assert (queue.dequeue(timeout=0).id, queue.size()) == (task_id, 39 - n)
        assert queue.complete_task(task_id, n)
        assert (queue.get_task(task_id).result, queue.size()) == (n, 39 - n)
    urgent = service.submit_task("echo", 0, priority=1)
    with ThreadPoolExecutor(4) as callers:
        held = {task.id for task in callers.map(queue.dequeue, [30] * 4)}
    assert (held, queue.size(), len(started)) == ({urgent, *ids[30:33]}, 7, 1)
    service.stop()
    assert queue.size() == 11


def test_dequeue_puts_no_limit_on_a_task(service):
    service.submit_task("echo", 1)
    service.submit_task("echo", 2)
    assert service.dequeue().data == 1
    claims = service.task_queue.manual_claims
    gate = gate_of(claims._holding_task("echo"), 0, burst=False)
    assert (gate, service.queue_size()) == (Gate(no_prefetch=True), 1)


def test_a_dequeued_task_that_is_replaced_can_be_taken_again(service):
    service.submit_task("echo", "old", task_id="a")
    assert service.dequeue().data == "old"
    service.submit_task("echo", "new", task_id="a")
    assert service.task_queue.complete_task("a", "too late") is False
    assert service.dequeue().data == "new"
    assert service.task_queue.complete_task("a", "done") is True
    assert service.get_task_status("a")["result"] == "done"


def test_an_enqueue_hook_sees_every_submission(service):
    seen = []

    @service.app.on_enqueue
    def stamp(job):
        seen.append(job)
        job.headers["trace"] = "t"

    ids = [service.submit_task("echo", 1, **options) for options in ({}, {"priority": 1}, {"task_id": "a"})]
    assert [job.id for job in seen] == ids
    assert [service.app.job(each).info().headers for each in ids] == [{"trace": "t"}] * 3
