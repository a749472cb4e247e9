"""Annotations resolve as far as they can, for every kind of callable and model, however they are written."""

import importlib
import sys
import textwrap
from datetime import date

import pytest

from tests.codec.exact import received
from treadle import InvalidArguments, UnstorableValue
from treadle.codec.signature import ItemSignature, Signature

HEAD = """
import enum, functools, typing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Generic, Literal, NamedTuple, Optional, TypedDict, TypeVar
import attrs, msgspec, pydantic
from treadle.codec.signature import Signature
if TYPE_CHECKING:
    import datetime as dt
    from collections import abc
    from collections.abc import Mapping, Sequence
    from never_installed import Absent, Colour, Many, check
"""
BOX = """
@dataclass
class Box:
    size: int
"""
needs_3_12 = pytest.mark.skipif(sys.version_info < (3, 12), reason="The syntax is new in Python 3.12.")


@pytest.fixture(params=["postponed", "lazy"] if sys.version_info >= (3, 14) else ["postponed"])
def load(request, tmp_path, monkeypatch):
    """Imports source code as a module, in which `Box` is defined last."""
    monkeypatch.syspath_prepend(tmp_path)
    future, names = "from __future__ import annotations" if request.param == "postponed" else "", []

    def load(source, name="annotated"):
        (tmp_path / f"{name}.py").write_text(future + HEAD + textwrap.dedent(source) + BOX)
        importlib.invalidate_caches()
        names.append(name)
        return importlib.import_module(name)

    yield load
    for name in names:
        sys.modules.pop(name, None)


def sent(function, value):
    """The value as the task gets it."""
    signature = function if isinstance(function, Signature) else Signature("task", function)
    return received(signature, signature.encode([value], {}))


def sent_by_name(function, plain):
    """The same for data from a producer that does not know the task."""
    signature = function if isinstance(function, Signature) else Signature("task", function)
    return received(signature, Signature("task").encode([plain], {}))


CALLABLES = """
def function(boxes: Sequence[Box], other: Absent = None) -> Absent: ...
def with_prefix(prefix: Absent, boxes: Sequence[Box]): ...
class Handler:
    def __call__(self, boxes: Sequence[Box]): ...
    def method(self, boxes: Sequence[Box]): ...
    @classmethod
    def class_method(cls, boxes: Sequence[Box]): ...
    @staticmethod
    def static_method(boxes: Sequence[Box]): ...
    @functools.cache
    def cached(self, boxes: Sequence[Box]): ...
    def prefixed(self, prefix: Absent, boxes: Sequence[Box]): ...
    partial_method = functools.partialmethod(prefixed, 1)
class WithInit:
    def __init__(self, boxes: Sequence[Box]): ...
class WithNew:
    def __new__(cls, boxes: Sequence[Box]): ...
@dataclass
class Data:
    boxes: Sequence[Box]
@attrs.define
class Attrs:
    boxes: Sequence[Box]
class Named(NamedTuple):
    boxes: Sequence[Box]
class Struct(msgspec.Struct):
    boxes: Sequence[Box]
"""
ELSEWHERE = """
import annotated as a
def decorated(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs): ...
    return wrapper
class Child(a.Handler): ...
class InitChild(a.WithInit): ...
@dataclass
class DataChild(a.Data):
    more: int = 0
"""


@pytest.mark.parametrize(
    "expression",
    [
        *("a.function", "decorated(a.function)", "functools.lru_cache(a.function)"),
        *("functools.partial(a.with_prefix, 1)", "functools.partial(decorated(a.with_prefix), 1)"),
        *("decorated(functools.partial(a.with_prefix, 1))", "functools.partial(Child())"),
        *("Child()", "Child().method", "Child.class_method", "Child.static_method", "Child().cached"),
        *("Child().partial_method", "decorated(Child().method)"),
        *("InitChild", "a.WithNew", "DataChild", "a.Attrs", "a.Named", "a.Struct"),
    ],
)
def test_every_kind_of_callable_is_read_in_the_module_that_defined_it(load, expression):
    box = load(CALLABLES).Box(1)
    elsewhere = load(ELSEWHERE, "elsewhere")  # It has another class named Box.
    function = eval(expression, vars(elsewhere))
    assert sent(function, [box]) == sent_by_name(function, [{"size": 1}]) == [box]
    with pytest.raises(InvalidArguments, match="expected Box, got int"):
        sent(function, [1])


