"""Classes that `app.register_type` has made storable."""

import textwrap
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pydantic
import pytest

import treadle
from tests.codec.exact import assert_arrives, delivered, received, returned, run_python, taking
from tests.codec.test_lookalikes import Precise
from tests.support import advance, drain
from treadle.codec.jsonable import jsonable
from treadle.codec.shapes import Mode
from treadle.codec.values import PLAIN


def define_money():
    class Money:
        def __init__(self, cents):
            self.cents = int(cents)

        def __str__(self):
            return str(self.cents)

        def __repr__(self):
            return f"Money({self})"

        def __eq__(self, other):
            return self.cents == getattr(other, "cents", None)

        def __hash__(self):
            return self.cents

    return Money


Money = define_money()
register = treadle.App("memory://").register_type


@pytest.fixture
def money():
    register(Money, encode=str, decode=Money)


@dataclass
class Line:
    price: Money


class Invoice(pydantic.BaseModel, arbitrary_types_allowed=True):
    total: Money


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Any, Money(1)),
        (Money | None, Money(1)),
        (Any, {Money(1): [(Money(2),)]}),
        (list[Line], [Line(Money(1))]),
        (Invoice, Invoice(total=Money(1))),
    ],
)
def test_a_registered_value_arrives(money, hint, value):
    assert_arrives(value, hint)
    assert returned(value, hint) == value


def test_it_travels_wherever_values_are_stored_even_if_registered_late(app):
    tasks = treadle.Tasks()

    @tasks.task
    def double(price: Money) -> Money:
        return Money(price.cents * 2)

    @tasks.task
    def pay(price: Money):
        job = treadle.current_job()
        job.emit(job.step("quote", lambda: price))
        return job.wait_for("tip"), job.call("double", double.prepare(price))

    app.add(tasks)
    with pytest.raises(treadle.UnstorableValue, match=r"register_type\(Money"):
        pay.enqueue(Money(1))
    app.register_type(Money, encode=str, decode=Money)
    job = pay.using(unique=True).enqueue(Money(1))
    assert pay.using(unique=True).enqueue(Money(1)).id == job.id
    job.signal("tip", Money(5))
    flow = double.prepare(Money(1)).then(double).enqueue()
    with app.worker():
        assert (job.result(20), flow.result(20)) == ((Money(5), Money(2)), Money(4))
    app.store.set("price", Money(7))
    assert (next(iter(job.output())), app.store.get("price")) == (Money(1), Money(7))


def test_a_worker_without_the_registration_leaves_the_job_for_one_that_has_it(app, money, forget_types):
    job = app.task(name="echo", retries=0)(lambda value: value).enqueue([Money(1)])
    forget_types()
    drain(app)
    assert (
        job.info().state == "scheduled" and "Money, which this process has not registered" in job.info().error
    )
    app.register_type(Money, encode=str, decode=Money)
    advance(app, 60)
    drain(app)
    assert job.result(0) == [Money(1)]


def test_a_process_without_the_code_sees_the_encoded_form(tmp_path, money, forget_types):
    app, viewer = (treadle.App(f"sqlite:///{tmp_path}/treadle.db") for _ in range(2))
    job = app.task(name="echo")(lambda value: value).enqueue(Money(1))
    app.store.set("price", Money(1))
    drain(app)
    assert jsonable(job.info().args) == ["1"]
    forget_types()
    assert (viewer.job(job.id).info().args, viewer.job(job.id).result(0)) == (("1",), "1")
    for read in (job.result, lambda: viewer.store.get("price")):
        with pytest.raises(treadle.UnreadableValue, match="register_type"):
            read()


def test_an_isolated_job_imports_the_module_that_registers(tmp_path):
    files = {
        "shop": """
            import treadle
            app = treadle.App("sqlite:///treadle.db")

            @app.task(isolate=True, retries=0)
            def double(value):
                return value * 2
        """,
        "startup": """
            from fractions import Fraction
            from shop import app
            app.register_type(Fraction, encode=str, decode=Fraction)
        """,
    }
    for name, code in files.items():
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(code))
    code = """
        import shop, startup
        with shop.app.worker():
            print(repr(shop.double.enqueue(startup.Fraction(1, 3)).result(60)))
    """
    assert run_python(code, cwd=tmp_path) == "Fraction(2, 3)"


def test_registering_again_replaces_the_functions_and_the_class(money):
    signature, newer = taking(Money), define_money()
    register(newer, encode=lambda value: value.cents, decode=newer)
    for value in (Money(1), newer(1)):
        assert type(received(signature, signature.encode([value], {}))) is newer
        assert jsonable(value) == 1


def test_another_class_of_the_same_name_needs_a_name_of_its_own(money):
    other = type("Money", (), {"__module__": "bank"})
    with pytest.raises(treadle.InvalidOption, match="another name="):
        register(other, encode=vars, decode=lambda _: other())
    register(other, encode=vars, decode=lambda _: other(), name="bank.Money")
    assert list(map(type, delivered([Money(1), other()], Any))) == [Money, other]


def test_a_registration_comes_before_any_other_way_to_store_a_class():
    register(Precise, encode=lambda moment: moment.isoformat(), decode=Precise.fromisoformat)
    register(Line, encode=lambda line: line.price.cents, decode=lambda cents: Line(Money(cents)))
    assert type(delivered(Precise(2030, 1, 1), datetime)) is Precise
    assert_arrives(Line(Money(1)), Line)


def test_a_subclass_travels_only_if_nothing_is_lost(money):
    tip = type("Tip", (Money,), {})
    assert type(delivered(tip(1), Money)) is Money
    for hint in (Any, tip):
        with pytest.raises(treadle.UnstorableValue, match="does not bring this subclass back"):
            delivered(tip(1), hint)
    register(Money, encode=str, decode=tip)
    assert type(delivered(tip(1), Any)) is tip


def test_the_encoded_form_from_another_producer_is_decoded(money):
    assert received(taking(list[Line]), taking(Any).encode([[{"price": "1"}]], {})) == [Line(Money(1))]
    assert taking(Money).conform(["1"], {}, Mode.TEXT)[0] == [Money(1)]
    with pytest.raises(treadle.InvalidArguments, match="decode function of Money raised ValueError"):
        taking(Money).conform(["much"], {}, Mode.PLAIN)
    with pytest.raises(treadle.InvalidArguments, match="expected Money, got str"):
        taking(Money).encode(["1"], {})


@pytest.mark.parametrize(
    ("encode", "cause"),
    [
        (lambda value: 1 / 0, "encode function of Money raised ZeroDivisionError"),
        (lambda value: value, "another type"),
        (lambda value: {"lock": object()}, r"`encode\(Money\).lock`"),
        (lambda value: [value], "contains itself"),
    ],
)
def test_a_faulty_encode_function_is_named(encode, cause):
    register(Money, encode=encode, decode=Money)
    with pytest.raises(treadle.UnstorableValue, match=cause):
        PLAIN.encode(Money(1))


@pytest.mark.parametrize(("cls", "encode"), [(Money(1), str), (object, str), (datetime, str), (Money, "str")])
def test_a_wrong_registration_is_refused(cls, encode):
    with pytest.raises(treadle.InvalidOption):
        register(cls, encode=encode, decode=str)
