"""Makes room in a full store, by deleting completed jobs before their retention is over."""

import logging
from statistics import fmean

from treadle.client.logs import job_log
from treadle.client.reads import read_jobs
from treadle.codec.results import decode_head
from treadle.engines.bounds import in_pieces
from treadle.engines.keyspace import decode
from treadle.engines.ops import Op
from treadle.engines.protocol import Engine
from treadle.engines.records import MICRO, Query, Record
from treadle.model.jobs import State

log = logging.getLogger("treadle")

KEEP_AFTER = "keep after"  # a private key: an archive has yet to read the jobs that finished after this time

_OLDEST_COMPLETED = Query((State.COMPLETED,), descending=False)
_LOOKED_AT_ONCE = 500
_BYTES_A_JOB = 250  # beside its arguments and result
_WORTH_FREEING = 16 * 2**10
_DEPENDANTS_LOOKED_AT = 1000


def delete_oldest(engine: Engine) -> Op[bool]:
    """Delete a piece of the oldest completed jobs. False if there are none whose deletion could help."""
    (stored,) = yield from engine.keyspaces["private"].read([KEEP_AFTER])
    offset, keep_after = 0, decode(stored) / MICRO if stored else None
    while keys := (yield from engine.select(_OLDEST_COMPLETED, offset, _LOOKED_AT_ONCE))[0]:
        records = _larger_ones((yield from read_jobs(engine, keys)))
        archived = [
            record
            for record in records
            if keep_after is None or decode_head(record.result).finished <= keep_after
        ]
        if records and not archived:
            break  # The archive has not come this far, so it is unlikely to have read any newer job.
        spare = []
        for record in archived:
            if not (yield from _is_needed(engine, record.key)):
                spare.append(record)
        if sum(record.size + _BYTES_A_JOB for record in spare) >= _WORTH_FREEING:
            doomed = [record.key for record in next(in_pieces(spare, (record.size for record in spare)))]
            handled, deleted = yield from engine.change("delete", doomed, [State.COMPLETED], "")
            if deleted == handled:
                yield from engine.logs.delete([job_log(key) for key in doomed[:handled]])
            log.warning(
                "%s is full, so %d of its oldest completed jobs were deleted", engine.address, deleted
            )
            return True
        offset += len(keys)
    return False


def _larger_ones(records: list[Record]) -> list[Record]:
    """Jobs that are much smaller than the rest are spared, since deleting them would lose much and free little."""
    completed = [record for record in records if record.state is State.COMPLETED]
    least = fmean(record.size for record in completed) / 2 if completed else 0
    return [record for record in completed if record.size >= least]


def _is_needed(engine: Engine, key: int) -> Op[bool]:
    """Whether a job that waited for this one may still need its result."""
    dependants = yield from engine.dependants(key, _DEPENDANTS_LOOKED_AT)
    if len(dependants) == _DEPENDANTS_LOOKED_AT:
        return True
    return any(record.state is not State.COMPLETED for record in (yield from read_jobs(engine, dependants)))
