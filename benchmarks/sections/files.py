"""How fast `treadle enqueue --from` loads a CSV file, and in how much memory."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.cases import Case, Plan
from benchmarks.harness import seconds_and_peak
from benchmarks.rows import Row

ROWS = 500_000
TASKS = """
import treadle
app = treadle.App("sqlite:///jobs.db")
@app.task
def order(code: str, name: str, count: int, price: float): ...
"""


BY_HAND = """
import csv, tasks
rows = csv.reader(open("rows.csv"))
next(rows)
tasks.order.enqueue_many((code, name, int(count), float(price)) for code, name, count, price in rows)
"""
COMMAND = ["-m", "treadle", "enqueue", "tasks:app", "order", "--from", "rows.csv"]


def load(words: list[str]) -> tuple[float, float]:
    """Rows a second, and peak megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tasks.py").write_text(TASKS)
        with Path(folder, "rows.csv").open("w") as file:
            file.write("code,name,count,price\n")
            file.writelines(f'{row:08},"Name, {row}",{row % 97},{row % 1000}.25\n' for row in range(ROWS))
        seconds, peak = seconds_and_peak(*words, cwd=folder)
    return ROWS / seconds, peak


def csv_file(plan: Plan) -> Iterator[Row]:
    (speed, peak), (plain_speed, plain_peak) = load(COMMAND), load(["-c", BY_HAND])
    what, against = f"enqueue --from, {ROWS:,} CSV rows", "csv.reader into enqueue_many"
    yield Row(f"{what}, rows/s", speed, against, plain_speed, interface="CLI")
    yield Row(f"{what}, peak MB", peak, against, plain_peak, at_most=True, interface="CLI")


CASES = [Case("csv", csv_file, ("sqlite",))]
