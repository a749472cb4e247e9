"""The FastAPI example, under uvicorn."""

import os
import socket
import sys

import httpx2

from benchmarks.harness import running
from tests.support import eventually


def test_it_submits_tasks_and_reports_their_status():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            "examples.fastapi_app:api",
            "--fd",
            str(listener.fileno()),
        ]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with (
            running(
                command,
                env=os.environ | {"TREADLE_URL": "memory://", "TREADLE_TOKEN": "t"},
                pass_fds=[listener.fileno()],
            ),
            httpx2.Client(
                base_url=url, timeout=60, trust_env=False, headers={"authorization": "Bearer t"}
            ) as http,
        ):
            assert http.post("/reports?id=q1", json={"title": "Slow", "rows": 100_000}).status_code == 202
            assert http.post("/reports?id=q1", json={"title": "Sales"}).status_code == 409
            http.post("/reports?id=q1&overwrite=true", json={"title": "Sales", "rows": 2})
            (done,) = eventually(lambda: http.get("/reports?state=completed").json())
            assert (done["result"], done["percent"]) == ("Sales: 2 rows", 100)
            assert (http.get("/reports/q1").json(), http.get("/reports/q2").status_code) == (done, 404)
            assert http.get("/jobs/api/v1/jobs/q1").json()["args"] == [{"title": "Sales", "rows": 2}]
