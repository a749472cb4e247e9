"""An archive in MongoDB of finished jobs, their logs, and workers' history. It needs the extra `mongo`.

A scheduled sweep turns the jobs that have finished since the last sweep into documents, and enqueues other jobs to
write them. Retention waits for the sweep, and never deletes those other jobs while they wait, so MongoDB can be away
for any length of time. A sweep goes by when jobs finished. Their keys say nothing of which ones are new.
"""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

import bson
import msgspec
from bson.errors import InvalidDocument
from msgspec import Struct, msgpack, structs
from pymongo import UpdateOne
from pymongo.database import Database

from treadle.client.ids import id_of
from treadle.client.logs import job_log, read_logs
from treadle.client.reads import read_jobs, store_time
from treadle.client.room import KEEP_AFTER
from treadle.codec.jsonable import jsonable, strictly_jsonable
from treadle.codec.models import holds_secret
from treadle.codec.signature import Signature
from treadle.engines import admin_of
from treadle.engines.ops import run
from treadle.engines.records import MAX_BATCH_BYTES, MAX_BATCH_JOBS, MICRO, Detail, Query, Record, split_line
from treadle.ingest.sinks.mongo import write_in_order
from treadle.model.errors import UnstorableValue, WorkerNotFound
from treadle.model.fleet import LogLine
from treadle.model.jobs import State
from treadle.model.limits import Duration
from treadle.policy.throttling import Limit
from treadle.tasks.context import current_job

if TYPE_CHECKING:
    from treadle.app import App

Document = dict[str, Any]

_NAME = "treadle.archive"
# Version 0.1.0 keeps its own bookmark under `_NAME`, of which only the time is read here.
_BOOKMARK = f"{_NAME}.bookmark"
_KEEP_AFTER_LASTS = 7 * 24 * 3600
_OVERLAP = 5  # seconds that each sweep goes over again, for reports that were on their way
_FETCHED_AT_ONCE = 25  # each may hold 32 MiB
_HIGHEST_PRIORITY = _NO_LIMIT = 2**53
_IN_ORDER = Limit(ordered=True)  # Otherwise a write that waited through an outage would undo a later one.
_MAX_FIELD = 3 * 2**20
_USERS_FIELDS: Document = {"args": (), "kwargs": {}, "headers": {}, "result": None, "progress": None}


class _Bookmark(Struct, frozen=True):
    """When the last sweep began. `seen` packs the key and finish time of each job that it found in the overlap."""

    time: float = 0
    seen: bytes = zlib.compress(msgpack.encode({}))


