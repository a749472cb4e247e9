"""Finding things: long lists, the job that stopped a workflow, searches, and addresses that lead nowhere."""

import html
import re
import threading

import pytest

import treadle
from tests.dashboard.test_pages import form_on, on_every_engine, rows_of, text_of
from tests.support import drain, eventually
from treadle.structures import pipe as pipes

PAGE = {"accept": "text/html"}


def step(http, response, relation):
    """Follows one of the pager's links, or gives None if it is off."""
    found = re.search(rf'rel="{relation}" href="([^"]*)"', response.text)
    return found and http.get(response.url.join(html.unescape(found[1])))


@on_every_engine
def test_a_pipes_members_are_on_stable_pages(app, http, monkeypatch):
    def all_pages():
        pages = [http.get("/pipe/members?name=orders&id=7")]
        while following := step(http, pages[-1], "next"):
            pages.append(following)
        assert rows_of(step(http, pages[0], "last")) == rows_of(pages[-1])
        assert rows_of(step(http, pages[-1], "first")) == rows_of(pages[0])
        return [member for page in pages for member in rows_of(page)]

    pipe, members = app.pipe("orders"), [f"{number:03}" + "x" * 70 for number in range(120)]
    for member in members:
        pipe.add("7", "done", member)
    assert all_pages() == members
    monkeypatch.setattr(pipes, "MAX_MEMBERS", 32)  # The set is then read in several pieces.
    in_pieces = all_pages()
    assert sorted(in_pieces) == members and all_pages() == in_pieces


def test_the_failed_member_of_a_large_gather_comes_first(app, http, echo):
    @app.task(name="part", retries=0)
    def part(number):
        return f"part {number}" if number != 140 else 1 / 0

    last = treadle.gather([part.prepare(number) for number in range(150)]).then(echo).enqueue()
    drain(app)
    (failed,) = app.jobs(state="failed", task="part")
    for opened in (app.jobs(state="completed").items[0], last):
        response = http.get("/job", params={"id": opened.id})
        boxes = re.findall(r'<a class="\w+" data-row="(\w+)"', response.text)
        assert boxes[0] == failed.id
    assert f'job <a href="/job?id={failed.id}">{failed.id}</a>' in response.text
    assert "It began with part : ZeroDivisionError" in text_of(response)
    assert "Input from 150 jobs" in text_of(response) and "'part 0'" in text_of(response)
    assert rows_of(response)[0] == failed.id and "'part 149'" in text_of(step(http, response, "last"))


def test_a_failure_is_followed_past_more_jobs_than_a_graph_holds(app, echo, fail):
    failed = fail.enqueue("boom")
    middle = [echo.using(after=[failed] if number == 5 else []).enqueue() for number in range(6)]
    last = echo.using(after=middle).enqueue()
    drain(app)
    assert [job.id for job in last.workflow(3)] == [failed.id, middle[5].id, last.id]


def test_a_job_that_only_runs_after_another_is_not_said_to_get_its_result(app, http, echo):
    job = echo.using(after=[echo.enqueue("unused")]).enqueue()
    drain(app)
    text = text_of(http.get("/job", params={"id": job.id}))
    assert "Runs after 1 job" in text and "unused" not in text


def test_pasted_names_are_found(app, http, echo):
    plain, spaced = echo.using(id="a", tags=["t"]).enqueue("plain"), echo.using(id=" a").enqueue("spaced")
    for typed, job in [("\ta ", plain), (" a", spaced), (f" {plain.id}\n", plain)]:
        assert repr(job.info().args[0]) in text_of(http.get("/job", params={"id": typed}))
    assert len(rows_of(http.get("/jobs", params={"tag": " t "}))) == 1

    app.store.set_many(dict.fromkeys(["items[0]", "items[0].name", "items0", "a\\b", "[why]?"], 1))
    for typed, keys in [
        (" items[0] ", ["items[0]", "items[0].name"]),
        ("items[0-9]*", ["items0"]),
        ("a\\", ["a\\b"]),
        ("[why]?", ["[why]?"]),
    ]:
        assert rows_of(http.get("/store", params={"pattern": typed})) == keys


def test_a_stream_shows_its_whole_cursor_and_takes_no_slot(app, http, echo):
    release = threading.Event()

    @app.stream(into=echo, name="feed")
    def feed(cursor):
        yield treadle.Checkpoint({"source": "x" * 200, "position": 98_765})
        release.wait(60)

    with app.worker(id="w", concurrency=4, report_interval=0.1):
        try:
            eventually(lambda: "'position': 98765" in text_of(http.get("/streams")))
            for path in ("/workers", "/worker?id=w"):
                eventually(lambda path=path: "0 / 4 + 1 stream" in text_of(http.get(path)))
        finally:
            release.set()


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/nowhere/<i>", 404, "no page at /nowhere/<i>"),
        ("/jobs?state=Failed", 400, "The state must be one of scheduled, waiting, pending,"),
        ("/?span=2h", 400, "The span must be one of 15m, 1h, 24h. It cannot be '2h'."),
        ("/jobs?offset=-1", 400, "offset"),
        ("/queue", 400, "does not say which name"),
        ("/queues/change", 405, "Nothing was changed"),
        ("/worker?id=gone", 404, "It may have stopped"),
        ("/queues/?offset=0", 200, "No queues yet"),
        ("/login", 200, "No jobs yet"),
    ],
)
def test_a_wrong_address_gets_a_page_that_says_what_happened(http, path, status, words):
    response = http.get(path, headers=PAGE, follow_redirects=True)
    assert (response.status_code, response.headers["content-type"][:9]) == (status, "text/html")
    assert words in text_of(response) and "<i>" not in response.text


def test_the_api_answers_in_json_even_if_html_is_accepted(http):
    for path in ("/api/v1/nowhere", "/api/v1/jobs/gone", "/storage/gone", "/tasks/gone"):
        assert "error" in http.get(path, headers=PAGE).json()


def test_stopping_a_worker_that_has_no_id_leads_to_the_list(app, http, echo):
    with app.worker(report_interval=0.1):
        (worker,) = eventually(app.workers)
        form = form_on(http.get("/worker", params={"id": worker.id}), "/workers/change")
        assert http.post("/workers/change", data=form | {"verb": "stop"}).json()["then"] == "/workers"
