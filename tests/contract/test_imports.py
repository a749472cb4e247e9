"""What `import treadle` costs a program that only enqueues, and that no modules import each other."""

import subprocess
import sys
from graphlib import TopologicalSorter

import grimp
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


def test_no_modules_import_each_other():
    """Imports inside functions and under TYPE_CHECKING count too. A failure lists the modules of one cycle."""
    graph = grimp.build_graph("treadle", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("treadle.model.errors") < order.index("treadle.app")
