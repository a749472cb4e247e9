"""The systems that are compared, and how each is installed."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ADAPTERS = Path(__file__).resolve().parent / "adapters"
PROJECT = ADAPTERS.parents[2]
FLOOR = "redis hiredis msgspec uvloop"


class System(NamedTuple):
    family: str
    packages: str
    store: str
    kind: str  # of the job's function
    jobs: int  # enough for a steady rate, without a long wait
    async_client: bool = False

    @property
    def is_peer(self) -> bool:
        return self.family not in ("treadle", "floor")


SYSTEMS = {
    "treadle": System("treadle", ".", "redis", "sync", 100_000),
    "treadle-async": System("treadle", ".", "redis", "async", 100_000, True),
    "treadle-sqlite": System("treadle", ".", "sqlite", "sync", 100_000),
    "treadle-sqlite-async": System("treadle", ".", "sqlite", "async", 100_000, True),
    "floor": System("floor", FLOOR, "redis", "sync", 100_000),
    "floor-async": System("floor", FLOOR, "redis", "async", 100_000),
    "floor-sqlite": System("floor", FLOOR, "sqlite", "sync", 100_000),
    "blitzq": System("blitzq", "blitzq hiredis uvloop", "redis", "sync", 40_000, True),
    "blitzq-async": System("blitzq", "blitzq hiredis uvloop", "redis", "async", 60_000, True),
    "ardiq-async": System("ardiq", "ardiq uvloop", "redis", "async", 20_000, True),
    "bullmq-async": System("bullmq", "bullmq ioredis", "redis", "async", 40_000, True),
    "streaq-async": System("streaq", "streaq uvloop", "redis", "async", 10_000, True),
    "taskiq-async": System("taskiq", "taskiq taskiq-redis hiredis uvloop", "redis", "async", 10_000, True),
    "saq-async": System("saq", "saq[hiredis] uvloop typing-extensions", "redis", "async", 5_000, True),
    "mayu": System("mayu", "mayu", "redis", "sync", 40_000),
    "dramatiq": System("dramatiq", "dramatiq[redis] hiredis", "redis", "sync", 10_000),
    "huey": System("huey", "huey redis hiredis", "redis", "sync", 10_000),
    "celery": System("celery", "celery[redis] hiredis", "redis", "sync", 5_000),
    "rq": System("rq", "rq hiredis", "redis", "sync", 2_000),
    "huey-sqlite": System("huey", "huey redis hiredis", "sqlite", "sync", 5_000),
    "flexiq-sqlite": System("flexiq", "flexiq", "sqlite", "sync", 5_000),
}


class Installed(NamedTuple):
    interpreter: list[str]
    adapter: Path
    version: str


def default_python() -> str:
    """3.13, which mayu needs. uv finds or fetches one, but cannot see pyenv's inactive versions."""
    return str(max(Path.home().glob(".pyenv/versions/3.13.*/bin/python"), default="3.13"))


def install(system: System, python: str) -> Installed:
    """Give the system an environment of its own. Treadle is built afresh from the checkout each time."""
    home, packages = PROJECT / ".venv-bench" / system.family, system.packages.split()
    if (script := ADAPTERS / f"with_{system.family}.cjs").exists():
        if not shutil.which("npm"):
            raise RuntimeError("it needs npm")
        subprocess.run(["npm", "install", "-s", "--prefix", home, *packages], check=True)
        manifest = json.loads((home / "node_modules" / system.family / "package.json").read_text())
        return Installed(["env", f"NODE_PATH={home}/node_modules", "node"], script, manifest["version"])
    _uv("venv", "--clear", "-p", python, home)
    _uv("pip", "install", "-p", home, "--compile-bytecode", "--reinstall-package", "treadle", *packages)
    versions = {
        row["name"]: row["version"] for row in json.loads(_uv("pip", "list", "-p", home, "--format=json"))
    }
    return Installed(
        [str(home / "bin" / "python")], script.with_suffix(".py"), versions.get(system.family, "")
    )


def _uv(*words: str | Path) -> bytes:
    return subprocess.check_output([sys.executable, "-m", "uv", "-q", *words], cwd=PROJECT)
