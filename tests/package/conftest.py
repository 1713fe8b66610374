"""Tests of the Python package, over the binary and the stand-ins that `cargo test` has built."""

import os
import shutil
import subprocess
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
STANDINS = ROOT / "target/tmp/standin"
sys.path.insert(0, str(ROOT / "python"))
os.environ["PATH"] = f"{ROOT / 'target/debug'}:{STANDINS}:{os.environ['PATH']}"

PRELUDE = f"""import ctypes, os, time, cuwhy
cuda = ctypes.CDLL("{STANDINS}/libstandin.so")
def loop(waits):
    for _ in range(30):
        time.sleep(0.004)
        cuda.launch(5)
        if waits:
            cuda.synchronize()
def start():
    driver = ctypes.CDLL("libcuda.so.1")
    driver.cuInit(0)
    cuda.start()
    return driver
def kernels(run):
    return run.report.data["devices"][0]["kernels"]
"""


@pytest.fixture(scope="session")
def libraries(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the driver and the libcupti of this folder's C files."""
    folder = tmp_path_factory.mktemp("libraries")

    def build(name: str, *arguments: str | Path) -> None:
        subprocess.run(["cc", "-shared", "-fPIC", "-o", name, *arguments, "-ldl"], cwd=folder, check=True)

    build("libcuda.so.1", HERE / "driver.c")
    # The tracer must find one libcupti, so ours links to a renamed copy of the other. The linker would
    # note that copy's old soname, and gets its path from an empty library instead.
    behind = shutil.copy(STANDINS / "libcupti.so.13", folder / "behind.so")
    build("empty.so", f"-Wl,-soname,{behind}", "-xc", os.devnull)
    build("libcupti.so.13", HERE / "cupti.c", "-Wl,--no-as-needed", "empty.so")
    return folder


@pytest.fixture
def python(tmp_path: Path, libraries: Path) -> Callable[..., subprocess.CompletedProcess[str]]:
    """Runs a script in a process of its own, where `cuda` is the stand-in."""

    def run(
        code: str, *arguments: str, has_driver: bool = True, program: str | Path = sys.executable
    ) -> subprocess.CompletedProcess[str]:
        (tmp_path / "test_it.py").write_text(PRELUDE + textwrap.dedent(code))
        (tmp_path / "tmp").mkdir(exist_ok=True)
        environment = os.environ | {"PYTHONPATH": str(ROOT / "python"), "TMPDIR": str(tmp_path / "tmp")}
        environment |= {"LD_LIBRARY_PATH": str(libraries)} if has_driver else {}
        command = [program, *arguments, "test_it.py"]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=60)

    return run
