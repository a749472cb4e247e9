"""Subclasses and other lookalikes arrive as the types that they stand for, unless that would lose data."""

import enum
from collections import ChainMap, Counter, OrderedDict, defaultdict, namedtuple
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import numpy as np
import pydantic
import pytest

from tests.codec.exact import assert_arrives, delivered, fingerprint, received, returned, taking
from tests.support import drain
from treadle import InvalidArguments, UnstorableValue
from treadle.codec.shapes import Mode
from treadle.codec.values import PLAIN

Colour = enum.StrEnum("Colour", "RED")
Level = enum.IntEnum("Level", "LOW")
OldStyle = enum.Enum("OldStyle", {"ONE": "one"}, type=str)
AMBIGUOUS = (2025, 10, 26, 2, 30, 0, 0, ZoneInfo("Europe/Berlin"))


def subclass(base, *arguments, **keywords):
    return type("Sub", (base,), {})(*arguments, **keywords)


class Sourced(str):
    def __init__(self, text):
        self.source = object()


class Precise(datetime):
    """Like pandas' Timestamp, it differs from a datetime if it has nanoseconds."""

    nanosecond = 1

    def __eq__(self, other):
        return not self.nanosecond and super().__eq__(other)

    __hash__ = datetime.__hash__


def reordered():
    ordered = OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    return ordered


HASHABLE = [
    (Colour.RED, "red"),
    (OldStyle.ONE, "one"),
    (Level.LOW, 1),
    (np.float64(0.1), 0.1),
    (np.float32(0.5), 0.5),
    (np.float16("nan"), float("nan")),
    (np.int64(-3), -3),
    (np.uint64(2**64 - 1), 2**64 - 1),
    (np.bool_(True), True),
    (np.complex64(1j), 1j),
    (np.str_("é"), "é"),
    (np.bytes_(b"a"), b"a"),
    (subclass(Decimal, "1.10"), Decimal("1.10")),
    (subclass(UUID, int=7), UUID(int=7)),
    (subclass(timedelta, 1, 2, 3), timedelta(1, 2, 3)),
    (subclass(datetime, *AMBIGUOUS, fold=1), datetime(*AMBIGUOUS, fold=1)),
    (subclass(tuple, [1]), (1,)),
    (subclass(frozenset, [1]), frozenset([1])),
]
OTHERS = [
    (reordered(), {"b": 2, "a": 1}),
    (defaultdict(list, a=[Level.LOW]), {"a": [1]}),
    (Counter("aa"), {"a": 2}),
    (MappingProxyType({1: 2}), {1: 2}),
    (subclass(list, [1]), [1]),
    (subclass(set, [1]), {1}),
]


def assert_becomes(value, hint, plain):
    before = fingerprint(value)
    assert fingerprint(delivered(value, hint)) == fingerprint(returned(value, hint)) == fingerprint(plain)
    assert fingerprint(value) == before


@pytest.mark.parametrize(("value", "plain"), HASHABLE + OTHERS, ids=lambda each: type(each).__name__)
def test_a_lookalike_arrives_as_its_plain_type(value, plain):
    kind = type(plain)
    for hint in (Any, kind, kind | None):
        assert_becomes(value, hint, plain)
    for hint in (Any, dict[str, list[tuple[kind, int]]]):
        assert_becomes({"a": [(value, 1)]}, hint, {"a": [(plain, 1)]})


@pytest.mark.parametrize(("value", "plain"), HASHABLE, ids=lambda each: type(each).__name__)
def test_a_lookalike_can_be_a_key(value, plain):
    for hint in (Any, dict[type(plain), set[type(plain)]]):
        assert_becomes({value: {value}}, hint, {plain: {plain}})


def test_djangos_strings_and_choices():
    from django.db.models import IntegerChoices, TextChoices
    from django.utils.datastructures import MultiValueDict
    from django.utils.functional import Promise, lazystr
    from django.utils.safestring import SafeString

    values = [SafeString("A"), TextChoices("Grade", "A").A, lazystr("A")]
    for hint in (Any, list[str], list[str | Promise]):
        assert_becomes(values, hint, ["A"] * 3)
    assert_becomes(IntegerChoices("Rank", "FIRST").FIRST, int, 1)
    assert_arrives(SafeString("A"), SafeString)
    with pytest.raises(UnstorableValue, match="plain dict cannot hold all of it"):
        delivered(MultiValueDict({"a": [1, 2]}), dict)


@dataclass(frozen=True)
class Data:
    text: str


