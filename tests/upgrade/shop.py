"""The application whose data the upgrade tests open. It uses only the public API of Treadle 0.1.0.

A release runs it to write the fixtures, and the tests run it to carry on from them. Changing a task's name or
parameters, or the meaning of a constant, therefore needs new fixtures.
"""

import hashlib
import logging
import threading
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePosixPath
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic

import treadle

# Whatever must not have happened yet is put off until this date, and the tests move the store's clock to it.
FUTURE = datetime(2110, 1, 1, tzinfo=UTC)
CENTURY = timedelta(days=100 * 365)

LARGE = "large " * 1000  # Redis keeps a value of this size under a key of its own.
HUGE = "huge " * 250_000  # This is more than a store reads or writes in one piece.
VALUES = [
    *(None, True, -(2**70), 1.5, 2j, Decimal("1.10"), "é\ud800", b"\xff", bytearray(b"\0")),
    *((1, [2]), {3}, frozenset({4}), {(5,): {"six": 7}}),
    *(date(2020, 2, 29), time(1, 2, 3, 4), timedelta(1, 2, 3), UUID(int=8), PurePosixPath("a/b")),
    datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
]

_JOB_FIELDS = (
    *("task", "queue", "state", "priority", "args", "kwargs", "headers", "lane", "unique", "after"),
    *("attempts", "failures", "crashes", "worker", "traceback", "result"),
    *("created_at", "scheduled_for", "started_at", "finished_at", "expires_at"),
)
_ATTEMPT_FIELDS = ("number", "outcome", "worker", "started_at", "finished_at", "error", "traceback")
_SCHEDULE_FIELDS = (
    *("task", "queue", "args", "kwargs", "cron", "tz", "every", "overlap", "catch_up", "declared", "paused"),
    *("next_run", "last_run", "last_job", "runs", "skipped"),
)
_LOG_FIELDS = ("time", "level", "logger", "message", "traceback", "worker", "job_id", "task", "attempt")


class Size(Enum):
    SMALL = "small"


class Customer(pydantic.BaseModel):
    name: str
    country: str = "NZ"


@dataclass
class Order:
    customer: Customer
    size: Size
    price: Decimal


ORDER = Order(Customer(name="shop"), Size.SMALL, Decimal("9.90"))


class Shop:
    """Declares the tasks on an app. `seen` records their calls.

    While `writing` the fixtures, some tasks fail or never return, so that their jobs are left unfinished.
    """

    def __init__(self, app, *, writing=False):
        self.app, self.seen, self._writing = app, [], writing
        one_at_a_time = treadle.Limit(running=1, name="one at a time")
        in_order = treadle.Limit(ordered=True)
        self.echo = app.task(name="echo")(self._echo)
        self.total = app.task(name="total")(self._total)
        self.ship = app.task(name="ship")(self._ship)
        self.fragile = app.task(name="fragile", retries=0)(self._fragile)
        self.sleeper = app.task(name="sleeper")(self._sleeper)
        self.in_turn = app.task(
            name="in_turn", queue="turns", lane_limit=in_order, backoff=lambda failures: until_the_future()
        )(self._in_turn)
        self.stuck = app.task(name="stuck", queue="crash", limit=one_at_a_time)(self._stuck)
        self.rare = app.task(name="rare", queue="rare", limit=treadle.Limit(rate=(1, CENTURY)))(self._rare)
        self.save = app.batch_task(name="save", queue="batches", size=10)(self._save)
        self.collect = app.task(name="collect", queue="pipes")(self._collect)
        self.item = app.task(name="item", queue="items")(self._item)
        self.numbers = app.stream(into=self.item, name="numbers", queue="crash")(self._numbers)
        self.letters = app.stream(into=self.item, name="letters")(self._letters)
        app.cron("0 0 1 1 *", self.echo.using(queue="ticks").prepare("declared"), name="declared")

    def _echo(self, value, note=""):
        self.seen.append(value)
        return value

    def _total(self, parts: list[int], extra: int = 0) -> int:
        return sum(parts) + extra

    def _ship(self, order: Order) -> Order:
        return order

    def _step(self, name, value):
        return treadle.current_job().step(name, self._echo, value)

    def _fragile(self):
        saved = [self._step("save", "small step"), self._step("save", HUGE)]
        treadle.current_job().progress(1, 2, "half")
        logging.getLogger("shop").warning("About to pay")
        if self._writing:
            raise RuntimeError("The bank is closed.")
        return saved

    def _sleeper(self):
        saved = self._step("save", "before the sleep")
        treadle.current_job().sleep("nap", until_the_future())
        return saved

    def _in_turn(self, number: int):
        if self._writing:
            raise RuntimeError("Not yet.")
        self.seen.append(number)

    def _stuck(self, name: str):
        saved = self._step("save", f"step of {name}")
        if self._writing:
            treadle.current_job().progress(1, 2, "saved")
            threading.Event().wait()
        self.seen.append(name)
        return saved

    def _rare(self):
        pass

    def _save(self, rows: list[int]):
        self.seen.append(rows)

    def _collect(self, id: str, members: list[str]):
        self.seen.append((id, members))

    def _item(self, item):
        self.seen.append(item)

    def _numbers(self, cursor):
        self.seen.append(("cursor", cursor))
        for number in range(cursor["next"] if cursor else 0, 6):
            yield number
            if self._writing and number == 3:  # This item is stored, but its checkpoint never is.
                threading.Event().wait()
            yield treadle.Checkpoint({"next": number + 1})

    def _letters(self, cursor):
        yield "a"
        yield treadle.Checkpoint("b")


def until_the_future():
    return max(0, (FUTURE - datetime.now(UTC)).total_seconds())


def contents(app):
    """What the public API shows of the jobs and schedules, as JSON data that two releases can compare."""
    jobs = {
        job.id: {
            **_fields(job, _JOB_FIELDS),
            "progress": job.progress and _fields(job.progress, ("done", "total", "message")),
            "history": [_fields(attempt, _ATTEMPT_FIELDS) for attempt in job.history],
            "logs": [_fields(line, _LOG_FIELDS) for line in app.job(job.id).logs()],
        }
        for job in app.jobs(limit=1000, order="asc")
    }
    schedules = {each.name: _fields(each, _SCHEDULE_FIELDS) for each in app.schedules.list()}
    return {"jobs": jobs, "schedules": schedules}


def _fields(record, names):
    return {name: _text(getattr(record, name)) for name in names}


def _text(value):
    text = str(value) if isinstance(value, datetime) else ascii(value)
    return text if len(text) < 200 else f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
