"""An archive in MongoDB of finished jobs, their logs, and workers' history. It needs the extra `mongo`.

A scheduled sweep turns what is new into documents and enqueues them, and other jobs write those. Retention takes
nothing that no sweep has seen, and never a job that waits, so MongoDB can be away for as long as it likes.
"""

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import accumulate, islice, pairwise
from typing import TYPE_CHECKING, Any

import bson
import msgspec
from bson.errors import InvalidDocument
from msgspec import Struct, msgpack, structs
from pymongo.database import Database

from treadle.client.ids import id_of
from treadle.client.info import describe_job
from treadle.client.logs import job_log, read_logs
from treadle.client.reads import read_jobs
from treadle.client.room import KEEP_AFTER
from treadle.codec.jsonable import strictly_jsonable
from treadle.codec.signature import Signature
from treadle.engines.ops import run
from treadle.engines.records import MAX_BATCH_BYTES, MAX_BATCH_JOBS, MICRO, Detail, Query, Record, split_line
from treadle.ingest.sinks.mongo import upsert
from treadle.model.errors import UnstorableValue, WorkerNotFound
from treadle.model.fleet import LogLine
from treadle.model.jobs import State
from treadle.model.limits import Duration
from treadle.policy.limits import Limit
from treadle.tasks.context import current_job

if TYPE_CHECKING:
    from treadle.app import App

Document = dict[str, Any]

_NAME = "treadle.archive"
_KEEP_AFTER_LASTS = 7 * 24 * 3600
_OVERLAP = 5  # seconds that each sweep goes over again, for reports that were on their way
_FETCHED_AT_ONCE = 25  # each may hold 32 MiB
_FIRST = 2**53
_IN_ORDER = Limit(ordered=True)  # or a write that waited out an outage would undo a later one
_MAX_FIELD = 3 * 2**20
_USERS_FIELDS: Document = {"args": (), "kwargs": {}, "headers": {}, "result": None, "progress": None}


class _Bookmark(Struct, frozen=True):
    """`watched` packs the keys up to `newest` that may yet end, or be retried and end again."""

    time: float = 0
    newest: int = 0
    watched: bytes = zlib.compress(msgpack.encode([]))


