"""A built wheel holds everything, and runs the demo from outside the checkout."""

import configparser
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]


def test_the_wheel_works(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path / "site")
        sources = (file for file in (ROOT / "src/treadle").rglob("*.*") if file.suffix != ".pyc")
        assert {file.relative_to(ROOT / "src").as_posix() for file in sources} <= set(archive.namelist())
    (entry_points := configparser.ConfigParser()).read(site.glob("*.dist-info/entry_points.txt"))
    assert entry_points["console_scripts"]["treadle"] == "treadle.cli:main"

    def python(*words):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *words], cwd=tmp_path, env=environment, text=True)

    assert python("-c", "import treadle; print(treadle.__file__)").startswith(str(site))
    shutil.copy(ROOT / "examples/index_stdlib.py", tmp_path)
    (library := tmp_path / "library").mkdir()
    (library / "good.py").write_text("import os\ndef one(): ...\n")
    (library / "bad.py").write_text("def (")
    python("index_stdlib.py", "enqueue", "library")
    python("-m", "treadle", "worker", "index_stdlib:app", "--burst", "--concurrency", "1")
    report = python("index_stdlib.py", "report")
    assert "1 functions and classes in 1 files" in report and "bad.py: SyntaxError" in report