@attrs.frozen
class Attrs:
    text: str


class Struct(msgspec.Struct, frozen=True):
    text: str


class Named(NamedTuple):
    text: str


class Typed(TypedDict):
    text: str


class Validated(pydantic.BaseModel):
    text: str


@pytest.mark.parametrize("cls", [Data, Attrs, Struct, Named, Typed, Validated])
@pytest.mark.parametrize("text", [Sourced("red"), Colour.RED, np.str_("red")], ids=type)
def test_a_field_arrives_as_its_annotated_type_and_the_original_is_untouched(cls, text):
    assert_becomes(cls(text=text), cls, cls(text="red"))


def test_each_place_gets_its_own_annotated_type():
    hint = tuple[str, Colour, str | Colour, Literal["red"], float, np.float32]
    one = np.float32(1)
    assert_becomes((*[Colour.RED] * 4, one, one), hint, ("red", Colour.RED, Colour.RED, "red", 1.0, one))


@pytest.mark.parametrize(
    ("value", "hint", "plain"),
    [(Sourced("a"), str, "a"), (namedtuple("Pair", "a b")(1, 2), tuple, (1, 2)), (ChainMap({}), Mapping, {})],
)
def test_attributes_are_dropped_only_where_the_plain_type_is_annotated(value, hint, plain):
    assert_becomes(value, hint, plain)
    with pytest.raises(UnstorableValue, match="register_type"):
        delivered(value, Any)


@pytest.mark.parametrize("hint", [Any, datetime, Precise])
def test_what_the_plain_type_cannot_hold_is_refused(hint):
    for send in (delivered, returned):
        with pytest.raises(UnstorableValue, match="plain datetime cannot hold all of it"):
            send(Precise(2025, 1, 1), hint)


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        (Counter("aa"), Counter[str]),
        (reordered(), OrderedDict[str, int]),
        (np.float32(1), np.float32),
        (np.int8(1), np.integer),
    ],
)
def test_an_annotated_subclass_keeps_its_class(value, hint):
    assert_arrives(value, hint)
    assert fingerprint(returned(value, hint)) == fingerprint(value)


def test_plain_data_is_converted_to_an_annotated_subclass():
    assert fingerprint(received(taking(Counter[str]), taking(Any).encode([{"a": 2}], {}))) == fingerprint(
        Counter("aa")
    )
    with pytest.raises(InvalidArguments, match="expected int8, got int 300"):
        taking(np.int8).conform([300], {}, Mode.PLAIN)


def test_what_the_worker_would_reject_is_refused_at_enqueue():
    class Mixin: ...

    with pytest.raises(InvalidArguments, match="would arrive as a plain str"):
        taking(Mixin).encode([type("Both", (Mixin, str), {})()], {})
    with pytest.raises(UnstorableValue, match="Annotate it as dict"):
        taking(defaultdict).encode([defaultdict(list)], {})
    with pytest.raises(UnstorableValue, match="at run time: Colour"):
        taking("Colour").encode([Colour.RED], {})


@dataclass
class Index:
    def __post_init__(self):
        self.words = defaultdict(list)


class Cached(pydantic.BaseModel):
    _words = pydantic.PrivateAttr(default_factory=lambda: defaultdict(list))


def test_an_objects_inner_state_keeps_its_types():
    assert delivered(Index(), Index).words["new"] == delivered(Cached(), Cached)._words["new"] == []


def test_a_lookalike_that_contains_itself_is_refused():
    loop = OrderedDict()
    loop["again"] = loop
    with pytest.raises(UnstorableValue, match="contains itself"):
        PLAIN.encode(loop)


@pytest.mark.parametrize("number", [Level.LOW, np.int64(49), np.int64(-1), np.int64(10**12)])
def test_a_whole_number_in_the_store_is_a_counter(app, number):
    app.store.set("count", number)
    assert fingerprint(app.store.get("count")) == fingerprint(int(number))
    assert app.store.incr("count") == number + 1


def test_results_and_unique_keys_follow_the_annotations(app):
    @app.task
    def label(colour: Colour, text: str = "a") -> str:
        return colour

    @app.batch_task(size=2)
    def labels(colours: list[Colour]) -> list[str]:
        return colours

    once = label.using(unique=True)
    jobs = [once.enqueue(Colour.RED), *labels.map([Colour.RED] * 2)]
    assert once.enqueue(Colour.RED, Sourced("a")).id == jobs[0].id
    drain(app)
    assert [fingerprint(job.result(0)) for job in jobs] == [fingerprint("red")] * 3
