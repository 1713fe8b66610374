"""Tests of PyTorch's switches, on its CPU build and over what `cargo test` has built.

CUWHY_TEST_TORCH names a Python that has PyTorch. By default it is the one that .ci/run installs.
"""

import json
import os
import subprocess
import textwrap
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).resolve().parents[2]
STANDINS = ROOT / "target/tmp/standin"
PYTHON = os.environ.get("CUWHY_TEST_TORCH", str(ROOT / "target/torch/bin/python"))

# `launch` gives the stand-in GPU a kernel in each step, so that there is something to record.
HELPERS = """\
import itertools, os, time, torch
from ctypes import CDLL, byref, c_size_t as P
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

def launch(state=[]):
    if "STANDIN" not in os.environ:
        return
    if not state:
        cuda, stream, memory = CDLL(os.environ["STANDIN"]), P(), P()
        cuda.cuInit(); cuda.cuStreamCreate(byref(stream), P(0)); cuda.cuMemAlloc_v2(byref(memory), P(16))
        state += cuda, stream, (P * 2)(memory.value, memory.value + 8)
    cuda, stream, words = state
    for microseconds in 50, 70:
        cuda.cuLaunchKernel(P(1), microseconds, 1, 1, 1, 1, 1, 0, stream, words, None)
"""


class Job:
    """A folder with one program, train.py, which starts with the helpers above."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "job"
        self.folder.mkdir()
        (self.folder / "helpers.py").write_text(HELPERS)
        self.environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        self.environment["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")

    def write(self, code: str) -> None:
        self.source = "from helpers import *\n" + textwrap.dedent(code)
        (self.folder / "train.py").write_text(self.source)

    def line(self, text: str) -> int:
        (number,) = [at for at, line in enumerate(self.source.splitlines(), 1) if text in line]
        return number

    def start_try(self, flags: str, command: str = f"{PYTHON} train.py") -> subprocess.Popen[str]:
        environment = self.environment | {"STANDIN": str(STANDINS / "device/libcuda.so.1")}
        environment["LD_LIBRARY_PATH"] = f"{STANDINS}/device:{STANDINS}"
        line = [str(ROOT / "target/debug/cuwhy"), "try", "--yes", "--runs", "2", *flags.split(), "--", *command.split()]
        pipe = subprocess.PIPE
        return subprocess.Popen(line, cwd=self.folder, env=environment, stdout=pipe, stderr=pipe, text=True)

    def cuwhy_try(self, flags: str, command: str = f"{PYTHON} train.py") -> tuple[str, str]:
        process = self.start_try(flags, command)
        stdout, stderr = process.communicate()
        assert process.returncode == 0, stderr
        return stdout, stderr

    def run_module(self, *switches: str, **plan: object) -> list[dict[str, Any]]:
        """One run under the Python module alone, which is far quicker than a trial. Returns its events."""
        logs = self.folder.parent / "logs"
        logs.mkdir(exist_ok=True)
        (logs / "python.events").unlink(missing_ok=True)
        usual = {"window": [4, 8], "stop_after": 8, "fixes_seeds": True, "notes_values": True}
        unusual = dict.fromkeys(["stops_when_steady", "is_first", "aligns_random"], False)
        (logs / "python.plan").write_text(json.dumps({"switches": switches} | usual | unusual | plan))
        path = ":".join(filter(None, [str(ROOT / "src/capture/switches"), self.environment.get("PYTHONPATH")]))
        environment = self.environment | {"CUWHY_TRY": str(logs), "PYTHONPATH": path}
        done = subprocess.run([PYTHON, "train.py"], cwd=self.folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        self.stdout = done.stdout
        return [json.loads(line) for line in (logs / "python.events").read_text().splitlines()]


@pytest.fixture
def job(tmp_path: Path) -> Job:
    return Job(tmp_path)
