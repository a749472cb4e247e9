"""Hashes a call's arguments, so that equal calls get the same hash however they were written, in any process."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import msgpack

from treadle.codec import arrays, tags
from treadle.codec.signature import Signature
from treadle.codec.values import pack

_SETS = {tags.CONTAINERS[set].code, tags.CONTAINERS[frozenset].code}
_DICT = tags.CONTAINERS[dict].code


def fingerprint(signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    parameters = signature.python.parameters
    args, kwargs = signature.as_sent(args, kwargs)
    given = {
        name: value
        for name, value in signature.python.bind(*args, **kwargs).arguments.items()
        if not _is_default(value, parameters[name].default)
    }
    stored = signature.codec.encode_call((), given, None)
    return hashlib.blake2b(_canonical(msgpack.decode(stored)), digest_size=16).hexdigest()


def _is_default(value: Any, default: Any) -> bool:
    if type(value) is not type(default):
        return False
    try:
        return (value == default) is True  # Arrays are compared item by item.
    except ValueError:  # There are arrays inside it.
        return False


def fingerprint_of_calls(calls: Iterable[tuple[str, bytes]]) -> str:
    """Hash a series of calls, each given as its task's name and its encoded body. Their options are left out."""
    digest = hashlib.blake2b(digest_size=16)
    for task, body in calls:
        args, kwargs, _ = msgpack.decode(body)
        digest.update(_canonical([task, args, kwargs]))
    return digest.hexdigest()


def _canonical(stored: Any) -> bytes:
    """Encode a stored value again, with the items of every dict, set and array in one order."""
    if isinstance(stored, list):
        return pack(["list", *map(_canonical, stored)])
    if isinstance(stored, dict):
        return pack(["dict", *sorted(_canonical([key, item]) for key, item in stored.items())])
    if not isinstance(stored, msgpack.Ext):
        return pack(stored)
    if stored.code == tags.ARRAY_CODE:
        return pack([stored.code, arrays.in_one_order(memoryview(stored.data))])
    content = msgpack.decode(stored.data)
    if stored.code == _DICT:
        return pack(["dict", *sorted(_canonical(content[at : at + 2]) for at in range(0, len(content), 2))])
    return pack(
        [stored.code, sorted(map(_canonical, content)) if stored.code in _SETS else _canonical(content)]
    )
