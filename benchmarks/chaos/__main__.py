"""`make chaos`: exits with 1 if any promise was broken."""

import argparse
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from benchmarks.chaos.evidence import Evidence
from benchmarks.chaos.storm import Storm
from benchmarks.harness import figure, print_table


def report(evidence: Evidence) -> None:
    rows = []
    for kind, count in sorted(Counter(fault.kind for fault in evidence.faults).items()):
        reruns = [rerun for rerun in evidence.reruns if rerun.cause and rerun.cause.kind == kind]
        waits = [rerun.second.time - rerun.cause.began for rerun in reruns]
        times = (statistics.median(waits), max(waits)) if waits else (None, None)
        rows.append([kind, str(count), str(len(reruns)), *map(figure, times)])
    print_table(["fault", "times", "reruns", "median recovery, s", "longest, s"], rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=["sqlite", "redis", "postgres"], action="append")
    parser.add_argument("--jobs", type=int, default=200_000)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--lease", type=float, default=2)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--outbox", action="store_true", help="send orders to SQLite and Redis through an outbox"
    )
    options, broken = parser.parse_args(), False
    for engine in options.engine or ["sqlite", "redis", "postgres"]:
        with ExitStack() as stack:
            folder, began = Path(stack.enter_context(tempfile.TemporaryDirectory())), time.monotonic()
            storm = Storm(engine, folder, options.seed, options.lease, stack, outbox=options.outbox)
            evidence = storm.run(options.jobs, options.faults)
            violations = list(storm.violations(evidence))
        print(
            f"{engine}, seed {options.seed}: {len(evidence.jobs):,} jobs, {len(evidence.faults)} faults, "
            f"{len(evidence.reruns):,} reruns, {len(violations):,} violations, {time.monotonic() - began:.0f} s",
            *violations[:20],
            sep="\n",
        )
        report(evidence)
        broken |= bool(violations)
    return int(broken)


if __name__ == "__main__":
    sys.exit(main())
