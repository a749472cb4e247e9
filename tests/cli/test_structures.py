"""`treadle store`, `pq`, `pipe` and `monitor`."""

import io
import json
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
import redis

from benchmarks.harness import redis_server


@pytest.fixture
def stdin(monkeypatch):
    return lambda text: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))


def test_store(cli):
    assert cli("store", "set", "user:1", "007", "--ttl", 100).code == 0
    cli("store", "set", "tasks:app", "user:2", '{"a": [1]}', "--json")
    assert [cli("store", "get", key).out for key in ("user:1", "user:2")] == ["007\n", '{"a": [1]}\n']
    assert cli("store", "add", "user:1", "x").code == 1
    assert [cli("store", "incr", "a:n", *by).out for by in ([], [-5])] == ["1\n", "-4\n"]
    assert "whole number" in cli("store", "incr", "user:1").err
    assert cli("store", "keys", "user:*").out == "user:1\nuser:2\n"
    assert json.loads(cli("store", "keys", "tasks:app", "--json").out) == ["a:n", "user:1", "user:2"]
    assert 90 < int(cli("store", "ttl", "user:1").out) <= 100
    cli("store", "expire", "user:1", "never")
    assert cli("store", "ttl", "user:1").out == "-1\n"
    assert [
        cli("store", verb, "user:1").code for verb in ("exists", "delete", "delete", "get", "exists")
    ] == [0, 0, 1, 1, 1]
    assert (cli("store", "flush").out, cli("store", "size").out) == ("Deleted 2 keys.\n", "0\n")


def test_pq(cli, stdin):
    name = "email:urgent"
    assert [cli("pq", "push", name, *rest).out for rest in (["a"], ["b", 200], ["c", -5], ["a", 1])] == [
        "1\n",
        "1\n",
        "1\n",
        "0\n",
    ]
    stdin("d\n\n\x1b[2Je\n")
    assert cli("pq", "push", "tasks:app", name, "-", 0).out == "2\n"
    assert {cli("pq", verb, name, "asc", 2).out for verb in ("peek", "list", "view")} == {"c\n\\x1b[2Je\n"}
    assert [
        cli("pq", *words).out
        for words in (["count", name], ["size", name, 1, 110], ["count", name, "-inf", 0])
    ] == ["5\n", "1\n", "3\n"]
    assert json.loads(cli("pq", "peek", name, "--priorities", "--json").out) == [
        {"item": "b", "priority": 200}
    ]
    assert (cli("pq", "names").out, cli("pq", "pop", name, 2).out) == (f"{name}\n", "b\na\n")
    assert "order must be" in cli("pq", "pop", name, "up").err
    assert "Did you mean tasks.echo?" in cli("pq", "feed", "tasks:app", name, "tasks.ecko").err
    assert cli("pq", "feed", "tasks:app", name, "echo", "--count", 1).out == "Enqueued 1 job.\n"
    assert cli("pq", "feed", "tasks:app", name, "tasks.echo").out == "Enqueued 2 jobs.\n"
    assert cli("pq", "pop", name, "desc", -1, "--timeout", 0.01)[:2] == (0, "")


def test_pipe(cli, stdin):
    message = json.dumps({"receiver": {"name": "r", "id": 1}, "action": {"type": "t"}})
    stdin(f"{message}\n{{}}\n")
    assert "index 1" in cli("pipe", "register-messages", "orders").err
    stdin(f"[{message}]")
    assert cli("pipe", "register-messages", "orders", "--prefix", "p").out == "1\n"
    assert "p:orders:<id>:state:<state>" in cli("pipe", "list").out
    assert (
        cli("pipe", "members", "orders", 1).out
        == cli("pipe", "next", "orders", 1, "collector").out
        == '{"type":"t"}\n'
    )
    cli("pipe", "add", "orders", 1, "failed", "x")
    assert cli("pipe", "move", "orders", 1, "failed", "collector").out == "x\n"
    assert cli("pipe", "merge", "orders", 1, "done", "collector,processing").out == 'x\n{"type":"t"}\n'
    assert cli("pipe", "clear", "orders", 1, "processing").out == cli("pipe", "ids", "orders").out == "1\n"
    assert cli("pipe", "process", "orders", "handle").out == "Enqueued 1 job.\n"
    assert json.loads(cli("pipe", "counts", "orders", "--json").out) == {
        "collector": 0,
        "processing": 1,
        "done": 2,
        "failed": 0,
    }
    cli("pipe", "add", "orders", 1, "done", "x", "--prefix", "q")
    assert "Several pipes" in cli("pipe", "ids", "orders").err
    assert cli("pipe", "drop", "orders", "--prefix", "p").out == "Deleted 3 members from orders.\n"


TABLE = """\
+------------+-------+-----------+----------+
| Queue name | Total | Up to 100 | From 101 |
+------------+-------+-----------+----------+
| =a,b       |     1 |         1 |        0 |
| books      | 1,002 |       101 |      901 |
+------------+-------+-----------+----------+
"""


def test_monitor_reads_a_redis_by_rpqs_flags(cli):
    with redis_server("--requirepass", "p@ss/word") as url:
        flags = ["monitor", "-H", "127.0.0.1", "-p", port := urlsplit(url).port, "-n", 3]
        with redis.Redis(port=port, host="127.0.0.1", password="p@ss/word", db=3) as client:
            client.zadd("books", {"half": 100.5} | {str(number): number for number in range(1001)})
            client.zadd("=a,b", {"x": 1})
            client.sadd("rpq|names", "books", "=a,b")
        refused = cli(*flags, "-a", "wrong-secret")
        assert (refused.code, "wrong-secret" in refused.err) == (1, False)
        flags += ["-a", "p@ss/word"]
        assert cli(*flags).out == TABLE
        assert cli(*flags, "-o", "csv").out == '"\'=a,b",1,1,0\nbooks,1002,101,901\n'
        groups = '[["-inf", 1000], [0, 2000], [5, 5], [5, 5], [1000, "+inf"]]'
        assert (
            cli(*flags, "-s", groups).out.splitlines()[1]
            == "| Queue name | Total | Up to 1,000 | 0 to 2,000 | 5 | 5 | From 1,000 |"
        )
        assert [cli(*flags, "-s", bad).code for bad in ("x", "[1]", '[["a", 1]]', "[[2, 1]]")] == [2] * 4


def test_monitor_watches_any_store(cli, project):
    cli("pq", "push", "q", "a")
    command = [
        sys.executable,
        "-c",
        "from treadle.cli import main; main()",
        "monitor",
        "-o",
        "csv",
        "--watch",
        "--interval",
        "0.01",
    ]
    with subprocess.Popen(
        [*command, "--url", f"sqlite:///{project}/treadle.db"], stdout=subprocess.PIPE, text=True
    ) as watcher:
        try:
            assert watcher.stdout.readline() == "q,1,1,0\n"
            cli("pq", "push", "q", "b", 101)
            assert "q,2,1,1\n" in watcher.stdout
        finally:
            watcher.kill()


def test_a_stored_text_keeps_its_tabs_and_blank_lines(cli):
    cli("store", "set", "row", "a\tb\x1b\n\n")
    assert cli("store", "get", "row").out == "a\tb\\x1b\n\n\n"
