"""Reads the store's time, and the records of any number of jobs in calls of a bounded size."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import TypeVar

from treadle.engines.bounds import piece_by_piece
from treadle.engines.ops import Op
from treadle.engines.protocol import JobStore
from treadle.engines.records import Detail, Record

T = TypeVar("T")


def read_jobs(store: JobStore, keys: Sequence[int], detail: Detail = Detail.SUMMARY) -> Op[list[Record]]:
    """Return those of the jobs that exist, in the order of `keys`."""
    return map_jobs(store, keys, lambda record: record, detail)


def map_jobs(
    store: JobStore, keys: Sequence[int], convert: Callable[[Record], T], detail: Detail = Detail.SUMMARY
) -> Op[list[T]]:
    """Return `convert(record)` for each of the jobs that exist. Only one piece of records is in memory at a time."""

    def read_piece(piece: Sequence[int]) -> Op[tuple[int, list[T]]]:
        handled, records = yield from store.read(piece, detail)
        return handled, list(map(convert, records))

    return list(chain.from_iterable((yield from piece_by_piece(keys, read_piece))))


def read_job(store: JobStore, key: int, detail: Detail = Detail.SUMMARY) -> Op[Record | None]:
    _, records = yield from store.read([key], detail)
    return records[0] if records else None


def store_time(store: JobStore) -> Op[int]:
    """Return the time on the store's clock, in microseconds. Every read of schedules reports it."""
    now, _ = yield from store.schedules(None, True, 0, 1)
    return now
