"""Retrying, cancelling and deleting on behalf of a person.

The dashboard, the HTTP API and the command line use these operations to change only the jobs that the person was
shown, and to say why a job was not changed.
"""

import re
from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct, structs

from treadle.client.actions import (
    APPLIES_TO,
    PAST_TENSE,
    applicable,
    change_found,
    change_jobs,
    matching_keys,
    retry_job,
)
from treadle.client.client import Client, make_query
from treadle.client.ids import id_of
from treadle.client.info import describe_job
from treadle.client.reads import map_jobs, read_job, read_jobs, store_time
from treadle.engines.ops import Op
from treadle.engines.protocol import JobStore
from treadle.engines.records import EXPIRED, MICRO, Action, Query, Record
from treadle.model import limits
from treadle.model.jobs import UNFINISHED, JobInfo, State
from treadle.policy.history import History

GONE = "It no longer exists."
_CLOCK_SLACK = 1.0  # seconds by which a stored time may be ahead of the store's clock


class Cutoff(Struct, frozen=True):
    """The moment when a person was shown some jobs: the newest job's key, and the store's time in microseconds.

    A change that the person then asks for leaves alone the jobs that have a higher key, and those that appeared later.
    """

    key: int
    time: int

    def __str__(self) -> str:
        return f"{self.key}-{self.time}"

    @classmethod
    def parse(cls, text: str | None) -> "Cutoff | None":
        if text is None:
            return None
        if not (found := re.fullmatch(r"([0-9]{1,17})-([0-9]{1,17})", text)):
            raise limits.refuse("cutoff", "one that a page gave", text)
        return cls(int(found[1]), int(found[2]))


def cutoff_now(client: Client) -> Op[Cutoff]:
    keys, _ = yield from client.engine.select(make_query(None, None, None), 0, 1)
    now, newest = (yield from store_time(client.engine)), (yield from read_jobs(client.engine, keys))
    # A job's time can be a little ahead of a coarse clock.
    now = max([now, *(job.created for job in newest if job.created < now + MICRO)])
    return Cutoff(max(keys, default=0), now)


def change_matching(client: Client, action: Action, query: Query, cutoff: Cutoff | None) -> Op[int]:
    """Change the jobs that match, except those that came to match after `cutoff`. Returns how many were changed."""
    query = applicable(query, action)
    keys = [key for key in (yield from matching_keys(client, query)) if cutoff is None or key <= cutoff.key]
    newcomers = (yield from _newcomers(client.engine, keys, query, cutoff)) if cutoff else ()
    keys = [key for key in keys if key not in newcomers]
    return (yield from change_found(client, action, query, keys))


def _newcomers(store: JobStore, keys: list[int], query: Query, cutoff: Cutoff) -> Op[set[int]]:
    """Return the jobs that have appeared, been retried, or entered a state of the query since the cutoff.

    A retry also revives dependants, and leaves no mark on them. So the jobs that these depend on are read as well.
    """
    latest = (yield from store_time(store)) / MICRO + _CLOCK_SLACK
    entered, retried, parents = set[int](), set[int](), dict[int, list[int]]()
    # If every unfinished state matches, then a job matched before it started or was put back as well.
    state_matters = not set(query.states).issuperset(UNFINISHED)

    def is_recent(time: float) -> bool:
        # A time in the future was written under a wrong clock, so it does not show that the job has changed.
        return cutoff.time / MICRO < time <= latest

    def look_at(job: Record) -> list[int]:
        changed = state_matters and _entered_state_at(describe_job(job))
        if is_recent(job.created / MICRO) or (changed and is_recent(changed.timestamp())):
            entered.add(job.key)
        if any(entry.mark and is_recent(entry.finished) for entry in History(job.details.history).entries):
            retried.add(job.key)
        return parents.setdefault(job.key, above) if (above := job.details.above) else []

    while keys:
        keys = sorted(set[int]().union(*(yield from map_jobs(store, keys, look_at))).difference(parents))
    for key in sorted(parents):  # A job's parents were enqueued before it, so they are dealt with first.
        if not retried.isdisjoint(parents[key]):
            retried.add(key)
    return entered | retried


def _entered_state_at(job: JobInfo) -> datetime | None:
    """Return when the job last started or ended, or None if it has done neither."""
    if job.state.finished:
        return job.finished_at
    if job.state is State.PROCESSING:
        return job.started_at
    return job.history[-1].finished_at if job.history else None


def change_each(client: Client, action: Action, shown: Mapping[int, State | None]) -> Op[dict[int, str]]:
    """Change the jobs with these keys. Returns, for each job that was not changed, a sentence that says why.

    A job that comes with a state is changed only while it is still in that state.
    """
    reasons: dict[int, str] = {}
    before = yield from client.states(list(shown))
    changed_any = False
    # Cancelling or deleting a job cancels its dependants, so the dependants are changed first.
    for key in sorted(shown, reverse=action != "retry"):
        states = [state for state in APPLIES_TO[action] if shown[key] in (None, state)]
        applied = before.get(key) in states
        change = retry_job(client, key) if action == "retry" else change_jobs(client, action, [key], states)
        if applied and (yield from change):
            changed_any = True
            continue
        record = yield from read_job(client.engine, key)
        if action == "retry" and applied and changed_any and record and record.state not in states:
            continue  # The retry of another job in its workflow has revived it.
        reasons[key] = _reason(action, record, states)
    return reasons


def _reason(action: Action, record: Record | None, states: list[State]) -> str:
    """Return a sentence that says why the action did not change this job."""
    if record is None:
        return GONE
    if record.state not in APPLIES_TO[action]:
        return f"It is {record.state}. {applicability(action)}"
    if record.state not in states:
        return f"It has become {record.state} since it was shown."
    if action == "retry" and record.details.after:
        cause = record.details.cause
        blocker = "a job that" if cause is None or cause == EXPIRED else f"job {id_of(cause)}, which"
        return f"It waits for {blocker} is gone or waits for one that is."
    return "Something else changed it at the same moment."


def applicability(action: Action) -> str:
    """Return a sentence that says which states the action applies to."""
    *others, last = APPLIES_TO[action]
    return f"Only {', '.join(others)} or {last} jobs can be {PAST_TENSE[action].lower()}."


def why_none_changed(client: Client, action: Action, query: Query) -> Op[str]:
    """Explain why a change of all the jobs that match reached none of them."""
    query = applicable(query, action)
    if not query.states:
        return applicability(action)
    keys, _ = yield from client.engine.select(structs.replace(query, sort="created", descending=False), 0, 1)
    oldest = (yield from read_job(client.engine, keys[0])) if keys else None
    if oldest is None:
        return "No job matches."
    if action == "retry" and oldest.details.after:
        return "The jobs that match wait for jobs that failed, were cancelled or are gone. Retry those first."
    if action != "retry" and oldest.is_return_job:
        return "The jobs that match bring children's outcomes to their callers. Change the children or the callers."
    return "The jobs that match now were not there when the change was asked for."
