"""Lays a workflow out from left to right, with each job in the column after the last of those it waits for.

The children of a job are laid out in the same way, as a block of columns that is indented under their caller.
"""

from collections import defaultdict
from graphlib import TopologicalSorter
from statistics import fmean
from typing import TypeAlias

from msgspec import Struct

from treadle.client.job import urgency
from treadle.model.jobs import JobInfo

WIDTH, HEIGHT = 168, 44
_COLUMN_GAP, _ROW_GAP = 48, 12
_INDENT = 32
_FOLD_ABOVE = 8


class Node(Struct, eq=False):
    """A box in the graph. It shows one job or, in a crowded column, all the jobs that share a task and a state.

    `width` and `height` measure the box together with the columns of `children` under it.
    """

    jobs: list[JobInfo]
    children: "list[Column]"
    width: float = WIDTH
    height: float = HEIGHT
    x: float = 0
    y: float = 0


Column: TypeAlias = list[Node]


class Graph(Struct):
    """Placed boxes, with SVG paths: `edges` lead from jobs to their dependants, and `calls` to their children."""

    width: float
    height: float
    nodes: list[Node] = []
    edges: list[str] = []
    calls: list[str] = []
    node_size: tuple[int, int] = (WIDTH, HEIGHT)


def lay_out(jobs: list[JobInfo], current: str) -> Graph:
    """Place a workflow's jobs and the edges between them. The job whose id is `current` gets a node to itself."""
    known = {job.id for job in jobs}
    columns = _arrange([job for job in jobs if job.caller not in known], jobs, current)
    graph = Graph(*_size(columns))
    joined = _place(graph, columns, 0, 0)
    for node in graph.nodes:  # A job can also wait for a job that has another caller.
        others = [parent for parent in _parents(node, graph.nodes) if (parent, node) not in joined]
        graph.edges += [_edge(parent, node, parent.x + WIDTH, []) for parent in others if parent is not node]
    return graph


def _arrange(siblings: list[JobInfo], everyone: list[JobInfo], current: str) -> list[Column]:
    """Sort jobs into columns of measured nodes, and do the same for the children of each node."""

    def node_for(jobs: list[JobInfo]) -> Node:
        ids = {job.id for job in jobs}
        if not (children := [job for job in everyone if job.caller in ids]):
            return Node(jobs, [])
        width, height = _size(columns := _arrange(children, everyone, current))
        return Node(jobs, columns, _INDENT + width, HEIGHT + _ROW_GAP + height)

    return [[node_for(jobs) for jobs in _fold(column, current)] for column in _columns(siblings)]


def _columns(jobs: list[JobInfo]) -> list[list[JobInfo]]:
    known = {job.id for job in jobs}
    after = {job.id: known.intersection(job.after) for job in jobs}
    depths: dict[str, int] = {}
    for id in TopologicalSorter(after).static_order():
        depths[id] = max((depths[parent] + 1 for parent in after[id]), default=0)
    return [[job for job in jobs if depths[job.id] == depth] for depth in range(max(depths.values()) + 1)]


def _fold(column: list[JobInfo], current: str) -> list[list[JobInfo]]:
    """Share a column's jobs out among its boxes, those that have failed first."""
    if len(column) <= _FOLD_ABOVE:
        return [[job] for job in sorted(column, key=lambda job: urgency(job.state))]
    alike = defaultdict(list)
    for job in column:
        alike[urgency(job.state), job.task, job.state, job.id == current].append(job)
    return [alike[kind] for kind in sorted(alike)]


def _width(column: Column) -> float:
    return max(node.width for node in column)


def _height(column: Column) -> float:
    return sum(node.height + _ROW_GAP for node in column) - _ROW_GAP


def _size(columns: list[Column]) -> tuple[float, float]:
    return sum(_width(column) + _COLUMN_GAP for column in columns) - _COLUMN_GAP, max(map(_height, columns))


def _parents(node: Node, among: list[Node]) -> list[Node]:
    after = {id for job in node.jobs for id in job.after}
    return [other for other in among if any(job.id in after for job in other.jobs)]


def _place(graph: Graph, columns: list[Column], x: float, top: float) -> set[tuple[Node, Node]]:
    """Add a block of columns to the graph, with its corner at `x` and `top`. Returns the pairs that got an edge."""
    _, tallest = _size(columns)
    # A caller is at the top of its children, so centring would put it out of line with its neighbours.
    is_centred = not any(node.children for column in columns for node in column)
    depths: dict[Node, int] = {}
    joined = set[tuple[Node, Node]]()
    for depth, column in enumerate(columns):
        parents = {node: _parents(node, list(depths)) for node in column}
        column.sort(key=lambda node: fmean([parent.y for parent in parents[node]] or [0]))  # fewer crossings
        y = top + (tallest - _height(column)) / 2 * is_centred
        for node in column:
            node.x, node.y, depths[node] = x, y, depth
            graph.nodes.append(node)
            for parent in parents[node]:
                own, *skipped = columns[depths[parent] : depth]
                graph.edges.append(_edge(parent, node, parent.x + _width(own), skipped))
                joined.add((parent, node))
            if node.children:
                joined |= _place(graph, node.children, x + _INDENT, y + HEIGHT + _ROW_GAP)
                graph.calls += [_call(node, child) for child in node.children[0]]
            y += node.height + _ROW_GAP
        x += _width(column) + _COLUMN_GAP
    return joined


def _edge(parent: Node, dependant: Node, x1: float, skipped: list[Column]) -> str:
    """Return the SVG path to a dependant. It runs straight up to `x1`, and passes below the columns that it skips."""
    y1, x2, y2 = parent.y + HEIGHT / 2, dependant.x, dependant.y + HEIGHT / 2
    bend = _COLUMN_GAP / 2
    start = f"M{parent.x + WIDTH},{y1}H{x1}C{x1 + bend},{y1}"
    if not skipped:
        return f"{start} {x2 - bend},{y2} {x2},{y2}"
    detour = max(column[-1].y + column[-1].height for column in skipped) + _ROW_GAP / 2
    return (
        f"{start} {x1 + bend},{detour} {x1 + 2 * bend},{detour}"
        f"H{x2 - 2 * bend}C{x2 - bend},{detour} {x2 - bend},{y2} {x2},{y2}"
    )


def _call(caller: Node, child: Node) -> str:
    return f"M{caller.x + _INDENT / 2},{caller.y + HEIGHT}V{child.y + HEIGHT / 2}H{child.x}"
