"""Time Treadle beside its peers and the floor, then print each ratio beside its target.

Each system gets an environment of its own, an empty store and one worker process.

    one      jobs/s enqueued by one call a job, each waited for
    crowd    the same from 50 coroutines at once (async clients only)
    bulk     jobs/s enqueued 1,000 a call (one by one where the system has no bulk call)
    drain    jobs/s of a no-op job from a full backlog, first job's start to last job's start
    p50 p99  ms from enqueue to the job's start, on an idle worker, a job every 11 ms
    store    bytes a queued job takes in Redis, or on disk
    rss      the worker's MB after the drain
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks.harness import figure, print_ratios, print_table
from benchmarks.yardstick.systems import SYSTEMS, default_python, install
from benchmarks.yardstick.targets import STORES, ratios
from benchmarks.yardstick.trials import measure, measure_limits

COLUMNS = ("one", "crowd", "bulk", "drain", "p50", "p99", "store", "rss")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("systems", nargs="*", metavar="SYSTEM", help=f"default: {' '.join(SYSTEMS)}")
    parser.add_argument("--rounds", type=int, default=3, help="figures are medians of this many (default: 3)")
    parser.add_argument("--bytes", type=int, default=16, help="size of the job's argument (default: 16)")
    parser.add_argument("--quick", action="store_true", help="skip the idle, import and million-job trials")
    parser.add_argument("--python", default=default_python(), help="for every system (default: 3.13)")
    parser.add_argument("--json", type=Path, help="also write the medians here")
    options = parser.parse_args()
    if unknown := [name for name in options.systems if name not in SYSTEMS]:
        parser.error(f"no system is called {unknown[0]!r}; choose from {', '.join(SYSTEMS)}")
    if options.rounds < 1 or options.bytes < 0:
        parser.error("--rounds must be at least 1, and --bytes at least 0")
    return options


def main() -> int:
    options = parse_options()
    failures, families, samples = {}, {}, defaultdict(lambda: defaultdict(list))

    @contextlib.contextmanager
    def step(doing: str, name: str):
        print(f"{doing}: {name}", file=sys.stderr)
        try:
            yield SYSTEMS[name]
        except (RuntimeError, subprocess.SubprocessError) as error:
            failures[name] = f"{name} failed ({doing}): {error}"

    for name in options.systems or SYSTEMS:
        with step("installing", name) as system:
            if system.family not in families:
                families[system.family] = install(system, options.python)
    ready = [name for name in options.systems or SYSTEMS if name not in failures]
    with_limits = [] if options.quick else [ours for ours, _ in STORES.values()]
    for number in range(1, options.rounds + 1):  # interleaved, so that drift hits every system alike
        for name in ready:
            for trials in (measure, measure_limits) if name in with_limits else (measure,):
                with step(f"round {number} of {options.rounds}", name) as system:
                    for column, value in trials(system, families[system.family], options.bytes).items():
                        samples[name][column].append(value)

    results = {
        name: {column: statistics.median(values) for column, values in columns.items()}
        for name, columns in samples.items()
    }
    rows = (
        [name, families[SYSTEMS[name].family].version, *(figure(row.get(column)) for column in COLUMNS)]
        for name, row in results.items()
    )
    print_table(["", "version", *COLUMNS], rows)
    print_ratios(ratios(results))
    if absent := [name for name, system in SYSTEMS.items() if system.is_peer and name not in results]:
        print(f"The best peer may be one that was not measured: {', '.join(absent)}.")
    for failure in failures.values():
        print(failure)
    if options.json:
        options.json.write_text(json.dumps(results))
    return 0 if all(SYSTEMS[name].is_peer for name in failures) else 1


if __name__ == "__main__":
    sys.exit(main())
