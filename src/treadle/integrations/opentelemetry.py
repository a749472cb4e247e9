"""Traces enqueues and attempts, following OpenTelemetry's conventions for messaging."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, Tracer, TracerProvider

from treadle.app import App
from treadle.engines.records import ConditionFailed, split_line
from treadle.model.errors import JobCancelled
from treadle.policy.history import describe
from treadle.policy.redaction import scrubbed
from treadle.policy.retries import Retry
from treadle.tasks.context import current
from treadle.tasks.outgoing import OutgoingJob
from treadle.tasks.registry import wrapping_hook
from treadle.tasks.steps import Asleep
from treadle.worker.execution.run import Run

_NO_FAILURES = (Retry, Asleep, JobCancelled)

_Origin: TypeAlias = tuple[context.Context, list[Link]]
"""The context that a job's headers carry, and a link to its send span if it has one."""


def instrument(app: App, tracer_provider: TracerProvider | None = None) -> None:
    """Trace the app's enqueues and attempts, with `tracer_provider` or else the global provider.

    Call it in the module that creates the app, so that workers are traced too. A second call does nothing.
    """
    if any(isinstance(hook.function, _Sender) for hook in app.registry.enqueue_hooks):
        return
    tracer = trace.get_tracer("treadle", tracer_provider=tracer_provider)

    def flush() -> Iterator[None]:
        """Export the spans when a worker stops, since its process may end without running exit handlers."""
        yield
        if force_flush := getattr(tracer_provider or trace.get_tracer_provider(), "force_flush", None):
            force_flush()

    app.on_enqueue(_Sender(tracer))
    app.registry.lifespans.insert(0, wrapping_hook("lifespan", flush))
    app.registry.middleware.insert(0, wrapping_hook("middleware", partial(_processing, tracer, _Origins())))


class _Sender:
    """The enqueue hook, which gives each job the headers of its enqueue's span. A job's own headers stay."""

    def __init__(self, tracer: Tracer) -> None:
        self._open_span = partial(_Send, tracer)

    def __call__(self, job: OutgoingJob) -> None:
        if not job.dry_run:
            job.headers = job.around_enqueue(self._open_span).headers_for(job) | job.headers


class _Send:
    """The span of one enqueue, of one job or of many. It starts at the first job, whose queue gives it its name."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._span: Span | None = None
        self._headers: dict[str, str] = {}
        self._lines: set[tuple[str, str]] = set()
        self._last: OutgoingJob | None = None
        self._jobs = 0

    def __enter__(self) -> "_Send":
        return self

    def headers_for(self, job: OutgoingJob) -> dict[str, str]:
        if self._span is None:
            name, parent = f"send {job.queue}", _parent_of_a_send()
            self._span = self._tracer.start_span(name, parent, SpanKind.PRODUCER, _operation("send"))
            propagate.inject(self._headers, trace.set_span_in_context(self._span, parent))
        self._lines.add((job.queue, job.task))
        self._last, self._jobs = job, self._jobs + 1
        return self._headers

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A span that never ends is never exported: a worker that lost the race for a tick has sent nothing.
        if not (span := self._span) or isinstance(error, ConditionFailed):
            return
        queues, tasks = map(set, zip(*self._lines, strict=True))
        if len(queues) == 1:
            span.set_attribute("messaging.destination.name", queues.pop())
        else:
            span.update_name("send")
        if len(tasks) == 1:
            span.set_attribute("messaging.treadle.task", tasks.pop())
        if self._jobs > 1:
            span.set_attribute("messaging.batch.message_count", self._jobs)
        elif self._last and self._last.id:
            span.set_attribute("messaging.message.id", self._last.id)
        _end(span, error)


def _parent_of_a_send() -> context.Context | None:
    """Return the context for a send span, where None means the current context.

    Inside a stream each send starts a new trace, because the stream's own span never ends.
    """
    job = current.get(None)
    return context.Context() if isinstance(job, Run) and job.definition.singleton else None


def _processing(tracer: Tracer, origins: "_Origins", job: Run) -> Iterator[None]:
    """Middleware that traces one attempt.

    A job continues its sender's trace. A batch has many senders, so it starts a new trace with links to them.
    """
    queue, task = split_line(job.line)
    attributes = _operation("process") | {
        "messaging.destination.name": queue,
        "messaging.treadle.task": task,
    }
    if job.members:
        attributes["messaging.batch.message_count"] = len(job.members)
        parent, links = context.Context(), [link for each in job.members for link in origins.of(each)[1]]
    else:
        attributes["messaging.message.id"], attributes["messaging.treadle.attempt"] = job.id, job.attempt
        parent, links = origins.of(job)
    span = tracer.start_span(f"process {queue}", parent, SpanKind.CONSUMER, attributes, links)
    token, raised = context.attach(trace.set_span_in_context(span, parent)), None
    try:
        yield
    except BaseException as error:
        raised = error
        raise
    finally:
        context.detach(token)
        ending = job.stop_reason or raised  # a timeout reaches an async job as a cancellation
        _end(span, None if isinstance(ending, _NO_FAILURES) else ending, job.secrets)


def _operation(name: str) -> dict[str, Any]:
    return {"messaging.system": "treadle", "messaging.operation.name": name, "messaging.operation.type": name}


class _Origins:
    """Reads where jobs came from. The jobs of a bulk enqueue have the same headers, which it then parses only once."""

    def __init__(self) -> None:
        self._last: tuple[dict[str, str], _Origin] | None = None

    def of(self, job: Run) -> _Origin:
        if (headers := job.headers) and (last := self._last) and last[0] == headers:
            return last[1]
        parent = propagate.extract(headers, context.Context())
        send = trace.get_current_span(parent).get_span_context()
        origin = parent, [Link(send)] if send.is_valid else []
        self._last = headers.copy(), origin
        return origin


def _end(span: Span, error: BaseException | None, secrets: Sequence[str] = ()) -> None:
    if error is not None:
        kind = type(error)
        span.set_attribute("error.type", f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins."))
        message = scrubbed(str(error), secrets)
        details = {"exception.message": message, "exception.stacktrace": describe(error, secrets)[1]}
        span.record_exception(error, details)
        span.set_status(StatusCode.ERROR, message)
    span.end()
