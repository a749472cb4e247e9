"""Turns figures over time into the shapes of a chart, in a box of 1,000 by 100."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct, json

from treadle.web.dashboard import wording

_TICKS = 4
_ROUND_SECONDS = (60, 120, 240, 600, 1200, 1800, 3600, 7200, 14_400, 43_200, 86_400)


class Series(NamedTuple):
    """One line of a chart. `tone` names the state whose colour it takes, and a value of None leaves a gap."""

    name: str
    tone: str
    values: Sequence[float | None]


class Trace(NamedTuple):
    """A series as SVG paths: its line, the area below that line, and its isolated points."""

    name: str
    tone: str
    line: str
    area: str
    dots: str


class Chart(Struct):
    """What the template needs to draw a chart.

    `readings` is JSON for the read-out under the pointer. It has each point's time, followed by its values as text.
    """

    traces: list[Trace]
    levels: list[str]
    ticks: list[datetime]
    readings: str
    empty: bool


def draw(times: Sequence[datetime], series: Sequence[Series], word: Callable[[float], str]) -> Chart:
    """Lay out a chart. `times` must be evenly spaced, and `word` formats a value with its unit."""
    peak = max((value or 0 for each in series for value in each.values), default=0)
    top = _round_up(peak, in_time=word is wording.duration)
    readings = [
        [time, *(wording.NOTHING if value is None else word(value) for value in values)]
        for time, *values in zip(times, *(each.values for each in series), strict=True)
    ]
    return Chart(
        [_trace(each, top) for each in series],
        [word(top), word(top / 2), "0"] if peak else ["", "", "0"],
        [times[round(tick * (len(times) - 1) / _TICKS)] for tick in range(_TICKS + 1)] if times else [],
        json.encode(readings).decode(),
        not peak,
    )


def sparkline(values: Sequence[float]) -> Trace:
    return _trace(Series("", "completed", values), 1.1 * max(values, default=0) or 1)


def _round_up(peak: float, *, in_time: bool) -> float:
    if in_time and 40 < peak <= _ROUND_SECONDS[-1]:
        return next(each for each in _ROUND_SECONDS if each >= peak)
    power = 10.0 ** math.floor(math.log10(peak or 1))
    return next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= peak)


def _trace(series: Series, top: float) -> Trace:
    step = 1000 / max(len(series.values) - 1, 1)
    line = area = dots = ""
    for is_gap, run in groupby(enumerate(series.values), key=lambda point: point[1] is None):
        if not is_gap:
            points = [
                (f"{index * step:.1f}", f"{100 - 100 * (value or 0) / top:.1f}") for index, value in run
            ]
            through = " ".join(map(",".join, points))
            line += f"M{through}"
            dots += f"M{through}h0" if len(points) == 1 else ""  # no line reaches a lone point
            area += f"M{points[0][0]},100 {through}V100Z"
    return Trace(series.name, series.tone, line, area, dots)
