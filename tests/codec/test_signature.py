"""Annotations as checks at enqueue, and as converters for producers that send JSON or text."""

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, Protocol, TypeVar
from uuid import UUID

import msgspec
import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.codec.exact import assert_arrives, delivered, fingerprint, received, taking
from treadle import InvalidArguments
from treadle.codec.shapes import Mode
from treadle.codec.signature import Signature

T = TypeVar("T")
Json = int | str | list["Json"] | dict[str, "Json"]
Positive = Annotated[int, msgspec.Meta(gt=0)]


class Level(enum.Enum):
    LOW = 1


@dataclass(frozen=True)
class Stay:
    day: date
    nights: int = 1


@dataclass
class Box(Generic[T]):
    item: T


class Span(NamedTuple):
    start: int
    level: Level = Level.LOW


class Guest(pydantic.BaseModel):
    born: date


class Sized(Protocol):
    def __len__(self) -> int: ...


def converted(value, hint, mode):
    return taking(hint).conform([value], {}, mode)[0][0]


DAY = date(2025, 1, 2)
LEAVES = [int, float, str, bytes, bool, type(None), date, UUID, Level, Stay, Span, Literal["1", 1]]
hashable = st.sampled_from([int, str, bytes, date, Level, Stay, Literal["1", 1], tuple[int, str], int | str])
hints = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.one_of(
        inner.map(lambda item: list[item]),
        inner.map(lambda item: tuple[item, ...]),
        hashable.map(lambda item: frozenset[item]),
        st.builds(lambda a, b: tuple[a, b], inner, inner),
        st.builds(lambda a, b: a | b, inner, inner),
        st.builds(lambda key, item: dict[key, item], hashable, inner),
    ),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck))
@given(hints, st.data())
def test_a_value_of_its_annotation_arrives_unconverted(hint, data):
    value = data.draw(st.from_type(hint))
    assert fingerprint(delivered(value, hint)) == fingerprint(value)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (float, 1),
        (int, True),
        (bytes, bytearray(b"a")),
        (date, datetime(2025, 1, 2, 3)),
        (date | str, "2025-01-02"),
        (tuple[int, ...] | list[int], [1]),
        (Sequence[int], (1, 2)),
        (Sequence[str], "[1]"),
        (Iterable[int], {1}),
        (Mapping[Sequence[str], Stay], {"[1]": Stay(DAY)}),
        (NewType("Id", int), 3),
        (Annotated[int, ["unhashable"]], 3),
        (Sized, [1]),
        (Json, {"a": [1, {"b": "c"}]}),
        ("OnlyForTypeCheckers", (1,)),
        ("the width, in pixels", 1),
    ],
)
def test_a_value_that_fits_is_left_as_it_is(hint, value):
    assert_arrives(value, hint)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (int, 1.0),
        (str, b"a"),
        (str, None),
        (Path, "/a"),
        (list[int], (1,)),
        (list[int], [1, "2"]),
        (tuple[int, str], (1,)),
        (dict[str, int], {1: 1}),
        (dict[str, int], {"a": None}),
        (int | None, "1"),
        (Literal["a"], "b"),
        (Positive, 0),
        (Callable[[], int], 1),
    ],
)
def test_a_value_that_does_not_fit_is_refused(hint, value):
    with pytest.raises(InvalidArguments, match="task: value: "):
        taking(hint).encode([value], {})


@pytest.mark.parametrize(("hint", "good", "bad"), [(Positive, 1, 0), (Literal["a"] | None, "a", "b")])
def test_one_good_value_does_not_vouch_for_its_type(hint, good, bad):
    signature = taking(hint)
    signature.encode([good], {})
    with pytest.raises(InvalidArguments):
        signature.encode([bad], {})


