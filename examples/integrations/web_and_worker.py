"""An API, its worker and the dashboard in one process.

TREADLE_TOKEN=secret uvicorn examples.integrations.web_and_worker:api
curl -X POST 'localhost:8000/greetings?name=Ann'
curl -H 'Authorization: Bearer secret' localhost:8000/jobs/api/v1/search
"""

from fastapi import FastAPI

import treadle
from treadle.integrations.fastapi import add_worker
from treadle.web import create_app

app = treadle.App()

api = FastAPI()
add_worker(api, app)
api.mount("/jobs", create_app(app))


@app.task
async def greet(name: str) -> str:
    return f"Hello, {name}"


@api.post("/greetings", status_code=202)
async def submit(name: str) -> dict[str, str]:
    job = await greet.aenqueue(name)
    return {"result": f"/jobs/api/v1/jobs/{job.id}/result?timeout=10"}
