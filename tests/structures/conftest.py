"""Adds a real cluster of three nodes to the engines that these tests run on."""

import contextlib
import socket

import pytest
import redis

from benchmarks.harness import redis_server
from tests.support import eventually


@pytest.fixture(scope="session")
def cluster_nodes():
    with contextlib.ExitStack() as stack:
        nodes, buses = [], []
        for first, last in [(0, 5460), (5461, 10922), (10923, 16383)]:
            with socket.create_server(("127.0.0.1", 0)) as free:
                buses.append(free.getsockname()[1])
            url = stack.enter_context(
                redis_server("--cluster-enabled", "yes", "--cluster-port", str(buses[-1]))
            )
            nodes.append(node := stack.enter_context(redis.Redis.from_url(url)))
            node.execute_command("CLUSTER", "ADDSLOTSRANGE", first, last)
            node.execute_command("CLUSTER", "SET-CONFIG-EPOCH", len(nodes))
            for other in nodes[:-1]:
                other.execute_command("CLUSTER", "MEET", "127.0.0.1", port_of(node), buses[-1])
        eventually(
            lambda: all(node.execute_command("CLUSTER INFO")["cluster_state"] == "ok" for node in nodes)
        )
        yield nodes


def port_of(node):
    return node.get_connection_kwargs()["port"]


@pytest.fixture(scope="session")
def cluster_url(cluster_nodes):
    return f"redis+cluster://127.0.0.1:{port_of(cluster_nodes[0])}"


@pytest.fixture(params=["memory", "sqlite", "redis", "cluster", "postgres"])
def url(request, tmp_path):
    if request.param in ("redis", "cluster", "postgres"):
        return request.getfixturevalue(f"{request.param}_url")
    return "memory://" if request.param == "memory" else f"sqlite:///{tmp_path}/treadle.db"
