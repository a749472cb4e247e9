"""Treadle with its defaults, through its public API only."""

import probe
import verbs

import treadle

keep = None if probe.trial.keep is None else treadle.Keep(jobs=probe.trial.keep)
urls = {"sqlite": "sqlite:///treadle.db", "redis": probe.REDIS_URL, "postgres": probe.POSTGRES_URL}
app = treadle.App(urls[probe.trial.engine], keep=keep)
retrying = {"backoff": treadle.constant(0)} if probe.FLAKY else {}
tasks = {name: app.task(name=name, **retrying)(probe.body(keeps_types=True)) for name in probe.TASKS}
task = tasks[probe.TASKS[0]]


def placed(call):
    return tasks[call.task].using(**call.options) if call.options else tasks[call.task]


def rows(calls):
    return [placed(call).prepare(*call.args) if verbs.MIXED else call.args for call in calls]


async def aone(call):
    return await placed(call).aenqueue(*call.args)


if probe.trial.verb == "prepare":
    verbs.main(prepare=app.queues)
elif probe.trial.verb == "work":
    app.queues()  # loads the engine, as importing a peer loads its own
    verbs.main(work=app.worker(concurrency=probe.SLOTS).run)
elif probe.ASYNC:
    verbs.main(
        one=aone,
        bulk=lambda calls: task.aenqueue_many(rows(calls)),
        wait=lambda job: job.aresult(),
        keeps_types=True,
    )
else:
    verbs.main(
        one=lambda call: placed(call).enqueue(*call.args),
        bulk=lambda calls: task.enqueue_many(rows(calls)),
        wait=lambda job: job.result(),
        keeps_types=True,
    )
