"""Wraps PyTorch's functions, and finds the user's line that called one."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.compiler import is_compiling

Function = Callable[..., Any]

OWN_FOLDER = os.path.dirname(__file__) + os.sep
TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
STANDARD_LIBRARY = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")


def around(owner: object, name: str) -> Callable[[Function], None]:
    """Has the decorated function called in place of `owner.name`, with the original as its first argument."""

    def install(wrapper: Function) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            # torch.compile must see the program's code, and none of ours.
            if is_compiling():
                return original(*args, **kwargs)
            return wrapper(original, *args, **kwargs)

        setattr(owner, name, patched)

    return install


def callers() -> list[FrameType]:
    """The frames outside this package, innermost first."""
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not frame.f_code.co_filename.startswith(OWN_FOLDER):
            frames.append(frame)
        frame = frame.f_back
    return frames


def is_called_by_torch() -> bool:
    return callers()[0].f_code.co_filename.startswith(TORCH_FOLDER)


def is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def is_plumbing(file: str) -> bool:
    """Whether it is PyTorch's, Python's or ours, and so never the place for an edit."""
    return file.startswith((TORCH_FOLDER, OWN_FOLDER)) or (file.startswith(STANDARD_LIBRARY) and not is_installed(file))


class Site:
    """The user's line that is running now, or a package's in a program that has no code of its own."""

    def __init__(self) -> None:
        frames = [frame for frame in callers() if not is_plumbing(frame.f_code.co_filename)] or callers()
        own = next((frame for frame in frames if not is_installed(frame.f_code.co_filename)), frames[0])
        self.file = own.f_code.co_filename
        self.line = own.f_lineno
        # The line of a package that makes the call on the user's behalf.
        self.through = None if own is frames[0] else f"{frames[0].f_code.co_filename}:{frames[0].f_lineno}"


def name_of(value: object) -> str | None:
    """What the nearest caller that has a variable for it calls it."""
    for frame in callers():
        if not is_plumbing(frame.f_code.co_filename):
            variables = {**frame.f_globals, **frame.f_locals}
            members = getattr(variables.get("self"), "__dict__", {})
            variables.update({f"self.{name}": it for name, it in {**members, **members.get("_modules", {})}.items()})
            names = [name for name, it in variables.items() if it is value]
            if names:
                return names[0]
    return None


def is_capturing() -> bool:
    """Nothing may wait for the GPU while the program captures a CUDA graph."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
