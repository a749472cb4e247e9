"""A short chaos run, with each kind of fault once, and proof that its checks can fail."""

from contextlib import ExitStack

import pytest

from benchmarks.chaos import flow_control
from benchmarks.chaos.evidence import Evidence, Fault
from benchmarks.chaos.storm import Storm
from tests.support import drain


@pytest.mark.parametrize(("engine", "faults"), [("sqlite", 5), ("redis", 9), ("postgres", 10)])
def test_no_promise_is_broken(tmp_path, engine, faults):
    with ExitStack() as stack:
        storm = Storm(engine, tmp_path, seed=1, lease=1, stack=stack)
        evidence = storm.run(1500 * faults, faults)
        assert list(storm.violations(evidence)) == []
    assert len({fault.kind for fault in evidence.faults}) == faults


def test_the_checks_notice_a_lost_job_a_needless_rerun_and_a_stale_result(site):
    first_attempt = site.app.task(name="first")(lambda: 1)
    jobs = {"twice": first_attempt.enqueue(), "lost": first_attempt.using(delay=60).enqueue()}
    drain(site.app)
    site.ledger.path.write_text("start twice 1 a 1 10\nend twice 1 a 1 11\nstart twice 2 b 2 30\n")
    unrelated = [Fault("kill", "a", 1, 2), Fault("kill", "b", 10, 11), Fault("kill", "a", 20, 21)]
    found = "\n".join(Evidence(site.app, site.ledger, jobs, {}, unrelated).violations())
    for expected in ("lost was lost", "the store counts", "with no fault on a", "result of attempt 1"):
        assert expected in found


def test_the_checks_notice_broken_limits_order_keys_and_ticks(site):
    names = [f"job-{n}" for n in range(11)]
    lines = [f"{event} {name} 1 a 1 {at}" for name in names for event, at in (("start", 10), ("end", 11))]
    lines += [
        f"{event} 0/{job} 1 a 1 {at}" for job in "xy" for event, at in (("refresh", 1), ("refreshed", 2))
    ]
    site.ledger.path.write_text("\n".join([*lines, "tick 5/x 0 a 1 5", "tick 5/y 0 a 1 5\n"]))
    first = site.enqueue("join")
    jobs = dict.fromkeys(names, first) | {"job-1": site.enqueue("join", after=first)}
    evidence = Evidence(site.app, site.ledger, jobs, dict.fromkeys(names, 3), [])
    for check, expected in [
        (flow_control.within_running_limit, "11 limited jobs"),
        (flow_control.within_rate, "11 rated jobs"),
        (flow_control.lanes_in_order, "job-7 started before job-0"),
        (flow_control.no_refresh_dropped_or_doubled, "job-0 was dropped"),
        (flow_control.no_refresh_dropped_or_doubled, "ran together"),
        (flow_control.joins_came_last, "job-1 started before"),
        (lambda evidence, names: flow_control.one_job_a_tick(evidence), "2 jobs"),
    ]:
        assert expected in "\n".join(check(evidence, names))
