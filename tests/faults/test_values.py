"""Values and numbers that other queues have changed on the way."""

from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import treadle
from tests.support import advance, drain
from treadle.engines.records import MICRO

VALUES = [
    *(2**53 + 1, 2**64 - 1, 2**80, 0.1 + 0.2, [], {}, None, b"\0a\0", "\0\n\t", (1, (2,)), {3}, {1: "a"}),
    *(
        datetime(2030, 1, 2, 3),
        datetime(2030, 1, 2, tzinfo=ZoneInfo("Asia/Tokyo")),
        UUID(int=7),
        Decimal("1.10"),
    ),
    {"__type__": "datetime", "type": "tuple", "value": [1]},
]


def test_values_come_through_a_delay_a_retry_and_the_store_unchanged(app):
    @app.task(backoff=treadle.constant(60))
    def second_time(value):
        if treadle.current_job().attempt == 1:
            raise OSError("not yet")
        app.store.set("value", value)
        return app.store.get("value")

    jobs = second_time.using(delay=60).map(VALUES)
    for _ in range(2):
        advance(app, 61)
        drain(app, concurrency=1)
    assert repr([job.result(0) for job in jobs]) == repr([job.info().args[0] for job in jobs]) == repr(VALUES)


def test_round_numbers_stay_exact(bare_site):
    server = bare_site.server()
    app, key = bare_site.connect(server.url), 3 * 10**15
    server.admin.hset(f"{{{app.namespace}}}:meta", "last", key - 2)
    echo = app.task(name="echo")(lambda value: value)
    due = datetime.fromtimestamp(4 * 10**15 / MICRO, UTC)
    jobs, late = echo.map(range(3)), echo.using(at=due, priority=3 * 10**8).enqueue(3)
    drain(app)
    assert [(job.key, app.job(job.id).result(0)) for job in jobs] == [(key - 1, 0), (key, 1), (key + 1, 2)]
    assert (late.info().scheduled_for, late.info().priority) == (due, 3 * 10**8)
    assert [app.store.incr("count", by, ttl=10**8) for by in (3 * 10**8, 10**14)] == [
        3 * 10**8,
        10**14 + 3 * 10**8,
    ]
    assert 10**8 - 60 < app.store.ttl("count") <= 10**8
