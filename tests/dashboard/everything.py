"""An app that has one of everything, with markup in every field that a user controls."""

import logging
import threading
from contextlib import contextmanager
from urllib.parse import urlencode

import treadle
from tests.support import eventually

MARK = "\"'><i class=mark>{{7*7}}&amp;/..?#%2F</i>"


@contextmanager
def everything(app):
    """Gives the path of each page that should show the markup."""
    release = threading.Event()

    @app.task(name=MARK, queue=MARK, retries=0, limit=treadle.Limit(running=5, name=MARK))
    def marked(ending, **kwargs):
        logging.getLogger(MARK).warning("%s", MARK)
        treadle.current_job().emit(MARK)
        treadle.current_job().emit([MARK])
        if ending == "wait":
            treadle.current_job().wait_for(MARK, 3600)
        if ending == "call":
            treadle.current_job().call(MARK, marked.prepare("wait"))
        if ending == "fail":
            raise RuntimeError(MARK)
        if ending == "hold":
            treadle.current_job().progress(1, 3, MARK)
            release.wait(100)
        return {MARK: MARK}

    failed = marked.using(id=MARK, headers={MARK: MARK}).enqueue("fail", **{MARK: MARK})
    completed, running = marked.enqueue(MARK), marked.enqueue("hold")
    waiting = marked.using(after=[running], lane=MARK).enqueue(MARK)
    unique = marked.using(unique=MARK, delay=3600).enqueue(MARK)
    caller = marked.using(tags=[MARK, "long" * 250]).enqueue("call")
    app.store.set(MARK, MARK)
    app.priority_queue(MARK).push(MARK)
    app.pipe(MARK, states=[MARK], prefix=MARK).add(MARK, MARK, MARK)
    app.group(MARK)
    app.lane(MARK).pause()
    app.limits.set(MARK, treadle.Limit(running=6))
    app.schedules.add(MARK, marked.prepare(MARK), every=86_400)

    @app.stream(into=marked, name=f"{MARK} stream", queue=MARK)
    def stream(cursor):
        yield treadle.Checkpoint(MARK)

    pages = [
        ("/", {}),
        ("/jobs", {}),
        ("/jobs", {"state": "failed", "queue": MARK, "task": MARK}),
        ("/jobs", {"task": f"{MARK} unknown"}),
        *(("/job", {"id": id}) for id in (failed.id, completed.id, running.id, waiting.id, unique.id)),
        ("/job", {"id": caller.id}),
        ("/jobs", {"tag": MARK}),
        ("/tag", {"name": MARK}),
        ("/tag", {"name": "long" * 250}),
        ("/job/stack", {"id": running.id}),
        ("/failures", {}),
        ("/lanes", {}),
        ("/queues", {}),
        ("/queue", {"name": MARK}),
        ("/workers", {}),
        ("/worker", {"id": MARK}),
        ("/schedules", {}),
        ("/schedule", {"name": MARK}),
        ("/streams", {}),
        ("/store", {"pattern": MARK[:10]}),
        ("/key", {"name": MARK}),
        ("/priority-queues", {}),
        ("/priority-queue", {"name": MARK}),
        ("/pipes", {}),
        ("/pipe", {"name": MARK, "prefix": MARK}),
        ("/pipe/members", {"name": MARK, "prefix": MARK, "id": MARK}),
    ]
    with app.worker(group=MARK, id=MARK, report_interval=0.1):
        try:
            eventually(lambda: running.info().progress and failed.info().error and completed.info().result)
            eventually(lambda: app.workers() and app.workers()[0].jobs and app.fleet.logs(MARK))
            eventually(lambda: app.job(f"stream:{stream.name}").info().state.finished)
            eventually(lambda: sum(bool(job.waiting_for) for job in app.jobs(tag=MARK)) == 2)
            pages.append(("/failure", {"id": app.failures()[0].id}))
            pages.append(("/job", {"id": caller.workflow()[1].id}))
            yield [f"{path}?{urlencode(query)}" for path, query in pages]
        finally:
            release.set()
