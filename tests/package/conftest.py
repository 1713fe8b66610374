"""Tests of the Python package, over the binary and the stand-ins that `cargo test` has built."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
STANDINS = ROOT / "target/tmp/standin"
sys.path.insert(0, str(ROOT / "python"))
os.environ["PATH"] = f"{ROOT / 'target/debug'}:{os.environ['PATH']}"

PRELUDE = f"""import ctypes, time, cuwhy
cuda = ctypes.CDLL("{STANDINS}/libstandin.so")
def loop(waits):
    for _ in range(30):
        time.sleep(0.004)
        cuda.launch(5)
        if waits:
            cuda.synchronize()
"""


@pytest.fixture
def python(tmp_path):
    """Runs a script in a process of its own, where `cuda` is the stand-in."""

    def run(code, *arguments, has_driver=True):
        (tmp_path / "test_it.py").write_text(PRELUDE + textwrap.dedent(code))
        (tmp_path / "tmp").mkdir(exist_ok=True)
        environment = os.environ | {"PYTHONPATH": str(ROOT / "python"), "TMPDIR": str(tmp_path / "tmp")}
        environment |= {"LD_LIBRARY_PATH": str(STANDINS)} if has_driver else {}
        command = [sys.executable, *arguments, "test_it.py"]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=60)

    return run
