"""Pages and actions over plain HTTP."""

import html
import random
import re
import sys
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from itertools import combinations
from urllib.parse import parse_qsl

import httpx2
import pytest

import treadle
from benchmarks.harness import running
from tests.dashboard.everything import MARK, everything
from tests.support import advance, drain, eventually
from tests.web.serving import serving
from treadle.web import dashboard
from treadle.web.dashboard import charts, wording
from treadle.web.dashboard.graph import HEIGHT, lay_out
from treadle.web.dashboard.values import pretty, pretty_call

on_every_engine = pytest.mark.parametrize("url", ["memory", "sqlite", "redis", "postgres"], indirect=True)
ENDPOINTS = [each for group in dashboard.GROUPS for each in group.endpoints if "{" not in each.path]


def text_of(response):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def rows_of(response):
    return [html.unescape(row) for row in re.findall(r'<tr data-row="([^"]*)"', response.text)]


def states_of(jobs):
    return [job.info().state for job in jobs]


@on_every_engine
def test_every_page_shows_markup_as_text_and_no_link_changes_anything(app, http):
    with everything(app) as paths:
        assert {path.partition("?")[0] for path in paths} == {e.path for e in ENDPOINTS if e.method == "GET"}
        before, links = app.jobs(), set()
        for path in paths:
            response = http.get(path)
            assert response.status_code == 200, path
            assert "<i class" not in response.text and "<i class=mark>{{7*7}}&amp;" in text_of(response), path
            assert not re.search(r"<style|<script(?! src)|\s(style|on\w+)=", response.text), path
            assert "unsafe" not in response.headers["content-security-policy"]
            found = re.findall(r'(?:href|src)="([^"#]+)"', response.text)
            links |= {response.url.join(html.unescape(each)) for each in found}
        assert {(link.host, http.get(link).status_code) for link in links} == {("127.0.0.1", 200)}
        assert app.jobs() == before and app.store.get(MARK) == MARK


def test_actions_need_a_post_from_our_own_origin(app, http, echo):
    job = echo.enqueue()
    form = {"verb": "delete", "job": job.id}
    for path in [each.path for each in ENDPOINTS if each.method == "POST"]:
        assert http.get(path, params=form).status_code == 405
        assert http.post(path, data=form, headers={"origin": "http://other.example"}).status_code == 403
        assert http.post(path, data=form, headers={"host": "other.example"}).status_code == 403
    del http.headers["origin"]
    assert http.post("/job/change", data=form).status_code == 403
    assert job.info().state == "pending"


def test_empty_pages_say_what_to_do(http):
    for path, hint in {
        "/": "greet.enqueue",
        "/jobs?state=failed": "No failed jobs",
        "/tag?name=a": "No job has this tag",
        "/queues": "@app.task(queue=",
        "/workers": "treadle worker",
        "/schedules": "app.cron",
        "/streams": "@app.stream",
        "/store": "app.store.set",
        "/key?name=a": "no such key",
        "/priority-queues": "app.priority_queue",
        "/pipes": "app.pipe",
        "/pipe?name=a": "This pipe is empty",
    }.items():
        assert hint in text_of(http.get(path)), path


def test_what_is_missing_or_senseless_gets_a_page_that_names_it(http):
    for path, status, cause in [
        ("/job?id=<i>gone", 404, "<i>gone"),
        ("/worker?id=gone", 404, "gone"),
        ("/store?cursor=nonsense", 400, "cursor"),
        ("/jobs?queue=a%09b", 400, "control characters"),
    ]:
        response = http.get(path)
        assert (response.status_code, response.headers["content-type"][:9]) == (status, "text/html")
        assert cause in text_of(response)


def test_the_stores_password_is_never_shown(redis_url):
    app = treadle.App(redis_url.replace("//", "//nobody:hunter2@"))
    with serving(app) as server:
        response = httpx2.get(server.url, trust_env=False)
    app.close()
    assert response.status_code == 503 and "127.0.0.1" in response.text and "hunter2" not in response.text


@on_every_engine
def test_jobs_are_filtered_ordered_and_paged(http, echo, fail):
    ids = [job.id for job in echo.map(range(60))]
    urgent, other = echo.using(priority=5, queue="b").enqueue(), fail.using(delay=60).enqueue("")
    assert rows_of(http.get("/jobs")) == [other.id, urgent.id, *ids[:-49:-1]]
    assert rows_of(http.get("/jobs?order=asc&offset=50&queue=default&task=echo")) == ids[50:]
    assert rows_of(http.get("/jobs?sort=priority&state=pending"))[:2] == [urgent.id, ids[0]]
    assert rows_of(http.get("/jobs?state=scheduled")) == [other.id]
    assert "All 61 Scheduled 0 Waiting 0 Pending 61" in text_of(http.get("/jobs?task=echo"))
    assert "past the end" in text_of(http.get("/jobs?offset=100"))


