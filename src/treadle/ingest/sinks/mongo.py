"""A sink that upserts into a MongoDB collection. It needs the extra `mongo`."""

import uuid
from collections.abc import Iterable, Sequence
from contextvars import copy_context
from datetime import datetime
from typing import Any

import msgspec
from bson import Decimal128, ObjectId
from pymongo import ReplaceOne
from pymongo.collection import Collection
from pymongo.errors import BulkWriteError, ConnectionFailure, PyMongoError

from treadle.codec.jsonable import jsonable
from treadle.codec.models import PydanticModel, model_of
from treadle.engines.ops import Blocking, Op, twins
from treadle.ingest.sinks.outage import postponed
from treadle.model.errors import InvalidArguments
from treadle.tasks.context import current

_LEFT_TO_BSON = (datetime, bytes, ObjectId, Decimal128)


class MongoSink:
    """A document's `_id` is its field `key`, else its own `_id`, else its item's id. So a rerun adds nothing."""

    def __init__(self, collection: Collection[Any], *, key: str = "_id") -> None:
        self.collection = collection
        self._key = key

    def _write(self, items: Sequence[Any], ids: Sequence[Any] | None = None) -> Op[None]:
        """Upsert a document for each item. `ids` is needed where the items are not the batch's, one for one."""
        documents = [_document(item) for item in items]
        if self._key != "_id":
            if any(each.get(self._key) is None for each in documents):
                raise InvalidArguments(f"An item lacks the sink's key, {self._key!r}.")
            documents = [each | {"_id": each[self._key]} for each in documents]
        elif any(each.get("_id") is None for each in documents):
            ids = _item_ids(len(documents)) if ids is None else ids
            if len(ids) != len(documents):
                raise InvalidArguments(
                    f"There are {len(documents)} items and {len(ids)} ids. Pass ids=, or give the sink a key=."
                )
            documents = [
                each | {"_id": id} if each.get("_id") is None else each
                for id, each in zip(ids, documents, strict=True)
            ]
        yield Blocking(copy_context().run, upsert, self.collection, documents)

    write, awrite = twins(_write)


def upsert(collection: Collection[Any], documents: Iterable[dict[str, Any]]) -> None:
    """In order, so that the last of two with one id stays."""
    if not (writes := [ReplaceOne({"_id": _literal(each["_id"])}, each, upsert=True) for each in documents]):
        return
    try:
        collection.bulk_write(writes)
    except PyMongoError as error:
        if not _is_outage(error):
            raise
        raise postponed(f"the collection {collection.name}", error) from error


def _is_outage(error: PyMongoError) -> bool:
    """A bulk write with no error of a document's own has only missed its write concern."""
    unconfirmed = isinstance(error, BulkWriteError) and not error.details["writeErrors"]
    return unconfirmed or error.timeout or isinstance(error, ConnectionFailure)


def _literal(document_id: Any) -> Any:
    """An id goes into a filter, where an operator would match other documents."""
    if isinstance(document_id, dict) and any(str(name).startswith("$") for name in document_id):
        raise InvalidArguments("A document's id cannot have a field that starts with $.")
    return document_id


def _item_ids(items: int) -> list[str]:
    job = current.get(None)
    return job.item_ids if job and job.host else [uuid.uuid4().hex for _ in range(items)]


def _document(item: Any) -> dict[str, Any]:
    plain = msgspec.to_builtins(item, builtin_types=_LEFT_TO_BSON, str_keys=True, enc_hook=_stand_in)
    return plain if isinstance(plain, dict) else {"value": plain}


def _stand_in(value: Any) -> Any:
    """msgspec does not know pydantic, whose times and bytes must reach BSON as other models' do."""
    return dict(value) if isinstance(model_of(type(value)), PydanticModel) else jsonable(value)
