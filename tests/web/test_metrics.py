"""The metrics for operators, and the alert rules, Grafana dashboard and KEDA example that use them."""

import json
import re
import subprocess
import threading
import time
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

import treadle
from tests.support import advance, eventually
from treadle.worker.maintenance.reaper import lost, release

EXAMPLES = Path(__file__).parents[2] / "examples" / "monitoring"


def scrape(http):
    return {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(http.get("/metrics").text)
        for sample in family.samples
    }


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_held_jobs_are_no_backlog_and_workers_are_counted(app, http):
    done = threading.Event()
    held = app.task(name="held", limit=treadle.Limit(running=1))(lambda number: done.wait(30))

    @app.task(name="slow", timeout=0.01, retries=0)
    def slow():
        while not treadle.current_job().cancelled:
            time.sleep(0.005)

    held.map(range(5)), slow.enqueue()
    advance(app, 100)
    before = scrape(http)
    assert (before["treadle_backlog_jobs", "default", "held"], before["treadle_slots", "free"]) == (1, 0)
    assert before["treadle_oldest_wait_seconds", "default"] >= 100
    with app.worker(concurrency=4, id="one", report_interval=0.05):
        eventually(lambda: scrape(http).get(("treadle_timeouts_total", "default", "slow")) == 1)
        samples = eventually(lambda: (found := scrape(http))["treadle_slots", "busy"] == 1 and found)
        promtool("check", "metrics", text=http.get("/metrics").text)
        done.set()
    assert samples["treadle_backlog_jobs", "default", "held"] == 0
    assert samples["treadle_oldest_wait_seconds", "default"] == 0
    assert (samples["treadle_slots", "free"], samples["treadle_workers", "running"]) == (3, 1)
    assert samples["treadle_worker_memory_bytes", "one"] > 10**6
    assert samples["treadle_oldest_running_seconds", "default", "held"] > 0
    used = {name for file in EXAMPLES.iterdir() for name in re.findall(r"treadle_\w+", file.read_text())}
    assert used - {name for name, *_ in samples} == set()


def test_a_lost_worker_is_counted(app, http):
    with app.worker() as worker:
        app.task_named("add").enqueue(1).result(10)
        release(app.client.engine, worker.id, lost(worker.id, time.time(), "it was killed"))
    assert scrape(http)["treadle_lost_workers_total",] == 1


def test_the_examples_queries_are_valid(tmp_path):
    panels = json.loads((EXAMPLES / "grafana.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    queries += re.findall(r"query: \|\n(.*)", (EXAMPLES / "keda.yaml").read_text())
    rules = [{"record": f"query_{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "queries", "rules": rules}]}))
    promtool("check", "rules", EXAMPLES / "alerts.yml", tmp_path / "rules.yml")


def test_the_failure_alert_fires_for_a_failing_task_only(tmp_path):
    def series(task, outcome, step):
        labels = f'queue="q",task="{task}",outcome="{outcome}"'
        return {"series": f"treadle_attempts_total{{{labels}}}", "values": f"0+{step}x30"}

    summary = "Jobs of bad are failing for good. `treadle failures` groups them by cause."
    alert = {
        "exp_labels": {"severity": "warning", "queue": "q", "task": "bad"},
        "exp_annotations": {"summary": summary},
    }
    steps = {("bad", "failed"): 1, ("bad", "completed"): 0, ("good", "failed"): 1, ("good", "completed"): 100}
    case = {
        "interval": "1m",
        "input_series": [series(*labels, step) for labels, step in steps.items()],
        "alert_rule_test": [{"eval_time": "25m", "alertname": "TreadleJobsFailing", "exp_alerts": [alert]}],
    }
    (tmp_path / "test.yml").write_text(
        json.dumps({"rule_files": [str(EXAMPLES / "alerts.yml")], "tests": [case]})
    )
    promtool("test", "rules", tmp_path / "test.yml")