@pytest.mark.parametrize(
    ("hint", "value", "plain"),
    [
        ("Mapping[str, Sequence[Box]]", "{'a': [Box(1)]}", {"a": [{"size": 1}]}),
        ("abc.Sequence[Box] | None", "[Box(1)]", [{"size": 1}]),
        ("tuple[Absent, Box]", "(2, Box(1))", [2, {"size": 1}]),
        ("dict[typing.NotThere, Box]", "{'a': Box(1)}", {"a": {"size": 1}}),
        ("Annotated[Box, check(lambda: 1)] | Annotated[None, check]", "Box(1)", None),
        ("Annotated[Box, check(1)]", "Box(1)", {"size": 1}),
        ("Annotated[list[Box], check, msgspec.Meta(min_length=1)]", "[Box(1)]", [{"size": 1}]),
        ("list[Optional['Box']]", "[Box(1)]", [{"size": 1}]),
        ("\"'Box' | None\"", "Box(1)", {"size": 1}),
        ("tuple[Literal['Box'], Literal[Colour.RED], Box]", "('Box', 2, Box(1))", ["Box", 2, {"size": 1}]),
        ("Box | Absent", "Box(1)", None),
        ("Many[Box]", "[Box(1)]", None),
        ("enumerate[Box] | functools.reduce[Box]", "[Box(1)]", None),
        ("tuple[int, *Many]", "(1, 2, 3)", None),
        ("'any words at all'", "1", 1),
    ],
)
def test_a_part_that_is_missing_does_not_spoil_the_rest(load, hint, value, plain):
    module = load(f"def task(value: {hint}): ...")
    value = eval(value, vars(module))
    assert sent(module.task, value) == value
    if plain is not None:
        assert sent_by_name(module.task, plain) == value


def test_a_standard_type_that_is_imported_for_type_checkers_is_checked_and_converted(load):
    task = load("def task(day: dt.date): ...").task
    assert sent_by_name(task, "2030-01-31") == date(2030, 1, 31)
    with pytest.raises(InvalidArguments, match="expected date"):
        sent(task, 5)


def test_another_module_is_not_imported_and_the_refusal_names_the_cause(load, tmp_path):
    (tmp_path / "never_installed.py").write_text("raise SystemExit('It was imported.')")
    module = load("def task(value: list[Absent]) -> Colour: ...")
    signature = Signature("task", module.task)
    assert sent(signature, [1]) == [1]
    with pytest.raises(UnstorableValue, match=r"Absent, Colour\. .* outside `if TYPE_CHECKING:`"):
        signature.encode([[module.Box(1)]], {})
    with pytest.raises(UnstorableValue, match="Absent, Colour"):
        signature.codec.encode(module.Box(1))


@pytest.mark.parametrize(
    "header",
    [
        "@dataclass\nclass Crate:",
        "@dataclass(slots=True)\nclass Crate:",
        "@attrs.define\nclass Crate:",
        "class Crate(NamedTuple):",
        "class Crate(TypedDict):",
        "class Crate(msgspec.Struct):",
        "class Crate(msgspec.Struct, kw_only=True):",
    ],
)
def test_the_fields_of_a_model(load, header):
    module = load(f"{header}\n    boxes: Sequence[Box]\n    other: Absent\ndef task(crate: Crate): ...")
    crate = module.Crate(boxes=[module.Box(1)], other=2)
    assert sent(module.task, crate) == crate
    assert sent_by_name(module.task, {"boxes": [{"size": 1}], "other": 2}) == crate
    with pytest.raises(InvalidArguments, match="needs the field 'other'"):
        sent_by_name(module.task, {"boxes": []})


