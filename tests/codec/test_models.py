"""Users' own classes, named in annotations. The annotations here are postponed, as many users' are."""

from __future__ import annotations

import enum
import threading
from dataclasses import InitVar, dataclass, field, make_dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cached_property
from typing import Any, Generic, NamedTuple, NotRequired, TypedDict, TypeVar

import attrs
import msgspec
import pydantic
import pytest

from tests.codec.exact import assert_arrives, delivered, received, taking
from treadle import InvalidArguments, UnstorableValue
from treadle.codec.values import PLAIN

T = TypeVar("T")


class Colour(enum.StrEnum):
    RED = "red"


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Corner(enum.Enum):
    ORIGIN = (0, 0)


@dataclass(frozen=True, slots=True)
class Point:
    x: int
    y: int = 0


@dataclass
class Box(Generic[T]):
    item: T
    others: list[T] = field(default_factory=list)


@dataclass
class Tree:
    class Kind(enum.Enum):
        OAK = 1

    children: list[Tree]
    kind: Kind | None = None


class Pair(NamedTuple):
    left: Point
    right: Any = None


class Doubled(Pair):
    def __new__(cls, left, right):
        return super().__new__(cls, left, right * 2)


class Row(TypedDict):
    at: Point
    note: NotRequired[str]


@dataclass
class Grows:
    tags: list[str]
    size: int
    label: str = field(init=False)

    def __post_init__(self):
        self.tags.append("seen")
        self.size *= 2
        self.label = f"{self.size}"


@attrs.frozen(cache_hash=True)
class Account:
    _secret: str
    balance: Decimal = attrs.field(converter=lambda amount: Decimal(amount) / 100)


@attrs.define
class Parsed:
    day: date = attrs.field(converter=date.fromisoformat)


class Event(msgspec.Struct, frozen=True, rename="camel", kw_only=True):
    happened_at: datetime
    where: Point | msgspec.UnsetType = msgspec.UNSET


class Scaled(msgspec.Struct):
    size: int

    def __post_init__(self):
        self.size *= 2


class Split(msgspec.Struct):
    words: Any

    def __post_init__(self):
        self.words = self.words.split()


class Order(pydantic.BaseModel):
    number: int = pydantic.Field(alias="orderNumber")
    colour: Colour = Colour.RED
    anything: Any = None
    lines: list[Order] = []
    _visits: int = 0

    @pydantic.field_validator("number")
    @classmethod
    def next_number(cls, number):
        return number + 1

    def model_post_init(self, context):
        self.number *= 2
        self._visits += 1


class Crossed(pydantic.BaseModel, extra="allow"):
    a: int = pydantic.Field(alias="b")
    b: int = pydantic.Field(alias="a")


class Link(pydantic.BaseModel):
    url: pydantic.AnyUrl
    token: pydantic.SecretStr | None = None


class Envelope(pydantic.BaseModel, Generic[T]):
    body: T


@pydantic.dataclasses.dataclass
class Checked:
    count: int


Numbers = pydantic.RootModel[list[int]]
OtherPoint = make_dataclass("Point", ["x", "y"])

CASES = [
    (Colour, Colour.RED),
    (Access, Access.READ | Access.WRITE),
    (Corner, Corner.ORIGIN),
    (Colour | str, "red"),
    (str | Colour, Colour.RED),
    (dict[Point, set[Colour]], {Point(1): {Colour.RED}}),
    (Point | dict, {"x": 1, "y": 2}),
    (list[Point | OtherPoint], [Point(1, 2), OtherPoint(1, 2)]),
    (tuple[Box[Point], Box[str]], (Box(Point(1), [Point(2)]), Box[str]("a"))),
    (TypeVar("Bound", bound=Point), Point(1)),
    (Tree, Tree([Tree([], Tree.Kind.OAK)])),
    (Pair, Pair(Point(1), (2,))),
    (Doubled, Doubled(Point(1), 2)),
    (tuple[tuple[Point, int], Pair], (Pair(Point(1), 2), Pair(Point(3)))),
    (Row, {"at": Point(1)}),
    (Grows, Grows([], 1)),
    (Account, Account("s", 150)),
    (Parsed, Parsed("2025-01-02")),
    (Event, Event(happened_at=datetime(2025, 1, 1, tzinfo=UTC))),
    (Event, Event(happened_at=datetime(2025, 1, 1), where=Point(1))),
    (Scaled, Scaled(1)),
    (Order, Order(orderNumber=1, anything={1: (2, b"3")}, lines=[Order(orderNumber=5)])),
    (Crossed, Crossed(a=1, b=2, cls=(3,))),
    (Link, Link(url="https://example.org/a")),
    (Link, Link(url="https://example.org/a", token="t")),
    (Envelope[Point], Envelope[Point](body=Point(1))),
    (Numbers, Numbers([1, 2])),
    (Checked, Checked("3")),
]


@pytest.mark.parametrize(("hint", "value"), CASES, ids=[type(value).__name__ for _, value in CASES])
def test_a_named_class_arrives_as_it_was_sent(hint, value):
    assert_arrives(value, hint)


