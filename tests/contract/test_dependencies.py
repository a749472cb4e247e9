"""Parameters that a worker fills from providers."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial, wraps
from itertools import count
from typing import Annotated

import fastapi
import pytest

import treadle
from tests.support import advance, drain
from treadle import Depends, InvalidArguments, InvalidOption


def decorated(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@pytest.fixture
def url():
    """Dependencies are never stored, so one engine is enough."""
    return "memory://"


@pytest.fixture
def events():
    return []


@pytest.fixture(params=["thread", "coroutine"])
def using(request, app):
    """Makes a task that passes its argument and a provider's value to a function, on a thread or on the loop."""

    def make(provider, body=lambda number, value: value, scope="attempt", **options):
        def on_thread(number: int = 0, value=Depends(provider, scope=scope)):
            return body(number, value)

        async def on_loop(number: int = 0, value=Depends(provider, scope=scope)):
            return body(number, value)

        return app.task(**options)(on_thread if request.param == "thread" else on_loop)

    return make


@pytest.fixture(params=["generator", "async generator", "manager", "async manager", "decorated"])
def session(request, events):
    def generator():
        events.append("open")
        try:
            yield "db"
        except Exception as error:
            events.append(f"roll back {error}")
            raise
        events.append("commit")

    async def async_generator():
        with contextmanager(generator)() as value:
            yield value

    return {
        "generator": generator,
        "async generator": async_generator,
        "decorated": decorated(async_generator),
        "manager": contextmanager(generator),
        "async manager": asynccontextmanager(async_generator),
    }[request.param]


def fail(number, value):
    raise ValueError("bad")


def test_a_provider_wraps_each_attempt_and_is_not_stored(app, using, session, events):
    jobs = using(session).map([1, 2])
    assert events == []
    drain(app, concurrency=1)
    assert [(job.result(), job.info().args, job.info().kwargs) for job in jobs] == [
        ("db", (1,), {}),
        ("db", (2,), {}),
    ]
    assert events == ["open", "commit"] * 2


def test_a_provider_sees_the_error_of_each_attempt(app, using, session, events):
    job = using(session, fail, retries=1, backoff=treadle.constant(0)).enqueue()
    drain(app)
    assert job.info().state == "failed"
    assert events == ["open", "roll back bad"] * 2


def test_a_direct_call_gets_its_dependencies_unless_it_gives_them(using, session, events):
    task = using(session)

    def call(*args, **kwargs):
        value = task(*args, **kwargs)
        return asyncio.run(value) if asyncio.iscoroutine(value) else value

    assert (call(1, "mine"), call(value="mine"), events) == ("mine", "mine", [])
    assert (call(1), events) == ("db", ["open", "commit"])


@dataclass
class Settings:
    def __call__(self):
        return "called"

    async def load(self):
        return "loaded"


@pytest.mark.parametrize(
    ("provider", "expected"),
    [
        (Settings(), "called"),
        (Settings().load, "loaded"),
        (partial(Settings.load, Settings()), "loaded"),
        (lru_cache(lambda: "cached"), "cached"),
        (decorated(Settings().load), "loaded"),
        (dict, {}),
    ],
)
def test_any_callable_is_a_provider(app, using, provider, expected):
    job = using(provider).enqueue()
    drain(app)
    assert job.result() == expected


def test_a_provider_cannot_hide_the_error_of_its_task(app, using, session, events):
    def careless(db=Depends(session)):
        try:
            yield
        except ValueError:
            return

    job = using(careless, fail, retries=0).enqueue()
    drain(app)
    assert (job.info().state, job.info().error) == ("failed", "ValueError: bad")
    assert events == ["open", "roll back bad"]


def test_a_failure_to_tidy_up_fails_the_attempt(app, using, session, events):
    def transaction(db=Depends(session)):
        yield
        raise ConnectionError("no commit")

    job = using(transaction, retries=0).enqueue()
    drain(app)
    assert job.info().error == "ConnectionError: no commit"
    assert events == ["open", "roll back no commit"]


@pytest.mark.parametrize(("values", "message"), [([], "must yield its value"), ([1, 2], "only once")])
def test_a_generator_yields_once(app, using, values, message):
    def provider():
        yield from values

    job = using(provider, retries=0).enqueue()
    drain(app)
    assert message in job.info().error


def test_a_sleep_commits(app, session, events):
    @app.task
    def nap(db=Depends(session)):
        treadle.current_job().sleep("nap", 60)

    job = nap.enqueue()
    drain(app)
    assert events == ["open", "commit"]
    advance(app, 61)
    drain(app)
    assert job.info().state == "completed"


def test_providers_share_their_own_dependencies_and_end_in_reverse(app, using, events):
    def connection():
        events.append("connect")
        yield object()
        events.append("close")

    def users(db=Depends(connection)):
        yield db
        events.append("flush")

    def service(first=Depends(users), second=Depends(connection)):
        return first is second, treadle.current_job().args

    job = using(service).enqueue(7)
    drain(app)
    assert job.result() == (True, (7,))
    assert events == ["connect", "flush", "close"]


def test_a_lasting_value_is_made_once_when_first_needed_and_ends_with_the_worker(app, using, session, events):
    task = using(session, scope="process")
    drain(app)
    assert events == []
    with app.worker():
        assert [job.result(10) for job in task.map(range(40))] == ["db"] * 40
        assert events == ["open"]
    assert events == ["open", "commit"]


def test_a_slow_load_is_shared_and_blocks_no_other_job(app, using, events):
    loading, release = threading.Event(), threading.Event()

    def model():
        events.append("load")
        loading.set()
        release.wait(30)
        return "model"

    @app.task
    async def other():
        return "served"

    jobs = using(model, scope="process").map(range(5))
    with app.worker():
        assert loading.wait(10)
        assert other.enqueue().result(10) == "served"
        release.set()
        assert [job.result(10) for job in jobs] == ["model"] * 5
    assert events == ["load"]