def test_changing_every_job_keeps_to_the_filter(app, http, echo, fail):
    jobs = [fail.enqueue("a"), fail.using(queue="b").enqueue("b"), echo.enqueue()]
    drain(app)
    form = {"verb": "retry", "all": "true", "queue": "b"}
    assert http.post("/jobs/change", data=form | {"verb": "delete"}).status_code == 400
    assert http.post("/jobs/change", data=form | {"state": "failed"}).json()["message"] == "Retried 1 job."
    assert states_of(jobs) == ["failed", "pending", "completed"]


def test_a_selected_job_that_has_moved_on_is_left_alone(app, http, fail):
    jobs = fail.map("abc")
    drain(app)
    jobs[0].retry()
    form = {"verb": "delete", "state": "failed", "ids": [jobs[0].id, jobs[1].id, "gone"]}
    assert http.post("/jobs/change", data=form).json()["message"].startswith("Deleted 1 job. Left 2")
    assert [job.id for job in app.jobs()] == [jobs[2].id, jobs[0].id]


def test_the_overview_counts_what_ran_and_warns_of_what_cannot(app, http, echo, fail):
    echo.map(range(7))
    fail.enqueue("boom")
    assert "Jobs that no live worker takes are pending in default" in text_of(http.get("/"))
    drain(app)
    for span in ("15m", "1h", "24h"):
        text = text_of(http.get("/", params={"span": span}))
        assert "Throughput 7 completed" in text and "Failures 1 failed" in text
        assert "RuntimeError: boom" in text and "no live worker" not in text


def test_a_worker_is_scaled_stopped_and_forgotten(app, http, echo):
    def command(verb, **fields):
        return http.post("/workers/change", data={"verb": verb, "worker": "w", **fields})

    with app.worker(id="w", report_interval=0.1):
        eventually(app.workers)
        assert "treadle worker" in command("restart").json()["error"]
        command("scale", concurrency=3, processes="")
        eventually(lambda: app.fleet.worker("w").concurrency == 3)
        command("stop")
        eventually(lambda: app.fleet.worker("w").status == "stopped")
    assert "Unregister" in text_of(http.get("/worker?id=w"))
    assert command("unregister").json()["then"] == "/workers" and not app.workers()


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_supervised_worker_is_restarted_and_given_processes(app, url, http, tmp_path):
    def pids():
        return {process.pid for worker in app.workers() for process in worker.processes}

    source = f"import treadle\napp = treadle.App({url!r}, namespace={app.namespace!r})\n"
    (tmp_path / "shop.py").write_text(source + "@app.task\ndef rest(): ...\n")
    with running([sys.executable, "-m", "treadle", "worker", "shop:app", "--id", "w"], cwd=tmp_path):
        first = eventually(pids, 60)
        assert "Restart Stop" in text_of(http.get("/worker?id=w"))
        http.post("/workers/change", data={"verb": "restart", "worker": "w"})
        eventually(lambda: pids() - first, 60)
        http.post("/workers/change", data={"verb": "scale", "worker": "w", "processes": 2})
        eventually(lambda: len(pids() - first) == 2, 60)


def test_limits_come_from_the_workers_and_lanes_and_keys_from_the_job(app, http):
    @app.task(name="sync", limit=treadle.Limit(running=20, rate="100/s"))
    def sync(): ...

    job = sync.using(lane="tenant:7", unique="account:7", unique_for=600, delay=60, expires=3600).enqueue()
    assert "lane tenant:7 unique" in text_of(http.get("/jobs"))
    with app.worker():
        eventually(lambda: "20 running, 100 in 1 s" in text_of(http.get("/queue?name=default")))
        text = text_of(http.get(f"/job?id={job.id}"))
    assert "Lane tenant:7 Unique key account:7 kept for 10 min after it completes Limit 20 running" in text
    assert "Expires" in text


def test_a_graph_runs_left_to_right_and_no_boxes_overlap(app, echo):
    chance = random.Random(3)
    for _ in range(20):
        jobs = [echo.enqueue()]
        for _ in range(chance.randrange(1, 25)):
            jobs.append(echo.using(after=chance.sample(jobs, min(len(jobs), chance.randint(1, 3)))).enqueue())
        graph = lay_out(jobs[0].workflow(), jobs[0].id)
        nodes = {job.id: node for node in graph.nodes for job in node.jobs}
        assert nodes.keys() == {job.id for job in jobs}
        assert all(nodes[id].x < node.x for node in graph.nodes for job in node.jobs for id in job.after)
        assert all(a.x != b.x or abs(a.y - b.y) > HEIGHT for a, b in combinations(graph.nodes, 2))


