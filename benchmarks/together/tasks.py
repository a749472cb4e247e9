"""The app of a worker in another process. Each job returns a time on the clock that all processes share."""

import time

import treadle

app = treadle.App("memory://")  # bound to the real store by the command line, and by the section


@app.task(name="start")
def start() -> float:
    return time.monotonic()


@app.task(name="wake")
def wake() -> float:
    treadle.current_job().wait_for("go")
    return time.monotonic()


@app.task(name="talk")
def talk(chunks: int) -> float:
    began, current = time.monotonic(), treadle.current_job()
    for _ in range(chunks):
        current.emit("a token")
    return began