def test_every_kind_of_parameter_is_checked():
    def task(a: int, /, b: str = "", *rest: date, größe: Level = Level.LOW, **more: Path): ...

    signature = Signature("task", task)
    call = [1, "b", DAY, DAY], {"größe": Level.LOW, "a": Path("a")}
    assert signature.arguments(*signature.read(signature.encode(*call))[:2]) == call
    for args, kwargs, cause in [
        ([1, "b", 2], {}, "rest"),
        ([1], {"z": 1}, "more"),
        ([1], {"größe": 1}, "größe"),
    ]:
        with pytest.raises(InvalidArguments, match=cause):
            signature.encode(args, kwargs)


def test_an_annotation_may_name_a_class_that_is_defined_later():
    names = {}
    exec("def task(value: 'Later'): ...", names)
    signature = Signature("task", names["task"])
    names["Later"] = Stay
    assert received(signature, signature.encode([Stay(DAY)], {})) == Stay(DAY)


@pytest.mark.parametrize(
    ("hint", "plain", "expected"),
    [
        (Path, "/a", Path("/a")),
        (datetime, "2025-01-02T00:00:00Z", datetime(2025, 1, 2, tzinfo=UTC)),
        (timedelta, "PT90S", timedelta(seconds=90)),
        (Decimal, "1.10", Decimal("1.10")),
        (UUID, str(UUID(int=1)), UUID(int=1)),
        (bytes, "AP8=", b"\0\xff"),
        (set[int], [1], {1}),
        (tuple[int, date], [1, "2025-01-02"], (1, DAY)),
        (dict[int, Level], {"1": 1}, {1: Level.LOW}),
        (list[Stay | None], [{"day": "2025-01-02"}, None], [Stay(DAY), None]),
        (Box[Stay], {"item": {"day": "2025-01-02"}}, Box(Stay(DAY))),
        (Span, [3, 1], Span(3)),
        (Guest, {"born": "2025-01-02"}, Guest(born=DAY)),
        (Any, "2025-01-02", "2025-01-02"),
    ],
)
def test_plain_data_from_a_producer_without_the_task_is_converted(hint, plain, expected):
    assert fingerprint(received(taking(hint), taking(Any).encode([plain], {}))) == fingerprint(expected)


@pytest.mark.parametrize(
    ("hint", "plain"),
    [
        (int, "1"),
        (int, 1.5),
        (str, 1),
        (bool, 1),
        (date, "soon"),
        (Level, 2),
        (Stay, {}),
        (Stay, {"day": "2025-01-02", "night": 2}),
        (Span, [1, 1, 1]),
        (set[Any], [[1]]),
        (dict[int, str], {"1": "a", "1.0": "b"}),
        (Guest, {"born": "soon"}),
    ],
)
def test_plain_data_is_never_bent_to_fit(hint, plain):
    with pytest.raises(InvalidArguments):
        converted(plain, hint, Mode.PLAIN)


@pytest.mark.parametrize(
    ("hint", "text", "expected"),
    [
        (str, "5", "5"),
        (str, '"quoted"', '"quoted"'),
        (int, "5", 5),
        (int, str(2**70 + 1), 2**70 + 1),
        (float, "1e3", 1000.0),
        (bool, "false", False),
        (int | None, "null", None),
        (str | None, "007", "007"),
        (Decimal, "1.10", Decimal("1.10")),
        (Path, "5", Path("5")),
        (Level, "1", Level.LOW),
        (Literal[1, 2], "2", 2),
        (list[date], '["2025-01-02"]', [DAY]),
        (Stay, '{"day": "2025-01-02"}', Stay(DAY)),
        (Any, "[1]", [1]),
        (Any, "007", "007"),
        (Any, str(2**70 + 1), 2**70 + 1),
    ],
)
def test_text_is_read_by_its_annotation(hint, text, expected):
    assert fingerprint(converted(text, hint, Mode.TEXT)) == fingerprint(expected)


@pytest.mark.parametrize(
    ("hint", "text"),
    [
        (int, "five"),
        (int, "1.5"),
        (bool, "maybe"),
        (list[int], '["1"]'),
        (list[int], "[" * 5000),
        (Positive, "0"),
    ],
    ids=range(6),
)
def test_wrong_text_is_refused(hint, text):
    with pytest.raises(InvalidArguments):
        converted(text, hint, Mode.TEXT)