def test_a_wide_workflow_is_folded(http, echo):
    total = treadle.gather([echo.prepare(n) for n in range(300)]).then(echo).enqueue()
    response = http.get(f"/job?id={total.id}")
    assert "the nearest 100 jobs" in text_of(response) and 1 < response.text.count("<rect") < 6


def test_a_schedule_is_paused_run_and_removed(app, http, echo):
    def change(verb):
        return http.post("/schedules/change", data={"verb": verb, "schedule": "nightly"}).json()["message"]

    app.schedules.add("nightly", echo.prepare(), cron="0 3 * * *", tz="Europe/Berlin")
    change("pause")
    assert app.schedules.get("nightly").paused and "paused" in text_of(http.get("/schedules"))
    change("resume")
    assert not app.schedules.get("nightly").paused
    assert change("run_now").startswith("Enqueued") and "has not finished" in change("run_now")
    (job,) = app.jobs()
    assert job.id in text_of(http.get("/schedule?name=nightly"))
    change("remove")
    assert http.get("/schedule?name=nightly").status_code == 404


def test_a_schedule_says_when_a_run_has_several_jobs(app, http, echo):
    app.schedules.add("nightly", echo.prepare(), every=86_400)
    assert "ending with" not in text_of(http.get("/schedules"))
    app.schedules.add("nightly", echo.prepare().then(echo), every=86_400)
    assert "2 jobs, ending with echo" in text_of(http.get("/schedules"))
    assert "a workflow of 2 jobs Last task echo" in text_of(http.get("/schedule?name=nightly"))


@on_every_engine
def test_the_store_is_browsed_to_its_end(app, http):
    keys = [f"user:{number:03}" for number in range(120)]
    app.store.set_many(dict.fromkeys([*keys, "other"], 1))
    seen, following = [], ["?pattern=user:"]
    while following:
        response = http.get("/store" + html.unescape(following[0]))
        seen += rows_of(response)
        following = re.findall(r'rel="next" href="([^"]*)"', response.text)
    assert sorted(seen) == keys
    http.post("/key/delete", data={"key": "other"})
    assert app.store.keys() == keys


def test_huge_and_odd_values_make_small_pages(app, http, echo, fail):
    values = ["x" * 2**23, list(range(500_000)), 10**5000, "\ud800", {"k" * 2**20: b"\0" * 2**20}]
    jobs = [*echo.map(values), fail.enqueue("\ud800" + "y" * 2**20)]
    drain(app)
    for path in ["/", "/jobs", *(f"/job?id={job.id}" for job in jobs)]:
        response = http.get(path)
        assert response.status_code == 200 and len(response.content) < 150_000, path


@dataclass
class Point:
    x: int
    y: object


def test_values_are_written_as_python_writes_them():
    chance = random.Random(5)

    def value(depth):
        kind = chance.choice([list, tuple, dict, Point] if chance.random() < depth / 3 else [None])
        if kind is None:
            return chance.choice([None, 1.5, -7, "a\n'b", b"\xff", {1}, frozenset("a"), set(), "long " * 9])
        items = [value(depth - 1) for _ in range(chance.randrange(5))]
        return Point(1, items) if kind is Point else kind(enumerate(items) if kind is dict else items)

    for each in (value(3) for _ in range(300)):
        assert eval(pretty(each)) == each
    assert pretty_call("resize", ("a",), {"width": 4}) == "resize('a', width=4)"
    assert pretty(HTTPStatus.OK) == "<HTTPStatus.OK: 200>"
    assert pretty([0] * 1000, most=27) == "[0, 0, 0, … 997 more]"


def test_a_chart_is_scaled_to_a_round_top_and_leaves_gaps():
    times = [datetime(2030, 1, 1, tzinfo=UTC) + timedelta(minutes=n) for n in range(5)]
    chart = charts.draw(times, [charts.Series("wait", "pending", [0, 60, None, None, 90])], wording.duration)
    assert chart.levels == ["2 min", "1 min", "0"]
    assert (chart.traces[0].line, chart.traces[0].dots) == (
        "M0.0,100.0 250.0,50.0M1000.0,25.0",
        "M1000.0,25.0h0",
    )


def test_a_stream_is_stopped_and_restarted(app, http, echo):
    stream = app.stream(into=echo, name="feed")(lambda: iter(()))
    for verb, state in [("stop", "stopped"), ("restart", "pending")]:
        assert f'value="{verb}"' in http.get("/streams").text
        http.post("/streams/change", data={"verb": verb, "stream": "feed"})
        assert stream.info().state == state


def form_on(response, path):
    """The fields that a page's form for this action would post."""
    (query,) = set(re.findall(rf'data-post="{path}\?([^"]*)"', response.text))
    return dict(parse_qsl(html.unescape(query)))


