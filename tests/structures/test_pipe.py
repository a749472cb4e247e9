"""Pipes, on every engine."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

import treadle
from tests.support import drain


def message(id, kind="t", **action):
    return {"receiver": {"name": "r", "id": id}, "action": {"type": kind, **action}}


@pytest.fixture
def pipe(app):
    return app.pipe("orders")


def fill(pipe, id, **states):
    for state, members in states.items():
        for member in members:
            pipe.add(id, state, member)


def held(pipe, id):
    return {state: "".join(members) for state in pipe.states() if (members := pipe.members(id, state))}


def test_messages_are_collected_by_id(pipe):
    messages = [
        message(1, "a", payload={"é": 1.0}),
        message("1", "b"),
        message(1.0, "b"),
        message("a:state:b"),
        message(""),
    ]
    assert pipe.register_messages(messages) == 4
    assert pipe.register_messages([]) == 0
    assert pipe.members(1) == ['{"type":"a","payload":{"é":1}}', '{"type":"b"}']
    pipe.next("", "collector")
    assert (pipe.ids(), pipe.ids("processing"), pipe.ids("done")) == (["", "1", "a:state:b"], [""], [])
    assert pipe.counts() == {"collector": 3, "processing": 1, "done": 0, "failed": 0}
    assert pipe.counts(1) == {"collector": 2, "processing": 0, "done": 0, "failed": 0}


def test_one_bad_message_stops_them_all(pipe):
    loop = {}
    loop["self"] = loop
    payloads = (None, [], {"x": float("nan")}, {1: 2}, {"x": date.min}, {"x": b""}, loop)
    for bad in (
        *(None, {}, {"receiver": {"id": 1}, "action": {"type": "t"}}, message(1, 5)),
        *(message(id) for id in (None, True, [], float("nan"), "a\0", "\ud800")),
        *(message(1, payload=payload) for payload in payloads),
    ):
        with pytest.raises(treadle.InvalidMessage, match="index 1"):
            pipe.register_messages([message(1), bad])
    assert pipe.ids() == []


@pytest.mark.parametrize("id", ["a\nb", "a\u200db", "\xa0", "\U0010ffff"])
def test_any_id_that_rpipe_takes_is_processed(app, pipe, id):
    pipe.register_messages([message(id)])
    pipe.process(app.task(name="work")(lambda id, members: None))
    app.worker().run(burst=True)
    assert pipe.ids("done") == [id] and len(pipe.members(id, "done")) == 1


def test_moves(pipe):
    fill(pipe, 1, collector="ab", processing="bc")
    assert pipe.move(1, "collector", "collector") == []
    assert pipe.next(1, "collector") == ["a", "b"]
    assert pipe.next(1, "collector") == []
    assert pipe.next(1, "processing") == ["a", "b", "c"]
    assert (pipe.next(1, "done"), held(pipe, 1)) == ([], {"done": "abc"})
    assert pipe.move(1, "done", "failed") == ["a", "b", "c"]
    assert (pipe.next(1, "failed"), held(pipe, 1)) == ([], {"failed": "abc"})
    assert (pipe.clear(1, "failed"), pipe.clear(1, "failed"), pipe.ids()) == (True, False, [])


def test_merge_keeps_everything(pipe):
    fill(pipe, 1, processing="a", done="b", failed="c")
    assert pipe.merge(1, "done", ["processing", "failed", "done"]) == ["a", "b", "c"]
    assert held(pipe, 1) == {"processing": "a", "done": "abc", "failed": "c"}


def test_consumers_never_take_the_same_member(pipe):
    def produce_and_take(number):
        pipe.register_messages([message(1, f"{number}/{each}") for each in range(300)])
        return pipe.next(1, "collector")

    with ThreadPoolExecutor(4) as pool:
        taken = [member for batch in pool.map(produce_and_take, range(30)) for member in batch]
    assert len(taken) == len(set(taken)) == 9000
    pipe.add(1, "done", "x")
    assert len(pipe.next(1, "processing")) == 9000


def test_settings(app):
    pipe = app.pipe("g[*{x}", states=["open", "shut"], prefix="p", postfix="x", collector="inbox")
    assert pipe.states() == ["inbox", "open", "shut"]
    assert pipe.key("a:b", "open") == "p:g[*{x}:a:b:state:open:x"
    assert pipe.parse_key(pipe.key("a:b", "open")) == ("a:b", "open")
    pipe.register_messages([message(7)])
    app.pipe("plain").add(1, "done", "m")
    assert [each.settings for each in app.pipes()] == [pipe.settings, app.pipe("plain").settings]
    assert app.pipes()[0].ids("inbox") == ["7"]
    pipe.drop()
    assert ([each.name for each in app.pipes()], pipe.ids()) == (["plain"], [])


def test_bad_input_changes_nothing(app, pipe):
    fill(pipe, 1, collector="a")
    for call in (
        lambda: pipe.move(1, "collector", "nowhere"),
        lambda: pipe.move(1, "nowhere", "nowhere"),
        lambda: pipe.next(1, "nowhere"),
        lambda: pipe.merge(1, "done", []),
        lambda: pipe.merge(1, "done", "collector"),
        lambda: pipe.add(1, "done", 5),
        lambda: pipe.members(None),
        lambda: pipe.parse_key("other:1:state:done"),
        lambda: pipe.parse_key("orders:1:state:done:x"),
        lambda: pipe.register_messages(message(1)),
        lambda: pipe.process(app.task_named("task").using(id="one")),
        lambda: app.pipe("orders", states=["done", "failed"]).process(app.task_named("task")),
        lambda: app.pipe("p", states=["a", "a"]),
        lambda: app.pipe("p", states=["a:b"]),
        lambda: app.pipe("p", states="ab"),
    ):
        with pytest.raises(treadle.TreadleError):
            call()
    assert held(pipe, 1) == {"collector": "a"}


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_process_ends_in_done_or_failed(app, pipe, kind):
    def handle(id: str, members: list[str]):
        if id == "bad" or treadle.current_job().attempt == 1:
            raise RuntimeError
        return id, members

    async def ahandle(id: str, members: list[str]):
        return handle(id, members)

    task = app.task(retries=1, backoff=treadle.constant(0))(handle if kind == "sync" else ahandle)
    fill(pipe, "good", collector="ba", processing="x")
    fill(pipe, "bad", collector="c")
    _, good = pipe.process(task) if kind == "sync" else asyncio.run(pipe.aprocess(task))
    pipe.add("good", "collector", "z")
    assert pipe.process(task) == []
    assert held(pipe, "good") == {"collector": "z", "processing": "abx"}
    drain(app)
    assert good.result() == ("good", ["a", "b"])
    assert held(pipe, "good") == {"collector": "z", "processing": "x", "done": "ab"}
    assert held(pipe, "bad") == {"failed": "c"}
    assert [job.info().args[1] for job in pipe.process(task, "good")] == [["z"]]


def test_process_catches_up_with_jobs_that_no_worker_ended(app, pipe):
    task = app.task_named("task")
    for id in "123":
        pipe.add(id, "collector", "m")
    cancelled, deleted, _ = pipe.process(task)
    cancelled.cancel(), deleted.delete()
    pipe.process(task)
    assert [held(pipe, id) for id in "123"] == [{"failed": "m"}, {"failed": "m"}, {"processing": "m"}]


def test_a_job_takes_only_so_many_members(app, pipe):
    pipe.register_messages(message(1, str(number)) for number in range(10_001))
    (job,) = pipe.process(app.task_named("task"))
    assert (len(job.info().args[1]), pipe.counts(1)["collector"]) == (10_000, 1)


def test_a_pipe_leaves_alone_those_whose_keys_begin_with_its_name(app):
    outer, inner = app.pipe("shop"), [app.pipe("shop:returns"), app.pipe("orders", prefix="shop")]
    for pipe in (outer, *inner):
        pipe.add("x:1", "collector", pipe.name)
    assert (outer.ids(), outer.counts()["collector"]) == (["x:1"], 1)
    assert [job.info().args for job in outer.process(app.task_named("ship"))] == [("x:1", ["shop"])]
    outer.drop()
    assert [pipe.members("x:1") for pipe in inner] == [["shop:returns"], ["orders"]]
