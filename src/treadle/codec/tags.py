"""The standard types that MessagePack lacks, each with its extension code and its plain form.

The codes are part of the stored format: never change or reuse one.
"""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from itertools import chain
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from msgspec import UNSET, UnsetType

from treadle.model.errors import JobCancelled, JobFailed, UnstorableValue

MODEL_CODE, REGISTERED_CODE, SECRET_CODE, ARRAY_CODE = 0, 21, 22, 23
_MICROSECOND = timedelta(microseconds=1)
_SEASONS = (datetime(2025, 1, 15), datetime(2025, 7, 15))


class Tag(NamedTuple):
    code: int
    to_plain: Callable[[Any], Any]
    from_plain: Callable[[Any], Any]


def _zone_to_plain(zone: tzinfo | None) -> Any:
    if zone is None:
        return None
    if isinstance(zone, ZoneInfo) and zone.key:
        return zone.key
    offset = zone.utcoffset(None)
    if offset is None or not (type(zone) is timezone or _never_changes(zone, offset)):
        raise UnstorableValue(f"The time zone {zone!r} cannot be stored. Use zoneinfo.ZoneInfo(name).")
    name = zone.tzname(None)
    return [offset // _MICROSECOND] + ([name] if name and name != timezone(offset).tzname(None) else [])


def _never_changes(zone: tzinfo, offset: timedelta) -> bool:
    """Return whether a zone has this offset all year.

    The offset alone does not tell, since some zones with summer time give their winter offset when asked with no
    date.
    """
    return all(season.replace(tzinfo=zone).utcoffset() == offset for season in _SEASONS)


def _zone(plain: Any) -> tzinfo | None:
    if isinstance(plain, list):
        return timezone(plain[0] * _MICROSECOND, *plain[1:])
    return None if plain is None else ZoneInfo(plain)


def _date_parts(day: date) -> list[int]:
    return [day.year, day.month, day.day]


def _time_parts(clock: time | datetime) -> list[Any]:
    zone = _zone_to_plain(clock.tzinfo)
    return [clock.hour, clock.minute, clock.second, clock.microsecond, zone, clock.fold]


def _with_zone(kind: Callable[..., Any]) -> Callable[[list[Any]], Any]:
    return lambda parts: kind(*parts[:-2], tzinfo=_zone(parts[-2]), fold=parts[-1])


# The items of these containers may need tags too. A dict is tagged only if one of its keys needs a tag.
CONTAINERS: dict[type, Tag] = {
    tuple: Tag(1, iter, tuple),
    set: Tag(2, iter, set),
    frozenset: Tag(3, iter, frozenset),
    dict: Tag(
        4,
        lambda d: chain.from_iterable(d.items()),
        lambda flat: dict(zip(flat[::2], flat[1::2], strict=True)),
    ),
}

# An int is tagged only past 64 bits, and a str only when it holds a lone surrogate.
LEAVES: dict[type, Tag] = {
    int: Tag(
        5,
        lambda number: number.to_bytes(number.bit_length() // 8 + 1, signed=True),
        lambda data: int.from_bytes(data, signed=True),
    ),
    str: Tag(6, lambda s: s.encode(errors="surrogatepass"), lambda data: data.decode(errors="surrogatepass")),
    bytearray: Tag(7, bytes, bytearray),
    complex: Tag(8, lambda z: [z.real, z.imag], lambda parts: complex(*parts)),
    datetime: Tag(9, lambda moment: _date_parts(moment) + _time_parts(moment), _with_zone(datetime)),
    date: Tag(10, _date_parts, lambda parts: date(*parts)),
    time: Tag(11, _time_parts, _with_zone(time)),
    timedelta: Tag(12, lambda span: [span.days, span.seconds, span.microseconds], lambda p: timedelta(*p)),
    UUID: Tag(13, lambda uuid: uuid.bytes, lambda data: UUID(bytes=data)),
    Decimal: Tag(14, str, Decimal),
    type(Path()): Tag(15, str, Path),
    PurePosixPath: Tag(16, str, PurePosixPath),
    PureWindowsPath: Tag(17, str, PureWindowsPath),
    UnsetType: Tag(18, lambda _: None, lambda _: UNSET),
    JobFailed: Tag(19, lambda error: [str(error), error.traceback], lambda parts: JobFailed(*parts)),
    JobCancelled: Tag(20, str, JobCancelled),
}

SCALARS = frozenset({type(None), bool, int, float, str, bytes})
LEAF_TYPES = SCALARS.union(LEAVES)
CONTAINER_TYPES = frozenset({list, *CONTAINERS})
FROM_PLAIN = {tag.code: tag.from_plain for tag in (CONTAINERS | LEAVES).values()}
