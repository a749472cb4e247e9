"""Packs the arguments of a call, and unpacks its reply."""

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from io import BytesIO
from typing import Any, TypeAlias

from msgspec import json

_BYTEA = 17  # The number by which PostgreSQL knows the type.
_ARRAY_HEADER = struct.Struct("!5i")
_unpack_key = struct.Struct("!q").unpack
_pack_size = struct.Struct("!i").pack

as_json = json.Encoder().encode


class Literal(bytes):
    """An argument in the form that it would have between quotes in SQL. Plain bytes are sent as they are."""

    __slots__ = ()


Argument: TypeAlias = bytes | str | int | float | None
Decoder: TypeAlias = Callable[[bytes], Any]


def pack(arguments: Sequence[Argument]) -> tuple[list[bytes | None], list[bool]]:
    """Return the arguments' bytes, and for each whether it is in the binary format."""
    values: list[bytes | None] = []
    are_binary = []
    for argument in arguments:
        if isinstance(argument, (int, float)):
            values.append(b"%r" % argument)
            are_binary.append(False)
        else:
            values.append(argument.encode() if isinstance(argument, str) else argument)
            are_binary.append(type(argument) is not Literal)
    return values, are_binary


def numbers(values: Sequence[int]) -> Literal:
    """Pack an array of whole numbers."""
    return Literal(b"{%b}" % as_json(values if type(values) is list else list(values))[1:-1])


def words(values: Iterable[object]) -> Literal:
    """Pack an array of values that need no quotes, such as states and floats."""
    return Literal(f"{{{','.join(map(str, values))}}}".encode())


def blobs(values: Sequence[bytes]) -> bytes:
    """Pack an array of bytea, in the binary format: a header, and then each value after its size."""
    parts = [_ARRAY_HEADER.pack(1, 0, _BYTEA, len(values), 1)] * (1 + 2 * len(values))
    parts[1::2], parts[2::2] = map(_pack_size, map(len, values)), values
    return b"".join(parts)


def texts(values: Iterable[str]) -> bytes:
    """Pack text as an array of bytea."""
    return blobs(list(map(str.encode, values)))


def first_key(reply: bytes) -> int:
    """Unpack the reply to an insert of plain jobs."""
    key: int = _unpack_key(reply)[0]
    return key


def columns(array: bytes, rows: int) -> list[list[int]]:
    """Unpack an array of bigint in the binary format, which holds several columns of this length."""
    return list(map(list, struct.iter_unpack("!" + "4xq" * rows, array[_ARRAY_HEADER.size :])))


def decoder_for(kind: Any) -> Decoder:
    """Return a function that unpacks replies whose value has this type."""
    return partial(_unpack, json.Decoder(tuple[kind, list[int | None]]))


def _unpack(decoder: json.Decoder[Any], reply: bytes) -> tuple[Any, list[Any]]:
    """Return the value and the blobs that the SQL function `reply` has joined. A blob that was NULL is None."""
    end = reply.index(0)
    value, sizes = decoder.decode(memoryview(reply)[:end])
    rest = BytesIO(reply)
    rest.seek(end + 1)
    if None in sizes:
        return value, [None if size is None else rest.read(size) for size in sizes]
    return value, list(map(rest.read, sizes))
