"""Indexes the standard library's source, one job a file. `make demo` runs these three steps.

python -m examples.index_stdlib enqueue [FOLDER]
treadle worker examples.index_stdlib:app --burst --processes 2 --concurrency 1
python -m examples.index_stdlib report
"""

import ast
import sys
import sysconfig
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import treadle

app = treadle.App(namespace="demo")

LEFT_OUT = {"site-packages", "dist-packages", "test", "tests", "idle_test"}


@dataclass
class Module:
    lines: int
    definitions: list[str]
    imports: set[str]


@app.task(queue="index", retry_on=OSError, timeout=60)  # a file that does not parse fails at once
def index(path: Path) -> Module:
    source = path.read_bytes()
    module = Module(source.count(b"\n"), [], set())
    for node in ast.walk(ast.parse(source, path.name)):
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                module.definitions.append(node.name)
            case ast.Import():
                module.imports.update(alias.name for alias in node.names)
            case ast.ImportFrom(module=str(name), level=0):
                module.imports.add(name)
    return module


def enqueue(folder: Path) -> None:
    app.queue("index").purge(list(treadle.State))  # an earlier run's jobs
    files = [path for path in folder.rglob("*.py") if LEFT_OUT.isdisjoint(path.relative_to(folder).parts)]
    # Large files go first, so that no process is left alone with one at the end.
    jobs = index.enqueue_many(index.using(priority=path.stat().st_size).prepare(path) for path in files)
    print(f"Enqueued {len(jobs):,} files from {folder}")


def report() -> None:
    modules: list[Module] = [job.result for job in app.jobs(state="completed", limit=1_000_000)]
    lines = sum(module.lines for module in modules)
    definitions = sum(len(module.definitions) for module in modules)
    print(f"Indexed {definitions:,} functions and classes in {len(modules):,} files of {lines:,} lines.")
    imports = Counter(name for module in modules for name in module.imports)
    print("Most imported:", ", ".join(f"{name} ({count})" for name, count in imports.most_common(5)))
    for job in app.jobs(state="failed"):
        print(f"Failed: {job.args[0]}: {job.error}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["enqueue"]:
            enqueue(Path(sysconfig.get_path("stdlib")))
        case ["enqueue", folder]:
            enqueue(Path(folder).absolute())
        case ["report"]:
            report()
        case _:
            sys.exit(__doc__)
