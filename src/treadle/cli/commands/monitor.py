"""`treadle monitor`: the sizes of priority queues, with the flags, table and CSV of rpq_monitor."""

import csv
import math
import os
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import click
from rich.cells import cell_len

from treadle.app import App
from treadle.cli.framework.command import TargetCommand
from treadle.cli.framework.options import parse_json
from treadle.cli.startup.target import Target, open_store
from treadle.engines.ops import run
from treadle.model.text import printable

_FORMULA_STARTS = ("=", "+", "-", "@")


class Band(NamedTuple):
    """A range of priorities, which is one column of the table."""

    title: str
    low: float
    high: float


_TOTAL = Band("Total", -math.inf, math.inf)
# Other clients can write priorities between 100 and 101, and those must be in some column.
_DEFAULT_BANDS = [Band("Up to 100", -math.inf, 100), Band("From 101", math.nextafter(100, 101), math.inf)]


@click.command(cls=TargetCommand)
@click.option("--host", "-H", metavar="HOST", help="A Redis host, in place of --url. By default 127.0.0.1.")
@click.option("--port", "-p", type=int, metavar="PORT", help="The Redis port. By default 6379.")
@click.option("--auth", "-a", metavar="PASSWORD", help="The Redis password.")
@click.option("--dbnum", "-n", type=int, metavar="N", help="The Redis database number. By default 0.")
@click.option(
    "--sort_groups",
    "-s",
    "groups",
    metavar="JSON",
    help='Ranges of priority, such as [[0, 10], [11, "+inf"]].',
)
@click.option("--out", "-o", type=click.Choice(["table", "csv"]), default="table", help="The format.")
@click.option("--watch", is_flag=True, help="Print again and again, until interrupted.")
@click.option(
    "--interval",
    type=click.FloatRange(0.01),
    metavar="SECONDS",
    default=1,
    help="The pause between the refreshes of --watch.",
)
def monitor(target: Target, groups: str | None, out: str, watch: bool, interval: float, **redis: Any) -> None:
    """Count each priority queue's items, by priority.

    With no store named, it reads $TREADLE_URL, else ./treadle.db if that exists, else the local Redis.
    """
    spec, url, namespace = target
    names_a_redis = any(flag is not None for flag in redis.values())
    if names_a_redis and url is not None:
        raise click.UsageError("Give --url, or -H, -p, -a and -n, but not both.")
    if names_a_redis or not (url or spec or os.environ.get("TREADLE_URL") or Path("treadle.db").exists()):
        url = _redis_url(**redis)
    bands = [_TOTAL, *(_DEFAULT_BANDS if groups is None else _bands(groups))]
    app = open_store(spec, url, namespace)
    while True:
        rows = _count(app, bands)
        if out == "csv":
            writer = csv.writer(sys.stdout, lineterminator="\n")
            writer.writerows([_escape_formula(name), *counts] for name, counts in rows)
        else:
            if watch:
                click.clear()
            print(_table(bands, rows))
        sys.stdout.flush()
        if not watch:
            return
        time.sleep(interval)


def _redis_url(host: str | None, port: int | None, auth: str | None, dbnum: int | None) -> str:
    host, port = host or "127.0.0.1", 6379 if port is None else port
    login = f":{quote(auth, safe='')}@" if auth else ""
    return f"redis://{login}{f'[{host}]' if ':' in host else host}:{port}/{dbnum or 0}"


def _bands(text: str) -> list[Band]:
    pairs = parse_json("--sort_groups", text)
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise click.UsageError("--sort_groups must be a list of [min, max] pairs.")
    bounds = [[click.FLOAT(str(bound)) for bound in pair] for pair in pairs]
    if not all(low <= high for low, high in bounds):
        raise click.UsageError("In --sort_groups, each min must be at most its max.")
    return [Band(_title(low, high), low, high) for low, high in bounds]


def _title(low: float, high: float) -> str:
    start, end = (f"{bound:,}".removesuffix(".0") for bound in (low, high))
    if low == -math.inf:
        return "Total" if high == math.inf else f"Up to {end}"
    return f"From {start}" if high == math.inf else start if low == high else f"{start} to {end}"


def _count(app: App, bands: list[Band]) -> list[tuple[str, list[int]]]:
    """Count each queue's items in each band.

    It calls the engine directly, since other clients may have used names that Treadle's own API would refuse.
    """
    queues = app.client.engine.priority_queues
    return [
        (printable(name), [run(queues.count(name, band.low, band.high)) for band in bands])
        for name in app.priority_queues()
    ]


def _escape_formula(name: str) -> str:
    """Put a quote before a name that a spreadsheet would otherwise run as a formula."""
    return f"'{name}" if name.startswith(_FORMULA_STARTS) else name


def _table(bands: list[Band], rows: list[tuple[str, list[int]]]) -> str:
    header = ["Queue name", *(band.title for band in bands)]
    body = [[name, *(f"{count:,}" for count in counts)] for name, counts in rows]
    widths = [max(map(cell_len, column)) for column in zip(header, *body, strict=True)]

    def line(cells: list[str]) -> str:
        name = cells[0] + " " * (widths[0] - cell_len(cells[0]))
        return f"| {' | '.join([name, *map(str.rjust, cells[1:], widths[1:])])} |"

    border = f"+{'+'.join('-' * (width + 2) for width in widths)}+"
    return "\n".join([border, line(header), border, *map(line, body), border])
