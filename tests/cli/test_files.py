"""`treadle enqueue --from`."""

import csv
import io
import os
import signal
import sys
import tracemalloc
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import attrs
import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treadle
from treadle.ingest.files import Layout, Spool, read_calls
from treadle.model.errors import UnreadableFile

CLEAN = 'code,amount,due,count\n007,1234.50,2030-01-31,2\n"Zoë, ""Z""",-3,,\n'
JOBS = [("007", Decimal("1234.50"), date(2030, 1, 31), 2), ('Zoë, "Z"', Decimal(-3))]


@pytest.fixture
def load(cli, tasks, project):
    def load(content, *words, task="bill", name="rows.csv"):
        (project / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        ran = cli("enqueue", "tasks:app", task, "--from", name, *words)
        return ran, [job.args + tuple(job.kwargs.items()) for job in tasks.app.jobs(order="asc")]

    return load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Bills, January\n,,,\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        "Code,,,\n" + CLEAN,
        CLEAN.replace("\n", ",\n"),
        'sep=;\nCODE;Amount ;Due;count\n007;1.234,50;2030-01-31 00:00:00;2,0\n"Zoë, ""Z""";-3;;',
        'count\tdue\tamount\tcode\n002\t2030/01/31\t1,234.50\t007\n\t\t-3\tZoë, "Z"\n',
        'code , amount , due , count\n007 , 1234.50 , 2030-01-31 , 2\ncode,amount,due,count\n  "Zoë, ""Z""", -3, ,\n',
    ],
)
def test_tables_as_they_get_saved(load, content):
    ran, jobs = load(content)
    assert (ran.out, jobs) == ("Enqueued 2 jobs of tasks.bill.\n", JOBS)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.encode("utf-16"), ["--encoding", "utf-16"]),
        (CLEAN.replace("2030-01-31", "31/01/2030"), ["--date-format", "%d/%m/%Y"]),
        (CLEAN.replace("\n", ",note\n"), ["--ignore-extra"]),
        (CLEAN.replace("count\n", "count\ndone,1,,\n"), ["--skip", 1]),
    ],
)
def test_options_settle_what_a_file_does_not_show(load, content, words):
    assert load(content, *words)[1] == JOBS


def test_a_number_that_reads_two_ways_is_settled_by_its_file_or_an_option(load):
    load("code;amount\na;1.234\nb;0.5\n")
    _, jobs = load("code;amount\nc;1.234\n", "--decimal", ",")
    assert [str(amount) for _, amount in jobs] == ["1.234", "0.5", "1234"]


def test_json_lines_from_standard_input(cli, tasks, monkeypatch):
    lines = '\n{" Code": "007", "amount": 1234.50, "due": "2030-01-31", "count": 2}\n\n["Zoë, \\"Z\\"", -3]'
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
    assert cli("enqueue", "tasks:app", "bill", "--from", "-", "--json").out == '{"enqueued": 2}\n'
    assert [job.args for job in tasks.app.jobs(order="asc")] == JOBS


