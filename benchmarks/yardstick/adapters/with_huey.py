"""Huey on SQLite, polling every millisecond. It removes a job before it runs it, so it has less to do."""

import probe
import verbs
from huey import SqliteHuey

# As with Treadle, an enqueue waits for the disk and a worker does not.
huey = SqliteHuey(filename="huey.db", timeout=20, fsync=probe.trial.verb != "work")
tasks = {name: huey.task(name=name, retries=3)(probe.body(keeps_types=True)) for name in probe.TASKS}
threads = probe.SLOTS if probe.trial.job == "sleep" else 1  # more only contend for the database

verbs.main(
    work=lambda: huey.create_consumer(workers=threads, initial_delay=0.001, max_delay=0.001).run(),
    one=lambda call: tasks[call.task](*call.args, **call.options),
    wait=lambda job: job.get(blocking=True, max_delay=0.0005),
    keeps_types=True,
)