def test_a_failed_load_is_tried_again(app, using):
    outcomes = [OSError("no disk"), "model"]

    def model():
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    job = using(model, scope="process", backoff=treadle.constant(0)).enqueue()
    drain(app)
    assert (job.result(), job.info().attempts) == ("model", 2)


def test_direct_calls_on_many_threads_share_a_lasting_value(app):
    @app.task
    def identity(model=Depends(object, scope="process")):
        return id(model)

    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(lambda _: identity(), range(50)))) == 1


def test_an_override_reaches_nested_and_lasting_providers_and_then_ends(app, using):
    def address():
        return "real"

    def client(url=Depends(address, scope="process")):
        return f"client of {url}"

    task = using(client, scope="process")
    with app.worker():
        assert task.enqueue().result(10) == "client of real"
        with app.override(address, lambda: "fake"):
            assert task.enqueue().result(10) == "client of fake"
        assert task.enqueue().result(10) == "client of real"


def test_a_dependency_may_stand_anywhere_and_be_an_annotation(app):
    Db = Annotated[str, Depends(lambda: "db")]

    @app.task
    def spread(db: Db, first: int, again: Db, *rest: int, last: Db):
        return db, first, again, rest, last

    jobs = spread.enqueue(1, 2, 3), spread.enqueue(first=1)
    drain(app)
    assert [job.result() for job in jobs] == [("db", 1, "db", (2, 3), "db"), ("db", 1, "db", (), "db")]
    assert spread(1, 2, again="mine") == ("db", 1, "mine", (2,), "db")


def test_a_postponed_annotation_may_name_what_is_defined_after_the_task(app):
    module = {"__name__": "shop", "app": app, "Annotated": Annotated, "Depends": Depends}
    exec(
        "@app.task\ndef save(db: 'Db' = None): return db\nDb = Annotated[str, Depends(lambda: 'db')]", module
    )
    exec("@app.task\ndef load(db: 'Missing'): ...", module)
    exec("@app.task\ndef find(db: 'Annotated[str, Depends(later)]'): return db\nlater = lambda: 'db'", module)
    jobs = module["save"].enqueue(), module["find"].enqueue()
    drain(app)
    assert [job.result() for job in jobs] == ["db", "db"]
    with pytest.raises(InvalidArguments, match="If Missing stands for a dependency"):
        module["load"].enqueue()


def test_fastapi_dependencies_work_as_ours(app, events):
    def get_db():
        yield "db"
        events.append("closed")

    class Repository:
        def __init__(self, db: Annotated[str, fastapi.Depends(get_db)]):
            self.db = db

    @app.task
    def save(repository: Annotated[Repository, fastapi.Depends()], db=fastapi.Depends(get_db)):
        return repository.db, db

    job = save.enqueue()
    drain(app)
    assert (job.result(), events) == (("db", "db"), ["closed"])


def test_fastapi_can_ask_for_a_value_of_its_own(app):
    fresh = fastapi.Depends(count().__next__, use_cache=False)
    assert app.task(name="pair")(lambda first=fresh, second=fresh: (first, second))() == (0, 1)


def test_a_batch_and_a_workflow_step_get_dependencies(app):
    @app.batch_task(every=0)
    def scale(numbers: list[int], factor=Depends(lambda: 10)) -> list[int]:
        return [number * factor for number in numbers]

    @app.task
    def add(number: int, extra=Depends(lambda: 1)) -> int:
        return number + extra

    job = scale.prepare(4).then(add).enqueue()
    drain(app)
    assert job.result() == 41


def test_a_job_cannot_be_given_a_dependency(app, using):
    task = using(dict, name="task")
    with pytest.raises(InvalidArguments, match="value"):
        task.enqueue(value={})
    with pytest.raises(InvalidArguments, match="too many"):
        task.enqueue(1, {})


def needs_request(request: fastapi.Request): ...
def needs_header(token=fastapi.Header()): ...
def names_a_missing_one(value: "Annotated[int, Depends(missing)]" = 0): ...  # noqa: F821
def needs_attempt(value=Depends(dict)): ...


@pytest.mark.parametrize(
    ("provider", "scope", "message"),
    [
        (needs_request, "attempt", "'request' of needs_request needs a default or a Depends"),
        (decorated(needs_request), "attempt", "'request' of needs_request needs a default or a Depends"),
        (names_a_missing_one, "attempt", "cannot be evaluated"),
        (needs_header, "attempt", "FastAPI Header, but a job has no request"),
        (needs_attempt, "process", "its own dependencies need that too"),
        ({}, "attempt", "with no call"),
        (dict, "worker", "attempt, process"),
    ],
)
def test_a_provider_that_cannot_work_is_refused_where_the_task_is_defined(using, provider, scope, message):
    with pytest.raises(InvalidOption, match=message):
        using(provider, scope=scope)


ISOLATED = """
import os
import treadle

tasks = treadle.Tasks(isolate=True)

def model():
    print("load", flush=True)
    return os.getpid()

async def session():
    yield "db"

@tasks.task
def predict(loaded_in=treadle.Depends(model, scope="process"), db=treadle.Depends(session)):
    return loaded_in == os.getpid(), db

app = treadle.App("memory://")
app.add(tasks)

if __name__ == "__main__":
    with app.worker(concurrency=1):
        print([predict.enqueue().result(30) for _ in range(2)])
"""


def test_an_isolated_job_makes_its_values_in_its_own_process(tmp_path):
    (tmp_path / "script.py").write_text(ISOLATED)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "load\n[(True, 'db'), (True, 'db')]\n", done.stderr
