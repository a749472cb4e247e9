"""Stores numpy's arrays, masked arrays and scalars as a dtype, a shape and the raw bytes of their items.

numpy is imported only to read one of them. A process that has one to write has imported it already.
"""

import math
import sys
from typing import Any, NamedTuple

from msgspec import msgpack

from treadle.codec.errors import MissingType, UnstorableType

_VARIABLE_TEXT = "T"  # This is StringDType, whose items point to memory outside the array.


class StoredArray(NamedTuple):
    """The stored form of an array. A scalar has no shape. A masked array has its mask and fill value as arrays."""

    dtype: Any
    shape: list[int] | None
    fortran: bool
    items: memoryview
    mask: "StoredArray | None" = None
    fill: "StoredArray | None" = None
    hard_mask: bool = False


# The items are decoded as a view of the stored bytes, so that they are copied only once.
_decode = msgpack.Decoder(StoredArray).decode


def loaded_numpy() -> Any:
    """Return numpy if this process has imported it, and otherwise None."""
    numpy = sys.modules.get("numpy")
    return numpy if hasattr(numpy, "ndarray") else None


def is_array_class(kind: type) -> bool:
    return bool((numpy := loaded_numpy()) and issubclass(kind, numpy.ndarray))


def is_scalar_class(kind: type) -> bool:
    return bool((numpy := loaded_numpy()) and issubclass(kind, numpy.generic))


def is_masked_class(kind: type) -> bool:
    return kind is getattr(sys.modules.get("numpy.ma"), "MaskedArray", None)


def travels_whole(kind: type) -> bool:
    """Return whether a class is one of those that are stored here. Other subclasses of `ndarray` are not."""
    return is_scalar_class(kind) or is_masked_class(kind) or kind is getattr(loaded_numpy(), "ndarray", None)


def to_plain(value: Any, *, keep_order: bool = True) -> StoredArray:
    """Take an array or a scalar apart. Unless it has gaps, the result shares its memory."""
    numpy = loaded_numpy()
    if is_masked_class(type(value)):
        if type(value.data) is not numpy.ndarray:
            raise UnstorableType(
                f"A masked array over a {type(value.data).__name__} cannot be stored. Mask a plain array."
            )
        parts = (value.data, numpy.ma.getmaskarray(value), numpy.asarray(value.fill_value))
        data, mask, fill = (to_plain(part, keep_order=keep_order) for part in parts)
        return data._replace(mask=mask, fill=fill, hard_mask=bool(value.hardmask))
    array = numpy.asarray(value)
    dtype, shape = _describe(array.dtype), None if is_scalar_class(type(value)) else list(array.shape)
    if dtype == _VARIABLE_TEXT:
        return StoredArray(dtype, shape, False, memoryview(msgpack.encode(array.ravel().tolist())))
    if _size_of_fields(array.dtype) < array.itemsize:
        # The gaps between fields may hold other columns or stale memory, which must be neither stored nor hashed.
        array = _copy_fields(array, numpy.zeros(array.shape, array.dtype))
    fortran = keep_order and array.flags.fnc
    items = array.ravel("F" if fortran else "C").view(numpy.uint8) if array.nbytes else b""
    return StoredArray(dtype, shape, fortran, memoryview(items))


def _describe(dtype: Any) -> Any:
    """Return a dtype as plain data, from which `_dtype` makes an equal one."""
    numpy = loaded_numpy()
    if dtype.metadata:
        raise UnstorableType(
            "A numpy array cannot be stored with the metadata of its dtype. Use a plain dtype."
        )
    if dtype.subdtype:
        return [_describe(dtype.base), list(dtype.shape)]
    if dtype.names is not None:
        fields = [dtype.fields[name] for name in dtype.names]
        titles = [field[2] if len(field) > 2 else None for field in fields]
        if all(isinstance(title, str | None) for title in titles):
            return {
                "names": list(dtype.names),
                "formats": [_describe(field[0]) for field in fields],
                "offsets": [field[1] for field in fields],
                "titles": titles,
                "itemsize": dtype.itemsize,
                "aligned": dtype.isalignedstruct,
            }
    elif dtype.kind == "O":
        raise UnstorableType(
            "A numpy array with the dtype object cannot be stored, since it holds pointers to Python objects. "
            "Give it another dtype with astype(), or pass its tolist()."
        )
    elif dtype.kind == _VARIABLE_TEXT:
        if dtype == numpy.dtype(_VARIABLE_TEXT):
            return _VARIABLE_TEXT
    elif (
        dtype.isbuiltin != 2 and dtype.str[0] in "<>|" and numpy.dtype(dtype.str) == dtype
    ):  # 2 is an add-on.
        return dtype.str
    raise UnstorableType(
        f"A numpy array with the dtype {dtype} cannot be stored, since the dtype could not be rebuilt. "
        "Give it a standard one with astype()."
    )


def _size_of_fields(dtype: Any) -> int:
    """Return how many bytes of an item hold data."""
    if dtype.base.names is None:
        return int(dtype.itemsize)
    return int(math.prod(dtype.shape)) * sum(_size_of_fields(dtype.base[name]) for name in dtype.base.names)


def _copy_fields(source: Any, target: Any) -> Any:
    if source.dtype.names is None:
        target[...] = source
    for name in source.dtype.names or ():
        _copy_fields(source[name], target[name])
    return target


def read(data: bytes | memoryview) -> Any:
    """Rebuild an array from its encoded `StoredArray`. It owns its memory, so it is aligned and writable."""
    stored = _decode(data)
    try:
        import numpy
    except ImportError:
        raise MissingType(
            "The stored value is a numpy array. Install numpy to read it.",
            stand_in=f"<numpy array of shape {tuple(stored.shape or ())}>",
        ) from None
    return _rebuild(numpy, stored)


def in_one_order(data: bytes | memoryview) -> StoredArray:
    """Return an encoded `StoredArray` with its items in C order, so that equal arrays have equal forms."""
    stored = _decode(data)
    return to_plain(read(data), keep_order=False) if stored.fortran or stored.mask else stored


def _rebuild(numpy: Any, stored: StoredArray) -> Any:
    dtype, shape, order = _dtype(numpy, stored.dtype), stored.shape or (), "F" if stored.fortran else "C"
    if stored.dtype == _VARIABLE_TEXT:
        array = numpy.array(msgpack.decode(stored.items, type=list[str]), dtype).reshape(shape)
    elif dtype.hasobject:
        raise ValueError("an array's items would be taken for pointers")
    elif math.prod(shape) * dtype.itemsize != len(stored.items):
        raise ValueError("an array's size does not match its shape")
    else:
        array = numpy.ndarray(shape, dtype, order=order)
        if stored.items:
            array.ravel(order).view(numpy.uint8)[:] = numpy.frombuffer(stored.items, numpy.uint8)
    if stored.mask and stored.fill:
        array = numpy.ma.MaskedArray(array, _rebuild(numpy, stored.mask), hard_mask=stored.hard_mask)
        # A default fill value need not fit the dtype, so setting it could change it.
        if (fill := _rebuild(numpy, stored.fill)).tobytes() != numpy.asarray(array.fill_value).tobytes():
            array.fill_value = fill
    return array[()] if stored.shape is None else array


def _dtype(numpy: Any, plain: Any) -> Any:
    if isinstance(plain, list):
        return numpy.dtype((_dtype(numpy, plain[0]), tuple(plain[1])))
    if isinstance(plain, dict):
        return numpy.dtype(plain | {"formats": [_dtype(numpy, each) for each in plain["formats"]]})
    return numpy.dtype(plain)
