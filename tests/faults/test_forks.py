"""An app that is used before and after a fork, as under gunicorn --preload."""

import contextlib
import subprocess
import sys

import apsw
import pytest

from tests.faults.sites import PATIENCE

FORKING = """
import sys
from tests.faults.jobs import *

def enqueue(count):
    for _ in range(count):
        note("accepted", nap.enqueue("job").id)

async def aenqueue():
    note("accepted", (await nap.aenqueue("job")).id)

asyncio.run(aenqueue())
busy = threading.Thread(target=enqueue, args=(99,))
busy.start()
children = []
for _ in range(8):
    if not (pid := os.fork()):
        enqueue(25)
        while not is_open("second-half"):
            time.sleep(0.01)
        enqueue(24)
        asyncio.run(aenqueue())
        sys.exit()
    children.append(pid)
busy.join()
if sys.argv[1] == "last":
    assert not any(os.waitpid(pid, 0)[1] for pid in children)
app.close()
"""


@pytest.mark.parametrize("parent_exits", ["first", "last"])
def test_forked_producers_lose_nothing(each_site, parent_exits):
    site = each_site
    parent = site.python("-c", FORKING, parent_exits)
    if parent_exits == "last":
        site.open("second-half")
    assert parent.process.wait(PATIENCE) == 0
    site.open("second-half")
    site.saw("accepted", times=500)
    accepted = {line.subject for line in site.ledger.lines("accepted")}
    assert len(accepted) == 500
    assert {job.id for job in site.app.jobs(limit=1000)} == accepted
    for path in site.folder.glob("*.db"):
        with contextlib.closing(apsw.Connection(str(path))) as connection:
            assert connection.pragma("integrity_check") == "ok"


IMPORTING_DURING_A_FORK = """
import os, sys, treadle

app = treadle.App(sys.argv[1])
app.task_named("a").enqueue()
os.register_at_fork(before=lambda: __import__("concurrent.futures.thread"))
if not (pid := os.fork()):
    os._exit(0)
os.waitpid(pid, 0)
"""


def test_a_fork_is_quiet_if_asyncio_first_needs_a_thread_in_the_middle_of_it(tmp_path):
    command = [sys.executable, "-c", IMPORTING_DURING_A_FORK, f"sqlite:///{tmp_path}/treadle.db"]
    assert subprocess.run(command, capture_output=True, text=True, check=True, timeout=PATIENCE).stderr == ""