def test_a_pydantic_model_remembers_what_was_set():
    arrived = delivered(Order(orderNumber=1, anything=None), Order)
    assert (arrived.model_fields_set, arrived._visits) == ({"number", "anything"}, 1)


@dataclass
class Session:
    members: list[Box[int]]
    salt: InitVar[int] = 0

    def __post_init__(self, salt):
        self.key = salt + 1
        self.lock = threading.Lock()
        for member in self.members:
            member.session = self

    @cached_property
    def process(self):
        return object.__hash__(self)


def test_attributes_beside_the_fields_arrive_or_are_made_again():
    sent = Session([Box(1)], salt=41)
    assert sent.process
    arrived = assert_arrives(sent, Session)
    assert (arrived.key, arrived.lock.locked(), "process" in vars(arrived)) == (42, False, False)
    assert arrived.members[0].session is arrived


def test_models_nest_to_the_limit():
    tree = Tree([])
    for _ in range(49):
        tree = Tree([tree])
    assert delivered(tree, Tree) == tree
    tree.children.append(tree)
    with pytest.raises(UnstorableValue, match="contains itself"):
        delivered(tree, Tree)


@dataclass
class Forgets:
    password: InitVar[str]


@dataclass
class Bag(list):
    owner: str


class Point3(Point):
    pass


@pytest.mark.parametrize(
    ("hint", "value", "error", "cause"),
    [
        (Any, Point(1), UnstorableValue, "annotations"),
        (Point, Point3(1), InvalidArguments, "expected Point, got Point3"),
        (Point, {"x": 1}, InvalidArguments, "expected Point, got dict"),
        (Point, Point("1"), InvalidArguments, "x: expected int"),
        (Box[int], Box(1, ["2"]), InvalidArguments, "others: item 0: expected int"),
        (Colour, "red", InvalidArguments, "expected Colour"),
        (Row, {"note": "n"}, InvalidArguments, "needs the field 'at'"),
        (Row, {"at": Point(1), "extra": 1}, InvalidArguments, "no field 'extra'"),
        (Split, Split("a b"), UnstorableValue, "cannot be rebuilt"),
        (Bag, Bag("a"), UnstorableValue, "container"),
        (Forgets, Forgets("x"), UnstorableValue, "password"),
    ],
)
def test_what_does_not_fit_is_refused_at_enqueue(hint, value, error, cause):
    with pytest.raises(error, match=cause):
        taking(hint).encode([value], {})


def with_dataclass(**fields):
    return make_dataclass("User", [(name, int, field(default=default)) for name, default in fields.items()])


def with_attrs(**fields):
    return attrs.make_class("User", {name: attrs.field(default=default) for name, default in fields.items()})


def with_msgspec(**fields):
    return msgspec.defstruct("User", [(name, int, default) for name, default in fields.items()])


def with_pydantic(**fields):
    return pydantic.create_model("User", **{name: (int, default) for name, default in fields.items()})


@pytest.mark.parametrize("define", [with_dataclass, with_attrs, with_msgspec, with_pydantic])
def test_a_class_can_gain_a_field_but_an_unknown_one_fails_visibly(define):
    old, new = define(a=0), define(a=0, b=7)
    assert received(taking(new), taking(old).encode([old(a=1)], {})) == new(a=1, b=7)
    with pytest.raises(InvalidArguments, match="no field 'b'"):
        received(taking(old), taking(new).encode([new(a=1, b=2)], {}))
    with pytest.raises(InvalidArguments, match=r"'b'|\nb\n"):
        received(taking(old), taking(Any).encode([{"a": 1, "b": 2}], {}))


@pytest.mark.parametrize("define", [with_dataclass, with_attrs, with_msgspec, with_pydantic])
def test_a_reader_without_the_class_sees_its_fields(define):
    user = define(a=0, b=7)
    assert PLAIN.decode(taking(user).codec.encode(user(a=1))) == {"a": 1, "b": 7}


@dataclass
class Guarded:
    name: str

    def __init__(self, name: str):
        self.name, self.lock = name, threading.Lock()


@dataclass
class Watched:
    name: str

    def __setattr__(self, field, value):
        vars(self).update({field: value, "lock": threading.Lock()})


class Restored(pydantic.BaseModel):
    name: str

    def __setstate__(self, state):
        super().__setstate__(state)
        vars(self)["lock"] = threading.Lock()


@pytest.mark.parametrize("cls", [Guarded, Watched, Restored])
def test_a_class_that_builds_itself_in_its_own_way_still_does(cls):
    arrived = delivered(cls(name="a"), cls)
    assert (arrived.name, arrived.lock.locked()) == ("a", False)


def test_fields_are_checked_at_each_enqueue_whatever_has_arrived_before():
    signature = taking(Guarded)
    for _ in range(2):
        received(signature, signature.encode([Guarded("a")], {}))
    with pytest.raises(InvalidArguments, match="name: expected str"):
        signature.encode([Guarded(1)], {})
