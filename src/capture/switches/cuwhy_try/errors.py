"""Notes the exception that ends the program, with the user's line."""

from __future__ import annotations

import os
import sys
import traceback
from types import TracebackType

from .patching import is_installed, is_plumbing
from .protocol import log


def users_line(frames: list[traceback.FrameSummary]) -> str:
    """As in " at train.py:3", or nothing. The frames come outermost first."""
    outside = [frame for frame in frames if not is_plumbing(frame.filename)]
    own = [frame for frame in outside if not is_installed(frame.filename)] or outside
    return f" at {os.path.basename(own[-1].filename)}:{own[-1].lineno}" if own else ""


def note() -> None:
    show = sys.excepthook

    def note_and_show(kind: type[BaseException], error: BaseException, stack: TracebackType | None) -> None:
        lines = str(error).strip().splitlines() or [""]
        # An error from a worker or a spawned rank quotes that process's traceback, which ends in the cause.
        is_quoted = any("Traceback (most recent call last)" in line for line in lines)
        what = lines[-1] if is_quoted else f"{kind.__name__}{users_line(traceback.extract_tb(stack))}: {lines[0]}"
        log("error", text=what)
        show(kind, error, stack)

    sys.excepthook = note_and_show
