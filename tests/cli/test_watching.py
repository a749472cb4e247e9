"""`treadle top` on a terminal, and `treadle events`, as real processes."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios

import pytest

from benchmarks.harness import running
from tests.support import eventually

TREADLE = [sys.executable, "-m", "treadle"]
HOME, LEAVE_THE_SCREEN, SHOW_THE_CURSOR = "\x1b[H", "\x1b[?1049l", "\x1b[?25h"


class Terminal:
    def __init__(self):
        self.ours, self.theirs = pty.openpty()
        self._read, self._poll = b"", select.poll()
        self._poll.register(self.ours, select.POLLIN)

    def text(self):
        while self._poll.poll(0):
            self._read += os.read(self.ours, 2**16)
        return self._read.decode(errors="replace")

    def frame(self):
        """The last one that is complete."""
        frames = ["", "", *self.text().split(HOME)]
        return [line.rstrip() for line in re.sub(r"\x1b\[[\d;?]*\w", "", frames[-2]).splitlines()]


@pytest.fixture
def terminal():
    opened = Terminal()
    yield opened
    os.close(opened.ours)
    os.close(opened.theirs)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_top_follows_the_store_and_the_windows_size_and_puts_the_terminal_back(tasks, terminal, ending):
    for number in range(40):
        tasks.add.using(queue=f"queue-{number}").enqueue(1)
    termios.tcsetwinsize(terminal.theirs, (24, 80))
    env = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.theirs)
    with running([*TREADLE, "top", "--interval", "0.05"], env=env | {"TERM": "xterm"}, **ends) as top:
        eventually(lambda: "No worker reports." in terminal.frame())
        assert "and 25 more" in terminal.frame()
        with tasks.app.worker(["mail"], id="[bold]mailer"):
            termios.tcsetwinsize(terminal.theirs, (12, 60))
            frame = eventually(
                lambda: len(shown := terminal.frame()) == 12 and "mailer" in "".join(shown) and shown
            )
        assert max(map(len, frame)) <= 60 and frame[-1] == "No job is running."
        assert any(line.split()[:2] == ["[bold]mailer", "running"] for line in frame)
        top.send_signal(ending)
        eventually(lambda: LEAVE_THE_SCREEN in terminal.text() and SHOW_THE_CURSOR in terminal.text())
        assert top.wait(30) == 0


def test_events_are_printed_as_they_happen(tasks):
    tasks.add.enqueue(1)
    words = ["events", "tasks:app", "--kind", "failed", "--task", "fail", "--json"]
    with running([*TREADLE, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as listener:
        assert "Listening" in listener.stderr.readline()
        with tasks.app.worker():
            job = tasks.fail.enqueue("boom")
            event = json.loads(listener.stdout.readline())
        assert (event["kind"], event["job_id"]) == ("failed", job.id)
        listener.send_signal(signal.SIGINT)
        assert listener.wait(30) == 130
