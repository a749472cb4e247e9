"""How fast `treadle enqueue --from` loads a CSV file, and in how much memory."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import figure, print_table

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


def load(rows: int, words: list[str]) -> tuple[float, float]:
    """Rows a second, and peak megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tasks.py").write_text(TASKS)
        with Path(folder, "rows.csv").open("w") as file:
            file.write("code,name,count,price\n")
            file.writelines(f'{row:08},"Name, {row}",{row % 97},{row % 1000}.25\n' for row in range(rows))
        began = time.perf_counter()
        process = subprocess.Popen([sys.executable, *words], cwd=folder)
        _, status, usage = os.wait4(process.pid, 0)
        took = time.perf_counter() - began
    if status:
        sys.exit("The command failed.")
    return rows / took, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", type=int, default=500_000)
    rows = parser.parse_args().rows
    ways = {"enqueue --from": COMMAND, "csv.reader into enqueue_many": ["-c", BY_HAND]}
    print_table(
        ["", "rows/s", "peak MB"], [[way, *map(figure, load(rows, words))] for way, words in ways.items()]
    )
