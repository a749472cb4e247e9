"""How late delayed and scheduled jobs start: python -m benchmarks.schedules"""

import statistics
import tempfile
import time
from collections import defaultdict

import treadle
from benchmarks.harness import print_table, redis_server
from benchmarks.rows import Row, print_rows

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


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, redis_server() as redis_url:
        urls = {"SQLite": f"sqlite:///{folder}/treadle.db", "Redis": redis_url}
        found = {
            f"{engine}, {kind}": ms
            for engine, url in urls.items()
            for kind, ms in sorted(lateness(url).items())
        }
    print_table(
        ["ms late", "jobs", "least", "most"],
        ([name, str(len(ms)), f"{min(ms):.2f}", f"{max(ms):.2f}"] for name, ms in found.items()),
    )
    print_rows(
        Row.limit(f"{name}: median ms late", statistics.median(ms), TARGET_MS) for name, ms in found.items()
    )


if __name__ == "__main__":
    main()
