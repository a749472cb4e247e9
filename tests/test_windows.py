"""What a program can do without the modules and calls that Windows lacks, which a child process hides."""

import subprocess
import sys

from tests.ingest.file_server import FileServer

PROGRAM = """
import asyncio, importlib, os, pkgutil, signal, subprocess, sys
import psutil
import treadle.engines.sqlite.locks  # It uses fcntl only where the platform is Linux.

for name in "fcntl grp pwd resource termios tty uvloop".split():
    sys.modules[name] = None
for name in "O_DIRECTORY O_NOFOLLOW fdatasync fork killpg pread pwrite register_at_fork setsid".split():
    delattr(os, name)
del signal.SIGHUP, signal.SIGKILL, signal.pthread_sigmask


def is_open(path):
    return os.path.realpath(path) in [file.path for file in psutil.Process().open_files()]


def refuse_as_windows_does(event, arguments):
    if event == "open" and isinstance(arguments[0], str) and os.path.isdir(arguments[0]):
        if sys._getframe(1).f_globals["__name__"] != "shutil":  # which has its own way for Windows
            raise PermissionError(13, "A folder cannot be opened")
    if event in ("os.rename", "os.remove") and is_open(arguments[0]):
        raise PermissionError(13, "The file is open")


import treadle
from treadle.cli import main
from treadle.ingest.sinks.jsonl import JsonLinesSink

for module in pkgutil.walk_packages(treadle.__path__, "treadle."):
    if not module.name.startswith(("treadle.__main__", "treadle.worker.", "treadle.integrations.django")):
        importlib.import_module(module.name)
sys.addaudithook(refuse_as_windows_does)

for batch in ([1], [2, 3]):
    JsonLinesSink("rows.jsonl").write(batch)


def download_meanwhile(done, total):
    if not done:
        try:
            treadle.download(sys.argv[1], "file.bin")
        except treadle.DownloadFailed as error:
            print(error)


treadle.download(sys.argv[1], "file.bin", progress=download_meanwhile)
app = treadle.App("sqlite:///first.db")
app.task_named("send").enqueue("kept")
app.close()
for words in (["export", "jobs.gz", "--url", "sqlite:///first.db"], ["import", "jobs.gz", "--url", "sqlite:///second.db"]):
    sys.argv[1:] = words
    try:
        main()
    except SystemExit as ended:
        assert not ended.code
print(treadle.App("sqlite:///second.db").jobs().items[0].args)
"""


def test_sinks_downloads_and_exports_need_nothing_from_posix(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with FileServer(bytes(range(256)) * 5000) as server:
        ran = subprocess.run(
            [sys.executable, "-c", PROGRAM, server.url], cwd=tmp_path, capture_output=True, text=True
        )
    assert ran.stdout.endswith("('kept',)\n"), ran.stderr
    assert "Another download is writing" in ran.stdout
    assert (tmp_path / "rows.jsonl").read_text() == "1\n2\n3\n"
    assert (tmp_path / "file.bin").read_bytes() == server.content
