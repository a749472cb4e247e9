"""How late delayed and scheduled jobs start, on an idle worker."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator

import treadle
from benchmarks.cases import Case, Plan, apart
from benchmarks.harness import empty_store
from benchmarks.rows import Row

SECONDS = 6
TARGET_MS = 20


def lateness(url: str) -> dict[str, list[float]]:
    """Milliseconds from each job's time to its first line, beside 1,000 schedules that are not due."""
    app, late = treadle.App(url), defaultdict(list)

    @app.task(name="note")
    def note(kind: str) -> None:
        late[kind].append((time.time() - treadle.current_job().scheduled_for.timestamp()) * 1000)

    for number in range(1000):
        app.schedules.add(f"idle {number}", note.prepare("idle"), every=86_400)
    for _ in range(3):
        app.cron("* * * * * *", note.prepare("cron"))
    app.every(0.137, note.prepare("interval"))
    with app.worker():
        note.enqueue_many(
            note.using(delay=0.093 * n).prepare("delayed") for n in range(1, int(SECONDS / 0.093))
        )
        time.sleep(SECONDS)
    app.close()
    return late


def late(plan: Plan) -> Iterator[Row]:
    with empty_store(plan.engine) as url:
        found = lateness(url)
    for kind in ("delayed", "interval", "cron"):
        yield Row.limit(f"{kind}: median ms late", statistics.median(found[kind]), TARGET_MS)


CASES = apart(Case("late", late))
