"""Mayu in thread mode with a deep prefetch. It stores results only where the trial waits for them."""

import probe
import verbs
from mayu import App, Retry, cli

app = App(broker=probe.REDIS_URL, result_ttl=3600 if probe.trial.job == "answer" else None)


def retrying(number, payload):
    """`retry_on` would back off."""
    try:
        probe.flaky(number, payload)
    except ConnectionError as error:
        raise Retry(countdown=0) from error


tasks = {name: app.task(name=name)(retrying if probe.FLAKY else probe.body()) for name in probe.TASKS}
for name in probe.QUEUES:  # a worker serves the queues of its tasks equally, where --queues would rank them
    app.task(name=f"on {name}", queue=name)(probe.plain)

# Async jobs hold no thread: the prefetch is their limit.
threads = 10 if probe.ASYNC else probe.SLOTS
prefetch = probe.SLOTS // threads if probe.ASYNC else 1 if probe.trial.job == "compute" else 16
flags = ["--mode", "thread", "--threads", str(threads), "--prefetch-multiplier", str(prefetch)]

verbs.main(
    work=lambda: cli.main(["worker", "__main__:app", *flags]),
    one=lambda call: tasks[call.task].send(*call.args, **call.options),
    wait=lambda job: job.result(),
)
