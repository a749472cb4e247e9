"""`treadle jobs stack` prints where a job is, or why it cannot."""

import json
import threading

from tests.support import eventually


def test_it_prints_the_stack_as_text(tasks, cli):
    begun, release = threading.Event(), threading.Event()

    def waits():
        begun.set()
        release.wait()

    waits.__code__ = waits.__code__.replace(co_name="waits\x1b[31m")
    job = tasks.app.task(name="waits")(waits).enqueue()
    refused = cli("jobs", "stack", "tasks:app", job.id)
    assert refused.code == 1 and "is pending" in refused.err
    with tasks.app.worker(report_interval=0.05):
        try:
            eventually(begun.is_set)
            assert "in waits\\x1b[31m\n    release.wait()" in cli("jobs", "stack", "tasks:app", job.id).out
            assert json.loads(cli("jobs", "stack", "tasks:app", job.id, "--json").out) == {
                "stack": job.stack()
            }
        finally:
            release.set()
