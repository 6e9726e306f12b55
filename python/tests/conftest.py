import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def cluster():
    if shutil.which("skep") is None and not os.environ.get("CI"):
        pytest.skip("the skep program is not on PATH; `go test ./test` provides it")
    os.environ["SKEP_HOME"] = home = tempfile.mkdtemp(prefix="skep-")
    os.environ.pop("SKEP_TOKEN", None)
    subprocess.run(["skep", "up", "--cpus", "2"], check=True)
    yield
    subprocess.run(["skep", "down", "--force"], check=True)
    shutil.rmtree(home)


@pytest.fixture
def until():
    def wait(condition):
        deadline = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return wait


@pytest.fixture
def script(tmp_path):
    """Starts source as a program of its own, since what is in __main__ travels differently."""

    def start(source, **env):
        (tmp_path / "main.py").write_text(textwrap.dedent(source))
        env = {**os.environ, "PYTHONPATH": str(Path(__file__).parent.parent), **env}
        return subprocess.Popen(
            [sys.executable, "-B", tmp_path / "main.py"], env=env, stdout=subprocess.PIPE, text=True
        )

    return start
