"""Schemathesis holds the server to its own OpenAPI document, on requests that fit it and ones that do not."""

import os
import subprocess
import sys

from tests.support import drain

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_no_request_gets_a_500_or_an_undocumented_answer(app, http, tmp_path):
    app.task_named("add").using(id="0").enqueue(1)
    app.task_named("fail").enqueue("no")
    drain(app)
    options = {
        "--checks": CHECKS,
        "--phases": "fuzzing",
        "--max-examples": os.environ.get("TREADLE_TEST_EXAMPLES", "3"),
        "--seed": "1",
        "--exclude-path-regex": "/(events|output)$",  # these streams may never end
        "--generation-database": "none",
        "--suppress-health-check": "all",
    }
    command = [sys.executable, "-m", "schemathesis.cli", "run", str(http.base_url.join("/openapi.json"))]
    ran = subprocess.run(
        command + [f"{name}={value}" for name, value in options.items()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert " passed" in ran.stdout
