"""Decides what becomes of a stream's job whose id an unfinished job already has.

A source may give one call twice, and it may give two calls one id. The first case must make one job, and the second
must lose neither. So such jobs are stored with `on_conflict="error"`, and are only compared if the store objects.
"""

import logging

from msgspec import structs

from treadle.client.reads import read_job
from treadle.codec.signature import split_body
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import Detail, Placement, split_line
from treadle.ingest.streams.buffer import NewJob

log = logging.getLogger("treadle")


def own_id(placement: Placement) -> str | None:
    """Return the id that a job has from its item, or None if it has none."""
    return placement.alias if placement.on_conflict == "error" else None


def settle_ids(engine: Engine, jobs: list[NewJob]) -> Op[list[NewJob]]:
    """Leave out each job that repeats an unfinished one, and take the id from any other whose id is in use."""
    settled = []
    holders: dict[str, object] = {}
    for placement, body in jobs:
        if job_id := placement.alias:
            call = _call_of(placement.line, body)
            holder = holders.get(job_id) or (yield from _unfinished_call(engine, job_id))
            holders[job_id] = holder or call
            if holder and own_id(placement):
                if holder == call:
                    continue
                log.warning("Another unfinished job has the id %r, so a stream's job gets a new id", job_id)
                placement = structs.replace(placement, alias=None, on_conflict="keep")
        settled.append((placement, body))
    return settled


def _unfinished_call(engine: Engine, job_id: str) -> Op[object]:
    key = yield from engine.find(job_id, None)
    job = (yield from read_job(engine, key, Detail.FULL)) if key else None
    return _call_of(job.line, job.body) if job and job.body and not job.state.finished else None


def _call_of(line: str, body: bytes) -> object:
    """Return a job's task and arguments. Its options are left out, because hooks add headers to them."""
    args, kwargs, _ = split_body(body)
    return split_line(line)[1], bytes(args), bytes(kwargs)
