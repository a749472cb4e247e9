"""`treadle doctor`: checks the store, and looks for jobs that are getting nowhere."""

import platform
import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version

import click
from msgspec import structs

from treadle.app import App
from treadle.cli.commands.queues import unserved
from treadle.cli.framework import options, output
from treadle.cli.framework.command import TargetCommand
from treadle.cli.framework.tables import cell
from treadle.cli.startup.target import Target, open_store
from treadle.client.client import make_query
from treadle.engines import admin_of, ops
from treadle.model import limits
from treadle.model.errors import StoreError
from treadle.model.findings import Finding
from treadle.model.fleet import WorkerStatus
from treadle.model.jobs import State
from treadle.model.text import counted

_STYLES = {"ok": "green", "warning": "yellow", "problem": "red"}
_OLDEST_RUNNING = 1000


@click.command(cls=TargetCommand)
@options.seconds("--stuck-after", "Warn of jobs that have been running for this long.", 3600)
@options.as_json
def doctor(target: Target, stuck_after: float, as_json: bool) -> None:
    """Check the store, workers and jobs. Exits with 1 on a problem."""
    limits.seconds("--stuck-after", stuck_after)
    findings = [Finding("treadle", "ok", f"{version('treadle')} on Python {platform.python_version()}")]
    try:
        app = open_store(*target)
        for check in (_store(app), _workers(app), _queues(app), _running_jobs(app, stuck_after)):
            findings.extend(check)
    except StoreError as error:
        findings.append(Finding("store", "problem", str(error)))
    if as_json:
        output.show_json(findings)
    else:
        rows = [[each.check, cell(each.level, _STYLES[each.level]), each.detail] for each in findings]
        output.show_table(["", "", ""], rows)
    raise SystemExit(1 if any(finding.level == "problem" for finding in findings) else 0)


def _store(app: App) -> Iterator[Finding]:
    engine = app.client.engine
    admin = admin_of(engine)
    yield from admin.examine_access()  # This comes first, since a missing permission stops the other checks.
    ops.run(engine.tallies())  # connects, and refuses a store that is unfit
    began = time.perf_counter()
    ops.run(engine.tallies())
    took = 1000 * (time.perf_counter() - began)
    yield Finding("store", "ok", f"{app.address}, namespace {app.namespace}, answers in {took:.2f} ms")
    yield from admin.examine()
    if (relay := app.client.relay) and (holder := relay.outbox.engine) is not engine:
        yield Finding("outbox", "ok", holder.address)
        yield from (
            structs.replace(each, check=f"outbox {each.check}") for each in admin_of(holder).examine()
        )


def _workers(app: App) -> Iterator[Finding]:
    sessions = ops.run(app.client.engine.sessions())
    live = sum(session.live for session in sessions)
    running = counted(live, "worker process", "worker processes")
    yield Finding("workers", "ok" if live else "warning", f"{running} running")
    for worker in app.workers():
        if worker.status is WorkerStatus.UNHEALTHY:
            yield Finding("workers", "problem", f"{worker.id} is unhealthy. {worker.error}")
    for session in sessions:
        if not session.live and session.holds:
            held = counted(session.holds, "job")
            detail = f"{session.name} went silent with {held} stuck on it. Any live worker will release them."
            yield Finding("jobs", "problem", detail)


def _queues(app: App) -> Iterator[Finding]:
    queues = app.queues()
    for queue in queues:
        if queue.paused:
            yield Finding("queues", "warning", f"{queue.name} is paused.")
        for task, jobs in queue.unserved.items():
            yield Finding("queues", "problem", unserved(queue.name, task, jobs))
        if failed := queue.counts[State.FAILED]:
            detail = f"{queue.name} has {counted(failed, 'failed job')}: treadle jobs list --state failed"
            yield Finding("queues", "warning", detail)
    if not any(queue.unserved for queue in queues):
        yield Finding("queues", "ok", "every pending job has a worker")


def _running_jobs(app: App, stuck_after: float) -> Iterator[Finding]:
    oldest_first = make_query(State.PROCESSING, None, None, order="asc")
    running = ops.run(app.client.page(oldest_first, 0, _OLDEST_RUNNING, with_args=False))
    now = datetime.now(UTC)
    slow = [job for job in running if job.started_at and (now - job.started_at).total_seconds() > stuck_after]
    examples = {job.task: job.id for job in reversed(slow)}
    for task, jobs in Counter(job.task for job in slow).items():
        detail = f"{counted(jobs, 'job')} of {task} running for over {stuck_after:g} s, and maybe stuck"
        yield Finding("jobs", "warning", f"{detail}: treadle jobs show {examples[task]}")
    if not slow:
        yield Finding("jobs", "ok", f"{running.total:,} running, none for over {stuck_after:g} s")
