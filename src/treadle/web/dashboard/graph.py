"""Lays a workflow out from left to right, with each job in the column after the last of those it waits for."""

from collections import defaultdict
from graphlib import TopologicalSorter
from statistics import fmean

from msgspec import Struct

from treadle.model.jobs import JobInfo

WIDTH, HEIGHT = 168, 44
_ACROSS, _DOWN = WIDTH + 48, HEIGHT + 12
_FOLD_ABOVE = 8


class Node(Struct, eq=False):
    """A box in the graph. It shows one job or, in a crowded column, all the jobs that share a task and a state."""

    jobs: list[JobInfo]
    x: int = 0
    y: float = 0


class Graph(Struct):
    nodes: list[Node]
    edges: list[str]
    width: float
    height: float
    node_size: tuple[int, int] = (WIDTH, HEIGHT)


def lay_out(jobs: list[JobInfo], current: str) -> Graph:
    """Place a workflow's jobs and the edges between them. The job whose id is `current` gets a node to itself."""
    columns = [_fold(column, current) for column in _columns(jobs)]
    tallest = max(map(len, columns))
    placed: dict[str, Node] = {}
    edges = []

    def parents(node: Node) -> list[Node]:
        return list(dict.fromkeys(placed[id] for job in node.jobs for id in job.after if id in placed))

    for depth, column in enumerate(columns):
        column.sort(key=lambda node: fmean([parent.y for parent in parents(node)] or [0]))  # fewer crossings
        for row, node in enumerate(column):
            node.x, node.y = depth * _ACROSS, (row + (tallest - len(column)) / 2) * _DOWN
            edges += [_edge(parent, node, columns) for parent in parents(node)]
            placed |= {job.id: node for job in node.jobs}
    nodes = [node for column in columns for node in column]
    return Graph(nodes, edges, (len(columns) - 1) * _ACROSS + WIDTH, (tallest - 1) * _DOWN + HEIGHT)


def _columns(jobs: list[JobInfo]) -> list[list[JobInfo]]:
    known = {job.id for job in jobs}
    after = {job.id: known.intersection(job.after) for job in jobs}
    depths: dict[str, int] = {}
    for id in TopologicalSorter(after).static_order():
        depths[id] = max((depths[parent] + 1 for parent in after[id]), default=0)
    return [[job for job in jobs if depths[job.id] == depth] for depth in range(max(depths.values()) + 1)]


def _fold(column: list[JobInfo], current: str) -> list[Node]:
    if len(column) <= _FOLD_ABOVE:
        return [Node([job]) for job in column]
    alike = defaultdict(list)
    for job in column:
        alike[job.task, job.state, job.id == current].append(job)
    return [Node(alike[kind]) for kind in sorted(alike)]


def _edge(parent: Node, child: Node, columns: list[list[Node]]) -> str:
    """Return the SVG path from a parent to its child. An edge that skips columns passes below them."""
    x1, y1, x2, y2 = parent.x + WIDTH, parent.y + HEIGHT / 2, child.x, child.y + HEIGHT / 2
    bend = (_ACROSS - WIDTH) / 2
    skipped = columns[parent.x // _ACROSS + 1 : child.x // _ACROSS]
    if not skipped:
        return f"M{x1},{y1}C{x1 + bend},{y1} {x2 - bend},{y2} {x2},{y2}"
    detour = max(column[-1].y for column in skipped) + (HEIGHT + _DOWN) / 2
    return (
        f"M{x1},{y1}C{x1 + bend},{y1} {x1 + bend},{detour} {x1 + 2 * bend},{detour}"
        f"H{x2 - 2 * bend}C{x2 - bend},{detour} {x2 - bend},{y2} {x2},{y2}"
    )
