"""Loads the tracer into this process. It then only watches, until it is told to record."""

import atexit
import ctypes
import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from ._binary import Error, binary

DRIVER = "libcuda.so.1"
INJECTION = "CUDA_INJECTION64_PATH"
PR_SET_PTRACER = 0x59616D61


def loaded_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(DRIVER, os.RTLD_NOLOAD)
    except OSError:
        return None


def has_cuda_started() -> bool:
    driver = loaded_driver()
    return driver is not None and driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0


def obstacle() -> str | None:
    """Why this process cannot be recorded."""
    if sys.platform != "linux":
        return "recording needs Linux"
    if INJECTION in os.environ and "CUWHY_WATCHED_PID" not in os.environ:
        return "`cuwhy run` or another profiler traces this process already; start it without that"
    return None


class Tracer:
    """A helper process owns the spool, samples this process's threads, and writes the traces."""

    def __init__(self) -> None:
        self.is_late = has_cuda_started()
        pipe = subprocess.PIPE
        # In a session of its own, it outlives the Ctrl-C that interrupts a block.
        self._helper = subprocess.Popen([binary(), "watch"], stdin=pipe, stdout=pipe, start_new_session=True)
        atexit.register(self._close, os.getpid())
        variables = self._answer()
        ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(self._helper.pid), 0, 0, 0)
        os.environ.update(variables, CUWHY_WATCHED_PID=str(os.getpid()))
        self._library = ctypes.CDLL(variables[INJECTION])
        if self.is_late:
            self._library.InitializeInjection()

    def _answer(self) -> Any:
        assert self._helper.stdout is not None
        answer = json.loads(self._helper.stdout.readline() or '{"Err": "cuwhy\'s helper process has ended"}')
        if "Err" in answer:
            raise Error(answer["Err"])
        return answer["Ok"]

    def _close(self, owner: int) -> None:
        if os.getpid() == owner:
            self._helper.terminate()
            self._helper.communicate()

    def set_recording(self, is_on: bool) -> None:
        self._library.CuwhyRecord(is_on)

    def save(self, start_ns: int, end_ns: int, path: Path) -> None:
        assert self._helper.stdin is not None
        self._helper.stdin.write(json.dumps([os.getpid(), start_ns, end_ns, str(path)]).encode() + b"\n")
        self._helper.stdin.flush()
        self._answer()


@cache
def _tracer_of(pid: int) -> Tracer:
    return Tracer()


def tracer() -> Tracer:
    if reason := obstacle():
        raise Error(reason)
    return _tracer_of(os.getpid())
