"""What `import treadle` costs a program that only enqueues."""

import subprocess
import sys

import pytest

HEAVY = {
    *("asyncio", "uvloop", "redis", "hiredis", "ssl", "multiprocessing", "pydantic", "attr"),
    *("starlette", "uvicorn", "jinja2", "httpx2", "click", "rich", "prometheus_client"),
    *("treadle.web", "treadle.cli", "treadle.engines.redis", "treadle.worker.worker"),
}


@pytest.mark.parametrize("use", ["", "treadle.App('sqlite:///jobs.db').task(name='t')(lambda: 1).enqueue()"])
def test_no_web_cli_asyncio_or_redis_code_is_loaded(use, tmp_path):
    program = f"import sys, treadle\n{use}\nprint(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).split())
    assert "treadle.app" in loaded
    assert loaded & HEAVY == set()
