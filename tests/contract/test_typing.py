"""What a type checker makes of users' code."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

# A line that must be an error names mypy's codes after `# !`.
SAMPLE = """
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import assert_type

import treadle
from treadle import Call, Flow, Job, JobInfo, Page

app = treadle.App()

class Session: ...

@app.task(retries=5, backoff=treadle.exponential(1, cap=600), timeout=timedelta(seconds=30))
def resize(path: Path, width: int = 800) -> str:
    treadle.current_job().progress(40, 100, "scaling")
    return str(path)

@app.task
async def fetch(url: str) -> bytes:
    return b""

@app.task(queue="sums")
async def add(a: int, b: int) -> int:
    return a + b

@app.task
def size(data: bytes, unit: int = 1) -> int:
    return len(data) // unit

@app.task
def total(sizes: list[int]) -> float:
    job = treadle.current_job()
    assert_type(job.step("size", size, b"", unit=2), int)
    job.step("size", size, "text")  # ! arg-type
    return sum(sizes)

@app.batch_task(size=10, limit=treadle.Limit(rate="5/s"))
def save(rows: list[int]) -> None: ...

@app.batch_task
async def send(rows: list[str]) -> None: ...

@app.batch_task(size=64)
def embed(texts: list[str]) -> list[float]: return []

@app.batch_task
async def rank(texts: list[str]) -> list[int]: return []

assert_type(embed.enqueue("a"), Job[float])
assert_type(embed(["a"]), list[float])
assert_type(rank.map(["a"]), list[Job[int]])
assert_type(treadle.current_job().call("size", size.prepare(b"")), int)
assert_type(treadle.current_job().wait_for("go", 60, type=Path), Path)
assert_type(next(treadle.as_completed([size.enqueue(b"")])), Job[int])
assert_type(app.tag("t").then(size.prepare(b"")), Job[int])
tolerant = treadle.gather([size.prepare(b"")], return_exceptions=True)
assert_type(tolerant, Flow[list[int | treadle.JobFailed | treadle.JobCancelled]])
tolerant.then(total)  # ! call-overload
assert_type(fetch.prepare("u").then(size), Flow[int])
assert_type(fetch.prepare("u").then(size.using(lane=7)).enqueue(), Job[int])
assert_type(fetch.prepare("u").then(size, unit=2), Flow[int])
assert_type(size.prepare(b"").then(add, 2), Flow[int])
assert_type(size.prepare(b"").then(fetch.prepare("u")), Flow[bytes])
assert_type(treadle.gather([size.prepare(b""), add.prepare(1, 2)]), Flow[list[int]])
assert_type(treadle.gather(size.prepare(data) for data in [b""]).then(total).enqueue(), Job[float])
assert_type(save.enqueue(1), Job[None])
assert_type(send.map(["a"]), list[Job[None]])
assert_type(size.using(unique=True, debounce=5, after=[save.enqueue(1)]).enqueue(b""), Job[int])
fetch.prepare("u").then(total)  # ! call-overload
treadle.gather([fetch.prepare("u")]).then(total)  # ! call-overload
fetch.prepare("u").then(size, unit="2")  # ! call-overload
save.enqueue([1])  # ! arg-type
size.using(after=["id"])  # ! list-item

path = Path()
assert_type(resize(path), str)
assert_type(resize.enqueue(path, width=1), Job[str])
assert_type(resize.enqueue(path).result(timeout=10), str)
assert_type(resize.using(priority=9, delay=60, id="a").enqueue(path), Job[str])
assert_type(resize.prepare(path), Call[str])
assert_type(resize.map([path]), list[Job[str]])
assert_type(resize.using(queue="q").map([path]), list[Job[str]])
assert_type(resize.enqueue_many([(path,), resize.prepare(path, 400)]), list[Job[str]])
assert_type(fetch.enqueue("u").result(), bytes)
assert_type(add.enqueue(1, 2), Job[int])
assert_type(app.jobs(state="failed"), Page[JobInfo])
assert_type(app.job("a").info(), JobInfo)
app.task_named("any").enqueue(1, b=2)
app.queue().counts()[treadle.State.FAILED]

