"""An isolated job can wait, call, emit and pass on its tags as any other does."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys
import treadle

app = treadle.App()

@app.task(isolate=True, retries=0)
def double(number):
    return 2 * number

@app.task(isolate=True)
def parent():
    current = treadle.current_job()
    current.step("talk", lambda: [current.emit(number) for number in range(3000)])
    doubled = current.call("double", double.prepare(current.wait_for("number")))
    current.emit("done")
    return doubled, current.call("failing", double.prepare(None))

if __name__ == "__main__":
    app.bind(sys.argv[1], namespace=sys.argv[2])
    job = parent.using(tags=["t"]).enqueue()
    with app.worker(concurrency=1):
        assert next(job.output(timeout=30)) == 0
        job.signal("number", 21)
        assert list(job.output(timeout=30)) == [*range(3000), "done", "done"]
    print(job.info().failures, job.info().error, [each.result for each in app.jobs(tag="t")])
"""


def test_an_isolated_job_waits_calls_and_emits(app, tmp_path):
    if not app.client.engine.shared:
        pytest.skip("An isolated job cannot reach a store in memory.")
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", app.location, app.namespace]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert printed.startswith("1 JobFailed: ")
    assert printed.endswith("[None, 42, None]\n")
