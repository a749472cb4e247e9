"""A sink that upserts into a MongoDB collection. It needs the extra `mongo`."""

import re
import uuid
from array import array
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from datetime import datetime
from enum import Enum
from typing import Any

import bson
import msgspec
from pymongo import ReplaceOne, UpdateOne
from pymongo.collection import Collection
from pymongo.errors import BulkWriteError, ConnectionFailure, PyMongoError

from treadle.codec.jsonable import cached_model_of, fields_of, is_plain_numpy, json_object, strictly_jsonable
from treadle.engines.ops import Blocking, Op, twins
from treadle.ingest.sinks.items import checked_items
from treadle.ingest.sinks.outage import postponed
from treadle.model.errors import InvalidArguments, UnstorableValue
from treadle.tasks.context import current

_SCALARS = {str, int, float, bool, type(None)}
_LEFT_TO_BSON = (
    datetime,
    bytes,
    re.Pattern,
    bson.Binary,
    bson.Code,
    bson.DatetimeMS,
    bson.DBRef,
    bson.Decimal128,
    bson.Int64,
    bson.MaxKey,
    bson.MinKey,
    bson.ObjectId,
    bson.Regex,
    bson.Timestamp,
)
# The server's codes for a write concern that it can never meet: UnknownReplWriteConcern, UnsatisfiableWriteConcern.
_IMPOSSIBLE_WRITE_CONCERNS = {79, 100}


class MongoSink:
    """Writes items to a MongoDB collection, in such a way that running a batch again adds nothing.

    A document's `_id` is the field that `key` names. By default it is the item's own `_id`, or its id in the batch.
    """

    def __init__(self, collection: Collection[Any], *, key: str = "_id") -> None:
        self.collection = collection
        self._key = key

    def _write(self, items: Sequence[Any], ids: Sequence[Any] | None = None) -> Op[None]:
        """Upsert a document for each item. `ids` is needed where the items are not the batch's, one for one."""
        documents = [_document(item) for item in checked_items(items)]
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
        writes = [ReplaceOne({"_id": _literal(each["_id"])}, each, upsert=True) for each in documents]
        yield Blocking(copy_context().run, write_in_order, self.collection, writes)

    write, awrite = twins(_write)


def write_in_order(collection: Collection[Any], writes: Sequence[ReplaceOne[Any] | UpdateOne]) -> None:
    """Make the writes, so that the last of two with one id stays. If MongoDB is away, the job is postponed."""
    if not writes:
        return
    try:
        collection.bulk_write(writes)
    except PyMongoError as error:
        if not _is_outage(error):
            raise
        raise postponed(f"the collection {collection.name}", error) from error


def _is_outage(error: PyMongoError) -> bool:
    """Whether the same write may succeed later, with no change to the documents or the settings."""
    if isinstance(error, BulkWriteError) and not error.details["writeErrors"]:
        codes = {each.get("code") for each in error.details["writeConcernErrors"]}
        return codes.isdisjoint(_IMPOSSIBLE_WRITE_CONCERNS)
    return error.timeout or isinstance(error, ConnectionFailure)


def _literal(document_id: Any) -> Any:
    """Refuse an id that a filter would read as an operator, since it would match other documents."""
    if isinstance(document_id, dict) and any(str(name).startswith("$") for name in document_id):
        raise InvalidArguments("A document's id cannot have a field that starts with $.")
    if isinstance(document_id, re.Pattern | bson.Regex):
        raise InvalidArguments("A document's id cannot be a regular expression.")
    return document_id


def _item_ids(items: int) -> list[str]:
    job = current.get(None)
    return job.item_ids if job and job.host else [uuid.uuid4().hex for _ in range(items)]


def _document(item: Any) -> dict[str, Any]:
    plain = _for_bson(item)
    return plain if isinstance(plain, dict) else {"value": plain}


def _for_bson(value: Any) -> Any:
    """The value in types that BSON has. What BSON lacks takes its JSON form, or is refused if it has none."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Enum):
        return _for_bson(value.value)
    if isinstance(value, _LEFT_TO_BSON):
        return value
    if isinstance(value, float):
        return float(value)
    if isinstance(value, Mapping):
        return json_object(
            [
                [key if type(key) is str else strictly_jsonable(key), _for_bson(item)]
                for key, item in value.items()
            ]
        )
    if isinstance(value, list | tuple | set | frozenset | deque | array):
        return list(map(_for_bson, value))
    if is_plain_numpy(value):
        return _for_bson(value.tolist())
    if isinstance(value, msgspec.Struct):  # msgspec applies its renamed fields and its tag
        return _for_bson(msgspec.to_builtins(value, builtin_types=_LEFT_TO_BSON, enc_hook=_for_bson))
    kind: Any = type(value)
    if model := cached_model_of(kind):
        with suppress(UnstorableValue):  # a pydantic model may still know how to write the field
            return _for_bson(fields_of(model, value))
    return strictly_jsonable(value)