async def main() -> None:
    assert_type(await fetch("u"), bytes)
    assert_type(await (await fetch.aenqueue("u")).aresult(), bytes)
    assert_type(await resize.amap([path]), list[Job[str]])
    assert_type(await app.ajobs(), Page[JobInfo])
    assert_type(await treadle.current_job().astep("get", fetch, "u"), bytes)
    assert_type(await treadle.current_job().astep("size", size, b""), int)
    assert_type(await fetch.prepare("u").then(size).aenqueue(), Job[int])
    await fetch.aenqueue(1)  # ! arg-type
    fetch.aenqueue("u")  # ! unused-coroutine

resize.enqueue("text")  # ! arg-type
resize.enqueue()  # ! call-arg
resize.enqueue(path, height=1)  # ! call-arg
resize.using(priority=9).enqueue(1)  # ! arg-type
resize.using(priority="high")  # ! arg-type
resize.using(priorty=1)  # ! call-arg
resize.using(on_conflict="ignore")  # ! arg-type
resize.map([1])  # ! list-item
add.map([1])  # ! misc arg-type
resize.enqueue(path).result() + 1  # ! operator
resize.enqueue(path).result(timeout="1")  # ! arg-type
app.jobs(sort="name")  # ! arg-type
app.jobs(state="faild")  # ! arg-type
app.retry_jobs(state=["failed", "canceled"])  # ! list-item
app.queue().purge(state="pendng")  # ! arg-type
resize.delay(path)  # ! attr-defined
resize.enqueue(path).get()  # ! attr-defined

def open_session() -> Iterator[Session]:
    yield Session()

async def load_model() -> bytes:
    return b""

mail = treadle.Tasks(queue="mail", retries=5)

@mail.task(aliases=["old"])
def ship(
    order: int,
    session: Session = treadle.Depends(open_session),
    model: bytes = treadle.Depends(load_model, scope="process"),
) -> int:
    return order

def wrong(session: int = treadle.Depends(open_session)) -> None: ...  # ! assignment

@app.on_enqueue
def stamp(job: treadle.OutgoingJob) -> None:
    job.headers["request"] = 1  # ! assignment

app.add(mail)
assert_type(ship.enqueue(1), Job[int])
assert_type(ship.map([1]), list[Job[int]])
assert_type(size.prepare(b"").then(ship), Flow[int])
treadle.Tasks(retrys=1)  # ! call-arg
treadle.App(retries="1")  # ! arg-type
"""


def test_mypy_passes_right_calls_and_reports_wrong_ones(tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLE)
    cache = Path(__file__).parents[2] / ".mypy_cache" / "sample"
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        f"--config-file={os.devnull}",
        f"--cache-dir={cache}",
    ]
    report = subprocess.run([*command, "sample.py"], cwd=tmp_path, capture_output=True, text=True).stdout
    found = re.findall(r"^sample\.py:(\d+): error: .*\[([\w-]+)\]$", report, re.MULTILINE)
    lines = enumerate(SAMPLE.splitlines(), 1)
    assert found == [(str(n), code) for n, line in lines for code in line.partition("# !")[2].split()], report


def lines_that_pyright_reports(sample, folder):
    (folder / "sample.py").write_text(sample)
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable, "sample.py"]
    report = json.loads(subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout)
    return {sample.splitlines()[each["range"]["start"]["line"]] for each in report["generalDiagnostics"]}


def test_pyright_passes_right_calls(tmp_path):
    # After a wrong `then`, pyright may refuse a right one in the same file, so the wrong lines are left out.
    sample = re.sub(r"\S.*# !.*", "pass", SAMPLE)
    assert lines_that_pyright_reports(sample, tmp_path) == set()


def test_pyright_reports_wrong_calls(tmp_path):
    wrong = {line for line in SAMPLE.splitlines() if "# !" in line}
    assert wrong - lines_that_pyright_reports(SAMPLE, tmp_path) == set()
