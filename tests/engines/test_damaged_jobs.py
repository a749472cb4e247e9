"""A stored job that cannot be read fails alone and stays visible."""

import pytest
from msgspec import msgpack

from tests.support import drain
from treadle.engines.ops import run
from treadle.engines.records import NewJobs, Placement, line_of

BODIES = {
    "empty": b"",
    "not messagepack": b"\xc1\xff",
    "cut short": msgpack.encode([["a long argument"], None, None])[:-6],
    "no call": msgpack.encode({"args": 1}),
    "wrong keywords": msgpack.encode([[], [1], None]),
    "numbered keywords": msgpack.encode([[], {1: 2}, None]),
    "wrong options": msgpack.encode([[1], None, [1]]),
    "wrong timeout": msgpack.encode([[1], None, {"timeout": "soon"}]),
    "unknown tag": msgpack.encode([[msgpack.Ext(99, b"\x01")], None, None]),
    "bottomless": b"\x91" * 100_000,
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_an_unreadable_body(app, body):
    heard = []
    app.on_failure(lambda job, error: heard.append(job.id))
    echo = app.task(name="echo")(lambda value: value)
    before = echo.enqueue(1)
    run(app.client.engine.insert(NewJobs([Placement(line_of("default", "echo"), alias="bad")], [body])))
    after = echo.enqueue(2)
    assert [info.id for info in app.jobs()] == [after.id, "bad", before.id]

    drain(app)
    (info,) = app.jobs(state="failed")
    assert (before.result(0), after.result(0), heard) == (1, 2, ["bad"])
    assert (info.id, info.attempts, bool(info.error)) == ("bad", 1, True)
    assert app.job("bad").delete()
