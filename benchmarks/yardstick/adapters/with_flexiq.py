"""FlexiQ on SQLite, claiming a batch at a time."""

import probe
from flexiq import Queue

queue = Queue(db_path=f"{probe.FOLDER}/flexiq.db", workers=probe.SLOTS, scheduler_batch_size=probe.SLOTS)
job = queue.task(name="job")(probe.body)

probe.main(work=queue.run_worker, one=job.delay, bulk=lambda rows: queue.enqueue_many("job", rows))
