"""A process that opens its own SQLite store's files by other means, which drops its POSIX locks."""

import sys

import psutil
import pytest

import treadle
from tests.faults.sites import PATIENCE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It needs open-file-description locks.")

PRODUCER = """
import os, shutil, sqlite3, subprocess, sys, treadle
from pathlib import Path
from treadle.engines import admin_of

app = treadle.App(namespace=os.environ["NAMESPACE"])

def read_with_sqlite3():
    connection = sqlite3.connect("treadle.db")
    connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
    connection.close()

def copy_every_file():
    for file in list(Path().glob("treadle.db*")):
        shutil.copy(file, f"copy-of-{file}")

def use_another_app():
    other = treadle.App(namespace="other")
    other.queues()
    other.close()

def back_up_and_examine():
    admin = admin_of(app.client.engine)
    admin.back_up(Path("backup.db"), replace=False)
    list(admin.examine())

def fork_first():
    if not os.fork():
        app.queues()
        sys.exit()
    os.wait()
    app.queues()
    copy_every_file()

app.task_named("t").map(range(5))
globals()[sys.argv[1]]()
visit = f"import treadle; app = treadle.App(namespace='{app.namespace}'); app.task_named('t').enqueue(); app.close()"
subprocess.run([sys.executable, "-c", visit], check=True)
app.task_named("t").map(range(5))
os._exit(0)
"""


@pytest.mark.parametrize(
    "meddling",
    ["read_with_sqlite3", "copy_every_file", "use_another_app", "back_up_and_examine", "fork_first"],
)
def test_no_job_is_lost(site, meddling):
    assert site.python("-c", PRODUCER, meddling).process.wait(PATIENCE) == 0
    assert site.counts() == {"pending": 11}


def test_the_last_user_to_leave_folds_the_log_in_and_keeps_no_file_open(tmp_path):
    first, second = (treadle.App(f"sqlite:///{tmp_path}/treadle.db") for _ in range(2))
    for _ in range(3):
        for app in (first, second):
            app.task_named("t").enqueue().info()
        first.close()
    second.close()
    assert [file.name for file in tmp_path.iterdir() if file.suffix != ".db-reserve"] == ["treadle.db"]
    assert not [file for file in psutil.Process().open_files() if file.path.startswith(str(tmp_path))]


def test_a_program_that_just_exits_leaves_one_whole_file(site):
    code = "import treadle; app = treadle.App(); app.task_named('t').enqueue().info()"
    assert site.python("-c", code).process.wait(PATIENCE) == 0
    assert [file.name for file in site.folder.glob("treadle.db*")] == ["treadle.db"]
