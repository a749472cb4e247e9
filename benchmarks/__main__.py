"""Time Treadle beside its peers and baselines, and print one table.

Systems take turns, round after round. Each row is saved as soon as it is measured, and
`python -m benchmarks.report` renders what is saved. Peers are installed under .venv-bench/ on
first use; remove that folder to get their newest versions.
"""

import argparse
import importlib
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from benchmarks import environments, results
from benchmarks.cases import EVERY_ENGINE, Case, Plan
from benchmarks.rows import Row, print_rows
from benchmarks.sections import SECTIONS
from benchmarks.yardstick.systems import PEERS, USUAL_PEERS


def cases_of(section: str) -> list[Case]:
    return importlib.import_module(f"benchmarks.sections.{section}").CASES


def parse_options() -> argparse.Namespace:
    listing = (
        f"  {name}: {' '.join(dict.fromkeys(case.name for case in cases_of(name)))}" for name in SECTIONS
    )
    parser = argparse.ArgumentParser(
        prog="make bench ARGS=...",
        description=__doc__,
        epilog="\n".join(["sections and their cases:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help="default: all")
    add("--only", nargs="+", metavar="CASE", help="default: all")
    add("--engines", nargs="+", choices=EVERY_ENGINE, default=EVERY_ENGINE)
    add("--rounds", type=int, default=5, help="default: 5")
    add("--scale", type=float, default=1, help="multiplies the sizes in the section together; default: 1")
    add("--peers", nargs="+", choices=PEERS, default=USUAL_PEERS, help=f"default: {' '.join(USUAL_PEERS)}")
    add(
        "--alone",
        action="store_true",
        help="run no other job queue: show their saved figures, and save nothing",
    )
    add("--results", type=Path, default=results.DEFAULT_PATH, help="default: .venv-bench/results.json")
    options = parser.parse_args()
    options.sections = options.sections or SECTIONS

    def check(kind: str, names: list[str], known: list[str]) -> None:
        if unknown := [name for name in names if name not in known]:
            parser.error(f"no {kind} is called {unknown[0]!r}; choose from {', '.join(known)}")

    check("section", options.sections, SECTIONS)
    check("case", options.only or [], [case.name for name in options.sections for case in cases_of(name)])
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not 0 < options.scale < float("inf"):
        parser.error("--scale must be a number above 0")
    if not any(chosen(options)):
        parser.error(f"none of these cases runs on {' or '.join(options.engines)}")
    return options


def chosen(options: argparse.Namespace) -> Iterator[tuple[str, Case, Plan]]:
    peers = () if options.alone else options.peers
    for section in options.sections:
        for case in cases_of(section):
            for engine in case.engines:
                if case.name in (options.only or [case.name]) and engine in ("", *options.engines):
                    yield section, case, Plan(engine, options.rounds, peers, options.scale)


def measure(section: str, case: Case, plan: Plan) -> Iterator[Row]:
    """A case that fails becomes a row too, and the run goes on."""
    place = {"section": section, "case": case.name, "engine": plan.engine}
    try:
        for row in case.measure(plan):
            yield replace(row, **place)
    except Exception as error:
        traceback.print_exc()
        yield Row(case.name, None, interface="", failed=True, note=repr(error)[:200], **place)


def beside_saved(row: Row, saved: list[Row]) -> Row:
    for old in saved:
        if old.key == row.key and row.theirs is None and old.theirs is not None:
            return replace(row, against=f"{old.against} (saved)", theirs=old.theirs)
    return row


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its children are ended too
    options, table = parse_options(), []
    environments.compile_checkout(sys.executable)
    for section, case, plan in chosen(options):
        began, rows = time.monotonic(), []
        for row in measure(section, case, plan):
            if options.alone:
                row = beside_saved(row, results.load(options.results))
            else:
                results.merge(options.results, row)
            rows.append(row)
        if not options.alone and not any(row.failed for row in rows):
            results.drop_others(options.results, rows)
        print(f"{time.monotonic() - began:5.1f} s  {section} {case.name} {plan.engine}", file=sys.stderr)
        table += rows
    print_rows(table)
    return any(row.failed for row in table)


if __name__ == "__main__":
    sys.exit(main())