def test_every_row_gets_the_commands_arguments_and_options(load, tasks):
    _, jobs = load("name\n Ada\n", "loud=true", "--priority", 3, task="greet")
    assert jobs == [(" Ada", True)] and tasks.app.jobs().items[0].priority == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("code,amount\n" + "a,1\n" * 2500 + "b,x\n", "line 2502, column 2 (amount): 'x' is not a number"),
        ('code,amount\n"a\nb",1\nc,\n', "line 4, column 2 (amount): the cell is empty"),
        (
            "code,amount,cont\na,1,2\n",
            "line 1, column 3 (cont): tasks.bill has no such parameter. Rename it to count",
        ),
        ("code,amount,Code\na,1,b\n", "line 1, column 3 (Code): code is given twice"),
        ("code,due\na,\n", "line 1: the header has no column for amount"),
        ("a,1\nb,2\n", "no header names"),
        ("code,amount\na,1,50\n", "line 2, column 3: '50' has no heading"),
        ("code,amount,count\na,1\n", "line 2, column 3 (count): the row ends"),
        ('code,amount\na,1\n"b,2\nc,3\n', "line 3: a quote is stray"),
        ("code;amount\na;1.234\n", "line 2, column 2 (amount): in 1.234, is '.' the decimal mark?"),
        ('code,amount\na,1.234\nb,"1,5"\n', "line 2, column 2 (amount): in 1.234"),
        ("code;amount\na;1,234\n", "--decimal"),
        ("code;amount\na;1,5\nb;2.5\n", "line 3, column 2"),
        ("code,amount,count\na,1,1.2E+11\n", "not a whole number"),
        (
            "code,amount,due\na,1,01/02/2030\nb,1,03/04/2030\n",
            "line 2, column 3 (due): no date in the column",
        ),
        (("code,amount\n" + "a,1\n" * 5000 + "é,1\n").encode("cp1252"), "line 5002: this is not utf-8"),
        ("code,amount\na,1.50\nb,2.25\nTotal,3.75\n", "line 4: 'Total,3.75' looks like a totals row"),
        ("code,amount\n" + "a,x\n" * 99, "The first 20 faults"),
        ('["a", 1]\n{"code": "a",, }\n', "line 2, column 14"),
        ('{"code": "a", "amount": 1, "cont": 1}\n', "line 1, column 'cont'"),
        ('[{"code": "a"}, {"code": "b"}]', "an array of rows"),
        ('{"code": 7, "amount": 1}\n', "code: expected str"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_fault_is_named_before_anything_is_enqueued(load, content, message):
    ran, jobs = load(content, name="rows.txt")
    assert ran.code == 1 and message in ran.err and "Nothing was enqueued" in ran.err
    assert not jobs


def test_json_numbers_keep_every_digit_of_a_decimal(load):
    _, jobs = load('{"code": "a", "amount": 12345678901234567.89}', name="rows.jsonl")
    assert jobs == [("a", Decimal("12345678901234567.89"))]


def test_a_table_needs_the_tasks_annotations(cli, project):
    (project / "rows.csv").write_text("a\n1\n")
    code, _, err = cli("enqueue", "tasks.add", "--from", "rows.csv")
    assert code == 1 and "module:attribute" in err


def test_a_missing_file(cli):
    code, _, err = cli("enqueue", "tasks:app", "bill", "--from", "absent.csv")
    assert code == 1 and "absent.csv" in err and "No such file" in err


def test_memory_does_not_grow_with_the_file(cli, tasks, project):
    def peak(rows):
        (project / "rows.csv").write_text("name\n" + f"{'x' * 500}\n" * rows)
        tracemalloc.start()
        assert cli("enqueue", "tasks:app", "greet", "--from", "rows.csv").code == 0
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert 1.5 * peak(2000) > peak(20_000)


_TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\r\ufeff"))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(_TEXT, st.integers(), st.booleans())), st.sampled_from(",;\t|"))
def test_whatever_the_csv_module_writes_arrives(rows, delimiter):
    @treadle.App("memory://").task
    def task(text: str, number: int, flag: bool): ...

    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows([("text", "number", "flag"), *rows])
    calls = read_calls(io.BytesIO(file.getvalue().encode()), "rows.csv", task, Layout(), {})
    assert [call.body for call in calls] == [task.prepare(*row).body for row in rows]


@dataclass
class AsDataclass:
    code: str
    amount: Decimal
    due: date | None = None
    tags: list[str] = field(default_factory=list)


@attrs.define
class AsAttrs:
    code: str
    amount: Decimal
    due: date | None = None
    tags: list[str] = attrs.Factory(list)


class AsStruct(msgspec.Struct):
    code: str
    amount: Decimal
    due: date | None = None
    tags: list[str] = []


class AsPydantic(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(validate_by_name=True)

    code: str
    amount: Decimal = pydantic.Field(alias="sum")
    due: date | None = None
    tags: list[str] = []


class AsTuple(NamedTuple):
    code: str
    amount: Decimal
    due: date | None = None
    tags: list[str] = []  # noqa: RUF012


def arguments(task, name, text, **constants):
    calls = read_calls(io.BytesIO(text.encode()), name, task, Layout(), constants)
    return [task.signature.read(call.body)[0] for call in calls]


@pytest.mark.parametrize("model", [AsDataclass, AsAttrs, AsStruct, AsPydantic, AsTuple])
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'Bills\nCode;Amount;Due;Tags\n007;1.234,50;2030-01-31;["a"]\n012;3;;\n'),
        (
            "a.jsonl",
            '{"Code":"007","amount":1234.50,"due":"2030-01-31","tags":["a"]}\n{"bill":{"code":"012","amount":3}}',
        ),
    ],
)
def test_columns_fill_the_fields_of_a_tasks_one_model(model, batched, name, text):
    def one(bill: model): ...
    def many(bill: list[model]): ...

    app = treadle.App("memory://")
    task = app.batch_task(many) if batched else app.task(one)
    found = arguments(task, name, text)
    assert found == [
        [model(code="007", amount=Decimal("1234.50"), due=date(2030, 1, 31), tags=["a"])],
        [model(code="012", amount=Decimal(3))],
    ]
    assert str(found[0][0].amount) == "1234.50"
    assert arguments(task, "a.jsonl", '[{"code":"012","amount":3}]') == found[1:]


def test_fields_go_beside_other_parameters_and_constants():
    @treadle.App("memory://").task
    def send(shop: int, bill: AsDataclass): ...

    assert arguments(send, "a.csv", "code,shop\nx,7\n", amount="2") == [[7, AsDataclass("x", Decimal(2))]]
    assert arguments(send, "a.jsonl", '[7, {"code":"x","amount":2}]') == [[7, AsDataclass("x", Decimal(2))]]
    for name, text, fault in [
        ("a.csv", "code,shop\n", "line 1: the header has no column for amount"),
        ("a.csv", "code,shop,amount\nx,7,\n", r"line 2, column 3 \(amount\): the cell is empty"),
        ("a.csv", "code,shop,amont\n", "2 faults"),
        ("a.jsonl", '{"shop":7,"code":"x"}', "needs the field 'amount'"),
        ("a.jsonl", '{"shop":7,"code":"x","bill":{}}', "bill is given both whole and by its fields"),
    ]:
        with pytest.raises(UnreadableFile, match=fault):
            arguments(send, name, text)


def test_ctrl_c_leaves_an_exact_count_to_go_on_from(monkeypatch):
    app = treadle.App("memory://")
    insert = app.client.engine.insert

    def interrupted(*values):
        inserted = yield from insert(*values)
        os.kill(os.getpid(), signal.SIGINT)
        return inserted

    monkeypatch.setattr(app.client.engine, "insert", interrupted)
    with Spool(app.client) as spool, pytest.raises(KeyboardInterrupt):
        list(spool.fill(map(app.task_named("t").prepare, range(2500))))
        list(spool.store())
    assert spool.stored == app.jobs().total == 1000
