"""A job's output on its page."""

import html
import re
import threading

import pytest
from playwright.sync_api import expect

import treadle
from tests.dashboard.test_browser import refresh
from tests.dashboard.test_pages import on_every_engine, text_of
from tests.support import drain


def emitted(app, chunks):
    """Runs a job that emits these chunks, and gives the path of its page."""

    @app.task(name="talk")
    def talk():
        for chunk in chunks:
            treadle.current_job().emit(chunk)

    job = talk.enqueue()
    drain(app)
    assert job.info().state == "completed"
    return f"/job?id={job.id}"


def passages_of(response):
    output = response.text.partition('id="output"')[2].partition("</section>")[0]
    return [html.unescape(text) for text in re.findall(r"<(?:p|h3)\b[^>]*>([^<]*)", output)]


def follow(http, response, label):
    found = re.search(rf'href="([^"#]*)#output">{label}<', response.text)
    return found and http.get("/job" + html.unescape(found[1]))


def test_text_is_joined_and_each_attempt_is_marked(app, http):
    @app.task(retries=1, backoff=treadle.constant(0))
    def twice():
        for chunk in ("Hel", "lo", {"a": (1,)}, None, "\nbye"):
            treadle.current_job().emit(chunk)
        raise ValueError

    job = twice.enqueue()
    assert 'id="output"' not in http.get(f"/job?id={job.id}").text
    drain(app)
    once = ["Hello", "{'a': (1,)}", "None", "\nbye"]
    assert passages_of(http.get(f"/job?id={job.id}")) == ["Attempt 1", *once, "Attempt 2", *once]


@on_every_engine
@pytest.mark.parametrize(("count", "width"), [(12_000, 6), (160, 9000)])
def test_paging_in_either_direction_shows_every_chunk_once(app, http, count, width):
    chunks = [f"{number:{width}}" for number in range(count)]
    end = http.get(emitted(app, chunks))
    assert f"{count:,} of {count:,}" in text_of(end)
    for response, label, step in [(end, "Previous", -1), (follow(http, end, "First"), "Next", 1)]:
        pages = []
        while response:
            pages += passages_of(response)
            response = follow(http, response, label)
        assert "".join(pages[::step]) == "".join(chunks)


@pytest.mark.parametrize(
    ("chunk", "count"),
    [('"' * 10**6, 16), (b"\0" * 10**6, 16), ("", 200_000), (0, 200_000), ("\ud800", 3)],
    ids=["long text", "long values", "empty text", "small values", "surrogates"],
)
def test_any_output_makes_a_small_page(app, http, chunk, count):
    path = emitted(app, [*[chunk] * count, "the end"])
    assert passages_of(http.get(path))[-1].endswith("the end")
    for more in ("", "&output_from=1", "&output_to=2", "&output_from=999999999", "&output_to=999999999"):
        response = http.get(path + more)
        assert response.status_code == 200 and len(response.content) < 150_000
        assert f"{count + 1:,} chunks" in text_of(response)


def test_the_page_follows_the_output_while_the_job_runs(app, site, page):
    go_on = threading.Event()

    @app.task
    def talk():
        treadle.current_job().emit("line\n" * 100 + "Hel")
        go_on.wait(60)
        treadle.current_job().emit("lo")
        treadle.current_job().emit(["last"])

    job = talk.enqueue()
    with app.worker():
        page.goto(f"{site}/job?id={job.id}")
        expect(page.locator("#output")).to_contain_text("1 chunk so far")
        go_on.set()
        job.result(20)
    refresh(page)
    expect(page.locator("#output")).to_contain_text("Hello")
    expect(page.get_by_text("['last']")).to_be_in_viewport()
