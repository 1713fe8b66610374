"""`with cuwhy.record() as run:`."""

import os
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, cached_property
from pathlib import Path

from ._binary import Error
from ._results import Report, report
from ._tracer import loaded_driver, tracer

LATE = (
    "CUDA was started before cuwhy, so this trace may lack NVTX ranges, managed memory's migrations, and the kinds "
    "of earlier streams. For a whole one, restart Python and put `%load_ext cuwhy`, or an empty "
    "`with cuwhy.record(): pass`, before anything that starts CUDA, as even torch.cuda.is_available() does."
)
_one_at_a_time = threading.Lock()


class Run:
    """A block that is recorded. It displays as its report once the block has ended."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._absence: str | None = "the report is ready once the `with` block has ended"

    @cached_property
    def report(self) -> Report:
        if self._absence:
            raise Error(self._absence)
        return report(self.path)

    def __repr__(self) -> str:
        return self._absence or repr(self.report)

    def _repr_html_(self) -> str | None:
        return None if self._absence else self.report._repr_html_()


@cache
def _own_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="cuwhy-")


def record(path: str | os.PathLike[str] | None = None) -> AbstractContextManager[Run]:
    """Records this process's use of CUDA in a block, and waits for the GPU at its end.

    The trace is written to `path`, which must not exist, or else to a file that lasts as long as the process.
    """
    return recording(path, warns=True)


@contextmanager
def recording(path: str | os.PathLike[str] | None, *, warns: bool) -> Iterator[Run]:
    file = Path(tempfile.mkdtemp(dir=_own_folder().name), "cuwhy.sqlite") if path is None else Path(path).absolute()
    if file.exists():
        raise Error(f"{file} exists; choose another name")
    if not file.parent.is_dir():
        raise Error(f"{file.parent} is not a folder")
    if not _one_at_a_time.acquire(blocking=False):
        raise Error("a block is being recorded already")
    try:
        own, run = tracer(), Run(file)
        if own.is_late and warns:
            warnings.warn(LATE, stacklevel=3)
        own.set_recording(True)
        start_ns = time.time_ns()
        try:
            yield run
        finally:
            end_ns = time.time_ns()
            if driver := loaded_driver():
                driver.cuCtxSynchronize()
            own.set_recording(False)
            try:
                own.save(start_ns, end_ns, file)
                run._absence = None
            except Error as error:
                run._absence = str(error)
    finally:
        _one_at_a_time.release()
