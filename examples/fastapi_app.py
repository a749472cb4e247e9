"""A FastAPI app that hands slow work to Treadle and reports on it.

    pip install fastapi
    uvicorn examples.fastapi_app:api
    curl localhost:8000/reports --json '{"title": "Sales", "rows": 500}'

Jobs run inside the web process. To run them elsewhere, drop the lifespan and start
`treadle worker examples.fastapi_app:app`. Treadle's own API and dashboard are under /jobs,
and ask for $TREADLE_TOKEN, or else for a token that they log.
"""

import time
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException, Query
from pydantic import BaseModel, Field

import treadle
from treadle.web import create_app

app = treadle.App()


class Report(BaseModel):
    title: str
    rows: int = Field(100, ge=1, le=100_000)


class Status(BaseModel):
    id: str
    state: treadle.State
    percent: int
    result: str | None
    error: str | None

    @classmethod
    def of(cls, job: treadle.JobInfo) -> "Status":
        percent = int(100 * job.progress.done / job.progress.total) if job.progress else 0
        return cls(id=job.id, state=job.state, percent=percent, result=job.result, error=job.error)


@app.task(timeout=3600)
def build_report(report: Report) -> str:
    for row in range(1, report.rows + 1):
        time.sleep(0.01)
        treadle.current_job().progress(row, report.rows)
    return f"{report.title}: {report.rows} rows"


@asynccontextmanager
async def lifespan(_: FastAPI):
    async with app.worker(concurrency=4):
        yield


api = FastAPI(lifespan=lifespan)
api.mount("/jobs", create_app(app))


@api.post("/reports", status_code=202)
async def submit(report: Report, id: str | None = None, overwrite: bool = False) -> Status:
    try:
        job = await build_report.using(id=id, on_conflict="replace" if overwrite else "error").aenqueue(
            report
        )
    except treadle.DuplicateJob:
        raise HTTPException(409, "That report is still being built. Wait, or add overwrite=true.") from None
    except treadle.InvalidOption as error:
        raise HTTPException(422, str(error)) from None
    return Status.of(await job.ainfo())


@api.get("/reports")
async def search(state: treadle.State | None = None, offset: int = Query(0, ge=0, le=10**9)) -> list[Status]:
    return [Status.of(job) for job in await app.ajobs(state, build_report.name, offset=offset)]


@api.get("/reports/{id}")
async def status(id: str) -> Status:
    try:
        return Status.of(await (await app.ajob(id)).ainfo())
    except treadle.JobNotFound:
        raise HTTPException(404, "No such report.") from None
