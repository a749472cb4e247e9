"""The chart of Treadle's ratio to the best peer, on every row of jobs that has one."""

import math
from collections import Counter
from pathlib import Path

import jinja2

from benchmarks.harness import times
from benchmarks.report.tables import ENGINE_NAMES, grouped
from benchmarks.rows import Row

SECTIONS = ("core", "workloads", "live")
TICKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
FEWEST_IN_A_GROUP = 3


def chart(rows: list[Row]) -> str | None:
    if not (rows := [row for row in rows if row.section in SECTIONS and row.peers and row.ratio]):
        return None
    rows.sort(key=lambda row: SECTIONS.index(row.section))
    ratios = [0.5, 5, *(row.advantage for row in rows)]
    low, high = min(ratios) / 1.15, max(ratios) * 1.15
    template = jinja2.Template(
        Path(__file__).with_name("chart.svg.jinja").read_text("utf-8"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return template.render(
        groups=_groups(rows),
        engines={engine: ENGINE_NAMES[engine] for engine in ("redis", "sqlite", "postgres")},
        ticks=[tick for tick in TICKS if low <= tick <= high],
        share=lambda ratio: math.log(ratio / low, high / low),
        times=times,
    )


def _groups(rows: list[Row]) -> dict[str, dict[str, dict[str, Row]]]:
    """Rows by heading, label and engine. A row is called "WORKLOAD: MEASURE, UNIT", or "MEASURE, UNIT"."""
    lines = grouped(rows, lambda row: (*row.what.rsplit(", ", 1)[0].rpartition(": ")[::2], row.interface))
    counts, groups, others = Counter(measure for _, measure, _ in lines), {}, {}
    for (workload, measure, interface), alike in lines.items():
        if counts[measure] >= FEWEST_IN_A_GROUP:
            group, label = groups.setdefault(measure, {}), workload or "no-op jobs"
        else:
            group, label = others, f"{workload}: {measure}" if workload else measure
        group[label if interface == "sync" else f"{label} ({interface})"] = {row.engine: row for row in alike}
    return groups | ({"other measures": others} if others else {})
