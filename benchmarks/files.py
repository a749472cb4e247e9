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
app = treadle.App()
@app.task
def order(code: str, name: str, count: int, price: float): ...
"""


def load(rows: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tasks.py").write_text(TASKS)
        with Path(folder, "rows.csv").open("w") as file:
            file.write("code,name,count,price\n")
            file.writelines(f'{row:08},"Name, {row}",{row % 97},{row % 1000}.25\n' for row in range(rows))
        command = [sys.executable, "-m", "treadle", "enqueue", "tasks:app", "order", "--from", "rows.csv"]
        began = time.perf_counter()
        process = subprocess.Popen([*command, "--url", "sqlite:///jobs.db"], cwd=folder)
        _, status, usage = os.wait4(process.pid, 0)
        took = time.perf_counter() - began
    if status:
        sys.exit("The command failed.")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return [figure(rows), figure(rows / took), figure(megabytes)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[500_000, 5_000_000])
    print_table(["rows", "rows/s", "peak MB"], [load(rows) for rows in parser.parse_args().rows])
