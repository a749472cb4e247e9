"""Reads the records of any number of jobs, in calls of a bounded size."""

from collections.abc import Sequence
from itertools import chain

from treadle.engines.bounds import piece_by_piece
from treadle.engines.ops import Op
from treadle.engines.protocol import JobStore
from treadle.engines.records import Detail, Record


def read_jobs(store: JobStore, keys: Sequence[int], detail: Detail = Detail.SUMMARY) -> Op[list[Record]]:
    """Return those of the jobs that exist, in the order of `keys`."""
    pieces = yield from piece_by_piece(keys, lambda piece: store.read(piece, detail))
    return list(chain.from_iterable(pieces))


def read_job(store: JobStore, key: int, detail: Detail = Detail.SUMMARY) -> Op[Record | None]:
    _, records = yield from store.read([key], detail)
    return records[0] if records else None
