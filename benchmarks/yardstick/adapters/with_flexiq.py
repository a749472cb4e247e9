"""FlexiQ on SQLite, claiming a batch at a time and polling every millisecond."""

import probe
import verbs
from flexiq import Queue

queue = Queue(
    db_path="./flexiq.db",
    workers=16 if probe.ASYNC else probe.SLOTS,
    async_concurrency=probe.SLOTS,
    scheduler_batch_size=probe.SLOTS,
    scheduler_poll_interval_ms=1,
)
queue.max_payload_bytes = 2**24
tasks = {name: queue.task(name=name, retry_delays=[0])(probe.body()) for name in probe.TASKS}


def bulk(calls):
    for task, options, rows in verbs.grouped(calls):
        queue.enqueue_many(task, rows, **options)


verbs.main(
    work=lambda: queue.run_worker(probe.QUEUES),
    one=lambda call: tasks[call.task].apply_async(call.args, **call.options),
    bulk=bulk,
    wait=lambda job: job.result(poll_interval=0.0005, max_poll_interval=0.0005),
)
