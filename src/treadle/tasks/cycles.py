"""Finds out whether one job waits for another, however many workflows and `call`s lie between them."""

from treadle.client.reads import read_jobs
from treadle.engines.ops import Op
from treadle.engines.protocol import JobStore
from treadle.model.jobs import State

_DEPENDANTS_LOOKED_AT = 10_000


def waits_for(store: JobStore, waiter: int, awaited: int) -> Op[bool]:
    """Whether `waiter` cannot end before `awaited` has. A job waits for its parents and for its own return jobs."""
    keys, seen = {waiter}, set[int]()
    while keys and awaited not in keys:
        jobs = [job for job in (yield from read_jobs(store, list(keys))) if not job.state.finished]
        seen |= keys
        keys = {key for job in jobs for key in job.details.after or ()}
        for job in jobs:
            if job.state is State.PROCESSING or job.details.history:
                keys.update((yield from _return_jobs_of(store, job.key)))
        keys -= seen
    return bool(keys)


def _return_jobs_of(store: JobStore, caller: int) -> Op[list[int]]:
    dependants = yield from read_jobs(store, (yield from store.dependants(caller, _DEPENDANTS_LOOKED_AT)))
    return [job.key for job in dependants if job.details.caller == caller and job.is_return_job]