class MongoArchive:
    """Copies finished jobs and workers' history to MongoDB. Making one declares its tasks and its schedule."""

    def __init__(
        self, app: "App", database: Database[Any], *, every: Duration = 30, queue: str = "default"
    ) -> None:
        self.jobs, self.logs, self.workers = database["jobs"], database["logs"], database["workers"]
        self.parts = database["parts"]
        self._app = app
        self._database = database
        self._writer = app.task(name=f"{_NAME}.write", queue=queue, lane_limit=_IN_ORDER)(self._write)
        self.sweep = app.task(name=f"{_NAME}.sweep", queue=queue, priority=_FIRST, retries=0)(self._sweep)
        app.registry.keep_after = 0  # so only workers that have swept prune, and only as far as they swept
        app.every(every, self.sweep.prepare(), name=_NAME)

    def _write(self, collection: str, documents: bytes) -> None:
        upsert(self._database[collection], bson.decode_all(documents))

    def _sweep(self) -> None:
        app, host = self._app, current_job().host
        stored = app.private_store.get(_NAME)
        last = msgpack.decode(stored, type=_Bookmark) if stored else _Bookmark()
        now, since = host.now() if host else last.time, last.time - _OVERLAP
        fresh, watched = self._keys_after(last.newest), list[int]()
        keys = iter([*accumulate(msgpack.decode(zlib.decompress(last.watched))), *fresh])
        while piece := list(islice(keys, MAX_BATCH_JOBS // 2)):
            records = list(filter(_is_users, run(read_jobs(app.client.engine, piece))))
            watched += (each.key for each in records if each.state is not State.COMPLETED)
            self._stage(
                "jobs", self._jobs([each.key for each in records if _has_ended(each, since, last.newest)])
            )
        self._stage_workers(since)
        gaps = [key - before for before, key in pairwise([0, *watched])]
        bookmark = _Bookmark(now, max(fresh, default=last.newest), zlib.compress(msgpack.encode(gaps)))
        app.private_store.set(_NAME, msgpack.encode(bookmark))
        app.registry.keep_after = max(0, round((now - _OVERLAP) * MICRO))
        # This tells producers that find the store full. It expires in case the archive is taken out of the app.
        app.private_store.set(KEEP_AFTER, app.registry.keep_after, ttl=_KEEP_AFTER_LASTS)

    def _keys_after(self, newest: int) -> list[int]:
        limit = MAX_BATCH_JOBS
        while True:
            keys, _ = run(self._app.client.engine.select(Query(), 0, limit))
            if len(keys) < limit or keys[-1] <= newest:
                return sorted({key for key in keys if key > newest})
            limit *= 4

    def _jobs(self, keys: list[int]) -> Iterator[Document]:
        engine = self._app.client.engine
        for start in range(0, len(keys), _FETCHED_AT_ONCE):
            piece = keys[start : start + _FETCHED_AT_ONCE]
            _, logs = run(read_logs(engine.logs, map(job_log, piece)))
            for record in run(read_jobs(engine, piece, Detail.FULL)):
                lines = logs[job_log(record.key)]
                try:
                    document = self._job(record, self._app.client.signature_of(record), lines)
                except UnstorableValue:  # without the task's classes, its models are read as they were stored
                    document = self._job(record, Signature(_NAME), lines)
                yield document

    def _job(self, record: Record, signature: Signature, logs: list[LogLine]) -> Document:
        namespace, info = self._app.namespace, describe_job(record, signature)
        document: Document = _plain(structs.replace(info, **_USERS_FIELDS))
        document |= {"_id": f"{namespace}:{id_of(record.key)}", "namespace": namespace, "logs": _plain(logs)}
        for name, blank in _USERS_FIELDS.items():
            if (value := getattr(info, name)) != blank:
                document[name] = self._queryable(document["_id"], name, value)
        return document

    def _queryable(self, job: str, field: str, value: object) -> Any:
        """The value in its JSON form. If MongoDB cannot hold that, it is JSON text, in parts if it is large."""
        text = json.dumps(plain := strictly_jsonable(value))
        if len(text) > _MAX_FIELD:
            starts, about = range(0, len(text), _MAX_FIELD), {"job": job, "field": field}
            parts = (
                about
                | {"_id": f"{job}:{field}:{number}", "number": number, "json": text[at : at + _MAX_FIELD]}
                for number, at in enumerate(starts)
            )
            self._stage("parts", parts)
            return {"parts": len(starts)}
        with suppress(InvalidDocument, OverflowError, UnicodeError):
            if '"$' not in text and len(bson.encode({"": plain})) <= _MAX_FIELD:
                return plain
        return {"json": text}

    def _stage_workers(self, since: float) -> None:
        for worker in self._app.workers():
            about = {"worker": worker.id, "name": worker.name, "host": worker.host, "group": worker.group}
            samples = (about | _plain(each) for each in worker.history if each.time.timestamp() >= since)
            self._stage("workers", map(self._named, samples))
            with suppress(WorkerNotFound):
                lines = (each for each in self._app.fleet.logs(worker.id) if each.time.timestamp() >= since)
                self._stage("logs", map(self._named, map(_plain, lines)))

    def _named(self, document: Document) -> Document:
        """By its content, so that it can be written twice."""
        document["namespace"] = self._app.namespace
        return document | {"_id": hashlib.blake2b(msgpack.encode(document), digest_size=16).hexdigest()}

    def _stage(self, collection: str, documents: Iterable[Document]) -> None:
        chunk, writer = bytearray(), self._writer.using(lane=collection)
        for document in documents:
            chunk += bson.encode(document)
            if len(chunk) >= MAX_BATCH_BYTES:
                writer.enqueue(collection, bytes(chunk))
                chunk.clear()
        if chunk:
            writer.enqueue(collection, bytes(chunk))


def _is_users(record: Record) -> bool:
    return not split_line(record.line)[1].startswith(f"{_NAME}.")


def _has_ended(record: Record, since: float, newest: int) -> bool:
    """Whether it has an end that the last sweep did not see."""
    seen = record.key <= newest and record.state is not State.COMPLETED
    return record.state.finished and not (seen and (record.details.finished or 0) < since * MICRO)


def _plain(value: object) -> Any:
    return msgspec.to_builtins(value, builtin_types=(datetime,))
