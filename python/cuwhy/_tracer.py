"""Loads the tracer into this process. It then only watches, until it is told to record."""

import atexit
import ctypes
import itertools
import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from ._binary import Error, binary
from ._cells import copy_cells

DRIVER = "libcuda.so.1"
CUDA_INJECTION = "CUDA_INJECTION64_PATH"
NVTX_INJECTION = "NVTX_INJECTION64_PATH"
#: The folder through which this package loads the tracer, which is then dormant in child processes.
HOSTED = "cuwhy-python"
PR_SET_PTRACER = 0x59616D61
AFTER_PROFILER = (
    "Once torch.profiler has run, it keeps CUPTI. The two can take turns if an empty "
    "`with cuwhy.record(): pass` comes first."
)


def has_cuda_started() -> bool:
    try:
        driver = ctypes.CDLL(DRIVER, os.RTLD_NOLOAD)
    except OSError:
        return False
    return not driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))


def obstacle() -> str | None:
    """Why this process can never be recorded."""
    if sys.platform != "linux":
        return "recording needs Linux"
    injected = os.environ.get(CUDA_INJECTION)
    if injected and Path(injected).parent.name != HOSTED:
        return "`cuwhy run` or another profiler traces this process already; start it without that"
    return None


def is_torch_profiling() -> bool:
    """Newer versions of torch.profiler use CUPTI without subscribing to it, so CUPTI cannot tell."""
    try:
        return bool(sys.modules["torch"]._C._autograd._profiler_type().name == "KINETO")
    except (KeyError, AttributeError):
        return False


class Helper:
    """`cuwhy watch`: a process that owns the spool, samples this process's threads, and writes the traces."""

    def __init__(self) -> None:
        pipe = subprocess.PIPE
        # In a session of its own, it outlives the Ctrl-C that interrupts a block.
        self._process = subprocess.Popen(
            [binary(), "watch"], bufsize=0, stdin=pipe, stdout=pipe, start_new_session=True
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout
        self._numbers = itertools.count(1)
        atexit.register(self._close)
        os.register_at_fork(after_in_child=self._disown)
        ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(self._process.pid), 0, 0, 0)
        self.greeting = self._answer(0)

    def ask(self, request: object) -> None:
        number = next(self._numbers)
        try:
            self._requests.write(json.dumps([number, request]).encode() + b"\n")
        except BrokenPipeError:
            pass  # The missing answer says so.
        self._answer(number)

    def _answer(self, number: int) -> Any:
        # An interrupt leaves an earlier answer, or the end of one, unread.
        for line in self._answers:
            if line.startswith(b"[%d," % number):
                answer = json.loads(line)[1]
                if "Err" in answer:
                    raise Error(answer["Err"])
                return answer["Ok"]
        raise Error("cuwhy's helper process has ended")

    def _close(self) -> None:
        self._process.terminate()
        self._process.wait()
        self._disown()

    def _disown(self) -> None:
        """A forked child must neither end the helper nor keep it alive."""
        atexit.unregister(self._close)
        self._requests.close()
        self._answers.close()
        # In a child this finds no process to wait for, which spares it Popen's warning at exit.
        self._process.poll()


class Tracer:
    """The library in this process, with its helper."""

    def __init__(self) -> None:
        self._helper = Helper()
        greeting = self._helper.greeting
        self.folder: str = greeting["folder"]
        self.cells = Path(self.folder, "cells")
        self.cells.mkdir()
        self.is_late = has_cuda_started()
        self._library = ctypes.CDLL(greeting["library"])
        self._library.CuwhyJoin.restype = ctypes.c_char_p
        variables = "".join(f"{name}={value}\0" for name, value in greeting["variables"].items()).encode()
        self._library.CuwhyAdopt(variables, ctypes.c_size_t(len(variables)), self.is_late)
        # Only C code reads these two, so they stay out of `os.environ`. The driver reads its one as
        # it starts. Each library's copy of NVTX reads the other when it is first used, at any time.
        os.putenv(NVTX_INJECTION, greeting["library"])
        if not self.is_late:
            os.putenv(CUDA_INJECTION, greeting["library"])

    def prepare(self) -> None:
        """Raises if it is known already that a block would not be recorded."""
        # The helper may still be saving an interrupted block, after which it clears the spool.
        self._helper.ask(None)
        if has_cuda_started() and (refusal := self._library.CuwhyJoin()):
            reason = refusal.decode(errors="replace")
            raise Error(f"{reason} {AFTER_PROFILER}" if "holds CUPTI" in reason and "torch" in sys.modules else reason)

    def start(self) -> None:
        self._library.CuwhyRecord(True)

    def stop(self) -> None:
        """Waits for the GPU first."""
        self._library.CuwhyRecord(False)
        if has_cuda_started():
            os.unsetenv(CUDA_INJECTION)

    def save(self, start_ns: int, end_ns: int, path: Path) -> None:
        copy_cells(self.cells)
        self._helper.ask([os.getpid(), start_ns, end_ns, str(path), str(self.cells)])


@cache
def _tracer_of(pid: int) -> Tracer:
    return Tracer()


def tracer() -> Tracer:
    if reason := obstacle():
        raise Error(reason)
    if is_torch_profiling():
        raise Error("torch.profiler is active, and CUPTI serves one profiler at a time; record outside it")
    return _tracer_of(os.getpid())