def test_a_schedules_form_works_once_and_only_on_the_schedule_that_was_shown(app, http, echo):
    app.schedules.add("nightly", echo.prepare("shown"), every=86_400, overlap=True)
    form = form_on(http.get("/schedules"), "/schedules/change")
    answers = [http.post("/schedules/change", data=form | {"verb": "run_now"}).json() for _ in range(2)]
    assert ([each["changed"] for each in answers], app.jobs().total) == ([True, False], 1)
    app.schedules.add("nightly", echo.prepare("another"), every=86_400, overlap=True)
    answer = http.post("/schedules/change", data=form | {"verb": "remove"}).json()
    assert "has been replaced" in answer["message"] and app.schedules.get("nightly").args == ("another",)


def test_a_command_for_a_worker_does_not_reach_its_next_run(app, http, echo):
    with app.worker(id="w"):
        eventually(app.workers)
    form = form_on(http.get("/worker?id=w"), "/workers/change")
    drain(app, id="w")
    answer = http.post("/workers/change", data=form | {"verb": "unregister"}).json()
    assert (answer["changed"], len(app.workers())) == (False, 1)


def test_an_action_that_changes_nothing_says_so_and_why(app, http, echo):
    job = echo.enqueue()
    drain(app)
    app.stream(into=echo, name="feed")(lambda: iter(()))
    app.schedules.add("nightly", echo.prepare(), every=86_400)
    for path, form, reason in [
        ("/job/change", {"verb": "retry", "job": job.id}, "It is completed."),
        ("/jobs/change", {"verb": "cancel", "ids": job.id}, "It is completed."),
        ("/jobs/change", {"verb": "delete", "state": "failed", "all": "true"}, "No job matches."),
        ("/queues/change", {"verb": "purge", "queue": "default"}, "No job matches."),
        ("/queues/change", {"verb": "resume", "queue": "default"}, "was not paused"),
        ("/schedules/change", {"verb": "resume", "schedule": "nightly"}, "was not paused"),
        ("/streams/change", {"verb": "restart", "stream": "feed"}, "already pending"),
        ("/key/delete", {"key": "absent"}, "already gone"),
    ]:
        message = http.post(path, data=form).json()["message"]
        assert message.startswith("Nothing was changed.") and reason in message, message


@pytest.mark.parametrize("cancelled_first", [False, True])
def test_retry_reaches_the_failed_job_that_blocks_one_or_says_why_it_cannot(app, http, echo, cancelled_first):
    parent = app.task(name="broken", retries=0)(lambda: 1 / 0).enqueue()
    child = echo.using(after=[parent]).enqueue()
    if cancelled_first:
        child.cancel()
    drain(app)

    def retry():
        page = http.get("/job", params={"id": child.id})
        assert "jobs that it waits for are retried too" in page.text
        return http.post("/job/change", data=form_on(page, "/job/change") | {"verb": "retry"}).json()

    assert retry()["message"] == f"Retried the job {child.id}."
    assert states_of([parent, child]) == ["pending", "waiting"]
    parent.delete()
    assert retry()["message"].startswith(f"Nothing was changed. It waits for job {parent.id}")
    assert child.info().state == "cancelled"


def test_the_newest_failed_jobs_are_those_that_failed_last(app, http, fail):
    late = fail.using(delay=60).enqueue("late")
    fail.map("abcdefg")
    drain(app)
    advance(app, 61)
    drain(app)
    assert rows_of(http.get("/"))[1] == late.id


def test_a_group_of_failures_is_changed_only_as_far_as_it_was_shown(app, http, fail):
    fail.map("abc")
    drain(app)
    (path,) = re.findall(r'data-post="([^"]*)"', http.get("/failures").text)
    later = fail.enqueue("later")
    advance(app, 1)
    drain(app)
    path, _, fields = html.unescape(path).partition("?")
    assert (
        http.post(path, data={**dict(parse_qsl(fields)), "verb": "delete"}).json()["message"]
        == "Deleted 3 jobs."
    )
    assert [job.id for job in app.jobs()] == [later.id]


def test_a_lane_is_paused_and_a_limit_overridden(app, http, echo):
    job = echo.using(lane="a").enqueue()
    http.post("/lanes/change", data={"verb": "pause", "lane": "a", "seconds": "600"}).raise_for_status()
    assert "Its lane 'a' is paused. That ends in 9 min" in text_of(http.get("/job", params={"id": job.id}))
    form = {"verb": "override", "name": echo.name, "lane": "", "running": "", "rate": "5/s"}
    assert (
        http.post("/limits/change", data=form).json()["message"]
        == f"Set the limit of {echo.name} to 5 in 1 s."
    )
    assert "5 in 1 s" in text_of(http.get("/lanes"))
    http.post("/limits/change", data={"verb": "clear", "name": echo.name}).raise_for_status()
    assert app.limits.list() == []
