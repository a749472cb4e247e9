"""Cancels, retries and deletes jobs, with the care that workflows, child jobs and streams need."""

import time
from collections.abc import Iterable, Sequence

from msgspec import structs

from treadle.client.client import Client
from treadle.client.reads import read_jobs, store_time
from treadle.client.room import delete_with_logs
from treadle.client.streams import streams_among
from treadle.engines.bounds import piece_by_piece
from treadle.engines.ops import Op, Sleep
from treadle.engines.records import GATHER, MICRO, RETURN, Action, Query, Record
from treadle.model.jobs import UNFINISHED, State
from treadle.policy.history import replayed

APPLIES_TO: dict[Action, tuple[State, ...]] = {
    "cancel": UNFINISHED,
    "retry": (State.SCHEDULED, State.FAILED, State.CANCELLED),
    "delete": tuple(State),
}
PAST_TENSE: dict[Action, str] = {"retry": "Retried", "cancel": "Cancelled", "delete": "Deleted"}
_CHANGED_AT_ONCE = 125


def applicable(query: Query, action: Action) -> Query:
    """Narrow a query to the states that the action applies to."""
    states = tuple(state for state in query.states if state in APPLIES_TO[action])
    return structs.replace(query, states=states)


def change_jobs(
    client: Client, action: Action, keys: Sequence[int], states: Sequence[State] | None = None
) -> Op[int]:
    """Cancel, retry or delete those of the jobs that are in `states`. Returns how many were changed.

    The job of a stream is changed through `StreamState`, so that the stream keeps its position.
    """
    states = states or APPLIES_TO[action]
    streams = [] if action == "retry" else (yield from streams_among(client, keys))
    stream_keys = {job.key for _, job in streams}
    changed = yield from _change_in_pieces(
        client, action, [key for key in keys if key not in stream_keys], states
    )
    for stream, job in streams:  # Streams come last, since saving a position needs room in the store.
        changed += yield from (
            stream.cancel_job(job.key, states) if action == "cancel" else stream.delete_job(job, states)
        )
    return changed


def _change_in_pieces(
    client: Client, action: Action, keys: Sequence[int], states: Sequence[State]
) -> Op[int]:
    note = replayed((yield from store_time(client.engine)) / MICRO) if action == "retry" else ""

    def change_some(piece: Sequence[int]) -> Op[tuple[int, int]]:
        began = time.monotonic()
        if action == "delete":
            handled, changed = yield from delete_with_logs(client.engine, piece, states)
        else:
            handled, changed = yield from client.engine.change(action, piece, states, note)
        if handled < len(keys):
            yield _pause_after(began)
        return handled, changed

    changed = sum((yield from piece_by_piece(keys, change_some, _CHANGED_AT_ONCE)))
    if action == "delete" and changed:
        yield from _release_space(client)
    return changed


def _release_space(client: Client) -> Op[None]:
    """Give the room that deletes have freed back to the system."""
    while True:
        began = time.monotonic()
        if not (yield from client.engine.release_space()):
            return
        yield _pause_after(began)


def _pause_after(began: float) -> Sleep:
    """Return a pause to take between the pieces of a long change, so that SQLite's other writers get a turn."""
    return Sleep(min(time.monotonic() - began, 0.02) / 4)


def retry_job(client: Client, key: int) -> Op[bool]:
    """Retry a job, and the failed and cancelled jobs that it waits for. Returns False if that changed nothing."""
    blocked, frontier = set[int](), [key]
    while frontier:
        records = yield from read_jobs(client.engine, frontier)
        if len(records) < len(frontier):
            return False  # It waits for a job that has been deleted, so it can never run.
        parents = set[int]()
        for record in records:
            if _needs_retry(record, key):
                blocked.add(record.key)
                parents.update((yield from _awaited_by(client, record)))
        frontier = sorted(parents - blocked)
    # Retrying a job revives the dependants that it had stopped, so the jobs are retried oldest first.
    return bool((yield from change_jobs(client, "retry", sorted(blocked))))


def _needs_retry(record: Record, retried: int) -> bool:
    """Whether a retry of the job `retried` must retry this record's job, which is that job or one of its ancestors."""
    return record.state in (APPLIES_TO["retry"] if record.key == retried else (State.FAILED, State.CANCELLED))


def _awaited_by(client: Client, job: Record) -> Op[Iterable[int]]:
    """Return the parents that a job which is being retried may still need to run."""
    if not job.details.after:
        return ()
    # The store counts a tolerant gather's members as done however they have ended. A deleted one stays so.
    if job.is_tolerant_gather:
        return (yield from client.states(job.details.after))
    return (yield from client.engine.unmet(job.key))


def change_all(client: Client, action: Action, query: Query) -> Op[int]:
    """Change the jobs that match now. Later jobs are left alone, so the call ends however fast they arrive."""
    query = applicable(query, action)
    return (yield from change_found(client, action, query, (yield from matching_keys(client, query))))


def change_found(client: Client, action: Action, query: Query, keys: list[int]) -> Op[int]:
    """Change these jobs, which were found with the query, with the care that its built-in jobs need."""
    if keys and action != "retry" and not query.task:
        unfinished, built_in = applicable(query, "cancel"), []
        for task in (GATHER, RETURN):
            built_in += yield from matching_keys(client, structs.replace(unfinished, task=task))
        keys = _in_safe_order(keys, (yield from read_jobs(client.engine, built_in)))
    return (yield from change_counted(client, action, keys, query.states))


def _in_safe_order(keys: list[int], built_in: list[Record]) -> list[int]:
    """Arrange the keys of the jobs to cancel or delete. `built_in` has the unfinished built-in jobs that match.

    Tolerant gathers go first, the outer before the inner, or a worker could complete one with the errors of the members
    that went before it. One whose caller is among the jobs can keep its place, since it is cancelled with that caller.
    A return job is left out unless its caller goes too, since the caller would otherwise never be woken.
    """
    chosen = set(keys)
    apart = [job for job in built_in if job.key in chosen and job.details.caller not in chosen]
    gathers = sorted((job.key for job in apart if job.is_tolerant_gather), reverse=True)
    placed = {*gathers, *(job.key for job in apart if job.is_return_job)}
    return gathers + [key for key in keys if key not in placed]


def matching_keys(client: Client, query: Query) -> Op[list[int]]:
    """Return the keys of all the jobs that match, oldest first."""
    if not query.states:
        return []
    yield from client.catch_up()
    # Workers take the oldest jobs, so reading the newest first skips none when jobs leave meanwhile.
    query = structs.replace(query, sort="created", descending=True)
    _, total = yield from client.engine.select(query, 0, 0)
    keys, _ = yield from client.engine.select(query, 0, 2 * total)
    return sorted(set(keys))


def change_counted(client: Client, action: Action, keys: Sequence[int], states: Sequence[State]) -> Op[int]:
    """Do what `change_jobs` does, but also count the jobs that were cancelled or revived along with a parent."""
    changed = yield from change_jobs(client, action, keys, states)
    if action == "delete" or not 0 < changed < len(keys):
        return changed
    now = (yield from client.states(keys)).values()
    if action == "cancel":
        return max(changed, sum(state is State.CANCELLED for state in now))
    return max(changed, sum(state not in states for state in now))
