"""An isolated job on memory:// cannot reach the store, and says so."""

import subprocess
import sys

SCRIPT = """
import treadle

app = treadle.App("memory://")

@app.task(isolate=True, retries=0)
def outer(again):
    return outer.enqueue(False).id if again else "fine"

if __name__ == "__main__":
    jobs = outer.map([False, True])
    app.worker().run(burst=True)
    print(jobs[0].result(0), jobs[1].info().error)
"""


def test_its_enqueue_fails_and_is_not_lost(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert printed.startswith("fine StoreError: An isolated job cannot reach a memory:// store.")
