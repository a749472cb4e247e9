"""What a job waits for, the form that signals it, and its caller and children."""

import random
from itertools import combinations

import pytest
from playwright.sync_api import expect

import treadle
from tests.dashboard.test_actions import toast
from tests.dashboard.test_browser import press, refresh
from tests.dashboard.test_pages import form_on, rows_of, text_of
from tests.support import drain
from treadle.web.dashboard.graph import HEIGHT, WIDTH, lay_out


@pytest.fixture
def waiter(app):
    @app.task(name="waiter")
    def waiter(*names, timeout=None):
        return [treadle.current_job().wait_for(name, timeout) for name in names]

    return waiter


@pytest.fixture
def calling(app):
    """`calling(flow)` prepares a job that calls the flow as its child."""
    flows = []
    parent = app.task(name="parent")(lambda number: treadle.current_job().call("part", flows[number]))

    def prepare(flow, **options):
        flows.append(flow)
        return parent.using(**options).prepare(len(flows) - 1)

    return prepare


def test_pages_say_what_a_job_waits_for_and_only_a_signal_has_a_timeout(app, http, waiter, calling, echo):
    expected = {
        waiter.enqueue("go", timeout=9000): "Waits for the signal go , with a timeout in 2 h",
        waiter.enqueue("ever"): "Waits for the signal ever .",
        calling(echo.using(delay=60).prepare()).enqueue(): "Waits for the child part .",
    }
    drain(app)
    for job, sentence in expected.items():
        text = text_of(http.get("/job", params={"id": job.id}))
        assert sentence in text and sentence in text_of(http.get("/jobs"))
        assert "Scheduled for" not in text


def test_a_signal_is_sent_once_and_only_to_the_job_that_was_shown(app, http, waiter):
    def send(form, **fields):
        return http.post("/job/signal", data=form | {"signal": "go", **fields}).json()

    def shown():
        return form_on(http.get("/job?id=order"), "/job/signal")

    job = waiter.using(id="order").enqueue("go", "go")
    form, late, stale = shown(), shown(), shown()
    for bad in ("yes", "{'a': 1}", "NaN"):
        assert "not valid JSON" in send(form, value=bad)["error"]
    assert "nested" in send(form, value="[" * 50_000)["error"]
    assert [send(form, value='{"by": "ada"}')["changed"] for _ in range(2)] == [True, False]
    assert send(shown())["message"] == "Sent the signal go."
    drain(app)
    assert job.result(0) == [{"by": "ada"}, None]
    assert "The job has finished" in send(late)["message"]
    job.delete()
    waiter.using(id="order").enqueue("go")
    assert "no longer exists" in send(stale)["message"]


def test_what_is_typed_survives_refreshes_and_a_mistake(app, site, page, waiter):
    job = waiter.enqueue("first", "second", "third")
    drain(app)
    page.goto(f"{site}/job?id={job.id}")
    name, value = page.get_by_label("Name", exact=True), page.get_by_label("Value, as JSON")
    value.fill("yes")
    press(page, "Send")
    expect(toast(page)).to_contain_text("not valid JSON")
    expect(value).to_have_value("yes")
    value.fill('"yes"')
    press(page, "Send")
    expect(toast(page)).to_have_text("Sent the signal first.")
    drain(app)
    refresh(page)
    expect(name).to_have_value("second")

    value.fill("[1, ")
    for signal in ("second", "third"):
        job.signal(signal)
        drain(app)
        refresh(page)
        expect(value).to_be_focused()
        assert (name.input_value(), value.input_value()) == ("second", "[1, ")
    page.keyboard.type("2]")
    press(page, "Send")
    expect(toast(page)).to_contain_text("The job has finished")
    assert job.result(0) == ["yes", None, None]
    page.reload()
    expect(value).to_be_hidden()


def test_a_caller_and_its_children_link_to_each_other(app, http, calling, echo):
    job = calling(echo.prepare(1), id="order").enqueue()
    drain(app)
    (child,) = app.jobs(task="echo")
    assert rows_of(http.get("/job?id=order")) == [child.id]
    assert f'<dd><a href="/job?id={child.caller}">parent</a>' in http.get(f"/job?id={child.id}").text
    job.delete()
    assert f"Caller {child.caller}" in text_of(http.get(f"/job?id={child.id}"))


def test_many_children_and_deep_ones_make_small_pages(app, http, calling, echo):
    deep = echo.prepare()
    for _ in range(105):
        deep = calling(deep)
    wide = calling(treadle.gather(map(echo.prepare, range(300))))
    jobs = [deep.enqueue(), wide.enqueue()]
    drain(app)
    for job in jobs:
        response = http.get(f"/job?id={job.id}")
        assert "the nearest" in text_of(response) and len(response.content) < 100_000
    assert "in the graph 1\N{EN DASH}50 of" in text_of(response)


def test_a_graph_has_children_under_their_caller_and_no_boxes_overlap(app, calling, echo):
    chance = random.Random(16)

    def flow(depth):
        if not depth:
            return echo.prepare()
        parts = [flow(chance.randrange(depth)) for _ in range(chance.randint(1, 3))]
        return calling(treadle.gather(parts).then(echo) if len(parts) > 1 else parts[0])

    jobs = [flow(3).enqueue() for _ in range(10)]
    drain(app)
    for job in jobs:
        graph = lay_out(workflow := job.workflow(), job.id)
        nodes = {each.id: node for node in graph.nodes for each in node.jobs}
        assert len(nodes) == len(workflow) > 1
        assert len(graph.edges) == sum(len(each.after) for each in workflow)
        for child in workflow[1:]:
            assert nodes[child.caller].y < nodes[child.id].y and nodes[child.caller].x < nodes[child.id].x
        assert all(abs(a.x - b.x) > WIDTH or abs(a.y - b.y) > HEIGHT for a, b in combinations(graph.nodes, 2))
        assert all(node.x + WIDTH <= graph.width and node.y + HEIGHT <= graph.height for node in graph.nodes)


def test_a_graph_joins_a_child_to_a_dependant_that_has_no_caller(app, calling, echo):
    job = calling(echo.prepare()).enqueue()
    drain(app)
    echo.using(after=[app.job(app.jobs(task="echo").items[0].id)]).enqueue()
    graph = lay_out(job.workflow(), job.id)
    assert (len(graph.nodes), len(graph.calls), len(graph.edges)) == (3, 1, 1)
