"""Health, metrics, and the statistics of a server that has no Service."""

import logging

from prometheus_client.parser import text_string_to_metric_families

from tests.support import advance, drain


def test_health_is_open_to_probes_and_follows_the_store(app, serve, tmp_path):
    http = serve(token="t")
    probed = http.get("/health", headers={"host": "192.0.2.7:8379"})
    assert (probed.status_code, set(probed.json()), probed.json()["status"]) == (
        200,
        {"status", "timestamp"},
        "healthy",
    )
    (tmp_path / "other.db").write_text("not a database" * 100)
    app.bind(f"sqlite:///{tmp_path}/other.db")
    assert (http.get("/health").status_code, http.get("/health").json()["status"]) == (503, "unhealthy")
    assert http.get("/api/v1/queues", headers={"authorization": "Bearer t"}).status_code == 503


def test_metrics_cover_every_worker(app, http):
    odd = 'a"\\b'
    for _ in range(2):
        app.task_named("add").enqueue(1)
        drain(app)
    app.task_named("fail").enqueue("no")
    drain(app)
    app.task_named("add").using(queue=odd).enqueue(1)
    advance(app, 100)
    samples = {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(http.get("/metrics").text)
        for sample in family.samples
    }
    assert samples["treadle_jobs", odd, "add", "pending"] == samples["treadle_unserved_jobs", odd, "add"] == 1
    assert 100 <= samples["treadle_oldest_wait_seconds", odd] < 160
    assert samples["treadle_attempts_total", "add", "completed", "default"] == 2
    assert samples["treadle_attempts_total", "default", "fail", "failed"] == 1
    assert samples["treadle_run_seconds_bucket", "+Inf", "add", "default"] == 2
    assert samples["treadle_wait_seconds_count", "add", "default"] == 2


def test_the_simple_routes_reach_an_apps_own_tasks(app, http):
    submitted = http.post("/tasks", json={"type": "norm", "data": {"x": 1, "y": 2}}).json()
    drain(app)
    assert http.get(f"/queue/tasks/{submitted['task_id']}").json()["result"] == 3
    with app.worker(concurrency=3):
        pool = http.get("/stats").json()["workers"]
    assert (pool["running"], pool["max_workers"], pool["total_tasks_processed"]) == (True, 3, 1)


def test_a_slow_count_of_keys_is_reused(app, http, monkeypatch):
    def count_after_adding(key):
        app.store.set(key, 1)
        return http.get("/stats").json()["storage_size"]

    monkeypatch.setattr("treadle.compat.key_count._QUICK", 60)
    assert [count_after_adding(key) for key in "ab"] == [1, 2]
    monkeypatch.setattr("treadle.compat.key_count._QUICK", 0)
    monkeypatch.setattr("treadle.compat.key_count._REST", 1e12)
    assert [count_after_adding(key) for key in "cd"] == [3, 3]


def test_statistics(app, http):
    app.task_named("add").enqueue(1)
    assert list(http.get("/api/v1/stats/oldest-waits?queue=default").json()) == ["default"]
    drain(app)
    assert [each["outcomes"]["completed"] for each in http.get("/api/v1/stats/totals").json()] == [1]
    assert (
        sum(each["outcomes"]["completed"] for each in http.get("/api/v1/stats/history?span=300").json()) == 1
    )


def test_a_head_of_the_events_leaves_the_connection_free(http):
    assert http.head("/api/v1/events").headers["content-type"].startswith("text/event-stream")
    assert http.get("/health").status_code == 200


def test_it_logs_no_requests_and_leaves_the_log_of_another_uvicorn_alone(serve, caplog, monkeypatch):
    access = logging.getLogger("uvicorn.access")  # which an earlier test's uvicorn may have set up
    monkeypatch.setattr(access, "propagate", True)
    caplog.set_level("INFO", access.name)
    serve().get("/health")
    access.info("theirs")
    assert [each.message for each in caplog.records if each.name == "uvicorn.access"] == ["theirs"]
