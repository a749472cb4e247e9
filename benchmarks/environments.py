"""Installing Treadle and its peers under .venv-bench/, each once."""

import functools
import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
HOME = PROJECT / ".venv-bench"
# mayu needs 3.13. uv finds or fetches one, but cannot see pyenv's inactive versions.
PYTHON = str(max(Path.home().glob(".pyenv/versions/3.13.*/bin/python"), default="3.13"))


@functools.cache
def python_with(name: str, packages: str) -> tuple[list[str], str]:
    """The interpreter of an environment that has these packages, and the version of the one called `name`."""
    home = HOME / name

    def install() -> None:
        _uv("venv", "--clear", "-p", PYTHON, home)
        _uv("pip", "install", "-p", home, "--compile-bytecode", *packages.split())

    python, ours = str(home / "bin" / "python"), name == "treadle"
    _once(home, packages + ((PROJECT / "requirements.lock").read_text() if ours else ""), install)
    if ours:  # installed as editable, so it is always this checkout
        compile_checkout(python)
    listed = json.loads(_uv("pip", "list", "-p", home, "--format=json"))
    return [python], next((row["version"] for row in listed if row["name"] == name), "")


@functools.cache
def node_with(name: str, packages: str) -> tuple[list[str], str]:
    if not shutil.which("npm"):
        raise RuntimeError("it needs npm")
    home, install = HOME / name, ["npm", "install", "-s", "--prefix", HOME / name, *packages.split()]
    _once(home, packages, lambda: subprocess.check_call(install))
    manifest = json.loads((home / "node_modules" / name / "package.json").read_text())
    return ["env", f"NODE_PATH={home}/node_modules", "node"], manifest["version"]


def folder_with(name: str, packages: str) -> Path:
    """A folder of packages for this interpreter, to put on its path."""
    home = HOME / name
    install = ["pip", "install", "-p", sys.executable, "--compile-bytecode", "--target", home]
    _once(home, packages + sys.version, lambda: _uv(*install, *packages.split()))
    return home


def compile_checkout(python: str) -> None:
    """As an installer would, so that no start-up includes compiling."""
    subprocess.check_call([python, "-m", "compileall", "-q", PROJECT / "src"])


def _once(home: Path, recipe: str, install: Callable[[], object]) -> None:
    stamp = home / "installed"
    if not stamp.exists() or stamp.read_text() != recipe:
        print(f"Installing {home.name}", file=sys.stderr)
        install()
        stamp.write_text(recipe)


def _uv(*words: str | Path) -> bytes:
    return subprocess.check_output([sys.executable, "-m", "uv", "-q", *words], cwd=PROJECT)
