"""How benchmark figures are compared and published, and that chaos checks can fail. No speed is judged here."""

import re
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from benchmarks.cases import Plan
from benchmarks.chaos import together as checks
from benchmarks.chaos.ledger import Ledger
from benchmarks.harness import paired, seconds_and_peak
from benchmarks.report.__main__ import filled
from benchmarks.report.chart import chart
from benchmarks.rows import Row
from benchmarks.sections import together

PAGE = "Before\n<!-- table: core -->\nstale\n<!-- end of table -->\nAfter\n"


def beside_peer(what, ours, theirs, engine="redis", **fields):
    return Row(
        what, ours, "huey 3.6", theirs, peers={"huey 3.6": theirs}, section="core", engine=engine, **fields
    )


def test_paired_rounds_see_through_a_change_of_pace():
    ours, theirs = iter([200, 600, 600, 200, 600]), iter([100, 300, 100, 100, 300])
    assert paired(ours.__next__, theirs.__next__, 5) == (600, 300)


def test_a_peak_is_the_childs_own():
    held = b"x" * 200_000_000
    assert (
        seconds_and_peak("-c", "pass")[1]
        < 50
        < seconds_and_peak("-c", "b'x' * 60_000_000")[1]
        < len(held) / 1e6
    )


def test_a_table_has_engines_side_by_side_and_losses_in_bold():
    rows = [beside_peer("a|b", 91_234, 30_000, target=8), beside_peer("a|b", 900, 1000, "sqlite", target=8)]
    page = filled(PAGE, rows)
    assert r"| a\|b | 91,200 (3.04x huey) | **900 (0.90x huey)** |" + "\n" in page
    assert page.startswith("Before\n") and page.endswith("\nAfter\n") and "stale" not in page
    assert filled(page, rows) == page


def test_a_section_without_results_keeps_its_table():
    assert filled(PAGE, [Row("other", 1, section="flow")]) == PAGE


def test_an_unclosed_marker_is_refused_rather_than_swallow_the_text():
    with pytest.raises(ValueError, match="table: flow"):
        filled(f"<!-- table: flow -->\n{PAGE}", [Row("drain", 1, section="flow")])


def test_interfaces_are_a_grid():
    place = {"section": "interfaces", "engine": "redis"}
    rows = [Row("get", 50, "PING", 100, **place), Row("get", 25, "sync", 50, interface="async", **place)]
    page = filled(PAGE.replace("core", "interfaces"), rows)
    assert "| Redis, calls/s | sync | async |" in page and "| get | 50 (0.50x) | 25 (0.50x) |" in page


def test_the_chart_shows_losses_whichever_way_is_better():
    rows = [
        beside_peer("drain <&>, jobs/s", 300, 100),
        beside_peer("enqueue, jobs/s", 80, 100),
        beside_peer("start, ms", 4, 1, at_most=True),
    ]
    texts = ElementTree.fromstring(chart(rows)).findall("{*}text")
    assert "drain <&>" in [text.text for text in texts]
    ratios = {text.text: text.get("class") for text in texts if re.fullmatch(r"\d\.\d\dx", text.text)}
    assert ratios == {"3.00x": None, "0.80x": "loss", "0.25x": "loss"}


def test_the_jobs_that_a_drain_is_measured_beside_do_wait():
    (row,) = together.waiting(Plan("memory", 1, (), scale=0.0001))
    assert "beside 100 jobs" in row.what and row.ratio > 0


HEARD = [f"heard x/{number}={number}" for number in range(5)]
CALLED = [f"{event} x/{part}=j{part}" for part in "abc" for event in ("child", "returned")]
TAGGED = [f"tagged x/{part}" for part in ("a", "aa", "ab", "aba")]


@pytest.mark.parametrize(
    ("check", "events", "violation"),
    [
        (checks.signals_heard_in_order, HEARD * 2, None),
        (checks.signals_heard_in_order, HEARD[:-1], "x heard"),
        (checks.signals_heard_in_order, [*HEARD, "heard x/1=0"], "1=0"),
        (checks.one_child_a_call, CALLED * 2, None),
        (checks.one_child_a_call, [*CALLED, "child x/a=again"], "2 children"),
        (checks.one_child_a_call, CALLED[2:], "0 children"),
        (checks.one_child_a_call, CALLED[:-1], "was given"),
        (checks.then_came_last, [*TAGGED, "then x/j", TAGGED[0], "then x/j"], None),
        (checks.then_came_last, TAGGED, "0 jobs"),
        (checks.then_came_last, [*TAGGED, "then x/j", "then x/k"], "2 jobs"),
        (checks.then_came_last, [*TAGGED[:-1], "then x/j", TAGGED[-1]], "before its part aba"),
    ],
)
def test_the_chaos_checks_of_signals_children_and_tags(tmp_path, check, events, violation):
    ledger = Ledger(tmp_path / "ledger")
    ledger.path.write_text("".join(f"{event} 0 machine 1 {time}\n" for time, event in enumerate(events)))
    found = list(check(SimpleNamespace(ledger=ledger), ["x"]))
    assert [violation in each for each in found] == ([True] if violation else [])
