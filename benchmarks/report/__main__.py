"""Write the saved results into a Markdown page, and draw their chart beside it.

A section's table replaces whatever stands between these two lines of the page:

    <!-- table: SECTION -->
    <!-- end of table -->
"""

import argparse
import re
import sys
from pathlib import Path

from benchmarks import results
from benchmarks.environments import PROJECT
from benchmarks.report.chart import chart
from benchmarks.report.tables import grouped, section_table
from benchmarks.rows import Row

OPENING = re.compile(r"<!-- table: (\S+) -->")
MARKED = re.compile(rf"{OPENING.pattern}(?:(?!<!-- table: ).)*?<!-- end of table -->", re.DOTALL)


def filled(page: str, rows: list[Row]) -> str:
    """A section with no saved rows keeps the table that it has."""
    if unclosed := OPENING.search(MARKED.sub("", page)):
        raise ValueError(f"{unclosed[0]} has no <!-- end of table -->")
    sections = grouped(rows, lambda row: row.section)

    def table(found: re.Match) -> str:
        if (name := found[1]) not in sections:
            return found[0]
        return f"<!-- table: {name} -->\n\n{section_table(name, sections[name])}\n\n<!-- end of table -->"

    return MARKED.sub(table, page)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.report", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--results", type=Path, default=results.DEFAULT_PATH, help="default: .venv-bench/results.json")
    add(
        "--page",
        type=Path,
        default=PROJECT / "docs/concepts/performance.md",
        help="default: docs/concepts/performance.md",
    )
    options = parser.parse_args()
    if not (rows := results.load(options.results)):
        parser.error(f"{options.results} has no results: run `make bench` first")
    try:
        page = filled(options.page.read_text("utf-8"), rows)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    options.page.write_text(page, "utf-8")
    if drawing := chart(rows):
        options.page.with_suffix(".svg").write_text(drawing, "utf-8")
    if missing := set(OPENING.findall(page)) - {row.section for row in rows}:
        print(f"No results for: {', '.join(sorted(missing))}", file=sys.stderr)


if __name__ == "__main__":
    main()
