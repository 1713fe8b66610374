"""`with cuwhy.record() as run:`."""

import os
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from ._binary import Error
from ._results import Report, report
from ._tracer import Tracer, tracer

LATE = (
    "CUDA was started before cuwhy, so this trace may lack NVTX ranges, managed memory's migrations, and the kinds "
    "of earlier streams. For a whole one, restart Python and put `%load_ext cuwhy`, or an empty "
    "`with cuwhy.record(): pass`, before anything that starts CUDA, as even torch.cuda.is_available() does."
)
#: By process: a child that is forked during a block must not find its lock held.
_locks: dict[int, threading.Lock] = {}


class Run:
    """A block that is recorded. It displays as its report once the block has ended."""

    def __init__(self, path: Path, cells: Path) -> None:
        self.path, self._cells = path, cells
        self._absence: str | None = "the report is ready once the `with` block has ended"

    @cached_property
    def report(self) -> Report:
        if self._absence:
            raise Error(self._absence)
        return report(self.path, source=self._cells)

    def __repr__(self) -> str:
        return self._absence or repr(self.report)

    def _repr_html_(self) -> str | None:
        return None if self._absence else self.report._repr_html_()


@contextmanager
def record(path: str | os.PathLike[str] | None = None) -> Iterator[Run]:
    """Records this process's use of CUDA in a block, and waits for the GPU at its end.

    The trace is written to `path`, which must not exist, or else to a file that lasts as long as the process.
    """
    file = None if path is None else Path(path).absolute()
    if file and file.exists():
        raise Error(f"{file} exists; choose another name")
    if file and not file.parent.is_dir():
        raise Error(f"{file.parent} is not a folder")
    pid = os.getpid()
    one_at_a_time = _locks.setdefault(pid, threading.Lock())
    if not one_at_a_time.acquire(blocking=False):
        raise Error("a block is being recorded already")
    try:
        own = tracer()
        own.prepare()
        if own.is_late:
            warnings.warn(LATE, stacklevel=3)
        run = Run(file or Path(tempfile.mkdtemp(dir=own.folder), "cuwhy.sqlite"), own.cells)
        start_ns = None
        try:
            own.start()
            start_ns = time.time_ns()
            yield run
        finally:
            # A child that was forked inside the block leaves it too.
            if os.getpid() == pid:
                _finish(own, run, start_ns)
    finally:
        one_at_a_time.release()


def _finish(own: Tracer, run: Run, start_ns: int | None) -> None:
    end_ns = time.time_ns()
    run._absence = "the block was interrupted as it was being saved"
    own.stop()
    if start_ns is not None:
        try:
            own.save(start_ns, end_ns, run.path)
            run._absence = None
        except Error as error:
            run._absence = str(error)
