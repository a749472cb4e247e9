"""Mayu in thread mode with a deep prefetch."""

import os
import sys

import probe
from mayu import App

app = App(broker=probe.REDIS_URL)
job = app.task(name="job")(probe.tick)
command = [f"{sys.prefix}/bin/mayu", "worker", "with_mayu:app"]
flags = ["--mode", "thread", "--threads", str(probe.SLOTS), "--prefetch-multiplier", "16"]


def work():
    os.execv(command[0], [*command, *flags])


if __name__ == "__main__":
    probe.main(work=work, one=job.delay)
