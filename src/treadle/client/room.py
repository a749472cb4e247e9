"""Deletes jobs with their logs, and makes room in a full store by deleting completed jobs early."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import fmean
from typing import TypeVar

from treadle.client.logs import job_log
from treadle.client.reads import read_jobs, store_time
from treadle.codec.results import decode_head
from treadle.engines.bounds import in_pieces
from treadle.engines.keyspace import decode
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import MICRO, Query, Record
from treadle.model.errors import StoreFull
from treadle.model.jobs import State

log = logging.getLogger("treadle")

T = TypeVar("T")

# The private key that holds how far an archive has read. Jobs that finished later must not be deleted.
KEEP_AFTER = "keep after"

_DELETED = "%s is full, so %d of its oldest completed jobs were deleted"
_OLDEST_COMPLETED = Query((State.COMPLETED,), descending=False)
_LOOKED_AT_ONCE = 500
_OVERHEAD_BYTES = 250  # What a job takes in the store beside its arguments and result.
_WORTH_FREEING = 16 * 2**10
_DEPENDANTS_LOOKED_AT = 1000


def delete_with_logs(engine: Engine, keys: Sequence[int], states: Sequence[State]) -> Op[tuple[int, int]]:
    """Delete one piece of jobs, and then their logs. Returns what `Engine.change` does."""
    handled, deleted = yield from engine.change("delete", keys, states, "")
    if deleted == handled:  # Otherwise some of the jobs remain, so all of the logs are left to expire.
        with suppress(StoreFull):
            yield from engine.logs.delete([job_log(key) for key in keys[:handled]])
    return handled, deleted


def making_room(engine: Engine, write: Callable[..., Op[T]], *arguments: object) -> Op[T]:
    """Make a write. While the store is full, delete its oldest completed jobs and try again."""
    while True:
        try:
            return (yield from write(*arguments))
        except StoreFull:
            if not (yield from delete_oldest(engine)):
                raise


def delete_oldest(engine: Engine) -> Op[bool]:
    """Delete a piece of the oldest completed jobs. Returns False if there are none whose deletion could help."""
    (stored,) = yield from engine.keyspaces["private"].read([KEEP_AFTER])
    now = yield from store_time(engine)
    offset, keep_after = 0, decode(stored) / MICRO if stored else None
    while keys := (yield from engine.select(_OLDEST_COMPLETED, offset, _LOOKED_AT_ONCE))[0]:
        records = _larger_ones((yield from read_jobs(engine, keys)))
        archived = [record for record in records if _is_archived(record, keep_after)]
        if records and not archived:
            break  # The archive has not come this far, so it is unlikely to have read any newer job.
        deletable = []
        for record in archived:
            if not (_keeps_unique_key(record, now) or (yield from _is_needed(engine, record.key))):
                deletable.append(record)
        if sum(record.size + _OVERHEAD_BYTES for record in deletable) >= _WORTH_FREEING:
            piece = next(in_pieces(deletable, (record.size for record in deletable)))
            _, deleted = yield from delete_with_logs(engine, [job.key for job in piece], [State.COMPLETED])
            log.warning(_DELETED, engine.address, deleted)
            return True
        offset += len(keys)
    return False


def _larger_ones(records: list[Record]) -> list[Record]:
    """Return the completed jobs, without the much smaller ones. Deleting those would lose much and free little."""
    completed = [record for record in records if record.state is State.COMPLETED]
    least = fmean(record.size for record in completed) / 2 if completed else 0
    return [record for record in completed if record.size >= least]


def _is_archived(record: Record, keep_after: float | None) -> bool:
    return keep_after is None or decode_head(record.result).finished <= keep_after


def _keeps_unique_key(record: Record, now: int) -> bool:
    """Whether deleting the job would also free its unique key too early."""
    span = record.details.unique_for
    return span is not None and now < decode_head(record.result).finished * MICRO + span


def _is_needed(engine: Engine, key: int) -> Op[bool]:
    """Whether a job that waited for this one may still need its result."""
    dependants = yield from engine.dependants(key, _DEPENDANTS_LOOKED_AT)
    if len(dependants) == _DEPENDANTS_LOOKED_AT:
        return True
    return any(record.state is not State.COMPLETED for record in (yield from read_jobs(engine, dependants)))