class MongoArchive:
    """Copies finished jobs and workers' history to MongoDB. Making one declares its tasks and its schedule.

    The attributes `jobs`, `parts`, `logs` and `workers` are the PyMongo collections that it writes, for you to query.
    """

    def __init__(
        self, app: "App", database: Database[Any], *, every: Duration = 30, queue: str = "default"
    ) -> None:
        self.jobs, self.logs, self.workers = database["jobs"], database["logs"], database["workers"]
        self.parts = database["parts"]
        self._app = app
        self._database = database
        self._writer = app.task(name=f"{_NAME}.write", queue=queue, lane_limit=_IN_ORDER)(self._write)
        self.sweep = app.task(name=f"{_NAME}.sweep", queue=queue, priority=_HIGHEST_PRIORITY, retries=0)(
            self._sweep
        )
        app.registry.archived_until = self._swept_until
        app.every(every, self.sweep.prepare(), name=_NAME)

    def _write(self, collection: str, documents: bytes) -> None:
        write_in_order(self._database[collection], list(map(_update_for, bson.decode_all(documents))))

    def _swept_until(self, default: int = 0) -> int:
        """Return the store's time up to which finished jobs have been swept. Workers ask before they prune.

        If the store's clock has been set back, new jobs seem to have finished before that time, so the next sweep
        starts from the beginning. A worker prunes just after it finishes jobs, so it notices this even if that
        sweep is much later.
        """
        swept_until: int | None = self._app.private_store.get(KEEP_AFTER)
        limit = run(store_time(self._app.client.engine)) - _OVERLAP * MICRO
        if swept_until is not None and swept_until > limit + MICRO:
            self._app.private_store.set(KEEP_AFTER, swept_until := 0, ttl=_KEEP_AFTER_LASTS)
        return default if swept_until is None else swept_until

    def _sweep(self) -> None:
        app, host = self._app, current_job().host
        stored = app.private_store.get(_BOOKMARK) or app.private_store.get(_NAME)
        last = msgpack.decode(stored, type=_Bookmark) if stored else _Bookmark()
        now = host.now() if host else last.time
        since = max(0, min(last.time - _OVERLAP, self._swept_until(default=_NO_LIMIT) / MICRO))

        finished = self._finished_since(round(since * MICRO))
        seen = msgpack.decode(zlib.decompress(last.seen))
        new = self._summaries([key for key, at in finished.items() if seen.get(key) != at])
        self._stage("jobs", self._jobs([each.key for each in new if each.state.finished and _is_users(each)]))
        self._stage_workers(since)

        swept_until = max(0, round((now - _OVERLAP) * MICRO))
        seen = {key: at for key, at in finished.items() if at >= swept_until}
        app.private_store.set(_BOOKMARK, msgpack.encode(_Bookmark(now, zlib.compress(msgpack.encode(seen)))))
        # Producers that find the store full read this too. It expires in case the archive is taken out of the app.
        app.private_store.set(KEEP_AFTER, swept_until, ttl=_KEEP_AFTER_LASTS)

    def _finished_since(self, since: int) -> dict[int, int]:
        """Map the key of each job that has finished since then to its finish time."""
        engine = self._app.client.engine
        # The engine's list leaves out failed jobs, and old jobs that are kept only for their dependants.
        found = (
            {} if since else dict.fromkeys(run(engine.select(Query((State.COMPLETED,)), 0, _NO_LIMIT))[0], 0)
        )
        for failed in self._summaries(run(engine.select(Query((State.FAILED,)), 0, _NO_LIMIT))[0]):
            if (at := failed.details.finished or 0) >= since:
                found[failed.key] = at
        for key, at in run(admin_of(engine).finished_since(since)).items():
            found[key] = max(at, found.get(key, 0))  # A job that was retried has finished more than once.
        return found

    def _summaries(self, keys: list[int]) -> Iterator[Record]:
        for start in range(0, len(keys), MAX_BATCH_JOBS // 2):
            yield from run(read_jobs(self._app.client.engine, keys[start : start + MAX_BATCH_JOBS // 2]))

    def _jobs(self, keys: list[int]) -> Iterator[Document]:
        engine = self._app.client.engine
        for start in range(0, len(keys), _FETCHED_AT_ONCE):
            piece = keys[start : start + _FETCHED_AT_ONCE]
            _, logs = run(read_logs(engine.logs, map(job_log, piece)))
            run(self._app.client.redactions.refresh())
            for record in run(read_jobs(engine, piece, Detail.FULL)):
                lines = logs[job_log(record.key)]
                try:
                    document = self._job(
                        record, self._app.client.signature_of(record), lines, strictly_jsonable
                    )
                except UnstorableValue:
                    # Without the task's classes, its models are read as they were stored.
                    document = self._job(record, Signature(_NAME), lines, jsonable)
                yield document

    def _job(
        self, record: Record, signature: Signature, logs: list[LogLine], as_json: Callable[[Any], Any]
    ) -> Document:
        namespace, info = self._app.namespace, self._app.client.describe(record, signature)
        document: Document = _plain(structs.replace(info, **_USERS_FIELDS))
        document |= {"_id": f"{namespace}:{id_of(record.key)}", "namespace": namespace, "logs": _plain(logs)}
        for name, blank in _USERS_FIELDS.items():
            if (value := getattr(info, name)) != blank:
                # A model's own JSON might spell out its secret.
                plain = jsonable(value) if holds_secret(value) else as_json(value)
                document[name] = self._queryable(document["_id"], name, plain)
        return document

    def _queryable(self, job: str, field: str, plain: object) -> Any:
        """The value in its JSON form. If MongoDB cannot hold that, it is JSON text, in parts if it is large."""
        text = json.dumps(plain)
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
        """Give a document an id that comes from its content, so that writing it twice adds nothing."""
        document["namespace"] = self._app.namespace
        return document | {"_id": hashlib.blake2b(msgpack.encode(document), digest_size=16).hexdigest()}

    def _stage(self, collection: str, documents: Iterable[Document]) -> None:
        """Enqueue jobs that write the documents, each with about 1 MiB of them."""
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


def _update_for(document: Document) -> UpdateOne:
    """A job may be archived again after the store has dropped its logs, so having none does not erase earlier ones."""
    selector = {"_id": document.pop("_id")}
    defaults = {"$setOnInsert": {"logs": document.pop("logs")}} if document.get("logs") == [] else {}
    return UpdateOne(selector, {"$set": document} | defaults, upsert=True)


def _plain(value: object) -> Any:
    return msgspec.to_builtins(value, builtin_types=(datetime,))
