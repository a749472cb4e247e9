"""Values with no annotation: they arrive equal and of the same type, or are refused."""

import collections
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.codec.exact import assert_arrives, delivered, fingerprint, taking
from treadle import UnreadableValue, UnstorableValue
from treadle.codec.results import decode_success, encode_success
from treadle.codec.values import PLAIN
from treadle.model.limits import MAX_VALUE_BYTES

seeded = settings(derandomize=True, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck))

texts = st.text(st.characters(exclude_categories=()) | st.sampled_from("\ud800\udfff\0/"), max_size=5)
zones = st.sampled_from(
    [
        None,
        UTC,
        ZoneInfo("UTC"),
        ZoneInfo("Europe/Berlin"),
        timezone(timedelta(seconds=-1, microseconds=1), "odd"),
    ]
)
leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.sampled_from([2**63, 2**64 - 1, 2**64, -(2**63), -(2**63) - 1, -(2**127)]),
    st.floats(),
    st.complex_numbers(),
    texts,
    st.binary(max_size=5),
    st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=zones),
    st.dates(),
    st.times(timezones=zones),
    st.timedeltas(),
    st.uuids(),
    st.decimals().filter(lambda number: not number.is_snan()),
    texts.map(Path),
    texts.map(PurePosixPath),
)
keys = st.recursive(leaves, lambda inner: st.frozensets(inner) | st.lists(inner).map(tuple), max_leaves=3)
values = st.recursive(
    keys | st.sets(keys, max_size=3) | st.binary(max_size=3).map(bytearray),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys | texts, inner),
    max_leaves=8,
)


@seeded
@given(values)
def test_a_value_arrives_as_a_stored_value_an_argument_and_a_result(value):
    sent = fingerprint(value)
    assert fingerprint(PLAIN.decode(PLAIN.encode(value))) == sent
    assert fingerprint(delivered(value, Any)) == sent
    assert fingerprint(decode_success(PLAIN, encode_success(PLAIN, 0, 0, "", value)).value) == sent


@pytest.mark.parametrize(
    "value",
    [
        {1: "int", "1": "text", b"1": "bytes", 1.5: "float", None: "none", False: "bool"},
        {(1, 2): {frozenset({3}): [(), set(), {}]}},
        [[[{"deep": [(1,)]}]]],
        {"\ud800": "\udfff"},
        [0.0, -0.0, float("inf"), 1, True, 1.0],
        datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
        [datetime.min, datetime.max.replace(tzinfo=UTC), date.max, time.max, timedelta.min],
        [Decimal("1.10"), Decimal("-0E+7"), UUID(int=0), PureWindowsPath("C:/a b/c"), Path()],
        msgspec.UNSET,
        [10**5000],
    ],
)
def test_awkward_values(value):
    assert_arrives(value, Any)


def test_the_short_cut_for_known_scalars_changes_nothing():
    signature = taking(Any)
    for value in (1, 2**64, -(2**70), "a", "\ud800", b"b", 1.5, None, True):
        for _ in range(2):
            assert fingerprint(signature.read(signature.encode([value], {}))[0]) == fingerprint([value])
    with pytest.raises(UnstorableValue, match="16 MiB"):
        signature.encode(["x" * MAX_VALUE_BYTES], {})


class SummerTime(tzinfo):
    """Like many hand-written zones, it gives its winter offset when asked with no date."""

    def utcoffset(self, moment):
        return timedelta(hours=1) + self.dst(moment)

    def dst(self, moment):
        return timedelta(hours=moment is not None and 3 < moment.month < 11)

    def tzname(self, moment):
        return "local"


UNSTORABLE = [
    collections.deque([1]),
    collections.namedtuple("Pair", "a b")(1, 2),
    datetime(2025, 7, 1, tzinfo=SummerTime()),
    Fraction(1, 3),
    range(3),
    memoryview(b"a"),
    msgspec.Raw(b"\x01"),
    msgspec.msgpack.Ext(1, b"\x90"),
    iter([1]),
    int,
]


@pytest.mark.parametrize("value", UNSTORABLE, ids=lambda value: type(value).__name__)
def test_what_would_arrive_changed_is_refused_wherever_it_stands(value):
    places = [value, [1, value], {"a": [value]}, (value,)]
    if isinstance(value, str | int | bytes | tuple):
        places += [{value: 1}, {"a": 1, value: 1}, {value}]
    for place in places:
        with pytest.raises(UnstorableValue):
            PLAIN.encode(place)


WRAPPERS = [
    lambda inner: [inner],
    lambda inner: (inner,),
    lambda inner: {"k": inner},
    lambda inner: {1: inner},
]


def nested(wrap, levels, value=0):
    for _ in range(levels):
        value = wrap(value)
    return value


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_hundred_levels_arrive_and_more_are_refused(wrap):
    assert_arrives(nested(wrap, 100), Any)
    assert PLAIN.decode(PLAIN.encode(nested(wrap, 100))) == nested(wrap, 100)
    for levels in (101, 50_000):
        for encode in (PLAIN.encode, lambda value: taking(Any).encode([], {"value": value})):
            with pytest.raises(UnstorableValue, match="100 levels"):
                encode(nested(wrap, levels))


def test_the_size_limit_is_exact():
    assert len(PLAIN.encode(bytes(MAX_VALUE_BYTES - 5))) == MAX_VALUE_BYTES
    for value in (bytes(MAX_VALUE_BYTES - 4), "é" * (MAX_VALUE_BYTES // 2), 1 << 8 * MAX_VALUE_BYTES):
        with pytest.raises(UnstorableValue, match="16 MiB"):
            PLAIN.encode(value)


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    ("wrap", "hint"),
    [
        (lambda inner: (inner, inner), Any),
        (lambda inner: {1: inner, (): inner}, Any),
        (lambda inner: [inner] * 5000, Any),
        (lambda inner: [inner] * 5000, nested(lambda inner: list[inner], 60, int)),
    ],
)
def test_a_small_value_that_unfolds_without_end_is_refused(wrap, hint):
    with pytest.raises(UnstorableValue, match="16 MiB"):
        taking(hint).encode([nested(wrap, 60)], {})


def test_a_shared_part_arrives_in_each_place():
    shared = tuple(range(2000))
    assert_arrives([shared, shared, [shared], tuple(range(1, 2001))], Any)


@seeded
@given(st.binary(max_size=8), st.integers(-1, 24))
def test_any_bytes_give_a_value_or_a_clear_error(data, code):
    for stored in (data, msgspec.msgpack.encode(msgspec.msgpack.Ext(code, data))):
        try:
            PLAIN.decode(stored)
        except UnreadableValue as error:
            assert "cannot be read" in str(error)