def test_a_pydantic_model_that_the_worker_has_never_made(load):
    source = "class Crate(pydantic.BaseModel):\n    boxes: list[Box]\ndef task(crate: Crate): ..."
    producer, worker = load(source, "producer"), load(source, "worker")
    body = Signature("task", producer.task).encode([producer.Crate(boxes=[producer.Box(1)])], {})
    assert received(Signature("task", worker.task), body).boxes == [worker.Box(1)]


def test_inherited_keys_are_read_in_the_module_that_declared_them(load):
    box = load("class Crate(TypedDict):\n    box: Box").Box(1)
    source = "import annotated\nclass Child(annotated.Crate):\n    other: Absent\ndef task(crate: Child): ..."
    task = load(source, "elsewhere").task
    assert sent_by_name(task, {"box": {"size": 1}, "other": 2}) == {"box": box, "other": 2}


def test_local_classes(load):
    module = load("""
        def create():
            class Box(enum.Enum):
                SMALL = 1
            Boxes = list[Box]
            @dataclass
            class Crate:
                boxes: Boxes
                other: Absent = None
            def declare():
                def task(crates: Sequence[Crate]): ...
                return Signature("task", task)
            return declare(), Crate([Box.SMALL])
        def create_closure():
            def task(crate: Crate, other: Absent = None):
                return Crate
            @dataclass
            class Crate:
                size: int
            return task, Crate(1)
    """)
    signature, crate = module.create()
    assert sent(signature, [crate]) == sent_by_name(signature, [{"boxes": [1]}]) == [crate]
    task, crate = module.create_closure()
    assert sent(task, crate) == crate


def test_nested_classes(load):
    handler = load("""
        class Handler:
            class Box(enum.Enum):
                SMALL = 1
            @dataclass
            class Crate:
                box: Handler.Box
            def method(self, boxes: Sequence[Box]): ...
            @staticmethod
            def static(crates: Sequence[Crate]): ...
    """).Handler
    assert sent_by_name(handler().method, [1]) == [handler.Box.SMALL]
    assert sent_by_name(handler.static, [{"box": 1}]) == [handler.Crate(handler.Box.SMALL)]


def test_what_a_partial_or_a_class_returns_can_be_stored(load):
    module = load("def make(size: Absent) -> Box: ...\nmake_one = functools.partial(make, 1)")
    for function in (module.make_one, module.Box):
        codec = Signature("step", function).codec
        assert codec.decode(codec.encode(module.Box(1))) == module.Box(1)


@pytest.mark.parametrize("hint", ["Sequence[Box]", "Many[Box]", "Annotated[list[Box], 'rows']"])
def test_the_items_of_a_batch(load, hint):
    module = load(f"def task(boxes: {hint}): ...")
    assert sent_by_name(ItemSignature("task", module.task), {"size": 1}) == module.Box(1)


def test_quoted_names_in_aliases_and_bounds(load):
    module = load("""
        Tree = typing.Union["Box", list["Tree"]]
        T = TypeVar("T", bound="Box")
        def tree(value: Tree): ...
        def bounded(value: T): ...
    """)
    assert sent(module.tree, [[[module.Box(1)]]]) == [[[module.Box(1)]]]
    assert sent_by_name(module.bounded, {"size": 1}) == module.Box(1)


@needs_3_12
def test_type_statements_and_type_parameters(load):
    module = load("""
        type Boxes = Sequence[Box]
        type Unknown = list[Absent]
        @dataclass
        class Crate[T]:
            item: T
        def aliased(boxes: Boxes): ...
        def unknown[T: Absent](value: Unknown | T): ...
        def bounded[T: Box](value: Sequence[T]): ...
        def generic(crate: Crate[Box], other: Absent = None): ...
    """)
    box = module.Box(1)
    assert sent(module.unknown, [1]) == [1]
    assert sent_by_name(module.bounded, [{"size": 1}]) == [box]
    assert sent_by_name(module.generic, {"item": {"size": 1}}) == module.Crate(box)
    if sys.version_info >= (3, 14):
        assert sent_by_name(module.aliased, [{"size": 1}]) == [box]
    else:  # Python keeps no text of a type statement.
        with pytest.raises(UnstorableValue, match="at run time: Sequence"):
            sent(module.aliased, [box])
