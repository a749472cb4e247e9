"""A short chaos run, with each kind of fault once, and proof that its checks can fail."""

from contextlib import ExitStack

import pytest

from benchmarks.chaos.evidence import Evidence, Fault
from benchmarks.chaos.storm import Storm
from tests.support import drain


@pytest.mark.parametrize(("engine", "faults"), [("sqlite", 5), ("redis", 9)])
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
