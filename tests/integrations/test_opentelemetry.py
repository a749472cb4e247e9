"""Spans as the real SDK records them, and the Sentry recipe as the manual gives it."""

import asyncio
import io
import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

import treadle
from tests.support import advance, drain
from treadle.ingest.files import Layout, Spool, read_calls
from treadle.integrations.opentelemetry import instrument
from treadle.model.limits import MAX_VALUE_BYTES

ROOT = Path(__file__).parents[2]


class Traced:
    def __init__(self, app):
        self.exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = provider.get_tracer("test").start_as_current_span
        instrument(app, provider)
        instrument(app, provider)

    def named(self, name):
        return [span for span in self.exporter.get_finished_spans() if span.name == name]


@pytest.fixture
def traced(app):
    return Traced(app)


@dataclass
class Order:
    lines: tuple[int, ...]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_job_continues_its_senders_trace(app, traced, is_async):
    def work(order: Order):
        with traced.span("inside"):
            return order.lines, baggage.get_baggage("user"), treadle.current_job().headers["mine"]

    async def awork(order: Order):
        return work(order)

    task = app.task(name="t", queue="mail")(awork if is_async else work).using(headers={"mine": "kept"})
    token = context.attach(baggage.set_baggage("user", "ann"))
    with traced.span("request") as request:
        job = asyncio.run(task.aenqueue(Order((2**70,)))) if is_async else task.enqueue(Order((2**70,)))
    context.detach(token)
    drain(app)
    assert job.result(0) == ((2**70,), "ann", "kept")
    (send,), (process,), (inside,) = map(traced.named, ("send mail", "process mail", "inside"))
    assert [span.parent.span_id for span in (send, process, inside)] == [
        span.context.span_id for span in (request, send, process)
    ]
    assert [link.context.span_id for link in process.links] == [send.context.span_id]
    assert (send.kind, process.kind) == (SpanKind.PRODUCER, SpanKind.CONSUMER)
    for span, operation in ((send, "send"), (process, "process")):
        assert dict(span.attributes).items() >= {
            ("messaging.system", "treadle"),
            ("messaging.operation.name", operation),
            ("messaging.destination.name", "mail"),
            ("messaging.message.id", job.id),
        }


def test_bulk_and_workflows_have_one_send_span(app, traced):
    double = app.task(name="double")(lambda n: 2 * n)
    total = app.task(name="total", queue="sums")(lambda ns: sum(ns))
    double.map([])
    double.map([1, 2, 3])
    job = treadle.gather([double.prepare(1).then(double), double.prepare(5)]).then(total).enqueue()
    drain(app)
    assert job.result(0) == 14
    (bulk,), (flow,) = traced.named("send default"), traced.named("send")
    assert [span.attributes["messaging.batch.message_count"] for span in (bulk, flow)] == [3, 4]
    parents = [span.parent.span_id for span in traced.named("process default") + traced.named("process sums")]
    assert sorted(parents) == sorted([bulk.context.span_id] * 3 + [flow.context.span_id] * 4)


def test_a_batch_links_to_every_sender(app, traced):
    save = app.batch_task(name="save", size=10, every=60)(lambda rows: None)
    for row in range(3):
        save.enqueue(row)
    drain(app)
    (process,) = traced.named("process default")
    assert process.parent is None
    assert {link.context.span_id for link in process.links} == {
        span.context.span_id for span in traced.named("send default")
    }


def test_failures_are_errors_and_postponements_are_not(app, traced):
    @app.task(retries=2, backoff=treadle.constant(0), timeout=0.3)
    async def flaky():
        match treadle.current_job().attempt:
            case 1:
                raise treadle.Retry(delay=0)
            case 2:
                raise KeyError("k")
            case 3:
                await asyncio.Event().wait()

    flaky.using(id="one").enqueue()
    with pytest.raises(treadle.DuplicateJob):
        flaky.using(id="one", on_conflict="error").enqueue()
    drain(app)
    assert [span.status.status_code for span in traced.named("send default")] == [
        StatusCode.UNSET,
        StatusCode.ERROR,
    ]
    kinds = [span.attributes.get("error.type") for span in traced.named("process default")]
    assert kinds == [None, "KeyError", "treadle.model.errors.JobTimedOut", None]


def test_a_span_does_not_repeat_a_redacted_argument(app, traced):
    @app.task(redact="key", retries=0)
    def call(key):
        raise ValueError(key)

    call.enqueue("hunter2")
    drain(app)
    (span,) = traced.named("process default")
    assert span.status.description == "**********" and "hunter2" not in span.to_json()


