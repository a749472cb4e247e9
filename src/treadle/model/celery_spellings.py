"""Treadle's words for what Celery's users type from habit. Each is only ever shown in an error."""

OPTIONS = {
    "bind": "Call treadle.current_job() in place of Celery's `self`.",
    "max_retries": "Treadle spells it retries=.",
    "autoretry_for": "Treadle spells it retry_on=.",
    "default_retry_delay": "Treadle spells it backoff=treadle.constant(seconds).",
    "retry_backoff": "Treadle spells it backoff=treadle.exponential(), which is the default.",
    "time_limit": "Treadle spells it timeout=, with isolate=True to kill the job.",
    "soft_time_limit": "Treadle spells it timeout=.",
    "rate_limit": "Treadle spells it limit=treadle.Limit(rate=...).",
    "acks_late": "Leave it out: a job always runs again if its worker dies.",
    "ignore_result": "Leave it out, and return None.",
    "countdown": "Treadle spells it delay=.",
    "eta": "Treadle spells it at=.",
    "task_id": "Treadle spells it id=.",
    "base": "Use @app.middleware and @app.on_failure for its handlers, and treadle.Depends for its resources.",
    "retry_kwargs": "Treadle spells it retries= and backoff=.",
    "retry_backoff_max": "Treadle spells it backoff=treadle.exponential(cap=seconds).",
    "retry_jitter": "Treadle spells it backoff=treadle.exponential(jitter=fraction).",
    "dont_autoretry_for": "Give retry_on= a function of the error, or raise treadle.Fail.",
    "reject_on_worker_lost": "Leave it out: a job always runs again if its worker dies.",
    "track_started": "Leave it out: a running job always has the state processing.",
    "serializer": "Leave it out: arguments and results keep their types without one.",
    "routing_key": "Treadle spells it queue=.",
    "link": "Treadle spells it task.prepare(...).then(callback).",
    "link_error": "Use @app.on_failure.",
    "broker": "Give the store's URL as the first argument. It holds both jobs and results.",
    "backend": "Leave it out: the store holds both jobs and results.",
}
TASK = {
    "delay": "task.enqueue(...)",
    "apply_async": "task.using(delay=..., queue=...).enqueue(...)",
    "s": "task.prepare(...), or flow.then(task, ...) to pass a result on",
    "si": "task.prepare(...)",
    "delay_on_commit": "task.using(connection=...).enqueue(...)",
    "apply": "task(...)",
    "run": "task(...)",
    "update_state": "treadle.current_job().progress(done, total)",
    "starmap": "task.enqueue_many(...)",
    "retry": "raise treadle.Retry(delay=...), or let the error out to spend a retry",
    "request": "treadle.current_job()",
}
APP = {
    "send_task": "app.task_named(name).enqueue(...)",
    "autodiscover_tasks": "App(include=[...]), or app.add(tasks)",
    "add_periodic_task": "app.cron(...) or app.every(...)",
    "AsyncResult": "app.job(id)",
}
FLOW = {"delay": "flow.enqueue()", "apply_async": "flow.enqueue()", "set": "task.using(...).prepare(...)"}
JOB = {
    "get": "job.result(timeout=...)",
    "revoke": "job.cancel()",
    "forget": "job.delete()",
    "ready": "job.info().state.finished",
    "successful": 'job.info().state == "completed"',
    "failed": 'job.info().state == "failed"',
    "traceback": "job.info().traceback",
    "task_id": "job.id",
    "state": "job.info().state",
    "status": "job.info().state",
}


def no_attribute(owner: object, name: str, spellings: dict[str, str]) -> AttributeError:
    """Return the error for an attribute that is missing, with Treadle's spelling if the name is one of Celery's."""
    advice = f". Treadle spells it {spellings[name]}" if name in spellings else ""
    return AttributeError(
        f"{type(owner).__name__!r} object has no attribute {name!r}{advice}", name=name, obj=owner
    )