def test_a_job_at_the_size_limit_still_carries_its_context():
    app = treadle.App("memory://")
    Traced(app)
    job = app.task(name="t")(lambda data: len(data)).enqueue(bytes(MAX_VALUE_BYTES - 20))
    drain(app)
    assert (job.result(0), list(job.info().headers)) == (MAX_VALUE_BYTES - 20, ["traceparent"])


def python(*args, cwd):
    return subprocess.run(
        [sys.executable, *args], cwd=cwd, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def test_the_example_keeps_one_trace_across_processes(tmp_path):
    example = ROOT / "examples/integrations/traced_jobs.py"
    output = python(example, cwd=tmp_path) + python(
        "-m", "treadle", "worker", example, "--burst", cwd=tmp_path
    )
    spans = re.findall(r"^trace (\w+): (.+)$", output, re.M)
    assert len({trace for trace, _ in spans}) == 1
    assert sorted(name for _, name in spans) == ["checkout", *["process default"] * 2, "send default"]


SENTRY = """
import json, sentry_sdk, treadle
from sentry_sdk.transport import Transport

events = []
class Recorder(Transport):
    def capture_envelope(self, envelope):
        events.extend(filter(None, [envelope.get_event()]))

sentry_sdk.init("http://key@127.0.0.1/1", transport=Recorder, auto_enabling_integrations=False)
app = treadle.App("memory://")
{recipe}

@app.task(name="pay", retries=2, backoff=treadle.constant(0))
def pay():
    raise KeyError("card")

job = pay.enqueue()
app.worker().run(burst=True)
print(json.dumps([job.id, events]))
"""


def test_the_sentry_recipe_reports_a_failure_once(tmp_path):
    section = (ROOT / "docs/guides/integrations/tracing.md").read_text().partition("## Sentry")[2]
    recipe = re.search(r"```python\n(.*?)```", section, re.S)[1]
    job_id, (event,) = json.loads(python("-c", SENTRY.format(recipe=recipe), cwd=tmp_path))
    assert event["tags"] == {"task": "pay", "queue": "default"}
    assert event["contexts"]["job"] == {"id": job_id, "attempts": 3}
    (exception,) = event["exception"]["values"]
    assert (exception["type"], exception["stacktrace"]["frames"][-1]["function"]) == ("KeyError", "pay")


def by_schedule(app, task):
    app.schedules.add("s", task.prepare(), every=600)
    advance(app, 601)


def by_hand(app, task):
    app.schedules.add("s", task.prepare(), every=600)
    app.schedules.run_now("s")


def by_stream(app, task):
    app.stream(into=task, name="feed", queue="streams")(lambda: [1])


def by_pipe(app, task):
    app.pipe("p").add(1, "collector", "a")
    app.pipe("p").process(task)


def by_priority_queue(app, task):
    app.priority_queue("q").push("a")
    app.priority_queue("q").feed(task)


def by_file(app, task):
    with Spool(app.client) as spool:
        list(spool.fill(read_calls(io.BytesIO(b"1"), "a.jsonl", task, Layout(), {})))
        list(spool.store())


@pytest.mark.parametrize("send", [by_schedule, by_hand, by_stream, by_pipe, by_priority_queue, by_file])
def test_every_source_of_jobs_has_a_send_span(app, traced, send):
    send(app, app.task(name="t")(lambda *values: None))
    drain(app)
    (sent,), (processed,) = traced.named("send default"), traced.named("process default")
    assert sent.parent is None and processed.parent.span_id == sent.context.span_id
    assert sent.attributes["messaging.message.id"] == app.jobs("completed", "t").items[0].id


def test_the_send_span_of_a_dependant_names_its_job(app, traced):
    task = app.task_named("t")
    job = task.using(after=task.enqueue()).enqueue()
    assert traced.named("send default")[-1].attributes["messaging.message.id"] == job.id


def test_a_lost_race_for_a_tick_is_no_span(app, traced, monkeypatch):
    app.schedules.add("s", app.task_named("t").prepare(), every=600)
    insert = app.client.engine.insert

    def overtaken(groups, condition):
        monkeypatch.undo()
        app.schedules.pause("s")
        return insert(groups, condition)

    monkeypatch.setattr(app.client.engine, "insert", overtaken)
    app.schedules.run_now("s")
    assert [span.status.is_ok for span in traced.named("send default")] == [True]
